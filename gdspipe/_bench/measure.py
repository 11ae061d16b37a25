"""Time one case on one reader, and check what it read."""

import itertools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gdspipe._bench.cases import GIB, LARGEST, MIB, MOST_THREADS, Case, Extent, requests
from gdspipe._bench.readers import Reader
from gdspipe._errors import GdspipeError
from gdspipe._model import JsonObject

_STREAM_DEPTH = 4
_MOST_SLOTS = 16
_MOST_VERIFIED = 64 * MIB


@dataclass
class _Thread:
    """It reads into its slots in turn, so they end up holding its last reads, for checking off the clock."""

    slots: list[Any]
    filled: dict[int, tuple[int, int]] = field(default_factory=dict)  # each slot's extent and offset
    latencies: list[float] = field(default_factory=list)
    stopped: float = 0.0


class Bench:
    def __init__(self, reader: Reader, extents: Sequence[Extent], cache: str) -> None:
        self._reader, self._extents, self._cache = reader, extents, cache
        self._pool = ThreadPoolExecutor(MOST_THREADS)

    def measure(self, case: Case, seconds: float) -> JsonObject:
        size = case.request_bytes
        each = min(_MOST_SLOTS, LARGEST // size)
        memory = self._reader.memory(case.threads * each * size)
        slots = [memory[start : start + size] for start in range(0, len(memory), size)]
        threads = [_Thread(slots[start : start + each]) for start in range(0, len(slots), each)]
        began: list[float] = []
        barrier = threading.Barrier(case.threads, lambda: began.extend((time.perf_counter(), time.process_time())))

        def work(number: int) -> None:
            try:
                self._reader.enter_thread(number)
            finally:
                barrier.wait()
            self._read(case, number, threads[number], began[0] + seconds)

        list(self._pool.map(work, range(case.threads)))
        cpu, wall = time.process_time() - began[1], max(thread.stopped for thread in threads) - began[0]
        latencies = np.concatenate([thread.latencies for thread in threads])
        total, (median, tail) = len(latencies) * size, np.percentile(latencies, [50, 99])
        return {
            "bytes_read": total,
            "seconds": round(wall, 6),
            "gib_per_second": round(total / wall / GIB, 6),
            "p50_microseconds": round(median * 1e6, 1),
            "p99_microseconds": round(tail * 1e6, 1),
            "cpu_seconds": round(cpu, 6),
            **self._reader.proof(total),
            **self._verify(threads, size),
        }

    def _requests(self, case: Case, number: int) -> Iterator[tuple[int, int]]:
        """A cold measurement ends with its data, since a second lap might come from the cache."""
        yield from requests(self._extents, case, number)
        while self._cache == "warm":
            yield from requests(self._extents, case, number)

    def _read(self, case: Case, number: int, thread: _Thread, deadline: float) -> None:
        stream, depth = (number, _STREAM_DEPTH) if case.submission == "stream" else (None, 1)
        work = zip(itertools.cycle(range(len(thread.slots))), self._requests(case, number))
        while thread.stopped < deadline and (batch := list(itertools.islice(work, depth))):
            waiting = [
                (time.perf_counter(), self._reader.submit(thread.slots[slot], extent, offset, stream))
                for slot, (extent, offset) in batch
            ]
            for (started, wait), (_, (extent, offset)) in zip(waiting, batch, strict=True):
                count = wait()
                thread.stopped = time.perf_counter()
                thread.latencies.append(thread.stopped - started)
                if count != case.request_bytes:
                    path = self._extents[extent].path
                    raise GdspipeError(f"{path} gave {count} of {case.request_bytes} bytes at offset {offset}")
            thread.filled.update(batch)

    def _verify(self, threads: list[_Thread], size: int) -> JsonObject:
        """Compare with plain reads, taking from each thread in turn."""
        held = [(slot, thread.slots[slot], *where) for thread in threads for slot, where in thread.filled.items()]
        checked = sorted(held, key=lambda one: one[0])[: _MOST_VERIFIED // size]
        for _, memory, extent, offset in checked:
            with open(self._extents[extent].path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # read-ahead would outlast the next drop
                if os.pread(file.fileno(), size, offset) != self._reader.to_bytes(memory):
                    return {"bytes_verified": 0, "wrong_bytes": f"{file.name} at offset {offset}"}
        return {"bytes_verified": len(checked) * size, "wrong_bytes": None}
