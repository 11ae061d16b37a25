"""What is measured: the paths, the kinds of read, and which bytes each thread reads. Pure."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
PAGE = 4 * KIB
MOST_THREADS, LARGEST = 16, 16 * MIB

HOST = "host"
GPU_PATHS = {
    "cufile": {"KVIKIO_COMPAT_MODE": "OFF"},
    "compat-direct": {"KVIKIO_COMPAT_MODE": "ON", "KVIKIO_AUTO_DIRECT_IO_READ": "1"},
    "compat-buffered": {"KVIKIO_COMPAT_MODE": "ON", "KVIKIO_AUTO_DIRECT_IO_READ": "0"},
}
PATHS = (*GPU_PATHS, HOST)


class Case(NamedTuple):
    pattern: str
    request_bytes: int
    threads: int
    submission: str = "sync"


_SIZES = (PAGE, 64 * KIB, MIB, 4 * MIB, LARGEST)
CASES = (
    *(Case("sequential", size, threads) for size in _SIZES for threads in (1, MOST_THREADS)),
    Case("random", PAGE, 1),
    *(Case("random", size, MOST_THREADS) for size in (PAGE, 64 * KIB, MIB, LARGEST)),
    *(Case("sequential", size, 4) for size in (64 * KIB, 4 * MIB)),
    *(Case("sequential", size, 4, "stream") for size in (64 * KIB, 4 * MIB)),  # last, since a crash ends its path
)


class Extent(NamedTuple):
    path: str
    start: int
    stop: int


def share_out(files: Sequence[tuple[str, int]], rank: int, workers: int, most: int) -> list[Extent]:
    """Up to `most` bytes in whole pages, which no other worker of the host reads and so brings into the cache."""
    extents = []
    for path, size in files:
        each = size // workers // PAGE * PAGE
        if length := min(each, most // PAGE * PAGE):
            extents.append(Extent(path, rank * each, rank * each + length))
            most -= length
    return extents


def blocks(extents: Sequence[Extent], size: int) -> int:
    return sum((extent.stop - extent.start) // size for extent in extents)


def requests(extents: Sequence[Extent], case: Case, thread: int) -> Iterator[tuple[int, int]]:
    """One thread's reads, as (extent, offset). Between them the threads read every block once."""
    size = case.request_bytes
    starts = [0, *itertools.accumulate(blocks([extent], size) for extent in extents)]
    count, stride = starts[-1], 1
    if case.pattern == "random":  # a stride of the golden ratio scatters evenly, and needs no list of the blocks
        stride = next(step for step in itertools.count(int(count * 0.618)) if math.gcd(step, count) == 1)
    for turn in range(thread * count // case.threads, (thread + 1) * count // case.threads):
        block = turn * stride % count
        place = bisect.bisect_right(starts, block) - 1
        yield place, extents[place].start + (block - starts[place]) * size
