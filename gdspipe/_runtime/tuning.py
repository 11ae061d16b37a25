"""Settings of a process that bear on its speed."""

import contextlib
import gc
import os
from collections.abc import Iterator

import dask

QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"
_OBJECTS_A_COLLECTION = 100_000
_KEY = "distributed.nanny.pre-spawn-environ"
_ENVIRONMENT = {
    # Streams share 8 hardware queues by default, so one lane's copies can wait behind another's kernels.
    QUEUES: "32",
    # Dask's default makes malloc map and unmap every buffer above 128 KiB, at a page fault for each 4 KiB of it.
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}


@contextlib.contextmanager
def for_workers() -> Iterator[None]:
    """Nannies made meanwhile start their workers, and restart them, with these. The user's own variables win."""
    # Dask's profiler walks every lane's stack 100 times a second, and holds the GIL to do it.
    with dask.config.set({_KEY: dask.config.get(_KEY) | _ENVIRONMENT, "distributed.worker.profile.enabled": False}):
        yield


@contextlib.contextmanager
def own_environment_kept() -> Iterator[None]:
    """A nanny puts its worker's variables in this process too, where `OMP_NUM_THREADS=1` would slow later training."""
    before = {name: os.environ.get(name) for name in (*dask.config.get(_KEY), *_ENVIRONMENT, "PYTHONHASHSEED")}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """A plan has a dozen objects a file and no cycles, and while they are made Python would keep walking them all."""
    before = gc.get_threshold()
    if not 0 < before[0] < _OBJECTS_A_COLLECTION:  # Collection is off, or another thread has made it seldom.
        yield
        return
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)
