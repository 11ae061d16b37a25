"""The files of an output folder, which follow its journal: a record first, then the renames that it calls for.

Once a folder holds a complete output, readers see nothing else until a later run is complete too. That run's parts wait
in `held`. A run with `--overwrite` keeps a journal, fit and `held` of its own in `next`.

Hosted parts are not in the folder, and are never renamed. Readers find them by a manifest, which `succeed` replaces.
"""

import contextlib
import itertools
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import pyarrow as pa

from gdspipe._datasets.findings import keep_findings, read_findings
from gdspipe._errors import GdspipeError
from gdspipe._formats.parquet.host import write_parquet
from gdspipe._frame import empty_table
from gdspipe._journal import Change, Commit, Journal, Move, Output
from gdspipe._messages import listed
from gdspipe._model import LOCK, MANIFEST, METADATA_DIR, PARTITIONS, RUNS, JsonObject, part_name
from gdspipe._output.files import fault_of
from gdspipe._output.journal_file import JOURNAL, JournalFile
from gdspipe._pipeline.checksums import add_checksums
from gdspipe._store import lease, store
from gdspipe._store.log import locked, log_at

_COPIES = 16
REJECTS = f"{METADATA_DIR}/rejects"
# Without a file that is not Parquet, other programs would read a subset whose parts are hosted as an empty table.
_SIGNPOST = "PARTS-ARE-ON-EACH-HOST.txt"
_SIGNPOST_TEXT = b"""The parts lie on each host's own drives, where gdspipe and its Loader find them.
To gather them in one place, give this folder as SOURCE to `gdspipe ingest`.
"""


def rejects_name(ordinal: Sequence[int]) -> str:
    return f"{REJECTS}/{part_name(ordinal, 0, '').removesuffix('-00000.parquet')}.jsonl"


