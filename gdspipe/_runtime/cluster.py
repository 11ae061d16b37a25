"""Reach a Dask cluster, or start a local one on loopback."""

import asyncio
import contextlib
import functools
import importlib.util
import logging
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import dask
import distributed
from dask.system import CPU_COUNT
from dask.utils import parse_timedelta

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._hostname import host_names, identify
from gdspipe._messages import counted
from gdspipe._runtime import dask_internals, tuning
from gdspipe._runtime.security import throwaway_security
from gdspipe._runtime.worker import GPU_LANES
from gdspipe._version import VERSION

T = TypeVar("T")

Client: TypeAlias = distributed.Client
LOOPBACK = "127.0.0.1"
_CORES_PER_WORKER = 4
_VERSIONS = f"gdspipe {VERSION}, distributed {distributed.__version__}, Python 3.{sys.version_info.minor}"
_TIMEOUTS = {"workers": "120s", "silent-worker": "20s", "lost-host": "45s"}
# A local cluster gives up for good on a worker that is not back in 15 s, and a GPU worker can take longer to start.
_KEEP_NANNIES = {"distributed.deploy.lost-worker-timeout": "1h"}
# Dask would drop every worker when a run that was suspended with Ctrl-Z wakes. The session watches for silence itself.
_NO_EXPIRY = {"distributed.scheduler.worker-ttl": None}


def timeout_seconds(what: str) -> float:
    """Seconds to wait, from Dask's configuration key `gdspipe.timeouts.WHAT`."""
    return parse_timedelta(dask.config.get(f"gdspipe.timeouts.{what}", _TIMEOUTS[what]))


def silence_dask() -> None:
    """Keep Dask's log and its tracebacks off the terminal of a command, in this process and its workers."""
    if "--debug" not in sys.argv:
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
        os.environ.setdefault("DASK_LOGGING__DASK_CUDA", "critical")
        os.environ.setdefault("PYTHONWARNINGS", "ignore")
        noisy = ("distributed", "tornado", "bokeh", "asyncio")
        for name in (*noisy, *logging.root.manager.loggerDict):  # Dask gives some children their own levels.
            if name.startswith(noisy):
                logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.simplefilter("ignore")


@contextlib.contextmanager
def connect(scheduler: str | None, scheduler_file: str | None) -> Iterator[distributed.Client]:
    """A client of a running cluster."""
    if scheduler and scheduler_file:
        raise UsageError("Give --scheduler or --scheduler-file, not both.")
    where = scheduler or scheduler_file
    if scheduler_file and not Path(scheduler_file).is_file():
        raise GdspipeError(f"{scheduler_file}: no such scheduler file.\nStart `dask scheduler --scheduler-file` first.")
    try:
        client = distributed.Client(scheduler, scheduler_file=scheduler_file, set_as_default=False, timeout=10)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise GdspipeError(
            f"Cannot reach the scheduler at {where}: {error.__cause__ or error}\nCheck the address and, for a TLS "
            "cluster, this client's CA file, certificate and key (DASK_DISTRIBUTED__COMM__TLS__*)."
        ) from error
    try:
        yield client
    finally:
        with contextlib.suppress(Exception):  # The scheduler may be gone.
            client.close(timeout=2)


def version_checked(fn: Callable[..., T], *args: Any) -> Callable[[], tuple[str, T | None]]:
    """A call that first tells its process's versions, and runs only if they are ours.

    Tasks are pickled by reference, so every process needs the same gdspipe and Dask. This one is nested, so it travels
    as bytecode and runs even where gdspipe is missing. It needs `require_our_python` first.
    """
    ours, payload = _VERSIONS, pickle.dumps((fn, args))

    def call() -> tuple[str, T | None]:
        import pickle
        import sys

        import distributed

        try:
            from gdspipe._version import VERSION as found
        except ImportError:
            found = "missing"
        theirs = f"gdspipe {found}, distributed {distributed.__version__}, Python 3.{sys.version_info.minor}"
        if theirs != ours:
            return theirs, None
        function, arguments = pickle.loads(payload)
        return theirs, function(*arguments)

    return call


def require_our_python(who: str, version: str) -> None:
    """`version` is as Dask reports it. Another Python's bytecode can crash the process that runs it."""
    theirs = ".".join(version.split(".")[:2])
    if theirs != f"3.{sys.version_info.minor}":
        checked_reply(who, (f"Python {theirs}", None))


def checked_reply(who: str, reply: tuple[str, Any]) -> Any:
    if reply[0] != _VERSIONS:
        raise GdspipeError(
            f"Version mismatch: this client has {_VERSIONS}, but {who} has {reply[0]}.\n"
            "Install the same versions on the client, the scheduler and every worker."
        )
    return reply[1]


def too_few_workers(joined: int, wanted: int) -> GdspipeError:
    return GdspipeError(
        f"Only {joined} of {counted(wanted, 'worker')} joined within {timeout_seconds('workers'):g} s.\n"
        "Start `gdspipe worker` on the missing hosts, or wait longer with DASK_GDSPIPE__TIMEOUTS__WORKERS=10m."
    )


