"""The files of an output folder, which follow its journal: a record first, then the renames that it calls for."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._errors import GdspipeError
from gdspipe._output.journal import VERSION, Commit, Journal, Output, Record
from gdspipe._stored import BOOKS, sync
from gdspipe._words import listed


def part_name(ordinal: Sequence[int], number: int, subset: str) -> str:
    stem = "-".join([f"{ordinal[0]:07d}", *(f"{place:05d}" for place in (*ordinal[1:], number))])
    return os.path.join(subset, f"part-{stem}.parquet")


def rejects_name(ordinal: Sequence[int]) -> str:
    return f"{BOOKS}/rejects/{part_name(ordinal, 0, '').removesuffix('-00000.parquet')}.jsonl"


@contextlib.contextmanager
def writing(where: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise GdspipeError(
            f"Cannot write to {where}: {cause}.\nMend that and repeat the command: finished shards are kept."
        ) from None


def read_journal(path: Path) -> tuple[Journal, int]:
    """The state in a folder's journal, and the length of its whole lines. A crash may leave half of one after them."""
    journal, length, file = Journal(), 0, path / BOOKS / "journal.jsonl"
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.endswith(b"\n") or (b"\0" in line and not lines.peek(1)):  # a power cut can leave holes
                break
            try:
                record = json.loads(line)
                if record.get("version", VERSION) > VERSION:
                    raise GdspipeError(f"{path} was written by a newer gdspipe.\nUpgrade, or choose another --out.")
                journal.apply(record)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise GdspipeError(
                    f"{file}, line {number}: the journal is damaged ({error}).\nRestore it, or choose another --out."
                ) from None
            length += len(line)
    return journal, length


