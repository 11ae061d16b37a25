"""One worker's part in a bench: its share of the files, and a process for each path."""

import contextlib
import json
import os
import select
import signal
import tempfile
from pathlib import Path
from typing import Any

import psutil

from gdspipe import _children
from gdspipe._bench import cache
from gdspipe._bench.cases import GIB, GPU_PATHS, HOST, MOST_THREADS, PAGE, PATHS, Case, Extent, blocks, share_out
from gdspipe._datasets.sources import Request, list_sources
from gdspipe._doctor.real_read import scratch_base
from gdspipe._errors import GdspipeError
from gdspipe._model import JsonObject
from gdspipe._proof.settings import SYSTEM_CONFIG, users_variables
from gdspipe._runtime.worker import why_no_gpu

START_SECONDS, GRACE_SECONDS = 90, 30
_MOST_BYTES, _MOST_FILES = 4 * GIB, 64


class Child:
    """See `gdspipe._bench.child`. Whatever becomes of it, the answer is an error and never a wait without end."""

    def __init__(self, variables: dict[str, str], log: Path) -> None:
        self._log, command = log, _children.module("gdspipe._bench.child")
        self.process = _children.start(command, variables, log, piped=True)

    def send(self, **message: Any) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # `receive` says why
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()

    def receive(self, timeout: float) -> JsonObject:
        assert self.process.stdout
        waiting = select.poll()  # a worker may have more descriptors than select() takes
        waiting.register(self.process.stdout, select.POLLIN)
        if not waiting.poll(timeout * 1000):
            return {"error": f"it hung: there was no answer in {timeout:.0f} s"}
        if (line := self.process.stdout.readline()).endswith(b"\n"):
            return json.loads(line)
        self.stop()
        status, said = self.process.returncode or 0, _children.last_line(self._log)
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        return {"error": f"its process ended ({how}){f': {said[-200:]}' if said else ''}"}

    def stop(self) -> None:
        _children.stop(self.process)
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()


class BenchWorker:
    def __init__(self, source: str, cache: str, rank: int, workers: int) -> None:
        """`rank` is its place among the host's `workers`."""
        self._source, self._cache, self._rank, self._workers = source, cache, rank, workers
        self._folder = tempfile.TemporaryDirectory(prefix="gdspipe-bench-", dir=scratch_base([source]))
        self._extents: list[Extent] = []
        self.children: dict[str, Child] = {}

    def start(self) -> JsonObject:
        try:
            self._extents = self._choose()
        except GdspipeError as error:
            return {"gpu": None, "files": 0, "bytes": 0, "unavailable": dict.fromkeys(PATHS, str(error))}
        gpu, reason = None, why_no_gpu()
        unavailable = dict.fromkeys(GPU_PATHS, reason) if reason else {}
        for path in [HOST] if reason else PATHS:
            child = self.children[path] = Child(self._variables(path), Path(self._folder.name, f"{path}.log"))
            child.send(path=path, extents=self._extents, cache=self._cache, folder=self._folder.name)
        for path in list(self.children):
            answer = self._receive(path, START_SECONDS)
            gpu = answer.get("gpu") or gpu
            unavailable |= {path: answer["error"]} if "error" in answer else {}
        size = blocks(self._extents, PAGE) * PAGE
        return {"gpu": gpu, "files": len(self._extents), "bytes": size, "unavailable": unavailable}

    def _choose(self) -> list[Extent]:
        listing = list_sources({0: self._source}, Request())
        if not listing.found:
            raise GdspipeError("no such file or folder")
        files = sorted({(entry.real, entry.size) for entry in listing.entries}, key=lambda file: (-file[1], file[0]))
        fits = psutil.virtual_memory().available // (4 * self._workers) if self._cache == "warm" else _MOST_BYTES
        if extents := share_out(files[:_MOST_FILES], self._rank, self._workers, min(_MOST_BYTES, fits)):
            return extents
        raise GdspipeError("no file there is large enough to read")

    def _variables(self, path: str) -> dict[str, str]:
        """Every request is to take the path under test, as one piece, on a thread of its own."""
        variables = users_variables() | GPU_PATHS.get(path, {})
        variables.pop("KVIKIO_NUM_THREADS", None)
        variables |= {"KVIKIO_NTHREADS": str(MOST_THREADS), "KVIKIO_GDS_THRESHOLD": str(PAGE)}
        if path == "cufile" and "CUFILE_ENV_PATH_JSON" not in variables and not os.path.exists(SYSTEM_CONFIG):
            config = Path(self._folder.name, "cufile.json")  # KvikIO refuses stream-ordered reads without one
            config.write_text(json.dumps({"properties": {"allow_compat_mode": True}}))
            variables["CUFILE_ENV_PATH_JSON"] = str(config)
        return variables

    def _runs(self, path: str, case: Case) -> bool:
        return path in self.children and blocks(self._extents, case.request_bytes) >= case.threads

    def prepare(self, path: str, case: Case) -> float | None:
        """Set the page cache up for a measurement, and say how much of the data it holds."""
        if not self._runs(path, case):
            return None
        cache.prepare(self._extents, self._cache)
        return cache.cached_share(self._extents)

    def measure(self, path: str, case: Case, seconds: float) -> JsonObject | None:
        """None when the path has ended, or the files are too small for the case."""
        if not self._runs(path, case):
            return None
        self.children[path].send(case=case, seconds=seconds)
        return self._receive(path, seconds + GRACE_SECONDS)

    def _receive(self, path: str, timeout: float) -> JsonObject:
        answer = self.children[path].receive(timeout)
        if "error" in answer:  # reads may still be in flight, so the process is of no more use
            self.children.pop(path).stop()
        return answer

    def close(self) -> None:
        while self.children:
            self.children.popitem()[1].stop()
        self._folder.cleanup()
