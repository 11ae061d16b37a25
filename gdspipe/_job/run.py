"""The way through a job: survey, plan, fit, and a last pass that the caller chooses.

`Run.execute` is the one loop that goes back. A pass that finds the plan to be wrong returns `Findings`.
"""

import contextlib
import functools
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gdspipe._engines.row_keys import needs_counting
from gdspipe._errors import UsageError
from gdspipe._formats.reading import Findings
from gdspipe._job.across.chunks import ChunkLost
from gdspipe._job.across.flow import Flow, Source, count_scatters
from gdspipe._job.across.scatter import Scattered, ScatterSink
from gdspipe._job.fast_path import check_fast_path
from gdspipe._job.fitting import Fitter, all_see, fitter_on
from gdspipe._job.hosted.keeper import Keeper
from gdspipe._job.identity import identify
from gdspipe._job.inspection import first_catalog, inspected
from gdspipe._job.observer import Observer
from gdspipe._job.passes import Accept, run_pass
from gdspipe._job.scratch import scratch_folder
from gdspipe._job.statistics import gather
from gdspipe._job.survey import Survey
from gdspipe._job.tasks import Keeping, RowCounter, Sink, Stage
from gdspipe._journal import Journal
from gdspipe._messages import listed
from gdspipe._model import Piece, Shard, SourceFile
from gdspipe._output.folder import Folder
from gdspipe._output.trim import trimmed
from gdspipe._pipeline.builder import JoinTables
from gdspipe._pipeline.fitting import count_passes
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.storage import Fit, SourceFacts
from gdspipe._placement import Assignment
from gdspipe._plan import fitted_files
from gdspipe._plan.fitted_files import FittedFile
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan, Planner
from gdspipe._runtime.worker import Setup
from gdspipe._runtime.workers import Workers, least_memory, threads_a_shard
from gdspipe._store import store

T = TypeVar("T")
R = TypeVar("R")
_MOST_KEPT_ON_HOST = 256 << 20


