"""`verify`: compare an output's parts and fit with what was recorded when they were written."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from gdspipe._datasets import hosted
from gdspipe._datasets.findings import keep_findings
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job.hosted.locating import locate
from gdspipe._journal import Journal, Output
from gdspipe._messages import listed
from gdspipe._model import LOCK, MANIFEST, METADATA_DIR, RUNS, JsonObject
from gdspipe._output.files import fault_of
from gdspipe._output.folder import foreign_files
from gdspipe._output.journal_file import JOURNAL, DamagedJournal, JournalFile
from gdspipe._pipeline import storage
from gdspipe._pipeline.checksums import changed_files
from gdspipe._runtime.workers import InProcess, Work, Workers, anywhere, on_host
from gdspipe._store import store
from gdspipe._store.log import is_locked

_PARTS_A_TASK, _THREADS = 32, 8
_FIT = f"{METADATA_DIR}/fitted"
Fault = tuple[str, str]  # a path below the output folder, and what is wrong with it


def verify(out: Path, workers: Workers, progress: Callable[[int, int], None]) -> JsonObject:
    """What `gdspipe verify --json` prints. `progress` is told the bytes that are checked, and those in all."""
    if not store.exists(journal_path := out / METADATA_DIR / JOURNAL):
        raise GdspipeError(
            f"{out} is no output folder of gdspipe, or has lost its journal.\nName the --out of an ingest."
        )
    before = _idle_version(out)
    try:
        journal = JournalFile(out / METADATA_DIR, out).journal
    except DamagedJournal as error:
        return _verdict(out, [], [(str(journal_path.relative_to(out)), str(error).partition("\n")[0])])
    commits = (commit for commit in journal.commits.values() if commit.shard not in journal.held)
    parts = [output for commit in commits for output in commit.outputs if output.subset is not None]
    for name in (name for name in journal.empty if name.endswith(".parquet")):
        parts.append(Output(name, "", (store.version(out / name) or [0])[0], "", 0, "", journal.empty_checksum))
    damaged = list(_faults_of_parts(out, parts, workers, progress))
    fit, fit_faults = _check_fit(out / _FIT) if journal.learned is not None else (None, [])
    faults = [*damaged, *fit_faults, *_faults_of_records(out, journal, parts)]
    if _idle_version(out) != before:
        raise GdspipeError(f"A run has changed {out} while it was being verified.\nVerify it again.")
    notices = []
    try:
        keep_findings(out, (name for name, _ in damaged if name not in journal.empty))
    except OSError as error:
        notices.append(f"What was found cannot be recorded in {out} ({error.strerror}), so ingest will not know of it.")
        notices += ["Delete the damaged parts before you repeat the ingest command."] * bool(damaged)
    foreign = foreign_files(out, journal.owned)
    return _verdict(out, parts, faults) | {"fit": fit, "foreign": foreign, "notices": notices}


def _idle_version(out: Path) -> object:
    if is_locked(out / METADATA_DIR / LOCK):
        raise GdspipeError(f"{out} is in use by a run.\nVerify it when that has ended.")
    return store.version(out / METADATA_DIR / JOURNAL), len(list(store.matches(out / METADATA_DIR / RUNS, "*")))


def _verdict(out: Path, parts: Sequence[Output], faults: Sequence[Fault]) -> JsonObject:
    reasons = dict(sorted(faults))
    return {
        "damaged": list(reasons),
        "reasons": reasons,
        "complete": store.exists(out / "_SUCCESS"),
        "parts": len(parts),
        "bytes": sum(part.size for part in parts),
        "parts_without_checksum": sum(not part.checksum for part in parts),
        "fit": None,
        "foreign": [],
        "notices": [],
    }


def _faults_of_parts(
    out: Path, parts: Sequence[Output], workers: Workers, progress: Callable[[int, int], None]
) -> Iterator[Fault]:
    """Each hosted part is read on its own host. A host that is away says nothing about its drives."""
    found = locate(workers, ((part.host, part.staged, part.size) for part in parts if part.host))
    parts = [replace(part, host=found[part.staged].host) if part.staged in found else part for part in parts]
    by_host = defaultdict(list)
    for part in parts:
        by_host[part.host].append((part, part.staged if part.host else str(out / part.name)))
    if away := sorted(by_host.keys() - {"", *workers.hosts}):
        if isinstance(workers, InProcess):
            raise UsageError(f"{out} has parts on the drives of {listed(away)}.\nName their cluster with --scheduler.")
        raise GdspipeError(
            f"{out} has parts on {listed(away)}, where the cluster has no worker.\n"
            "Start one there (--workers waits for it). If a host is lost, repeat the ingest command."
        )
    tasks = [
        (host, own[n : n + _PARTS_A_TASK]) for host, own in by_host.items() for n in range(0, len(own), _PARTS_A_TASK)
    ]
    items = {
        key: on_host(host, [path for _, path in some]) if host else anywhere(workers, some[0][1])
        for key, (host, some) in enumerate(tasks)
    }
    done_bytes, total = 0, sum(part.size for part in parts)
    for done in workers.dispatch(Work("gdspipe-verify", items, lambda key: (_check, (out, tasks[key][1])))):
        if isinstance(done.result, BaseException):
            raise done.result
        for (part, path), fault in zip(tasks[done.key][1], done.result, strict=True):
            done_bytes += part.size
            if fault:
                yield part.name, f"{fault} ({path} on {part.host})" if part.host else fault
        progress(done_bytes, total)


def _check(out: Path, parts: Sequence[tuple[Output, str]]) -> list[str | None]:
    if not (parts[0][0].host or store.is_folder(out / METADATA_DIR)):
        raise GdspipeError(f"A worker does not see {out}.\nVerify it without --scheduler, or mount it on every host.")
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(lambda each: fault_of(*each), parts))


def _check_fit(folder: Path) -> tuple[str, list[Fault]]:
    """How the fit could be checked, and its faults."""
    if (changed := changed_files(folder)) is not None:
        return "checksums", [(f"{_FIT}/{name}", fault) for name, fault in changed.items()]
    name = storage.MANIFEST
    try:
        fit = storage.read_manifest(folder)[0]
        named = (key for key, found in fit.statistics.items() if "values" in found or "schema" in found)
        for key in sorted({*named, *(Path(path).stem for path in store.matches(folder, "*.arrow"))}):
            name = os.path.basename(fit.path(key))
            fit.read_table(key).validate(full=True)
    except (GdspipeError, pa.ArrowException) as error:
        return "readable", [(f"{_FIT}/{name}", str(error))]
    return "readable", []


def _faults_of_records(out: Path, journal: Journal, parts: Sequence[Output]) -> Iterator[Fault]:
    """`_SUCCESS` promises a journal that has finished, and readers find hosted parts by the manifest."""
    if not store.exists(out / "_SUCCESS"):
        return
    if not journal.frozen:
        yield f"{METADATA_DIR}/{JOURNAL}", "it is cut short"
    try:
        listed_parts = {(part.name, part.path, part.size, part.rows) for part in hosted.read_manifest(out) if part.host}
    except GdspipeError:
        listed_parts = None
    if listed_parts != {(part.name, part.staged, part.size, part.rows) for part in parts if part.host}:
        yield f"{METADATA_DIR}/{MANIFEST}", "it does not list the parts that the journal has"
