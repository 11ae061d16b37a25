"""`ingest`, from the listing to `_SUCCESS`, and the steps that `read` shares with it."""

from __future__ import annotations

import contextlib
import gc
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import distributed

from gdspipe._engines.row_keys import needs_counting
from gdspipe._errors import GdspipeError
from gdspipe._job import tasks
from gdspipe._job.fitting import fitted_program, stored_fit
from gdspipe._job.measure import Measured
from gdspipe._job.options import Options
from gdspipe._job.passes import Replan
from gdspipe._job.planner import Planner
from gdspipe._job.resuming import choose_journal, require_sound_replacements
from gdspipe._job.start import open_session
from gdspipe._job.survey import list_files, require_no_late_files
from gdspipe._model import Shard, SourceFile
from gdspipe._output.folder import Folder
from gdspipe._output.journal import Journal
from gdspipe._output.lock import local_lock_notice
from gdspipe._pipeline import Program, SourceFacts
from gdspipe._report import stored
from gdspipe._report.tally import PREPARING, Report, row_totals
from gdspipe._report.watch import Watcher
from gdspipe._runtime.session import Session
from gdspipe._text.stream import is_sequential
from gdspipe._topology import mount_of
from gdspipe._words import counted, listed, show_size

T = TypeVar("T")
_OBJECTS_A_COLLECTION = 100_000


def ingest(options: Options, client: distributed.Client | None, watcher: Watcher) -> Report:
    with planned(options, client, watcher, keeps_rows=bool(options.out)) as run:
        return run.finish(run.settle(run.commit_pending))


@contextlib.contextmanager
def planned(
    options: Options, client: distributed.Client | None, watcher: Watcher, *, keeps_rows: bool
) -> Iterator[Run]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(Folder(options.out).opened()) if options.out else None
        afresh = choose_journal(folder, options) if folder else True
        session = stack.enter_context(open_session(options, client, str(folder.staging) if folder else None, watcher))
        needs_spare = options.pipeline and not folder
        spare = stack.enter_context(tempfile.TemporaryDirectory(prefix="gdspipe-")) if needs_spare else ""
        measured = stack.enter_context(Measured(options, session, watcher).published())
        run = Run(options, session, folder, measured, Path(spare))
        with _seldom_collecting():
            run.plan(afresh=afresh, keeps_rows=keeps_rows)
        yield run