def worker_hosts(client: distributed.Client) -> dict[str, str]:
    """The host of each worker address, once there is a worker."""
    try:
        client.wait_for_workers(1, timeout=timeout_seconds("workers"))
    except TimeoutError:
        raise too_few_workers(0, 1) from None
    require_our_python("the scheduler", dask_internals.scheduler_python(client, timeout_seconds("lost-host")))
    states = client.run_on_scheduler(dask_internals.worker_poll())
    for address, (*_, python) in states.items():
        require_our_python(f"worker {address}", python)
    replies = client.run(version_checked(identify), workers=list(states))
    return host_names({address: checked_reply(f"worker {address}", reply) for address, reply in replies.items()})


def on_hosts(client: distributed.Client, fn: Callable[..., T], *args: Any) -> dict[str, T]:
    """Run `fn` once on each host of the cluster."""
    names = worker_hosts(client)
    one_each = {name: address for address, name in sorted(names.items())}
    results = client.run(fn, *args, workers=list(one_each.values()))
    return {name: results[address] for name, address in sorted(one_each.items())}


def cpu_layout(workers: int | None) -> tuple[int, int]:
    """Worker processes and lanes in each. Arrow works outside the GIL, so a process can use several cores."""
    workers = workers or max(1, CPU_COUNT // _CORES_PER_WORKER)
    return workers, max(1, -(-CPU_COUNT // workers))


@contextlib.contextmanager
def start_local(engine: str, workers: int | None, *, small: bool) -> Iterator[distributed.Client]:
    """A cluster on this host. A small CPU job runs in this process, with no dashboard: either would outlast it."""
    settings = {
        "host": LOOPBACK,
        "protocol": "tls",
        "security": throwaway_security(),  # Any user of this host can reach loopback, and Dask runs what it is sent.
        "dashboard_address": f"{LOOPBACK}:8787",
        "worker_dashboard_address": None,
        "silence_logs": logging.WARNING if "--debug" in sys.argv else logging.CRITICAL + 1,
        "memory_limit": 0,  # Batches bound memory, and a worker that Dask paused would never free any.
        "scheduler_kwargs": {"dashboard": not small and importlib.util.find_spec("bokeh") is not None},
    }
    with warnings.catch_warnings(), tuning.for_workers(), tuning.own_environment_kept(), dask.config.set(_NO_EXPIRY):
        warnings.filterwarnings("ignore", "Port 8787 is already in use")
        if engine == "gpu":
            from dask_cuda import LocalCUDACluster

            cluster = _shielded(LocalCUDACluster, n_workers=workers, threads_per_worker=GPU_LANES, **settings)
        else:
            count, lanes = cpu_layout(workers or (1 if small else None))
            lanes += not small  # A spare lane keeps the cores busy while another waits for its part to reach the disk.
            make = functools.partial(_shielded, distributed.LocalCluster) if count > 1 else distributed.LocalCluster
            cluster = make(n_workers=count, threads_per_worker=lanes, processes=count > 1, **settings)
    try:
        client = distributed.Client(cluster, set_as_default=False)
        try:
            with tuning.own_environment_kept(), dask.config.set(_KEEP_NANNIES):  # A worker may restart.
                yield client
        finally:
            with contextlib.suppress(TimeoutError):
                client.close()
    finally:
        _stop(cluster)


def shield_children() -> None:
    """Keep Ctrl-C from this thread and all that it starts. A terminal sends it to workers too, but it is for us."""
    resource_tracker.ensure_running()  # Starting it later would clear the signal mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _shielded(make: Callable[..., distributed.LocalCluster], **settings: Any) -> distributed.LocalCluster:
    """Start a cluster from another thread, so that this one stays interruptible."""
    pool = ThreadPoolExecutor(1, initializer=shield_children)
    starting = pool.submit(make, **settings)
    pool.shutdown(wait=False)
    try:
        return starting.result()
    except KeyboardInterrupt:
        starting.add_done_callback(lambda started: None if started.exception() else _stop(started.result()))
        raise


def _stop(cluster: distributed.LocalCluster) -> None:
    """Stop at once. A polite close waits for lanes whose work nobody wants, and can time out a finished run."""

    async def close() -> None:
        for worker in list(cluster.workers.values()):
            if isinstance(worker, distributed.Nanny):
                await worker.close(timeout=0.2)
            else:
                await worker.close(executor_wait=False)
        # Dask sets a timer of up to 10 ms after each message. If it rings as the loop ends, asyncio prints an error.
        await asyncio.sleep(0.02)

    with contextlib.suppress(Exception):
        cluster.sync(close, callback_timeout=5)
        cluster.close(timeout=5)


def dashboard_address(client: distributed.Client) -> str | None:
    """That of gdspipe's page, or None where the scheduler serves no Bokeh pages."""
    with contextlib.suppress(KeyError, AttributeError):
        if (prefix := client.run_on_scheduler(dask_internals.dashboard_prefix)) is not None:
            return f"{client.dashboard_link.removesuffix('/status').removesuffix(prefix)}{prefix}/gdspipe"
    return None


def current_client() -> distributed.Client:
    try:
        return distributed.get_client()
    except ValueError:
        raise UsageError(
            "read() needs a cluster that outlives it, to hold the frame.\nPass client=distributed.Client(...)."
        ) from None
