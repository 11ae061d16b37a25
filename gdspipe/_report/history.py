"""The runs on an output folder. Each has a file, written when it starts and again when it ends."""

import contextlib
import datetime
import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gdspipe._errors import GdspipeError, describe_failure
from gdspipe._messages import show_moment
from gdspipe._model import LOCK, METADATA_DIR, RUNS, JsonObject
from gdspipe._report import stored
from gdspipe._store import store
from gdspipe._store.log import is_locked


def timestamp(seconds: float | None = None) -> str:
    """The time in UTC, now or so long after 1970."""
    return datetime.datetime.fromtimestamp(seconds or time.time(), datetime.UTC).isoformat(timespec="seconds")


def _files(out: Path) -> list[str]:
    return sorted(store.matches(out / METADATA_DIR / RUNS, "[0-9]*.json"))


def _before_history(out: Path) -> list[JsonObject]:
    """A folder of format 1 to 3 knows only its last finished run."""
    if not store.exists(path := out / METADATA_DIR / "report.json"):
        return []
    run = dict.fromkeys(("started", "sources", "host", "pid", "error"))
    return [
        run | {"status": "done", "ended": timestamp(store.status(path).st_mtime), "report": stored.load(out, path.name)}
    ]


def _read(path: str) -> JsonObject:
    try:
        run = json.loads(store.read(path))
        return {key: run[key] for key in ("status", "started", "ended", "sources", "host", "pid", "error", "report")}
    except (ValueError, KeyError, TypeError) as error:
        raise GdspipeError(f"{path} cannot be read: {error}.\nDelete it, and that run leaves the history.") from None


def read_history(out: Path, last: int | None = None) -> list[JsonObject]:
    """Oldest first. A run that never recorded its end was killed, unless it still holds the lock."""
    if not (store.exists(out) and store.is_folder(out / METADATA_DIR)):
        raise stored.no_output(out)
    runs = [_read(path) for path in _files(out)[-last if last else 0 :]] or _before_history(out)
    is_going = is_locked(out / METADATA_DIR / LOCK)
    for run in runs:
        if run["status"] == "running" and not (is_going and run is runs[-1]):
            run["status"] = "interrupted"
    return runs


def later_failure(out: Path) -> str | None:
    """A sentence about the last run, if it has not ended well."""
    last = next(iter(read_history(out, last=1)), None)
    if not last or last["status"] == "done":
        return None if store.exists(out / "_SUCCESS") else "A later run did not finish, or _SUCCESS was removed."
    outcome = {"failed": "failed", "interrupted": "was interrupted", "running": "is still going"}[last["status"]]
    state = "complete, without that run's changes" if store.exists(out / "_SUCCESS") else "unfinished"
    cause = f"\n{last['error']}" if last["status"] == "failed" else ""
    return f"A later run, started at {show_moment(last['started'])}, {outcome}. The output is {state}.{cause}"


def current_run(out: Path) -> str:
    """Words that follow "another run", for one that finds the folder locked."""
    with contextlib.suppress(GdspipeError, OSError):
        for run in read_history(out, last=1):
            if run["status"] == "running":
                return f", which process {run['pid']} on {run['host']} started at {show_moment(run['started'])}"
    return ""


@contextlib.contextmanager
def recorded(out: Path, sources: Sequence[str]) -> Iterator[JsonObject]:
    """For the holder of the folder's lock. It puts its `report` into what this yields, even if it fails."""
    folder, earlier = out / METADATA_DIR / RUNS, _files(out)
    number = int(Path(earlier[-1]).stem) if earlier else 0

    def write(run: JsonObject) -> None:
        store.replace(folder / f"{number:08}.json", json.dumps({"version": 1} | run).encode() + b"\n")

    run: JsonObject = {"status": "running", "started": timestamp(), "ended": None, "sources": list(sources)}
    run |= {"host": socket.gethostname(), "pid": os.getpid(), "error": None, "report": None}
    with store.writing(out):
        store.make_folder(folder)
        with contextlib.suppress(GdspipeError):  # This run replaces a report that is damaged.
            for old in () if earlier else _before_history(out):
                write(old)
        number += 1
        write(run)
    try:
        yield run
    except BaseException as error:
        status, message = describe_failure(error)
        with contextlib.suppress(OSError):  # The disk may be full, and the run's own error matters more.
            write(run | {"status": status, "ended": timestamp(), "error": message})
        raise
    with store.writing(out):
        write(run | {"status": "done", "ended": timestamp()})