@contextlib.contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Planning makes a dozen objects a file and no cycles, and every few thousand files Python would walk them all."""
    before = gc.get_threshold()
    if not 0 < before[0] < _OBJECTS_A_COLLECTION:
        yield
        return
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)


class Run:
    def __init__(
        self, options: Options, session: Session, folder: Folder | None, measured: Measured, spare: Path
    ) -> None:
        self.session, self.notice = session, measured.notice
        self._options, self._folder, self._measured, self._spare = options, folder, measured, spare
        self._fresh: dict[int, Counter[str]] = {}  # shards read by this run, and the lines left out of each
        self._counted: dict[tuple[SourceFile, int], int] = {}  # the records of a piece, by its file and start

    def plan(self, *, afresh: bool, keeps_rows: bool) -> None:
        folder, options = self._folder, self._options
        resumed = None if afresh else folder
        if folder and (notice := local_lock_notice(folder.path, mount_of(str(folder.path)).options)):
            self.notice(notice)
        damaged = resumed.damaged() if resumed else {}
        self._resumed_fit = stored_fit(options, resumed.journal, resumed.fitted) if resumed else None
        self._survey = list_files(self.session, options, self.notice)
        if keeps_rows and self._survey.split_outputs:
            raise GdspipeError(
                f"{self._survey.split_outputs[0]} was split into subsets, and reading several at once would mix them."
                "\nName one subset's folder as SOURCE. Fit on the first, and give the others that fit with --fitted."
            )
        journal = resumed.journal if resumed else Journal()
        planner = self.planner = Planner(self.session, options, self._survey, journal, self._resumed_fit, self.notice)
        if resumed:
            resumed.reconcile()
        damaged = {shard: part for shard, part in damaged.items() if shard in journal.commits}
        planner.study(damaged)
        if folder and afresh:
            folder.start_afresh()
            planner.journal = folder.journal
        elif folder and not folder.is_overwriting and folder.unfinished_overwrite().options is not None:
            self.notice("A run with --overwrite did not finish. Its work is dropped, and the earlier output goes on.")
            folder.abandon_overwrite()
        if damaged:
            self.notice(f"Parts were removed or changed, and are written again: {listed(damaged.values(), 3)}.")
        planner.record(folder, damaged)

    def settle(self, work: Callable[[tasks.Job], T]) -> T:
        """Fit, and then do `work`, planning again for as long as reading shows that a sample misled."""
        while True:
            try:
                return work(self._fitted_job())
            except Replan as replan:
                for file in replan.amended.values():
                    if file.uncut and not file.fault:
                        self.notice(f"{file.path}: a quoted value spans lines, so one worker reads it in sequence.")
                self.planner.revise(replan.amended, replan.widened, self._folder)

    def _count_rows(self, job: tasks.Job) -> None:
        """A split by row numbers each file's rows, so a piece must know how many come before it."""
        catalog, journal = self.planner.catalog, self.planner.journal
        pieces = {shard.id: shard.pieces[0] for shard in journal.live if not shard.pieces[0].whole}
        files = {piece.file for id, piece in pieces.items() if not (self._folder and id in journal.commits)}
        pieces = {
            id: piece for id, piece in pieces.items() if piece.file in files and needs_counting(catalog.source(piece))
        }
        keys = {id: (catalog.files[piece.file], piece.start) for id, piece in pieces.items()}
        self._counted |= {keys[id]: journal.commits[id].read[0] for id in pieces if id in journal.commits}
        wanted = [journal.shards[id] for id, piece in pieces.items() if piece.stop and keys[id] not in self._counted]
        for shard, count, _ in self.over(tasks.counting(job), wanted, "count") if wanted else ():
            self._counted[keys[shard.id]] = count
        rows: Counter[int] = Counter()
        for id, piece in pieces.items():
            catalog.first_rows[piece] = rows[piece.file]
            rows[piece.file] += self._counted.get(keys[id], 0)

    def over(self, job: tasks.Job, shards: Sequence[Shard], stage: str) -> Iterator[tuple[Shard, Any, str]]:
        """Each shard with its result, and the address of the worker that read it."""
        for shard, done, address in self._measured.over(self.planner, job, shards, stage):
            if stage not in PREPARING:
                self._fresh[shard.id] = done.left_out
            yield shard, done.value, address

    def commit_pending(self, job: tasks.Job) -> Program | None:
        journal, proved = self.planner.journal, 0
        for shard, commit, _ in self.over(job, journal.pending, "ingest" if self._folder else "scan"):
            (self._folder or journal).commit(commit)
            if isinstance(self._options.max_rejects, int) and shard.pieces[0].whole:
                proved += sum(commit.rejected)
                self._check_rejects(proved, None)
        return job.program

    def checked_rows(self) -> dict[str, Any]:
        """The totals of a dataset that is committed whole, and has no more rejects than are allowed."""
        self.planner.check_tiling()
        journal = self.planner.journal
        require_sound_replacements(journal, self._options)
        rows = row_totals((journal.commits[shard.id] for shard in journal.live), self.planner.binding.subsets)
        self._check_rejects(rows["rows_rejected"], rows["rows_read"])
        return rows

    def require_every_host(self) -> None:
        require_no_late_files(self.session, self._options, self._survey)

    def finish(self, program: Program | None) -> Report:
        folder, binding, rows = self._folder, self.planner.binding, self.checked_rows()
        self.require_every_host()
        if folder:
            folder.finish(binding.schema, binding.subsets)
        self.tell_surprises(rows, program)
        report = self._report(rows)
        if folder:
            folder.succeed(stored.documents(report, self._measured.tally.timeline, self._survey.hosts))
        return report

    def _fitted_job(self) -> tasks.Job:
        options, binding, journal, setup = self._options, self.planner.binding, self.planner.journal, self.session.setup
        if setup.engine == "gpu" and (reason := binding.why_not_on_gpu):
            self.notice(f"All of this job is decoded on the host: {reason}.")
            setup = replace(setup, engine="cpu")
        for text in binding.host_expressions if setup.engine == "gpu" else ():
            self.notice(f"Off the fast path: part of `{text}` is computed on the host.")
        self._require_direct(setup.engine)
        job = tasks.Job(setup, binding.reading, codec=options.compression)
        if not (binding.program and options.pipeline):
            return job
        if binding.reading.row_keys:
            self._count_rows(job)
        job = replace(job, has_map=binding.program.has_map)

        def visit_all(visit: tasks.Visit) -> list[Any]:
            found = {shard.id: value for shard, value, _ in self.over(replace(job, visit=visit), journal.live, "fit")}
            return [found[shard.id] for shard in journal.live]

        source = self.planner.source
        facts = SourceFacts.of(options.read, source.shapes, source.untyped, binding.reading.schema.names)
        resumed = self._resumed_fit if journal.learned is not None else None
        fitted = fitted_program(
            self.session, setup, options.pipeline, binding.program, facts, resumed, self._folder, self._spare, visit_all
        )
        return replace(job, program=fitted)

    def _require_direct(self, engine: str) -> None:
        """`--io gds` fails before reading, where the plan already shows that the host must."""
        if self._options.io != "gds":
            return
        for layout, path in self.planner.catalog.layouts.items():
            packed = is_sequential(layout)
            reason = self.planner.binding.why_not_on_gpu if engine == "cpu" else layout.host_only
            if reason := "it is compressed, transcoded or a JSON array" if packed else reason:
                raise GdspipeError(f"--io gds: {path} must pass through the host: {reason}.\nUse --io auto.")

    def _check_rejects(self, rejected: int, read: int | None) -> None:
        limit = self._options.max_rejects
        if limit is not None and rejected > (limit if isinstance(limit, int) else limit * (read or 0)):
            where = f"They are in {self._folder.rejects}. " if self._folder else ""
            raise GdspipeError(
                f"{counted(rejected, 'row')}{f' of {read:,}' if read else ''} rejected, which is more than "
                f"--max-rejects {limit if isinstance(limit, int) else f'{100 * limit:g}%'}.\n"
                f"{where}Mend the files or raise the limit, and repeat the command."
            )

    def _report(self, rows: dict[str, Any]) -> Report:
        journal, shards = self.planner.journal, self.planner.journal.live
        fresh = [journal.commits[shard.id] for shard in shards if shard.id in self._fresh]
        rare: Counter[str] = Counter()
        seen: Counter[str] = Counter()
        for commit in fresh:
            rare.update({name: counts[0] for name, counts in commit.unseen.items()})
            seen.update({name: counts[1] for name, counts in commit.unseen.items()})
        report = Report(
            version=1,
            engine=self.session.setup.engine,
            files=len({piece.file for shard in shards for piece in shard.pieces}),
            shards=len(shards),
            shards_reused=len(shards) - len(fresh),
        )
        report |= rows | ({"unseen": {name: rare[name] / (seen[name] or 1) for name in seen}} if seen else {})
        report |= self._measured.tally.summary() | {"notices": list(self._measured.notices)}
        return report

    def tell_surprises(self, rows: dict[str, Any], program: Program | None) -> None:
        folder, planner, on_gpu = self._folder, self.planner, self.session.setup.engine == "gpu"
        for text in planner.guesses():
            self.notice(text)
        if rows.get("rows_rejected"):
            where = f"set aside in {folder.books / 'rejects'}" if folder else "rejected; with --out they are kept"
            self.notice(f"{counted(rows['rows_rejected'], 'bad row')} {where}; an unreadable file counts as one.")
        left_out = sum(
            (lines for shard, lines in self._fresh.items() if shard in planner.journal.shards), Counter[str]()
        )
        for what, count in left_out.items():
            self.notice(f"{counted(count, 'line')} {what} left out.")
        for text in program.split_notices(rows.get("subsets", {})) if program else ():
            self.notice(text)
        for reason, size in self._measured.tally.detours().items():
            if on_gpu or size > 64 << 20:
                self.notice(f"Off the fast path{f' ({show_size(size)})' if size else ''}: {reason}.")
        unknown = {storage.why_unknown for storage in self._survey.storages.values()} - {None}
        if on_gpu and unknown and len(self.session.members) > 1 and self._options.affinity != "off":
            self.notice(
                f"Shards were spread evenly, since distances are unknown: {listed(sorted(map(str, unknown)), 2)}."
            )
        if folder and (others := folder.strangers()):
            self.notice(f"{folder.path} also holds {listed(others, 3)}, which readers will take for part of the data.")
