"""Every use of Dask that its public API does not promise to keep.

Each function has a test, and pyproject.toml caps Dask at the newest version that they have passed on.
"""

import asyncio
import concurrent.futures
import contextlib
import pickle
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

import distributed


async def on_scheduler(client: distributed.Client, function: Callable[..., Any], *arguments: Any) -> Any:
    """`Client.run_on_scheduler` blocks, and has no timeout."""
    return await client._run_on_scheduler(function, *arguments)


def in_background(client: distributed.Client, work: Coroutine[Any, Any, Any]) -> concurrent.futures.Future[Any]:
    return asyncio.run_coroutine_threadsafe(work, client.loop.asyncio_loop)


def scheduler_python(client: distributed.Client, timeout: float) -> str:
    """The scheduler's Python version. `Client.get_versions` would also wait for every worker, even a frozen one."""
    return client.sync(client.scheduler.versions, callback_timeout=timeout)["packages"]["python"]


WorkerState = tuple[float, dict[str, Any], str]
"""Its seconds of silence, how far each of its tasks has come, and its version of Python."""


def worker_poll() -> Callable[..., dict[str, WorkerState]]:
    """A function for the scheduler."""

    def poll(dask_scheduler: Any) -> dict[str, WorkerState]:  # It is nested, so it is pickled by value.
        from distributed.metrics import time

        return {
            address: (time() - each.last_seen, each.metrics.get("gdspipe", {}), each.versions["packages"]["python"])
            for address, each in dask_scheduler.workers.items()
        }

    return poll


def ask_for_workers(client: str, run: str, count: int, dask_scheduler: Any) -> None:
    """Have an adaptive cluster start so many workers, and stop none, until the count is 0 or the client has gone.

    Such a cluster goes by the scheduler's tasks, and a run has none until it knows its workers.
    """
    is_first = "gdspipe-workers" not in dask_scheduler.extensions
    wanted: dict[tuple[str, str], int] = dask_scheduler.extensions.setdefault("gdspipe-workers", {})
    if is_first:
        for_tasks = dask_scheduler.adaptive_target

        def target(target_duration: Any = None) -> int:
            counts = [count for (client, _), count in wanted.items() if client in dask_scheduler.clients]
            return max(for_tasks(target_duration), len(dask_scheduler.workers) if counts else 0, *counts)

        dask_scheduler.adaptive_target = dask_scheduler.handlers["adaptive_target"] = target
    wanted[client, run] = count
    if not count:
        del wanted[client, run]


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


def dashboard_prefix(dask_scheduler: Any) -> str | None:
    """What `--dashboard-prefix` puts before the path of each page. None if the scheduler serves no Bokeh pages."""
    applications = dask_scheduler.http_application.applications
    return next((app.prefix for app in applications if type(app).__name__.endswith("BokehTornado")), None)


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
