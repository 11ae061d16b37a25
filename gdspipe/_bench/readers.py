"""The two ways to read: into host memory, and through KvikIO into a GPU's."""

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from gdspipe import _proof
from gdspipe._bench.cases import LARGEST, MOST_THREADS, PAGE, Extent
from gdspipe._errors import GdspipeError
from gdspipe._model import JsonObject

_POISON = 0xA5  # so that what an earlier measurement left cannot pass for this one's bytes


class Reader(Protocol):
    gpu: str | None

    def memory(self, size: int) -> Any:
        """Page-aligned and poisoned."""

    def enter_thread(self, thread: int) -> None: ...

    def submit(self, into: Any, extent: int, offset: int, stream: int | None) -> Callable[[], int]:
        """Start to fill `into`, on a thread's stream if one is named. The result waits, and gives the byte count."""

    def to_bytes(self, memory: Any) -> bytes: ...

    def proof(self, size: int) -> JsonObject:
        """How the `size` bytes that were read since the last call travelled."""


class HostReader:
    """Bypasses a cold cache, where it can, so that it shows what the drive gives."""

    gpu: str | None = None

    def __init__(self, extents: Sequence[Extent], cache: str) -> None:
        self._files = [_opened(extent.path, direct=cache == "cold") for extent in extents]
        self._room = np.empty(MOST_THREADS * LARGEST + PAGE, np.uint8)

    def memory(self, size: int) -> Any:
        memory = self._room[-self._room.ctypes.data % PAGE :][:size]
        memory.fill(_POISON)
        return memory

    def enter_thread(self, thread: int) -> None:
        """Host reads need no context."""

    def submit(self, into: Any, extent: int, offset: int, stream: int | None) -> Callable[[], int]:
        return lambda: os.preadv(self._files[extent], [into], offset)

    def to_bytes(self, memory: Any) -> bytes:
        return memory.tobytes()

    def proof(self, size: int) -> JsonObject:
        return {"io_path": "host", "evidence": None}


def _opened(path: str, *, direct: bool) -> int:
    try:
        return os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0))
    except OSError as error:
        if direct and error.errno == errno.EINVAL:
            return _opened(path, direct=False)
        raise


class GpuReader:
    """Its path is chosen by the environment, which KvikIO and cuFile read once a process."""

    def __init__(self, extents: Sequence[Extent], path: str) -> None:
        import cupy
        import kvikio

        self._room = cupy.empty(MOST_THREADS * LARGEST + PAGE, np.uint8)
        self._device = cupy.cuda.Device()
        self.gpu: str | None = self._device.pci_bus_id.lower()[-12:]
        self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(MOST_THREADS)]
        self._use_cufile = path == "cufile"
        self._monitor = _proof.Monitor(self._use_cufile)
        self._last = self._monitor.snapshot()
        try:
            self._files = [kvikio.CuFile(extent.path, "r") for extent in extents]
        except (RuntimeError, OSError) as error:
            cause = _proof.fallback_cause(self._monitor.snapshot()) or str(error)[-200:]
            raise GdspipeError(f"{'cuFile' if self._use_cufile else 'KvikIO'} refused the files. {cause}") from None
        if path == "compat-direct" and not all(file.is_direct_io_supported() for file in self._files):
            raise GdspipeError("the filesystem refuses O_DIRECT")

    def memory(self, size: int) -> Any:
        memory = self._room[-self._room.data.ptr % PAGE :][:size]
        memory.data.memset(_POISON, size)
        self._device.synchronize()  # KvikIO knows nothing of the stream that does this
        return memory

    def enter_thread(self, thread: int) -> None:
        self._streams[thread].synchronize()  # makes CUDA's context current, which a stream-ordered read takes as given

    def submit(self, into: Any, extent: int, offset: int, stream: int | None) -> Callable[[], int]:
        file = self._files[extent]
        if stream is None:
            return file.pread(into, into.size, offset, task_size=into.size).get
        return file.raw_read_async(into, self._streams[stream].ptr, into.size, offset).check_bytes_done

    def to_bytes(self, memory: Any) -> bytes:
        return memory.get().tobytes()

    def proof(self, size: int) -> JsonObject:
        earlier, self._last = self._last, self._monitor.snapshot()
        counted = self._last - earlier
        handed = size - counted.posix_bytes if self._use_cufile else 0  # KvikIO does not count cuFile's stream reads
        path = _proof.io_path(replace(counted, cufile_bytes=handed))
        return {"io_path": path, "evidence": _proof.describe([counted])}
