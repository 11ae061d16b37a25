"""RMM's asynchronous allocator, made to hand its memory back when the work stops: training may want it next."""

import threading
import time
from collections.abc import Callable

import rmm
from cuda.bindings import driver, runtime

_IDLE_SECONDS = 5


class Pool:
    """Keeps up to `most` freed bytes while shards come, since getting memory from the driver is slow."""

    def __init__(self, most: int, busy: Callable[[], bool]) -> None:
        self.resource = rmm.mr.CudaAsyncMemoryResource(0, release_threshold=most)
        self._busy, self._used = busy, threading.Event()
        sample = rmm.DeviceBuffer(size=1, mr=self.resource)  # RMM does not tell its pool's handle
        asked = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
        _, self.handle = driver.cuPointerGetAttribute(asked, sample.ptr)
        if self.handle is not None:
            threading.Thread(target=self._trim_when_idle, name="gdspipe-pool", daemon=True).start()

    def touch(self) -> None:
        self._used.set()

    def _trim_when_idle(self) -> None:
        while self._used.wait():
            while self._used.is_set() or self._busy():
                self._used.clear()
                time.sleep(_IDLE_SECONDS)
            runtime.cudaDeviceSynchronize()  # until then, what was freed on a stream counts as in use
            driver.cuMemPoolTrimTo(self.handle, 0)
