"""Every use of Dask that its public API does not promise to keep.

Each function has a test, and pyproject.toml caps Dask at the newest version that they have passed on.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import distributed


async def on_scheduler(client: distributed.Client, function: Callable[..., Any], *arguments: Any) -> Any:
    """`Client.run_on_scheduler` blocks, and has no timeout."""
    return await client._run_on_scheduler(function, *arguments)


def scheduler_python(client: distributed.Client, timeout: float) -> str:
    """The scheduler's Python version. `Client.get_versions` would also wait for every worker, even a frozen one."""
    return client.sync(client.scheduler.versions, callback_timeout=timeout)["packages"]["python"]


def worker_poll() -> Callable[..., dict[str, tuple[float, int, str]]]:
    """A function for the scheduler, which gives each worker's seconds of silence, rows so far and Python version."""

    def poll(dask_scheduler: Any) -> dict[str, tuple[float, int, str]]:  # It is nested, so it is pickled by value.
        from distributed.metrics import time

        return {
            address: (time() - each.last_seen, each.metrics.get("gdspipe_rows", 0), each.versions["packages"]["python"])
            for address, each in dask_scheduler.workers.items()
        }

    return poll


async def fetch(client: distributed.Client, key: str) -> list[Any]:
    """A task's result in a list, which is empty if its worker is gone. `Client.gather` would wait for a retry."""
    reply = await client.scheduler.gather(keys=[key])
    return [reply["data"][key]] if reply["status"] == "OK" else []


def on_peer(address: str, timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """From a task, call a function on another worker. Its result comes straight here, over Dask's own connections."""
    worker = distributed.get_worker()

    async def ask() -> Any:
        return await worker.rpc(address).run(function=pickle.dumps(function), args=pickle.dumps(arguments))

    reply = distributed.utils.sync(worker.loop, ask, callback_timeout=timeout)
    if reply["status"] != "OK":
        raise OSError(reply["exception_text"])
    return reply["result"]


def unpin(client: distributed.Client, futures: Iterable[distributed.Future]) -> None:
    """Let any worker run these tasks again. One that is pinned to a lost worker would wait for ever."""
    client.sync(client.scheduler.set_restrictions, worker={future.key: None for future in futures})


def has_bokeh_pages(dask_scheduler: Any) -> bool:
    return any(type(app).__name__.endswith("BokehTornado") for app in dask_scheduler.http_application.applications)


def add_page(scheduler: Any, name: str, handler: type, **arguments: Any) -> None:
    """Serve a Tornado handler, linked from the navigation bar if there is one. It also gets the bar's `pages`."""
    prefix, pages = "", [name]
    for application in scheduler.http_application.applications:
        with contextlib.suppress(AttributeError, LookupError):
            prefix = application.prefix
            pages = application.applications["/status"].application.handlers[0]._func.args[1]["pages"]
            pages.insert(1, name)
    scheduler.http_application.add_handlers(".*$", [(f"{prefix}/{name}", handler, arguments | {"pages": pages})])


def resources(worker: distributed.Worker) -> tuple[int, int | None, bool]:
    """A worker's threads, its memory limit, and whether dask-cuda started it."""
    for_gpu = any("dask_cuda" in preload.name for preload in worker.preloads)
    return worker.state.nthreads, worker.memory_manager.memory_limit, for_gpu


def current_task() -> tuple[distributed.Worker, str] | None:
    """The worker and the key of the task that this thread runs, if it runs one."""
    key = getattr(distributed.worker.thread_state, "key", None)
    return (distributed.get_worker(), key) if key else None


def is_abandoned(worker: distributed.Worker, key: str) -> bool:
    """Whether nobody waits for this task's result any more."""
    task = worker.state.tasks.get(key)
    return not task or task.state == "cancelled" or worker.status.name.startswith("clos")


def leave_thread_pool() -> None:
    """Let the worker start other tasks while this one runs. `secede` fails if it is called twice."""
    if getattr(distributed.threadpoolexecutor.thread_state, "proceed", False):
        distributed.secede()


def allow_nullable_quantiles() -> None:
    """Dask's quantiles, and so `describe`, fail on the nullable integers that keep our ids exact in pandas."""
    import dask.dataframe.backends
    import pandas as pd
    from dask.array.dispatch import percentile_lookup

    def percentile(values: Any, *arguments: Any, **options: Any) -> Any:
        plain = values.to_numpy() if isinstance(values.array, pd.arrays.IntegerArray) else values
        return dask.dataframe.backends.percentile(plain, *arguments, **options)

    percentile_lookup.register((pd.Series, pd.Index), percentile)
