"""The workers of a bench: one in this process, or one on each worker of a cluster, all in step."""

import asyncio
import contextlib
import socket
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gdspipe._bench.cases import PATHS
from gdspipe._bench.worker import START_SECONDS, BenchWorker
from gdspipe._errors import GdspipeError
from gdspipe._runtime import cluster

_workers: dict[tuple[str, str], BenchWorker] = {}  # by bench and worker


class BenchGroup(NamedTuple):
    names: list[dict[str, str]]
    each: Callable[..., list[Any]]  # call a method of every worker, and wait for all


@contextlib.contextmanager
def alone(source: str, cache: str) -> Iterator[BenchGroup]:
    with contextlib.closing(BenchWorker(source, cache, 0, 1)) as worker:
        yield BenchGroup([{"name": "0", "host": socket.gethostname()}], lambda method, *args: [method(worker, *args)])


@contextlib.contextmanager
def on_cluster(client: Any, source: str, cache: str, seconds: float) -> Iterator[BenchGroup]:
    hosts = cluster.worker_hosts(client)
    token, addresses = uuid.uuid4().hex, sorted(hosts, key=lambda address: (hosts[address], address))

    def each(method: Callable[..., Any], *args: Any) -> list[Any]:
        timeout = len(PATHS) * START_SECONDS + seconds
        try:
            found = client.run(_call, token, method, args, workers=addresses, callback_timeout=timeout)
        except OSError as error:
            raise GdspipeError(f"A worker was lost, or cannot read its files: {error}\nMend that and repeat.") from None
        return [found[address] for address in addresses]

    try:
        names = client.run(_open, token, source, cache, hosts, workers=addresses)
        yield BenchGroup([{"name": names[address], "host": hosts[address]} for address in addresses], each)
    finally:
        with contextlib.suppress(Exception):  # a process that is left behind ends when it has been idle a while
            client.run(_close, token, on_error="ignore", callback_timeout=10)


def _open(token: str, source: str, cache: str, hosts: dict[str, str], dask_worker: Any) -> str:
    beside = sorted(address for address, host in hosts.items() if host == hosts[dask_worker.address])
    _workers[token, dask_worker.address] = BenchWorker(source, cache, beside.index(dask_worker.address), len(beside))
    return str(dask_worker.name)


async def _call(token: str, method: Callable[..., Any], args: tuple[Any, ...], dask_worker: Any) -> Any:
    """In a thread, since a wait on the event loop would stop the worker's heartbeat."""
    return await asyncio.to_thread(method, _workers[token, dask_worker.address], *args)


async def _close(token: str, dask_worker: Any) -> None:
    if worker := _workers.pop((token, dask_worker.address), None):
        await asyncio.to_thread(worker.close)
