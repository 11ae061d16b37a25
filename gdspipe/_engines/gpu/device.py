"""What the lanes of one GPU process share: memory, streams, KvikIO's settings and the evidence of the I/O path."""

import contextlib
import os
import resource
import threading
from collections.abc import Callable, Iterator

import cupy
import kvikio
import kvikio.defaults
import pylibcudf as plc
import rmm
from cuda.bindings import driver, runtime
from rmm.allocators.cupy import rmm_cupy_allocator
from rmm.pylibrmm.stream import Stream

from gdspipe import _proof
from gdspipe._compute.gpu_library import compile_in_turn
from gdspipe._engines.gpu.lane import GpuLane
from gdspipe._engines.gpu.pool import Pool
from gdspipe._engines.gpu.streams import Streams
from gdspipe._proof.settings import is_on, settle_reader_threads

_MOST_BATCH_BYTES = 3 << 30
_USABLE = 0.8  # of the free memory; kernels' own code and other programs need the rest
_BATCHES_A_LANE = 3  # decoding, transforming and encoding a batch was seen to take 2.3 times its size
_DESCRIPTORS, _SPARE_DESCRIPTORS = 16384, 512


def pci_address() -> str:
    """Of this process's GPU. CUDA and NVML may number GPUs differently."""
    return cupy.cuda.Device().pci_bus_id.lower()[-12:]


def _uuid() -> bytes:
    """Of this process's GPU, or of its MIG slice, which CUDA 12 gives only by the newer call."""
    ask = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)
    return bytes(ask(driver.cuDeviceGet(cupy.cuda.Device().id)[1])[1].bytes)


def is_broken() -> bool:
    """After a kernel has faulted, every CUDA call of this process fails."""
    try:
        cupy.cuda.runtime.streamSynchronize(0)
    except cupy.cuda.runtime.CUDARuntimeError:
        return True
    return False


def _yield_while_waiting() -> None:
    """A thread that waits for the GPU spins, and lanes would take the cores that KvikIO's threads need for copying."""
    _, flags = runtime.cudaGetDeviceFlags()
    if flags & runtime.cudaDeviceScheduleMask == runtime.cudaDeviceScheduleAuto:  # otherwise the worker's owner chose
        runtime.cudaSetDeviceFlags(runtime.cudaDeviceScheduleYield)


class Device:
    def __init__(self, lanes: int, folder: str) -> None:
        self._lanes, self._folder, self.pci = lanes, folder, pci_address()
        self.uuid, self._streams = _uuid(), Streams(lanes)
        self._free = rmm.mr.available_device_memory()[0]
        self._resource = rmm.mr.get_current_device_resource()
        self.pool: Pool | None = None
        if isinstance(self._resource, rmm.mr.CudaMemoryResource):  # otherwise the worker's owner chose one
            self.pool = Pool(int(self._free * _USABLE), lambda: self._streams.busy)
            self._resource = self.pool.resource
        elif isinstance(self._resource, rmm.mr.PoolMemoryResource):
            self._free += self._resource.pool_size()
        cupy.cuda.set_allocator(rmm_cupy_allocator)
        compile_in_turn()
        _yield_while_waiting()
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
        self._turnstile = threading.Lock()
        self._settings: tuple[str, int | None] | None = None
        self.budget = int(self._free * _USABLE)
        self.monitor: _proof.Monitor

    def configure(self, io: str, memory: int | None) -> None:
        with self._turnstile:
            if self._settings == (io, memory):
                return
            with self._every_stream():
                if not self._settings or self._settings[0] != io:
                    self._choose_path(io)
                limited = rmm.mr.LimitingResourceAdaptor(self._resource, memory) if memory else self._resource
                rmm.mr.set_current_device_resource(limited)
                self.budget = min(memory or self._free, int(self._free * _USABLE))
                self._settings = io, memory

    def _choose_path(self, io: str) -> None:
        """cuDF sets KvikIO up once, from the environment, and would overwrite anything set before. So it goes first."""
        os.environ.update(_proof.environment(io, self._folder))
        threads = settle_reader_threads()
        plc.utils._set_up_kvikio()
        mode = os.environ["KVIKIO_COMPAT_MODE"].strip().lower()
        modes = kvikio.CompatMode
        chosen = modes.AUTO if mode == "auto" else modes.ON if is_on(mode) else modes.OFF
        kvikio.defaults.set("compat_mode", chosen)
        if kvikio.defaults.get("num_threads") != threads:
            kvikio.defaults.set("num_threads", threads)
        self.monitor = _proof.Monitor(use_cufile=io != "compat")

    @contextlib.contextmanager
    def _every_stream(self, abandoned: Callable[[], bool] = lambda: False) -> Iterator[Stream]:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self._streams.lend(abandoned)) for _ in range(self._lanes)][-1]

    @property
    def batch_bytes(self) -> int:
        return min(_MOST_BATCH_BYTES, self.budget // (self._lanes * _BATCHES_A_LANE))

    @property
    def _most_files(self) -> int:
        """In one call of cuDF, which holds two descriptors for each."""
        return max(1, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS) // (2 * self._lanes))

    @contextlib.contextmanager
    def lane(self, shrink: int = 1, abandoned: Callable[[], bool] = lambda: False) -> Iterator[GpuLane]:
        """With `shrink`, batches are that much smaller and no other lane runs meanwhile."""
        with contextlib.ExitStack() as stack:
            with self._turnstile:
                stream = stack.enter_context((self._every_stream if shrink > 1 else self._streams.lend)(abandoned))
            if self.pool:
                stack.callback(self.pool.touch)
            with cupy.cuda.Stream.from_external(stream):
                try:
                    yield GpuLane(stream, self.batch_bytes // shrink, self._most_files, low_memory=shrink > 1)
                finally:  # Kept batches are freed on another lane's stream, which knows nothing of this one's kernels.
                    stream.synchronize()