class Run:
    def __init__(self, options: Options, workers: Workers, observer: Observer, folder: Folder | None = None) -> None:
        self.options, self.workers, self.observer, self.folder = options, workers, observer, folder
        self.keeper = Keeper(options, workers, folder) if folder else None
        self.cleanup = contextlib.ExitStack()  # Whoever has started the run closes this.
        self._journal = Journal()  # Without a folder, it is kept in memory.
        self._counted: dict[tuple[SourceFile, int], int] = {}  # the records of a piece, by its file and start
        self._keeping: Keeping | None = None
        self._homes: dict[int, Assignment] = {}  # by shard, the worker that keeps it decoded
        # Exchanged rows may stay in a lone worker's memory. One that is alone only while others restart is not that.
        self._may_hold = len(workers.members) == 1
        self.history: Callable[[ScatterSink], list[Scattered]] | None = None
        self.passes_after = 0  # those of another run, which this one is a part of
        self.flow: Flow  # that of the current attempt

    @property
    def journal(self) -> Journal:
        return self.folder.journal if self.folder else self._journal

    def damaged(self) -> dict[int, str]:
        """The committed shards that have lost a part, each with one such part."""
        return self.folder.damaged() | self.keeper.damaged() if self.folder and self.keeper else {}

    def compare(self, survey: Survey, journal: Journal, damaged: Mapping[int, str], fit: Fit | None) -> Planner:
        """Find out how the listed files stand to the `journal` that this run goes on from."""
        self.survey, self._journal = survey, journal
        self.observer.notice(*survey.notices)
        self._has_folds = bool(self.options.pipeline and self.options.pipeline.has_folds)
        self.snapshot = identify(
            self.workers, survey.snapshot, journal if self.options.out or self._has_folds else None
        )
        if copies := [file.path for file in self.snapshot.copies]:
            self.observer.notice(f"Not read, since each is a compressed copy of another file: {listed(copies, 3)}.")
        self._planner = Planner(self.options, self.snapshot, journal, damaged, fit)
        if self._planner.replacement_is_stale:
            journal.mark("undo")
            if self.folder:
                self.folder.reconcile()
                damaged = self.damaged()
            self._planner = Planner(self.options, self.snapshot, journal, damaged, fit)
        self._resumed_fit = fit
        return self._planner

    def first_plan(self, tables: JoinTables) -> Plan:
        read = replace(self.options.read, types=(*self.survey.folder_types.items(), *self.options.read.types))
        return self._planner.first_plan(
            first_catalog(self.workers, self._planner, self.snapshot, replace(self.options, read=read)), tables
        )

    def begin(self, plan: Plan) -> None:
        """Record the command and its first plan. Until now, a mistake has left the folder as it was."""
        if is_new := self.journal.options is None:
            self.journal.begin(self.options.deciding_rows, self.options.sources)
        self._record(plan)
        if not is_new:  # This comes last, or a crash would leave a moved SOURCE accepted and its files unpaired.
            self.journal.begin(self.options.deciding_rows, self.options.sources)

    def _record(self, plan: Plan) -> None:
        journal, folder, keeper, update = self.journal, self.folder, self.keeper, plan.update
        self.observer.notice(*plan.notices)
        for shard in update.forget:
            journal.forget(shard)
        trims, codec = update.trims, self.options.compression
        commits = (
            [trimmed(folder, old, new, codec, keeper.rewritten) for old, new in trims] if folder and keeper else []
        )
        if update.restart:
            journal.mark("restart")
        journal.change(replace(update.change, commits=commits, hold=bool(folder and folder.shows_complete_output)))
        journal.note_tables({table.root: table.record for table in self.snapshot.tables})
        journal.fix_schema(update.schema, plan.source.shapes, plan.source.untyped)
        if folder and keeper:
            folder.reconcile()
            keeper.sweep()

    def execute(self, plan: Plan, finish: Callable[[Plan, Program | None], T | Findings]) -> T:
        """Fit, and then call `finish` for the last pass. Plan again whenever a pass shows that a sample misled."""
        while isinstance(outcome := self._attempt(plan, finish), Findings):
            uncut = (file.path for file in outcome.files.values() if file.uncut and not file.fault)
            self.observer.notice(
                *(f"{path}: its quotes hide where rows start, so one lane reads it." for path in uncut)
            )
            catalog = inspected(self.workers, plan.catalog.with_findings(outcome), outcome.files, plan.routes)
            plan = self._planner.next_plan(plan, self.journal, catalog, outcome)
            self._record(plan)
        return outcome

    def _attempt(self, plan: Plan, finish: Callable[[Plan, Program | None], T | Findings]) -> T | Findings:
        if self.workers.setup.engine == "gpu":
            check_fast_path(plan, self.options.io, self.observer)
        self._keeping, self._homes = None, {}
        plan = replace(plan, fitted_files=self._fitted_files(plan))
        self._expect_passes(plan.binding.program)
        first_rows = self._first_rows(plan) if plan.binding.reading.row_keys else {}
        if isinstance(first_rows, Findings):
            return first_rows
        plan = replace(plan, first_rows=first_rows)
        source = Source(self.journal.pending, functools.partial(self.over, plan), self.options.shard_size, self.history)
        self.flow = Flow(self.workers, self.observer, self._setup(plan), source, self._scratch, may_hold=self._may_hold)
        try:
            program = self._fitted(plan, plan.binding.program) if plan.binding.program else None
            self._stop_keeping()
            return program if isinstance(program, Findings) else finish(plan, program)
        except ChunkLost:
            self.observer.notice("Rows that a worker held in memory were lost, so the job starts again, with files.")
            self._may_hold = False
        finally:
            self.flow.close()
        return self._attempt(plan, finish)

    def _expect_passes(self, program: Program | None) -> None:
        journal, passes = self.journal, 1 + self.options.lays_out + bool(self.history) + self.passes_after
        if program:
            is_fitted = program.fit or journal.learned is not None
            passes += count_scatters(program) + (0 if is_fitted else count_passes(program.chain.steps))
        sizes = {shard.id: shard.stored_bytes for shard in journal.live}
        reused = [size for id, size in sizes.items() if id in journal.commits]
        self.observer.pace.expect(passes, len(reused), sum(reused) / max(1, sum(sizes.values())))

    def _stop_keeping(self) -> None:
        """The next pass over the source is the last."""
        self._keeping = self._keeping and replace(self._keeping, is_last_pass=True)

    @functools.cached_property
    def _home(self) -> Path:
        """For the files that workers pass to each other."""
        return self.folder.staging if self.folder else self.cleanup.enter_context(scratch_folder())

    def _scratch(self) -> tuple[Path, Path]:
        if not (self.folder or all_see(self.workers, self._home)):
            raise UsageError(
                "A step across rows needs a folder that the client and every host share.\n"
                "Use ingest with --out, or set TMPDIR to such a folder."
            )
        return self._home, self.folder.path if self.folder else self._home

    def over(
        self, plan: Plan, name: str, sink: Sink[R], shards: Sequence[Shard], accept: Accept[R] | None = None
    ) -> list[R] | Findings:
        """One pass. `accept` gets each receipt as it comes, with its worker's address. Returns them in shard order."""
        binding, receipts, holders = plan.binding, {}, self.snapshot.holders
        only_counts = isinstance(sink, RowCounter) and not self._keeping
        reading = binding.reading.only_counting() if only_counts else binding.reading
        has_map = bool(binding.program and binding.program.has_map)
        threads = threads_a_shard(self.workers, len(shards))
        stage = Stage(name, self._setup(plan), reading, sink, self.options.affinity, has_map, threads, self._keeping)

        def keep(shard: Shard, receipt: R, address: str) -> None:
            receipts[shard.id] = receipt
            if store.is_url(path := plan.path_of(shard)) and (member := self.workers.members.get(address)):
                holders.note(path, shard.pieces[0], member.reader.host)
            if accept:
                accept(shard, receipt, address)

        others = {shard.id for shard in self.journal.live} - {shard.id for shard in shards}
        rows_before = sum(sum(commit.read) for id, commit in self.journal.commits.items() if id in others)
        findings = run_pass(self.workers, self.observer, plan, stage, shards, keep, self._homes, holders, rows_before)
        return findings or [receipts[shard.id] for shard in shards]

    def _keeping_budget(self, setup: Setup) -> int:
        """A quarter of a GPU's memory may hold decoded shards. Host memory is shared with other programs."""
        total = least_memory(self.workers)
        return total // 4 if setup.engine == "gpu" else min(total // 16, _MOST_KEPT_ON_HOST)

    def _start_keeping(self, setup: Setup) -> Keeping | None:
        memory = self.workers.open_memory()
        return Keeping(memory, uuid.uuid4().hex, self._keeping_budget(setup)) if memory else None

    def _setup(self, plan: Plan) -> Setup:
        setup = self.workers.setup
        return replace(setup, engine="cpu") if setup.engine == "gpu" and plan.binding.why_not_on_gpu else setup

    def _fitted_files(self, plan: Plan) -> dict[int, FittedFile] | None:
        """None if every row counts as fitted: the pipeline has no folds, or this run makes its fit."""
        given = plan.binding.program.fit if plan.binding.program else None
        fit = given or (self._resumed_fit if self.journal.learned is not None else None)
        if not (fit and self._has_folds and store.exists(fit.path(fitted_files.TABLE))):
            return None
        files, unfinished = plan.catalog.files, self.journal.unfinished_files
        found = fitted_files.recognise(files, fit.read_table(fitted_files.TABLE), by_name=not given)
        if changed := [files[id].path for id in found if id in unfinished and not found[id].has_content_of(files[id])]:
            self.observer.notice(
                f"Changed since the fit: {listed(changed, 3)}. target_encode knows a fitted row by its place in its "
                "file, so if rows were inserted, removed or reordered, fit again."
            )
        return found

    def _first_rows(self, plan: Plan) -> dict[Piece, int] | Findings:
        """A split by row numbers each file's rows, so a piece must know how many come before it."""
        journal = self.journal
        pieces = {shard.id: shard.pieces[0] for shard in journal.live if not shard.pieces[0].whole}
        files = {piece.file for id, piece in pieces.items() if not (self.folder and id in journal.commits)}
        pieces = {id: one for id, one in pieces.items() if one.file in files and needs_counting(plan.source_of(one))}
        keys = {id: (plan.catalog.files[piece.file], piece.start) for id, piece in pieces.items()}
        self._counted |= {keys[id]: journal.commits[id].read[0] for id in pieces if id in journal.commits}

        def accept(shard: Shard, count: int, address: str) -> None:
            self._counted[keys[shard.id]] = count

        wanted = [journal.shards[id] for id, piece in pieces.items() if piece.stop and keys[id] not in self._counted]
        room = self._keeping_budget(setup := self._setup(plan)) * len(self.workers.members)
        if wanted and 2 * sum(shard.stored_bytes for shard in wanted) <= room:
            self._keeping = self._start_keeping(setup)  # They are likely to fit, so they are decoded now, and only now.
        self.observer.pace.passes_left += bool(wanted)
        if wanted and isinstance(outcome := self.over(plan, "count", RowCounter(), wanted, accept), Findings):
            return outcome
        rows, first_rows = Counter[int](), {}
        for id, piece in pieces.items():
            first_rows[piece] = rows[piece.file]
            rows[piece.file] += self._counted.get(keys[id], 0)
        return first_rows

    def _fitted(self, plan: Plan, program: Program) -> Program | Findings:
        """An output folder is fitted once. Without one, the fit is kept only for this run."""
        folder, current = self.folder, program.fit
        if not folder and program.fit:
            return program
        if folder and folder.journal.learned is not None:
            current = self._resumed_fit or current
        else:
            source, names = plan.source, plan.binding.reading.schema.names
            facts = SourceFacts.of(self.options.read, source.shapes, source.untyped, names)
            with fitter_on(self.workers, self._setup(plan), program, facts, self._home) as fitter:
                if findings := self._fit(plan, fitter):
                    return findings
            if not folder:
                return fitter.program
            self._resumed_fit = None
            folder.keep_fit(fitter.fit.folder, learned=fitter.passes > 0)
        assert self.options.pipeline
        with store.writing(folder.path):
            tables = current.shared(folder.staging).current if current else {}
        return self.options.pipeline.restored(folder.fitted, tables).bind(program.source, {})

    def _fit(self, plan: Plan, fitter: Fitter) -> Findings | None:
        flow, setup, shards = self.flow, self._setup(plan), self.journal.live
        while sink := fitter.next_pass(len(shards)):
            if fitter.leg:
                self._stop_keeping()
                if isinstance(leg := flow.advance(fitter.program, fitter.leg), Findings):
                    return leg
            else:
                self._keeping = self._keeping or self._start_keeping(setup)
            over = functools.partial(flow.over, "fit")
            receipts = gather(self.workers, setup, over, sink, flow.shards if fitter.leg else shards, fitter.fit)
            if isinstance(receipts, Findings):
                return receipts
            fitter.learn(receipts)
            if self._has_folds:
                read = [each.commit.read for each in flow.of_source] or [[*each.read] for each in receipts]
                files = fitted_files.describe(plan.catalog.files, zip(shards, read, strict=False))
                fitter.fit.write_table(fitted_files.TABLE, files)
        return None
