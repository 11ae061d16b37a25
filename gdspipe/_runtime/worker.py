"""What runs in a worker process around each task: set-up, lanes, and the meters that the report reads."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.util
import logging
import os
import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import distributed
import psutil
from dask.system import CPU_COUNT

from gdspipe._engines.kept import drop_kept_shards
from gdspipe._errors import GdspipeError, plain_os_errors
from gdspipe._hostname import Identity, identify
from gdspipe._proof import fallback_cause
from gdspipe._proof.settings import settle_reader_threads
from gdspipe._proof.usage import Meter, SoFar
from gdspipe._runtime import dask_internals, pickling, tuning
from gdspipe._store import store
from gdspipe._topology import read_host

if TYPE_CHECKING:
    from gdspipe._engines.gpu.device import Device
    from gdspipe._engines.lane import Lane

T = TypeVar("T")

GPU_LANES = 8
GPU_WINDOW = 12  # More tasks than lanes are in flight, since sending one takes almost as long as reading it.
_RETRIED = "a shard ran out of memory, and was read again in smaller batches"
_PROCESS = uuid.uuid4().hex
_starting = threading.Lock()
_underway: dict[Any, SoFar] = {}  # by worker and task key


@dataclass(frozen=True)
class Setup:
    """What a run asks of every worker."""

    engine: str
    io: str = "auto"
    gpu_memory: int | None = None
    staging: str | None = None


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    identity: Identity
    gpu: str | None = None  # its PCI address
    gpu_uuid: bytes | None = None  # MIG slices share an address, but not this.
    why_no_gpu: str | None = None
    threads: int = 1
    task_memory: int = 1 << 30  # bytes, on the engine's device
    total_memory: int = 1 << 32
    sees_output: bool = True
    tuned: bool = True  # whether it was started with the settings of `tuning`
    host_cores: int = 1


class Cancelled(Exception):
    """Nobody waits for this task any more."""


def why_no_gpu() -> str | None:
    """Why this process cannot run the GPU engine, found without starting CUDA."""
    count = 0
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        import pynvml

        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
    if not count:
        return "no NVIDIA GPU is visible"
    if not all(map(importlib.util.find_spec, ("pylibcudf", "kvikio", "dask_cuda"))):
        return "RAPIDS is not installed (the cu12 or cu13 extra of gdspipe brings it)"
    return None


def describe(setup: Setup) -> WorkerInfo:
    worker = distributed.get_worker()
    # A new dict, since a heartbeat may be going through the old one, and Dask closes a worker whose heartbeat fails.
    worker.metrics = worker.metrics | {"gdspipe": _progress_by_task}
    threads, limit, owns_gpu = dask_internals.resources(worker)
    gpu = gpu_uuid = reason = None
    total = limit or psutil.virtual_memory().total
    each = min(1 << 30, total // (4 * threads))
    if setup.engine != "cpu":
        reason = None if gpu_address() else why_no_gpu()
        if not (reason or owns_gpu or setup.engine == "gpu"):
            reason = "it was not started for a GPU (`gdspipe worker` and `dask cuda worker` start such workers)"
        if not reason:
            device = _configured(setup)
            gpu, gpu_uuid, total, each = device.pci, device.uuid, device.budget, device.budget // GPU_LANES
    sees = not setup.staging or store.is_writable(setup.staging)
    tuned = tuning.QUEUES in os.environ
    return WorkerInfo(str(worker.name), identify(), gpu, gpu_uuid, reason, threads, each, total, sees, tuned, CPU_COUNT)


def _progress_by_task(worker: distributed.Worker) -> dict[str, tuple[Any, ...]]:
    return {key: tuple(so_far) for (owner, key), so_far in _underway.copy().items() if owner is worker}


@functools.cache
def _device() -> Device:
    from gdspipe._engines.gpu import device

    host, pci = read_host(), device.pci_address()
    _pin(next((gpu.cpus for gpu in host.gpus if gpu.pci == pci), frozenset()))
    settle_reader_threads(host.cores_for(pci), host.data_drives)
    gc.freeze()  # Otherwise each full collection walks all of RAPIDS' modules, and stops every lane for 0.1 s.
    folder = tempfile.mkdtemp(prefix="gdspipe-", dir=distributed.get_worker().local_directory)
    try:
        return device.Device(GPU_LANES, folder)
    except (RuntimeError, MemoryError) as error:
        if "out of memory" not in str(error):
            raise
        raise GdspipeError(
            f"GPU {pci} is out of memory, or of hardware queues.\nStop what else uses it (nvidia-smi "
            f"lists that), or use --engine cpu. {tuning.QUEUES}=8 lets more processes share a GPU."
        ) from None


def gpu_address() -> str | None:
    """The PCI address of this process's GPU, if it has used one."""
    return _device().pci if _device.cache_info().currsize else None


