"""One run's view of a cluster: who its workers are, and calls to them that can never hang it."""

import contextlib
import functools
import itertools
import pickle
import queue
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import distributed
from distributed.comm import get_address_host

from gdspipe._errors import GdspipeError
from gdspipe._hostname import Identity, host_names
from gdspipe._messages import listed
from gdspipe._placement import Reader
from gdspipe._proof.usage import SoFar
from gdspipe._runtime import cluster, dask_internals, tuning, worker
from gdspipe._runtime.dispatch import Dispatch, Lost, Returned
from gdspipe._runtime.run_memory import run_memory
from gdspipe._runtime.worker import Setup, WorkerInfo
from gdspipe._runtime.workers import Call, Finished, Member, Underway, Work

_POLL_SECONDS = 0.5
_STALL_SECONDS = 2  # A longer gap between two looks at the cluster means that this process was not watching.
_QUIET_SECONDS = 6  # Dask's heartbeats are at most 5 s apart, up to 800 workers.
_SCHEDULER_GONE = "Lost the scheduler.\nStart it again and repeat the command: finished shards are kept."


class Session:
    """See `Workers`. Dask's restrictions hang when a worker restarts, so calls go to an address and are watched."""

    def __init__(self, client: distributed.Client, setup: Setup) -> None:
        self.client, self.setup = client, setup
        self._early_notices: list[str] = []
        self._notice: Callable[..., None] = self._early_notices.append
        self.hosts: list[str] = []
        self.infos: dict[str, WorkerInfo] = {}
        self._names: dict[Identity, str] = {}
        self.members: dict[str, Member] = {}
        self.so_far: dict[int, SoFar] = {}  # by ticket
        self.tick: Callable[[], None] = lambda: None  # It is called a few times a second, whenever the run waits.
        self._dispatch: Dispatch | None = None
        self._wanted, self._quiet = 0, list[Member]()
        self.why_engine = ""
        self._token, self._tickets = uuid.uuid4().hex[:8], itertools.count()
        self._calls: dict[int, tuple[str, distributed.Future]] = {}
        self._done_futures: list[distributed.Future] = []
        self._awaited: dict[int, str] = {}  # the workers that have yet to describe themselves, by ticket
        self._connected: set[str] = set()
        self._memories: dict[str, distributed.Future] | None = None  # by address, once they are asked for
        self._inbox: queue.SimpleQueue[Returned | Lost] = queue.SimpleQueue()
        self._next_poll = 0.0
        self._looked = self._woke = time.monotonic()
        self._stalled = 0.0

    def clock(self) -> float:
        """Seconds that leave out any time for which this process was suspended, as by Ctrl-Z, or busy elsewhere."""
        now = time.monotonic()
        if now - self._looked > _STALL_SECONDS:
            self._stalled, self._woke = self._stalled + now - self._looked, now
        self._looked = now
        return now - self._stalled

    def check_scheduler(self) -> None:
        """Until this has passed, the scheduler may be unable to run gdspipe's functions."""
        python = self._with_scheduler(functools.partial(dask_internals.scheduler_python, self.client))
        cluster.require_our_python("the scheduler", python)
        cluster.checked_reply("the scheduler", self._ask_scheduler(cluster.version_checked(int)))

    def start(self, workers: int = 1) -> None:
        """Wait for so many workers, ask each to describe itself, and settle the engine."""
        self._wanted, deadline = workers, self.clock() + cluster.timeout_seconds("workers")
        self._ask_scheduler(dask_internals.ask_for_workers, self.client.id, self._token, workers)
        self._poll()
        while len(self._connected) < workers:
            if self.clock() > deadline:
                raise cluster.too_few_workers(len(self._connected), workers)
            list(self.events())
        self._await_hosts()
        without = next((info for info in self.infos.values() if not info.gpu), None)
        if without and self.setup.engine != "cpu":
            self.why_engine = f"on worker {without.name} of {without.identity[0]}, {without.why_no_gpu}"
            if self.setup.engine == "gpu" or self.setup.io == "gds":
                raise GdspipeError(f"The GPU engine cannot run: {self.why_engine}.\nMend that, or use --engine cpu.")
        elif self.setup.engine == "auto":
            self.why_engine = "every worker has a GPU"
        self.setup = replace(self.setup, engine="cpu" if without else "gpu")
        if not (without or all(info.tuned for info in self.infos.values())):
            self._notice(f"Workers started without {tuning.QUEUES}=32 may read more slowly. `gdspipe worker` sets it.")
        if not without:
            self._notice_shared_gpus()
        identities = {address: info.identity for address, info in sorted(self.infos.items())}
        self._names = {identities[address]: name for address, name in host_names(identities).items()}
        self.hosts = sorted(self._names.values())
        self._admit(list(identities))

    def _await_hosts(self) -> None:
        """Every host that has a worker must answer, or its files would be missed. One that restarts gets time to."""
        expected, deadline = set(self._connected), None
        while True:
            self._await_infos()
            answering = {get_address_host(address) for address in self.infos}
            silent = sorted(address for address in expected if get_address_host(address) not in answering)
            if not silent:
                return
            deadline = deadline or self.clock() + cluster.timeout_seconds("lost-host")
            if self.clock() > deadline:
                raise GdspipeError(
                    f"Worker {silent[0]} does not answer, so its host's files cannot be listed.\nRestart or remove it."
                )
            list(self.events())

    def _await_infos(self) -> None:
        deadline = self.clock() + (timeout := cluster.timeout_seconds("workers"))
        while self._awaited:
            if self.clock() > deadline:
                raise GdspipeError(
                    f"Worker {min(self._awaited.values())} has had no free thread for {timeout:g} s. Another job may "
                    "be busy or stuck on it.\nWait for that job, or restart the worker."
                )
            list(self.events())

    def late_hosts(self) -> list[str]:
        self._poll()
        known = {get_address_host(address) for address in self.infos}
        if any(get_address_host(address) not in known for address in self._awaited.values()):
            self._await_infos()
        return sorted({member.reader.host for member in self.members.values()} - {*self.hosts})

    def _notice_shared_gpus(self) -> None:
        users = defaultdict(list)
        for info in self.infos.values():
            users[info.gpu_uuid].append(info)
        for first, *others in (group for group in users.values() if len(group) > 1):
            self._notice(
                f"Workers {listed((each.name for each in (first, *others)), 8)} on {first.identity[0]} all use GPU "
                f"{first.gpu}, so any other GPUs there stand idle. That happens under `dask worker`, and when a script "
                "starts CUDA as it is imported. Start them with `gdspipe worker`, or start CUDA under "
                '`if __name__ == "__main__"`.'
            )

    def send_notices_to(self, notice: Callable[..., None]) -> None:
        """Send notices here, starting with those so far."""
        self._notice = notice
        notice(*self._early_notices)

    def close(self) -> None:
        self.abandon(list(self._calls))
        self._done_futures += (self._memories or {}).values()
        self._release_futures()
        if self._wanted and self.client.status == "running":
            release = dask_internals.ask_for_workers, self.client.id, self._token, 0
            dask_internals.in_background(self.client, dask_internals.on_scheduler(self.client, *release))

    def dispatch(self, work: Work) -> Generator[Finished]:
        outer, self._dispatch = self._dispatch, Dispatch(self, work)
        try:
            yield from self._dispatch.run()
        finally:
            self._dispatch = outer

    def underway(self) -> list[Underway]:
        return self._dispatch.underway() if self._dispatch else []

    def waiting_for(self) -> str | None:
        if not self.hosts and len(self._connected) < self._wanted:
            return f"workers: {len(self._connected)} of {self._wanted} have joined"
        if not self.hosts:
            return f"workers to start, or to finish other work: {listed(self._awaited.values(), 3) or 'none answers'}"
        if self._dispatch and (hosts := self._dispatch.lost_hosts()):
            return f"a lost host to come back: {listed(hosts, 3)}"
        names = (f"{member.info.name} on {member.reader.host}" for member in self._quiet)
        return f"workers that have fallen silent: {listed(names, 3)}" if self._quiet else None

    def call_each(self, label: str, calls: Mapping[str, Call]) -> dict[str, Any]:
        reachable = calls.keys() & self.members.keys()
        waiting, results = {self.call(each, label, pickle.dumps(calls[each])): each for each in reachable}, {}
        try:
            while waiting:
                for event in self.events():
                    if (address := waiting.pop(event.ticket, None)) and isinstance(event, Returned):
                        if not isinstance(result := event.result(), BaseException):
                            results[address] = result
                        elif not isinstance(result, worker.Cancelled):
                            raise result
        finally:
            self.abandon(list(waiting))
        return results

    def open_memory(self) -> str:
        self._memories = self._memories or {}
        for address in self.members.keys() - self._memories.keys():
            key = f"gdspipe-memory-{self._token}{next(self._tickets):08x}"
            self._memories[address] = self.client.submit(
                run_memory, self._token, key=key, workers=[address], priority=1
            )
        return self._token

    def call(self, address: str, label: str, payload: bytes) -> int:
        lanes = worker.GPU_LANES if self.setup.engine == "gpu" else 1
        return self._submit(address, label, worker.execute, payload, lanes)

    def abandon(self, tickets: list[int]) -> None:
        for ticket in tickets:
            if call := self._calls.pop(ticket, None):
                call[1].release()

    def _release_futures(self) -> None:
        """Release futures in bulk. Dask sends at intervals of 10 ms, so each one would delay the next call."""
        while self._done_futures:
            self._done_futures.pop().release()

    def events(self) -> Iterator[Returned | Lost]:
        """What has happened, after waiting briefly for something to. `members` may have changed too."""
        if time.monotonic() >= self._next_poll:
            self._poll()
        self.tick()
        with contextlib.suppress(queue.Empty):
            event = self._inbox.get(timeout=_POLL_SECONDS / 2)
            while True:
                if call := self._calls.pop(event.ticket, None):
                    if isinstance(event, Lost):
                        call[1].release()
                    else:
                        self._done_futures.append(call[1])
                    if address := self._awaited.pop(event.ticket, None):
                        self._accept_info(address, event)
                    else:
                        yield event
                event = self._inbox.get_nowait()

    def _submit(self, address: str, label: str, function: Callable[..., Any], *arguments: Any) -> int:
        ticket = next(self._tickets)
        key = f"{label}-{self._token}{ticket:08x}"
        try:
            future = self.client.submit(function, *arguments, key=key, workers=[address], pure=False)
        except Exception as error:
            self._require_scheduler(error)
            raise
        self._calls[ticket] = address, future
        future.add_done_callback(lambda done: self._collect(ticket, done))
        return ticket

    def _collect(self, ticket: int, future: distributed.Future) -> None:
        """Each result is fetched by itself, in the background, so that one frozen worker holds up no other."""

        async def fetch(key: str) -> None:
            try:
                found = await dask_internals.fetch(self.client, key)
            except (OSError, AttributeError, RuntimeError):  # The client is closing.
                found = []
            self._inbox.put(Returned(ticket, *found) if found else Lost(ticket, died=False))

        if ticket not in self._calls:
            return
        if future.status == "finished":
            dask_internals.in_background(self.client, fetch(future.key))
        elif future.status == "error" and not isinstance(error := future.exception(), distributed.KilledWorker):
            self._inbox.put(Returned(ticket, error))
        else:
            self._inbox.put(Lost(ticket, died=future.status == "error"))

    def _ask_scheduler(self, function: Callable[..., Any], *arguments: Any) -> Any:
        ask = functools.partial(dask_internals.on_scheduler, self.client, function, *arguments)
        return self._with_scheduler(lambda seconds: self.client.sync(ask, callback_timeout=seconds))

    def _with_scheduler(self, call: Callable[[float], Any]) -> Any:
        """A timeout may have passed while this process was suspended, so the scheduler gets a brief second chance."""
        self._require_scheduler()
        try:
            try:
                return call(cluster.timeout_seconds("lost-host"))
            except TimeoutError:
                return call(min(5, cluster.timeout_seconds("lost-host")))
        except (OSError, AttributeError) as error:
            raise GdspipeError(_SCHEDULER_GONE) from error

    def _require_scheduler(self, cause: Exception | None = None) -> None:
        if self.client.status != "running":
            raise GdspipeError(_SCHEDULER_GONE) from cause

    def _poll(self) -> None:
        self._release_futures()
        states = self._ask_scheduler(dask_internals.worker_poll())
        self._connected, timeout = set(states), cluster.timeout_seconds("silent-worker")
        self.clock()
        # A local cluster was suspended along with this process, so it could send no heartbeat.
        just_woke = time.monotonic() - self._woke < timeout
        live = {a for a, (silence, *_) in states.items() if silence < timeout or (just_woke and a in self.members)}
        by_key = {key: SoFar(*each) for address in live for key, each in states[address][1].items()}
        self.so_far = {
            ticket: by_key[future.key] for ticket, (_, future) in self._calls.items() if future.key in by_key
        }
        self._quiet = [each for a, each in self.members.items() if a in live and states[a][0] > _QUIET_SECONDS]
        for ticket, (address, _) in self._calls.items():
            if address not in live:
                self._inbox.put(Lost(ticket, died=True))
                if member := self.members.get(address):
                    self._notice(
                        f"Worker {member.info.name} on {member.reader.host} left, or was silent for {timeout:g} "
                        "s. What it had not finished is done again, one task at a time."
                    )
        if not self.members.keys() <= live:
            self.members = {address: member for address, member in self.members.items() if address in live}
        known = self.members.keys() | set(self._awaited.values()) | (set() if self.hosts else set(self.infos))
        for address in sorted(live - known):
            cluster.require_our_python(f"worker {address}", states[address][2])
            ticket = self._submit(address, "gdspipe-start", cluster.version_checked(worker.describe, self.setup))
            self._awaited[ticket] = address
        self._next_poll = time.monotonic() + _POLL_SECONDS

    def _accept_info(self, address: str, event: Returned | Lost) -> None:
        if isinstance(event, Lost):
            return
        if isinstance(event.value, BaseException):
            raise GdspipeError(f"Worker {address} cannot start: {event.value}") from event.value
        info = self.infos[address] = cluster.checked_reply(f"worker {address}", event.value)
        if not info.sees_output:
            raise GdspipeError(
                f"Worker {info.name} on {info.identity[0]} cannot write to the output folder that this client "
                "sees.\nPut --out on a filesystem that the client and every worker share, at the same path."
            )
        if self.hosts:
            if self.setup.engine == "gpu" and not info.gpu:
                raise GdspipeError(f"Worker {address} joined a GPU job, but {info.why_no_gpu}.\nRemove it.")
            if info.identity not in self._names:
                self._names[info.identity] = self._name_newcomer(info.identity[0], address)
            self._admit([address])

    def _name_newcomer(self, name: str, address: str) -> str:
        """A host or container that has restarted takes its old place. Its files are checked as they are read."""
        present = {member.reader.host for member in self.members.values()}
        if vacant := [host for host in self.hosts if host not in present and host.partition("#")[0] == name]:
            return vacant[0]
        self._notice(f"Host {name} joined after the sources were listed, so it reads nothing (--workers waits for it).")
        return f"{name}#{address}" if name in self.hosts else name

    def _admit(self, addresses: list[str]) -> None:
        self.members = dict(self.members)
        for address in addresses:
            info, on_gpu = self.infos[address], self.setup.engine == "gpu"
            lanes = worker.GPU_WINDOW if on_gpu else info.threads
            reader = Reader(address, self._names[info.identity], info.gpu if on_gpu else None, lanes)
            self.members[address] = Member(reader, info)
        if self._memories is not None:
            self.open_memory()
