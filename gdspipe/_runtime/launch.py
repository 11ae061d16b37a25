"""`gdspipe worker`: Dask's nannies, or dask-cuda's, with our settings."""

import asyncio
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Mapping
from typing import Any

import dask
import distributed

from gdspipe import _proof
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._messages import counted
from gdspipe._runtime import tuning
from gdspipe._runtime.cluster import LOOPBACK, cpu_layout, shield_children, timeout_seconds
from gdspipe._runtime.worker import GPU_LANES, why_no_gpu

_TLS_FILES = {"tls_ca_file": "tls_ca_file", "tls_cert": "tls_worker_cert", "tls_key": "tls_worker_key"}


def serve(
    scheduler: str | None,
    scheduler_file: str | None,
    engine: str,
    workers: int | None,
    io: str,
    say: Callable[[str], None],
    **network: str | None,
) -> None:
    """Run until the scheduler closes or a signal comes."""
    if not (scheduler or scheduler_file or dask.config.get("scheduler-address", None)):
        raise UsageError("Give the scheduler's address, or --scheduler-file.")
    if network["host"] and network["interface"]:
        raise UsageError("Give --host or --interface, not both.")
    reason = "--engine cpu" if engine == "cpu" else why_no_gpu()
    if reason and engine == "gpu":
        raise GdspipeError(f"The GPU engine cannot run: {reason}.\nMend that, or use --engine cpu.")
    files = {name: network.pop(flag) for flag, name in _TLS_FILES.items()}
    settings = network | {
        "scheduler_file": scheduler_file,
        "security": distributed.Security(**{name: path for name, path in files.items() if path}),
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
        "memory_limit": 0,  # Batches bound memory, and a worker that Dask paused would never free any.
        "death_timeout": timeout_seconds("workers"),
    }
    name = f"{socket.gethostname()}-{os.getpid()}"

    async def run() -> int | None:
        if reason:
            count, lanes = cpu_layout(workers)
            names = (f"{name}-{number}" for number in range(count))
            nannies = [distributed.Nanny(scheduler, nthreads=lanes, name=each, **settings) for each in names]
        else:
            nannies = _gpu_nannies(scheduler, workers, name, settings)
        kind, why = ("CPU worker", f": {reason}") if reason else ("GPU worker", "")
        say(f"Starting {counted(len(nannies), kind)}{why}.")
        return await _supervise(nannies, lambda: say(f"Joined the scheduler from {socket.gethostname()}."))

    with tempfile.TemporaryDirectory(prefix="gdspipe-") as folder, tuning.for_workers():
        if not reason and io != "auto":  # cuFile reads its settings once, and another library may start it first.
            os.environ.update(_proof.environment(io, folder))
        threading.Thread(target=threading.Event().wait, daemon=True).start()  # It receives the signal.
        shield_children()
        try:
            stopped_by = asyncio.run(run())
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            raise GdspipeError(
                f"Cannot join the scheduler at {scheduler or scheduler_file}: {error.__cause__ or error}\n"
                "Check the address and TLS files."
            ) from error
    if stopped_by == signal.SIGINT:
        raise KeyboardInterrupt


def _gpu_nannies(scheduler: str | None, workers: int | None, name: str, settings: Mapping[str, object]) -> list[Any]:
    from dask_cuda import CUDAWorker
    from dask_cuda.utils import get_n_gpus

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",") if visible else [str(index) for index in range(get_n_gpus())]
    if workers and workers > len(devices):
        raise UsageError(f"--workers {workers} needs as many GPUs, and this host shows {len(devices)}.")
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices[:workers])
    return CUDAWorker(scheduler, nthreads=GPU_LANES, name=name, **settings).nannies


async def _supervise(nannies: list[Any], joined: Callable[[], None]) -> int | None:
    """Returns the signal that stopped them, if one did."""

    async def live() -> None:
        await asyncio.gather(*nannies)
        joined()
        await asyncio.gather(*(nanny.finished() for nanny in nannies))

    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    living, stopped = asyncio.ensure_future(live()), asyncio.ensure_future(signals.get())
    try:
        await asyncio.wait([living, stopped], return_when=asyncio.FIRST_COMPLETED)
        if stopped.done():
            return stopped.result()
        living.result()
        return None
    finally:
        living.cancel()
        await asyncio.gather(living, return_exceptions=True)
        await asyncio.wait([asyncio.ensure_future(nanny.close(timeout=1)) for nanny in nannies], timeout=5)
