"""The files of an output folder, which follow its journal: a record first, then the renames that it calls for.

Once a folder holds a complete output, readers see nothing else until a later run is complete too. That run's parts wait
in `held`. A run with `--overwrite` keeps a journal, fit and `held` of its own in `next`.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._errors import GdspipeError
from gdspipe._output.journal import Commit, Journal, Output
from gdspipe._output.journal_file import JOURNAL, JournalFile, writing
from gdspipe._output.lock import locked
from gdspipe._stored import BOOKS, sync
from gdspipe._words import listed


def part_name(ordinal: Sequence[int], number: int, subset: str) -> str:
    stem = "-".join([f"{ordinal[0]:07d}", *(f"{place:05d}" for place in (*ordinal[1:], number))])
    return os.path.join(subset, f"part-{stem}.parquet")


def rejects_name(ordinal: Sequence[int]) -> str:
    return f"{BOOKS}/rejects/{part_name(ordinal, 0, '').removesuffix('-00000.parquet')}.jsonl"


class Folder:
    """Held by one run at a time. Only that run's driver renames anything into place."""

    def __init__(self, path: Path) -> None:
        self.path, self.books = path, path / BOOKS
        self.staging = self.books / "staging" / uuid.uuid4().hex  # its name also proves that a worker sees this folder
        self._next = self.books / "next"
        self._file: JournalFile
        self._outgoing: Journal | None = None  # of the complete output that this run is to overwrite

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
    def shows_complete_output(self) -> bool:
        return self.journal.frozen or self.is_overwriting

    @property
    def rejects(self) -> Path:
        """Where this run's bad rows are until it finishes."""
        return self._file.home / "held" if self.shows_complete_output else self.books / "rejects"

    @contextlib.contextmanager
    def opened(self) -> Iterator[Folder]:
        existed = self.path.exists()
        if existed and not self.path.is_dir():
            raise GdspipeError(f"{self.path} is a file.\nGive --out a new or empty folder.")
        if existed and not self.books.is_dir() and (others := _foreign_files(self.path, set())):
            raise GdspipeError(
                f"{self.path} holds files that gdspipe did not write: {listed(others, 3)}.\n"
                "They are never deleted, so give --out a new or empty folder."
            )
        with writing(self.path):
            self.books.mkdir(parents=True, exist_ok=True)
            lock = (self.books / "lock").open("a")
        with locked(lock, self.path):
            self._file = JournalFile(self.books, self.path)
            try:
                self._recover()
                yield self
            except BaseException:
                self._stop_short(remove=not existed)
                raise
            else:
                shutil.rmtree(self.staging.parent, ignore_errors=True)
            finally:
                self._file.close()

    def _use(self, home: Path) -> None:
        self._file.close()
        self._file = JournalFile(home, self.path)

    def _recover(self) -> None:
        with writing(self.path):
            if self.unfinished_overwrite().frozen:  # it had finished, but for its renames
                self._promote()
            if self.journal.options is None and (others := self.strangers()):
                raise GdspipeError(f"{self.path} holds {listed(others, 3)} but no journal.\nChoose another --out.")
            self.reconcile()
            shutil.rmtree(self.books / "staging", ignore_errors=True)  # an earlier run's writers now fail
            self.staging.mkdir(parents=True)

    def _stop_short(self, *, remove: bool) -> None:
        """Ctrl-C can come between a record and its renames, so the journal on disk decides what is kept."""
        with contextlib.suppress(OSError, GdspipeError):
            if self.staging.exists():
                self._use(self._file.home)
                if self.unfinished_overwrite().frozen:
                    self._promote()
                elif self._file.home.exists():
                    self.reconcile()
                shutil.rmtree(self.staging.parent, ignore_errors=True)
            if os.listdir(self.books) == ["lock"]:
                shutil.rmtree(self.books)
                if remove:
                    self.path.rmdir()

    def strangers(self) -> list[str]:
        return _foreign_files(self.path, self.journal.owned)

    def removes(self, path: Path) -> bool:
        """Whether a run may delete this file or folder, by whatever link it is named."""
        real, home = path.resolve(), self.path.resolve()
        owned = (self._outgoing or self.journal).owned
        return real.is_relative_to(home / BOOKS) or (real.is_relative_to(home) and str(real.relative_to(home)) in owned)

    def unfinished_overwrite(self) -> Journal:
        """The journal of the last run with `--overwrite`, if that has not taken the output's place."""
        return JournalFile(self._next, self.path).journal

    def continue_overwrite(self) -> None:
        self._outgoing = self.journal
        self._use(self._next)

    def abandon_overwrite(self) -> None:
        if self._outgoing is None:
            with writing(self.path):
                (self._next / JOURNAL).unlink(missing_ok=True)
            shutil.rmtree(self._next, ignore_errors=True)

    def start_afresh(self) -> None:
        """With an empty journal. A complete output stays until `finish`, and anything less goes now."""
        self.abandon_overwrite()
        if self.journal.frozen:
            self.continue_overwrite()
        else:
            with writing(self.path):
                self._delete_output()

    def _delete_output(self) -> None:
        """Delete what the journal names, then the journal."""
        self.unfinish()
        if self.journal.options is not None:
            self.journal.mark("restart")
        self.reconcile()
        sync(self.path)
        for name in ("report.json", "timeline.json", JOURNAL):
            (self.books / name).unlink(missing_ok=True)
        sync(self.books)
        self._use(self.books)

    def _promote(self) -> None:
        """Put a finished overwrite in the place of the old output. Safe to repeat, since its journal moves last."""
        self._outgoing = None
        self._use(self.books)
        if self.journal.options is not None:
            self._delete_output()
        for name in ("held", "fitted", JOURNAL):
            if (self._next / name).exists():
                sync(self.books)
                (self._next / name).rename(self.books / name)
        sync(self.books)
        shutil.rmtree(self._next, ignore_errors=True)
        self._use(self.books)
        self.reconcile()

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
                self._move(output, held=commit.shard in self.journal.held)

    def _require_free(self, names: list[str]) -> None:
        for name in names:
            if name not in (self._outgoing or self.journal).owned and os.path.lexists(self.path / name):
                raise GdspipeError(f"{self.path / name} is not gdspipe's, and is in the way.\nMove it, and repeat.")

    def place(self, output: Output, *, held: bool) -> Path:
        return self._file.home / "held" / os.path.basename(output.staged) if held else self.path / output.name

    def _move(self, output: Output, *, held: bool) -> None:
        target = self.place(output, held=held)
        for origin in (self.books / output.staged, self.place(output, held=True)):
            if origin != target and origin.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                origin.replace(target)

    def reconcile(self) -> None:
        """Make the files what the journal says. Safe to repeat, so it also completes what a crash cut short."""
        journal = self.journal
        outputs = [(o, c.shard in journal.held) for c in journal.commits.values() for o in c.outputs]
        for name in journal.owned - {output.name for output, held in outputs if not held} - set(journal.empty):
            (self.path / name).unlink(missing_ok=True)
            if os.path.dirname(name):
                with contextlib.suppress(OSError):
                    (self.path / name).parent.rmdir()
        waiting = {os.path.basename(output.staged) for output, held in outputs if held}
        loose = {path.name for path in (*self.books.glob("staging/*/*"), *self._file.home.glob("held/*"))}
        for output, held in outputs:
            if os.path.basename(output.staged) in loose:
                self._move(output, held=held)
        for path in self._file.home.glob("held/*"):
            if path.name not in waiting:
                path.unlink()
        if not waiting:
            shutil.rmtree(self._file.home / "held", ignore_errors=True)
        if journal.learned is None:
            shutil.rmtree(self.fitted, ignore_errors=True)

    def damaged(self) -> dict[int, str]:
        """Committed shards whose files someone removed or changed, each with one such file."""
        found = {}
        for commit in self.journal.commits.values():
            held = commit.shard in self.journal.held
            for output in commit.outputs:
                path = self.place(output, held=held)
                if output.subset is not None and not (path.is_file() and path.stat().st_size == output.size):
                    found[commit.shard] = str(path)
                    if not held:
                        self.unfinish()
        return {shard: path for shard, path in found.items() if shard not in self.journal.retiring}

    def keep_fit(self, folder: Path, *, learned: bool) -> None:
        with writing(self.path):
            sync(folder)
            folder.rename(self.fitted)
            sync(self.fitted.parent)
        self.journal.fitted(learned=learned)

    def finish(self, schema: pa.Schema, subsets: Sequence[str]) -> None:
        """Show the parts that were held, retire what they replace, and give each subset with no rows one empty part."""
        journal = self.journal
        filled = {output.subset for shard in journal.live for output in journal.commits[shard.id].outputs}
        empty = [part_name((0,), 0, subset) for subset in subsets if subset not in filled]
        self._require_free(
            [*empty, *(output.name for id in journal.held - journal.retiring for output in journal.commits[id].outputs)]
        )
        with writing(self.path):
            if journal.held and (self._file.home / "held").exists():
                sync(self._file.home / "held")
            if journal.held or journal.retiring:
                self.unfinish()
            journal.finish(empty)
            if self._outgoing:
                self._promote()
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


def _foreign_files(path: Path, owned: set[str]) -> list[str]:
    """Files that a reader of the dataset would meet, and that are not ours."""
    found = []
    for parent, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(("_", ".")) and name != "lost+found"]
        names = (os.path.relpath(os.path.join(parent, name), path) for name in files if name[0] not in "_.")
        found += [name for name in names if name not in owned]
        if len(found) > 100:
            break
    return sorted(found)