def _configured(setup: Setup) -> Device:
    with _starting:
        device = _device()
    device.configure(setup.io, setup.gpu_memory)
    return device


def _pin(near: frozenset[int]) -> None:
    """Move every thread to the GPU's NUMA node, before KvikIO's pool starts. dask-cuda moves only its own thread.

    The nanny's cores are those that the batch system gave us; dask-cuda may have changed this process's.
    """
    pin_threads(near, os.sched_getaffinity(os.getppid()))


def pin_threads(near: frozenset[int], allowed: set[int]) -> None:
    for thread in psutil.Process().threads():
        with contextlib.suppress(OSError):  # The thread has ended.
            os.sched_setaffinity(thread.id, near & allowed or allowed)


def execute(payload: bytes, lanes: int) -> bytes:
    """Every task's entry. Bytes go both ways so that Dask neither searches nor sizes our values."""
    if dask_internals.resources(distributed.get_worker())[0] < lanes:  # A stock `dask cuda worker` has one thread.
        dask_internals.leave_thread_pool()
    try:
        with tuning.seldom_collecting():
            function, arguments = pickle.loads(payload)
        with plain_os_errors():
            result = function(*arguments)
    except Exception as error:
        result = _portable(error)
    finally:
        _underway.pop(dask_internals.current_task(), None)
    return pickling.dumps(result)


def _portable(error: Exception) -> Exception:
    """An error that the client can unpickle, even if it lacks the library that raised it."""
    import traceback

    ours = type(error).__module__.startswith("gdspipe")
    copy = error if ours else RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("On the worker:\n" + "".join(traceback.format_exception(error)))
    copy.__cause__ = copy.__context__ = None  # Dask has them pickled too.
    return copy


def report_progress(so_far: SoFar) -> None:
    """Called between batches. Heartbeats carry it to the client. It also ends a task that nobody waits for."""
    if task := dask_internals.current_task():
        _underway[task] = so_far
        if dask_internals.is_abandoned(*task):
            raise Cancelled


def meter(setup: Setup) -> Meter:
    evidence = _configured(setup).monitor.snapshot() if setup.engine == "gpu" else None
    return Meter(_PROCESS, time.monotonic(), time.process_time(), evidence)


def on_lane(setup: Setup, work: Callable[[Lane], T], what: str) -> T:
    """Run on a free lane. Out of memory, drop the kept shards, and then try smaller batches, on a GPU alone."""
    shrinks = [1, 4, 32]
    while shrinks:
        try:
            with _lane(setup, shrinks[0]) as lane:
                if shrinks[0] > 1:
                    lane.usage.off_fast_path[_RETRIED] += 0
                return work(lane)
        except MemoryError as error:
            cause = str(error)[:200]
        except OverflowError as error:  # cuDF's limit on a column's size
            if setup.engine != "gpu" or "size limit" not in str(error):
                raise
            cause = str(error)[:200]
        if not drop_kept_shards():
            del shrinks[0]
    way_out = "Raise --gpu-memory, or stop what else uses the GPU" if setup.engine == "gpu" else "Use fewer --workers"
    raise GdspipeError(f"{what}: out of memory, even in small batches ({cause}).\n{way_out}, or read fewer --columns.")


@contextlib.contextmanager
def _lane(setup: Setup, shrink: int) -> Iterator[Any]:
    if setup.engine == "cpu":
        from gdspipe._engines.cpu import CpuLane

        yield CpuLane(shrink)
        return
    from gdspipe._engines.gpu.failures import IoFailure

    device = _configured(setup)
    abandoned = functools.partial(dask_internals.is_abandoned, *dask_internals.current_task() or ())
    try:
        with _restarting_if_broken(), device.lane(shrink, abandoned) as lane:
            yield lane
    except IoFailure as failure:
        path, cause = failure.args
        advice = fallback_cause(device.monitor.snapshot()) or f"`gdspipe doctor` on that host says why ({cause[-200:]})"
        forced = "--io gds" if setup.io == "gds" else f"KVIKIO_COMPAT_MODE={os.environ['KVIKIO_COMPAT_MODE']}"
        raise GdspipeError(
            f"{path}: it cannot be read with {forced}.\n{advice}\n--io compat reads through host memory instead."
        ) from None


@contextlib.contextmanager
def _restarting_if_broken() -> Iterator[None]:
    """A damaged file can make cuDF's kernels fault. The worker would stay up, and fail every later shard and run."""
    from gdspipe._engines.gpu.device import is_broken

    try:
        yield
    except Exception:
        if distributed.get_worker().nanny and is_broken():
            logging.getLogger("distributed.worker").critical("A CUDA kernel faulted; restarting.", exc_info=True)
            os._exit(1)
        raise