class Folder:
    """Held by one run at a time. Only that run's driver renames anything into place."""

    def __init__(self, path: Path) -> None:
        self.path, self.metadata_dir = path, path / METADATA_DIR
        self.staging = self.metadata_dir / "staging" / uuid.uuid4().hex  # A worker that finds it shares our disk.
        self._next = self.metadata_dir / "next"
        self._file: JournalFile
        self._outgoing: Journal | None = None  # of the complete output that this run is to overwrite
        self._summing: list[Future[None]] = []
        self._copier = ThreadPoolExecutor(_COPIES) if store.is_url(path) else None  # In a bucket, a rename is a copy.
        self._copies: list[Future[None]] = []

    @property
    def journal(self) -> Journal:
        return self._file.journal

    @property
    def fitted(self) -> Path:
        return self._file.home / "fitted"

    @property
    def is_overwriting(self) -> bool:
        return self._outgoing is not None

    @property
    def journals(self) -> list[Journal]:
        """This run's, and that of any output which it is to overwrite."""
        return [self.journal, *filter(None, [self._outgoing])]

    @property
    def shows_complete_output(self) -> bool:
        return self.journal.frozen or self.is_overwriting

    @property
    def rejects(self) -> Path:
        """Where this run's bad rows are until it finishes."""
        return self._file.home / "held" if self.shows_complete_output else self.path / REJECTS

    @contextlib.contextmanager
    def opened(self, holder: Callable[[], str], waits: Callable[[str], None]) -> "Iterator[Folder]":
        existed = store.exists(self.path)
        if store.is_file(self.path):
            raise GdspipeError(f"{self.path} is a file.\nGive --out a new or empty folder.")
        if not store.is_folder(self.metadata_dir) and (others := foreign_files(self.path, set())):
            raise GdspipeError(
                f"{self.path} holds files that gdspipe did not write: {listed(others, 3)}.\n"
                "They are never deleted, so give --out a new or empty folder."
            )
        with store.writing(self.path):
            store.make_folder(self.metadata_dir)
        with locked(self.metadata_dir / LOCK, self.path, holder, waits):
            self._file = JournalFile(self.metadata_dir, self.path)
            is_new = not store.exists(self.metadata_dir / RUNS)
            try:
                self._recover()
                yield self
            except BaseException:
                self._clean_up_after_failure(is_new=is_new, remove=not existed)
                raise
            else:
                store.delete_folder(self.staging.parent)
            finally:
                self._file.log.close()

    def _use(self, home: Path) -> None:
        self._file.log.close()
        self._file = JournalFile(home, self.path)

    def _recover(self) -> None:
        with store.writing(self.path):
            if self.unfinished_overwrite().frozen:  # It had finished, except for its renames.
                self._promote()
            if self.journal.options is None and (others := self.foreign_files()):
                raise GdspipeError(f"{self.path} holds {listed(others, 3)} but no journal.\nChoose another --out.")
            self.reconcile()
            store.delete_folder(self.metadata_dir / "staging")  # This makes an earlier run's workers fail.
            store.make_folder(self.staging)
            if self._copier:  # A bucket has no empty folders.
                store.replace(self.staging / "begun", b"")

    def _clean_up_after_failure(self, *, is_new: bool, remove: bool) -> None:
        """Ctrl-C can come between a record and its renames, so the journal on disk decides what is kept."""
        wait(self._copies)
        self._copies = []
        with contextlib.suppress(OSError, GdspipeError):
            if store.exists(self.staging):
                self._use(self._file.home)
                if self.unfinished_overwrite().frozen:
                    self._promote()
                elif store.exists(self._file.home):
                    self.reconcile()
                store.delete_folder(self.staging.parent)
            if is_new and store.children(self.metadata_dir).keys() <= {LOCK, RUNS}:
                store.delete_folder(self.metadata_dir)
                if remove:
                    store.delete_if_empty(self.path)

    def foreign_files(self) -> list[str]:
        return foreign_files(self.path, self.journal.owned)

    def removes(self, path: Path) -> bool:
        """Whether a run may delete this file or folder, by whatever link it is named."""
        real, home = Path(store.resolve(path)), Path(store.resolve(self.path))
        owned = (self._outgoing or self.journal).owned
        is_part = real.is_relative_to(home) and str(real.relative_to(home)) in owned
        return is_part or real.is_relative_to(home / METADATA_DIR)

    def unfinished_overwrite(self) -> Journal:
        """The journal of the last run with `--overwrite`, if that has not taken the output's place."""
        return JournalFile(self._next, self.path).journal

    def continue_overwrite(self) -> None:
        self._outgoing = self.journal
        self._use(self._next)

    def abandon_overwrite(self) -> None:
        if self._outgoing is None:
            with store.writing(self.path):
                log_at(self._next / JOURNAL).delete()
            store.delete_folder(self._next)

    def start_afresh(self) -> None:
        """With an empty journal. A complete output stays until `finish`, and anything less goes now."""
        self.abandon_overwrite()
        if self.journal.frozen:
            self.continue_overwrite()
        else:
            with store.writing(self.path):
                self._delete_output()

    def _delete_output(self) -> None:
        """Delete what the journal names, then the journal."""
        self.unfinish()
        if self.journal.options is not None:
            self.journal.mark("restart")
        self.reconcile()
        store.sync(self.path)
        for name in ("report.json", "timeline.json", PARTITIONS, MANIFEST):
            store.delete(self.metadata_dir / name)
        self._file.log.delete()
        keep_findings(self.path, ())
        store.sync(self.metadata_dir)
        self._use(self.metadata_dir)

    def _promote(self) -> None:
        """Put a finished overwrite in the place of the old output. Safe to repeat, since its journal moves last."""
        self._outgoing = None
        self._use(self.metadata_dir)
        coming, shown = log_at(self._next / JOURNAL), log_at(self.metadata_dir / JOURNAL)
        has_arrived = self._copier and list(coming.read()) == list(shown.read())  # It was copied, but not yet deleted.
        if self.journal.options is not None and not has_arrived:
            self._delete_output()
        for name in ("held", "fitted"):
            if store.exists(self._next / name):
                store.sync(self.metadata_dir)
                store.publish(self._next / name, self.metadata_dir / name)
        store.sync(self.metadata_dir)
        coming.move(self.metadata_dir / JOURNAL)
        store.sync(self.metadata_dir)
        store.delete_folder(self._next)
        self._use(self.metadata_dir)
        self.reconcile()

    def unfinish(self) -> None:
        with store.writing(self.path):
            if store.exists(self.path / "_SUCCESS"):
                store.delete(self.path / "_SUCCESS")
                store.sync(self.path)

    def commit(self, commit: Commit) -> None:
        self._require_free([output.name for output in commit.in_folder])
        with store.writing(self.path):
            store.sync(self.staging)
            self.journal.commit(commit)
            for output in commit.in_folder:
                self._move(output, held=commit.shard in self.journal.held)

    def commit_all(self, commits: list[Commit]) -> None:
        """In one record, so that a crash leaves all of them or none."""
        self._require_free([output.name for commit in commits for output in commit.in_folder])
        with store.writing(self.path):
            store.sync(self.staging)
            self.journal.change(Change(commits=commits))
            self.reconcile()

    def _require_free(self, names: list[str]) -> None:
        wanted = [name for name in names if name not in (self._outgoing or self.journal).owned]
        look = self._copier.map if self._copier and len(wanted) > 1 else map
        exists = store.is_file if self._copier else store.exists  # In a bucket it takes one request, and not two.
        for name, is_taken in zip(wanted, look(exists, (self.path / name for name in wanted)), strict=True):
            if is_taken:
                lease.require(self.path)  # A run that has taken the folder over may have put it there.
                raise GdspipeError(f"{self.path / name} is not gdspipe's, and is in the way.\nMove it, and repeat.")

    def place(self, output: Output, *, held: bool) -> Path:
        return self._file.place(output, held=held)

    def _move(self, output: Output, *, held: bool) -> None:
        target, origins = (
            self.place(output, held=held),
            (self.metadata_dir / output.staged, self.place(output, held=True)),
        )

        def move() -> None:
            for origin in origins:
                if origin != target and store.exists(origin):
                    store.publish(origin, target)

        if not self._copier:
            move()
            return
        while self._copies and self._copies[0].done():
            self._copies.pop(0).result()
        self._copies.append(self._copier.submit(move))

    def settle(self) -> None:
        """Wait until every committed file is in its place."""
        with store.writing(self.path):
            while self._copies:
                self._copies[0].result()
                del self._copies[0]

    def reconcile(self) -> None:
        """Make the files what the journal says. Safe to repeat, so it also completes what a crash cut short."""
        self.settle()
        journal = self.journal
        outputs = [(o, c.shard in journal.held) for c in journal.commits.values() for o in c.in_folder]
        for name in journal.owned - {output.name for output, held in outputs if not held} - set(journal.empty):
            store.delete(self.path / name)
            for folder in Path(name).parents[:-1]:
                store.delete_if_empty(self.path / folder)
        waiting = {os.path.basename(output.staged) for output, held in outputs if held}
        in_held = list(store.matches(self._file.home, "held/*"))
        loose = set(map(os.path.basename, (*store.matches(self.metadata_dir, "staging/*/*"), *in_held)))
        for output, held in outputs:
            if os.path.basename(output.staged) in loose:
                self._move(output, held=held)
        self.settle()
        for path in in_held:
            if os.path.basename(path) not in waiting:
                store.delete(path)
        if not waiting:
            store.delete_folder(self._file.home / "held")
        if journal.learned is None:
            wait(self._summing)
            store.delete_folder(self.fitted)

    def damaged(self) -> dict[int, str]:
        """Committed shards whose files someone removed or changed, each with one such file."""
        found = damaged_parts(self.path, self._file)
        if found.keys() - self.journal.held:
            self.unfinish()
        return {shard: path for shard, path in found.items() if shard not in self.journal.retiring}

    def keep_fit(self, folder: Path, *, learned: bool) -> None:
        with store.writing(self.path):
            store.sync(folder)
            store.publish(folder, self.fitted)
            store.sync(self.fitted.parent)
        self.journal.fitted(learned=learned)
        pool = ThreadPoolExecutor(1)  # A large fit is read for its checksums while the last pass runs.
        self._summing = [pool.submit(add_checksums, self.fitted)]
        pool.shutdown(wait=False)

    def finish(self, schema: pa.Schema, subsets: Sequence[str], rewritten: Sequence[Move]) -> None:
        """Show the held and the rewritten parts, retire what they replace, and give each empty subset one part."""
        self.settle()
        journal = self.journal
        outputs = [output for shard in journal.live for output in journal.commits[shard.id].outputs]
        filled, hosted = {each.subset for each in outputs}, {each.subset for each in outputs if each.host}
        empty = [part_name((0,), 0, subset) for subset in subsets if subset not in filled]
        signposts = [os.path.join(subset, _SIGNPOST) for subset in subsets if subset in hosted]
        held = (output.name for id in journal.held - journal.retiring for output in journal.commits[id].in_folder)
        self._require_free([*empty, *signposts, *held])
        with store.writing(self.path):
            if journal.held and store.exists(self._file.home / "held"):
                store.sync(self._file.home / "held")
            wait(self._summing)
            if journal.learned is not None and not journal.frozen:
                add_checksums(self.fitted)
            with store.create(self.staging / f"{uuid.uuid4().hex}.tmp") as file:
                write_parquet(empty_table(schema), file, "snappy")
                checksum = store.checksum_so_far(file)
            store.sync(self.staging)
            if journal.held or journal.retiring or rewritten:
                self.unfinish()
            journal.finish(empty + signposts, checksum, rewritten)
            if self._outgoing:
                self._promote()
            self.reconcile()
            for name in empty + signposts:
                content = store.read(file.name) if name in empty else _SIGNPOST_TEXT
                store.replace(self.path / name, content, self.staging)
            names = [output.name for output in outputs if output.subset is not None and not output.host]
            for folder in {*map(Path, subsets), *(folder for name in names for folder in Path(name).parents)}:
                store.sync(self.path / folder)

    def put(self, documents: Mapping[str, JsonObject]) -> None:
        """Store each beside the journal, under its name."""
        with store.writing(self.path):
            for name, document in documents.items():
                store.replace(self.metadata_dir / name, json.dumps(document).encode() + b"\n", self.staging)
            store.sync(self.metadata_dir)

    def succeed(self, documents: Mapping[str, JsonObject]) -> None:
        self.put(documents)
        self._file.log.close()  # In a bucket, this gathers the journal into one object.
        with store.writing(self.path):
            keep_findings(self.path, ())
            store.replace(self.path / "_SUCCESS", b"", self.staging)
            store.sync(self.path)


def damaged_parts(out: Path, file: JournalFile) -> dict[int, str]:
    """By shard, a part in the folder that is gone or changed. Only those that `verify` has named are read."""
    journal, suspects, found = file.journal, read_findings(out), {}
    with store.remembering():
        store.preload(out)
        for commit in journal.commits.values():
            for part in (output for output in commit.in_folder if output.subset is not None):
                path = file.place(part, held=commit.shard in journal.held)
                if (store.version(path) or [None])[0] != part.size or (part.name in suspects and fault_of(part, path)):
                    found[commit.shard] = str(path)
    return found


def foreign_files(path: Path, owned: set[str]) -> list[str]:
    """Some of the files that a reader of the dataset would meet, and that gdspipe did not write."""
    names = (os.path.relpath(found, path) for found in store.visible_files(path))
    return sorted(itertools.islice((name for name in names if name not in owned), 100))
