"""Put extents into the page cache or take them out, and see whether that worked. None of this needs root."""

import contextlib
import ctypes
import mmap
import os
from collections.abc import Sequence

import numpy as np

from gdspipe._bench.cases import LARGEST, MIB, Extent

_SAMPLES = 8  # of a mebibyte, in each extent


def prepare(extents: Sequence[Extent], cache: str) -> None:
    if cache == "warm" and cached_share(extents) == 1:
        return
    for path, start, stop in extents:
        with open(path, "rb", buffering=0) as file:
            if cache == "warm":
                for offset in range(start, stop, LARGEST):
                    os.pread(file.fileno(), min(LARGEST, stop - offset), offset)
                continue
            with contextlib.suppress(OSError):  # a read-only filesystem has nothing to flush, and may say so
                os.fdatasync(file.fileno())  # dirty pages cannot be dropped
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # a range would leave large pages at its ends


def cached_share(extents: Sequence[Extent]) -> float | None:
    """From a sample of pages. None for other people's files, all of whose pages Linux calls cached."""
    mincore, found = ctypes.CDLL(None).mincore, []
    for path, start, stop in extents:
        if not (os.stat(path).st_uid == os.geteuid() or os.access(path, os.W_OK)):
            return None
        try:
            view = np.memmap(path, mode="r", shape=stop)
        except (OSError, ValueError):
            return None
        for offset in range(start, stop, max(MIB, (stop - start) // _SAMPLES)):
            offset -= offset % mmap.PAGESIZE
            length = min(MIB, stop - offset)
            pages = np.zeros(-(-length // mmap.PAGESIZE), np.uint8)
            if mincore(ctypes.c_void_p(view.ctypes.data + offset), ctypes.c_size_t(length), pages.ctypes):
                return None
            found.append(pages & 1)
    return round(float(np.concatenate(found).mean()), 3)