class Folder:
    """Held by one run at a time. Only that run's driver renames anything into place."""

    def __init__(self, path: Path) -> None:
        self.path, self.books = path, path / BOOKS
        self.fitted = self.books / "fitted"
        self.staging = self.books / "staging" / uuid.uuid4().hex  # its name also proves that a worker sees this folder
        self.journal = Journal()
        self._log: int | None = None
        self._length = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[Folder]:
        existed = self.path.exists()
        if existed and not self.path.is_dir():
            raise GdspipeError(f"{self.path} is a file.\nGive --out a new or empty folder.")
        if existed and not self.books.is_dir() and (others := self.strangers()):
            raise GdspipeError(
                f"{self.path} holds files that gdspipe did not write: {listed(others, 3)}.\n"
                "They are never deleted, so give --out a new or empty folder."
            )
        with self._locked():
            try:
                self._recover()
                yield self
            except BaseException:
                self._stop_short(remove=not existed)
                raise
            else:
                shutil.rmtree(self.staging.parent, ignore_errors=True)
            finally:
                if self._log is not None:
                    os.close(self._log)

    def _locked(self) -> IO[str]:
        """The kernel frees the lock when its holder dies, so it is never stale."""
        in_use = GdspipeError(f"{self.path} is in use by another run.\nWait for it, or choose another --out.")
        with writing(self.path):
            self.books.mkdir(parents=True, exist_ok=True)
            lock = (self.books / "lock").open("a")
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name)):  # its last holder removed it
                    raise in_use
            except (BlockingIOError, FileNotFoundError):
                raise in_use from None
            except OSError as error:
                raise GdspipeError(
                    f"Cannot lock {self.path}: {error.strerror}.\nMount it with flock support."
                ) from None
            on_error.pop_all()
        return lock

    def _recover(self) -> None:
        self.journal, self._length = read_journal(self.path)
        self.journal.persist = self._append
        if self.journal.options is None and (others := self.strangers()):
            raise GdspipeError(f"{self.path} holds {listed(others, 3)} but no journal.\nChoose another --out.")
        with writing(self.path):
            self.reconcile()
            shutil.rmtree(self.books / "staging", ignore_errors=True)  # an earlier run's writers now fail
            self.staging.mkdir(parents=True)

    def _stop_short(self, *, remove: bool) -> None:
        """Ctrl-C can come between a record and its renames, so the journal on disk decides what is kept."""
        with contextlib.suppress(OSError, GdspipeError):
            if self.staging.exists():
                self.journal = read_journal(self.path)[0]
                self.reconcile()
                shutil.rmtree(self.staging.parent, ignore_errors=True)
            if os.listdir(self.books) == ["lock"]:
                shutil.rmtree(self.books)
                if remove:
                    self.path.rmdir()

    def _append(self, record: Record) -> None:
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        with writing(self.path):
            if self._log is None:
                self._log = os.open(self.books / "journal.jsonl", os.O_WRONLY | os.O_CREAT, 0o666)
                os.ftruncate(self._log, self._length)
                sync(self.books)
            written = 0
            while written < len(line):
                written += os.pwrite(self._log, line[written:], self._length + written)
            os.fsync(self._log)
        self._length += len(line)

    def strangers(self) -> list[str]:
        """Files that a reader of the dataset would meet, and that are not ours."""
        found = []
        for parent, folders, files in os.walk(self.path):
            folders[:] = [name for name in folders if not name.startswith(("_", ".")) and name != "lost+found"]
            names = (os.path.relpath(os.path.join(parent, name), self.path) for name in files if name[0] not in "_.")
            found += [name for name in names if name not in self.journal.owned]
            if len(found) > 100:
                break
        return sorted(found)

    def start_afresh(self) -> None:
        """Delete what the journal names, then the journal."""
        self.unfinish()
        if self.journal.options is not None:
            self.journal.mark("restart")
        with writing(self.path):
            self.reconcile()
            sync(self.path)
            for name in ("journal.jsonl", "report.json", "timeline.json"):
                (self.books / name).unlink(missing_ok=True)
        if self._log is not None:
            os.close(self._log)
        self.journal, self._log, self._length = Journal(self._append), None, 0

    def unfinish(self) -> None:
        with writing(self.path):
            if (self.path / "_SUCCESS").exists():
                (self.path / "_SUCCESS").unlink()
                sync(self.path)

    def commit(self, commit: Commit) -> None:
        self._require_free([output.name for output in commit.outputs])
        with writing(self.path):
            sync(self.staging)
            self.journal.commit(commit)
            for output in commit.outputs:
                self._move(output, held=commit.shard in self.journal.replacing)

    def _require_free(self, names: list[str]) -> None:
        for name in names:
            if name not in self.journal.owned and os.path.lexists(self.path / name):
                raise GdspipeError(f"{self.path / name} is not gdspipe's, and is in the way.\nMove it, and repeat.")

    def place(self, output: Output, *, held: bool) -> Path:
        return self.books / "held" / os.path.basename(output.staged) if held else self.path / output.name

    def _move(self, output: Output, *, held: bool) -> None:
        target = self.place(output, held=held)
        for origin in (self.books / output.staged, self.place(output, held=True)):
            if origin != target and origin.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                origin.replace(target)

    def reconcile(self) -> None:
        """Make the files what the journal says. Safe to repeat, so it also completes what a crash cut short."""
        journal = self.journal
        outputs = [(o, c.shard in journal.replacing) for c in journal.commits.values() for o in c.outputs]
        for name in journal.owned - {output.name for output, held in outputs if not held} - set(journal.empty):
            (self.path / name).unlink(missing_ok=True)
            if os.path.dirname(name):
                with contextlib.suppress(OSError):
                    (self.path / name).parent.rmdir()
        loose = {path.name for folder in ("staging/*/*", "held/*") for path in self.books.glob(folder)}
        for output, held in outputs:
            if os.path.basename(output.staged) in loose:
                self._move(output, held=held)
        if not journal.replacing:
            shutil.rmtree(self.books / "held", ignore_errors=True)
        if journal.learned is None:
            shutil.rmtree(self.fitted, ignore_errors=True)

    def damaged(self) -> dict[int, str]:
        """Committed shards whose files someone removed or changed, each with one such file."""
        found = {}
        for commit in self.journal.commits.values():
            for output in () if commit.shard in self.journal.retiring else commit.outputs:
                path = self.place(output, held=commit.shard in self.journal.replacing)
                if output.subset is not None and not (path.is_file() and path.stat().st_size == output.size):
                    found[commit.shard] = str(path)
        return found

    def keep_fit(self, folder: Path, *, learned: bool) -> None:
        with writing(self.path):
            sync(folder)
            folder.rename(self.fitted)
            sync(self.books)
        self.journal.fitted(learned=learned)

    def finish(self, schema: pa.Schema, subsets: Sequence[str]) -> None:
        """Retire what was replaced, and give each subset with no rows one empty part."""
        journal = self.journal
        filled = {output.subset for shard in journal.live for output in journal.commits[shard.id].outputs}
        empty = [part_name((0,), 0, subset) for subset in subsets if subset not in filled]
        self._require_free(empty)
        journal.finish(empty)
        with writing(self.path):
            self.reconcile()
            for name in empty:
                (self.path / name).parent.mkdir(exist_ok=True)
                pq.write_table(schema.empty_table(), self.staging / "empty.tmp")
                sync(self.staging / "empty.tmp")
                (self.staging / "empty.tmp").replace(self.path / name)
            for subset in subsets:
                sync(self.path / subset)

    def succeed(self, documents: dict[str, Any]) -> None:
        with writing(self.path):
            for name, document in documents.items():
                (self.staging / "document.tmp").write_text(json.dumps(document) + "\n")
                sync(self.staging / "document.tmp")
                (self.staging / "document.tmp").replace(self.books / name)
            sync(self.books)
            (self.path / "_SUCCESS").touch()
            sync(self.path)
