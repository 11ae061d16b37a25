"""`ingest`, from the listing to `_SUCCESS`."""

from __future__ import annotations

import contextlib
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import distributed

from gdspipe import _proof
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job import tasks
from gdspipe._job.fitting import fitted_program
from gdspipe._job.options import Options
from gdspipe._job.passes import Replan, run_pass
from gdspipe._job.planner import Planner, starts_afresh
from gdspipe._job.start import open_session
from gdspipe._job.survey import list_files
from gdspipe._job.watch import Progress, Watcher
from gdspipe._model import Shard
from gdspipe._output.folder import Folder
from gdspipe._output.journal import Commit, Journal
from gdspipe._pipeline import Program
from gdspipe._report.tally import Report, Tally, row_totals
from gdspipe._runtime.session import Session
from gdspipe._text.stream import is_transcoded
from gdspipe._words import counted, listed, show_size


def ingest(options: Options, client: distributed.Client | None, watcher: Watcher) -> Report:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(Folder(options.out).opened()) if options.out else None
        afresh = starts_afresh(folder.journal, options) if folder else True
        session = stack.enter_context(open_session(options, client, str(folder.staging) if folder else None, watcher))
        needs_spare = options.pipeline and not folder
        spare = stack.enter_context(tempfile.TemporaryDirectory(prefix="gdspipe-")) if needs_spare else ""
        return _Run(options, session, folder, watcher, Path(spare)).run(afresh=afresh)


class _Run:
    def __init__(
        self, options: Options, session: Session, folder: Folder | None, watcher: Watcher, spare: Path
    ) -> None:
        self._options, self._session, self._folder, self._watcher, self._spare = (
            options,
            session,
            folder,
            watcher,
            spare,
        )
        self._tally, self._announced = Tally(), False
        self._notices: dict[str, None] = {}
        self._fresh: dict[int, int] = {}  # shards committed by this run, and the headers repeated in each
        for member in session.members.values():
            self._tally.enrol(member.greeting.name, member.reader.host, member.reader.gpu)

    def notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices[text] = None
            self._watcher.notice(text)

    def run(self, *, afresh: bool) -> Report:
        folder = self._folder
        self._plan(afresh=afresh)
        while True:
            try:
                program = self._read_all()
                break
            except Replan as replan:
                for file in replan.amended.values():
                    if file.uncut and not file.fault:
                        self.notice(f"{file.path}: a quoted value spans lines, so one worker reads it in sequence.")
                self._planner.revise(replan.amended, replan.widened, folder)
        self._planner.check_tiling()
        binding, journal = self._planner.binding, self._planner.journal
        rows = row_totals((journal.commits[shard.id] for shard in journal.live), binding.subsets)
        self._check_rejects(rows["rows_rejected"], rows["rows_read"])
        if folder:
            folder.finish(binding.schema, binding.subsets)
        report = self._report(rows, program)
        if folder:
            folder.succeed({"report.json": report, "timeline.json": {"version": 1, "shards": self._tally.timeline}})
        return report

    def _plan(self, *, afresh: bool) -> None:
        folder, options = self._folder, self._options
        self._survey = list_files(self._session, options, self.notice)
        journal = folder.journal if folder and not afresh else Journal()
        planner = self._planner = Planner(self._session, options, self._survey, journal, self.notice)
        if folder and not afresh:
            folder.reconcile()
        damaged = folder.damaged() if folder and not afresh else {}
        try:
            planner.study(damaged)
        except GdspipeError as error:
            if folder and not isinstance(error, UsageError):
                folder.unfinish()  # the folder lacks data that its sources now hold
            raise
        if folder and afresh:
            fit = planner.binding.program.fit if planner.binding.program else None
            if fit and fit.folder.is_relative_to(folder.path):
                raise UsageError("--overwrite would delete the pipeline that it is to apply.\nChoose another --out.")
            folder.start_afresh()
            planner.journal = folder.journal
        if folder:
            folder.unfinish()
        if damaged:
            self.notice(f"Parts were removed or changed, and are written again: {listed(damaged.values(), 3)}.")
        planner.record(folder, damaged)

    def _read_all(self) -> Program | None:
        planner, options, folder = self._planner, self._options, self._folder
        binding, journal, setup = planner.binding, planner.journal, self._session.setup
        if setup.engine == "gpu" and (reason := binding.why_not_on_gpu):
            self.notice(f"All of this job is decoded on the host: {reason}.")
            setup = replace(setup, engine="cpu")
        self._require_direct(setup.engine)
        job = tasks.Job(setup, binding.reading, codec=options.compression)
        program = binding.program
        if program and options.pipeline:

            def visit_all(visit: tasks.Visit) -> list[Any]:
                found = {s.id: done.value for s, done in self._pass(replace(job, visit=visit), journal.live, "fit")}
                return [found[shard.id] for shard in journal.live]

            program = fitted_program(self._session, setup, options.pipeline, program, folder, self._spare, visit_all)
        proved = 0
        for shard, done in self._pass(replace(job, program=program), journal.pending, "ingest"):
            (folder or journal).commit(done.value)
            self._fresh[shard.id] = done.repeated_headers
            if isinstance(options.max_rejects, int) and shard.pieces[0].whole:
                proved += sum(done.value.rejected)
                self._check_rejects(proved, None)
        return program

    def _pass(self, job: tasks.Job, shards: Sequence[Shard], stage: str) -> Iterator[tuple[Shard, tasks.Done]]:
        session, progress = self._session, Progress(stage, sum(shard.stored_bytes for shard in shards))

        def tick() -> None:
            progress.rows_in_flight = session.rows_in_flight if progress.done_bytes < progress.total_bytes else 0
            self._watcher.progress(progress)

        tick()
        label = f"gdspipe-{stage if job.setup.staging or job.visit else 'scan'}"
        results = run_pass(session, self._planner.catalog, job, shards, self._options.affinity, label, tick)
        with contextlib.closing(results):  # type: ignore[type-var]
            for shard, finished in results:
                done: tasks.Done = finished.result
                name = finished.member.greeting.name
                worker = self._tally.add(name, finished.assignment, done.usage, done.before, done.after, stage)
                self._judge_path(worker.evidence, worker.usage.metadata_bytes, done, shard)
                progress.done_bytes += shard.stored_bytes
                progress.rows += sum(done.value.read) if isinstance(done.value, Commit) else 0
                yield shard, done

    def _require_direct(self, engine: str) -> None:
        """`--io gds` fails before reading, where the plan already shows that the host must."""
        if self._options.io != "gds":
            return
        catalog = self._planner.catalog
        for layout, path in catalog.layouts.items():
            packed = layout.compression or layout.format == "json" or is_transcoded(layout.encoding)
            reason = self._planner.binding.why_not_on_gpu if engine == "cpu" else layout.host_only
            if reason := "it is compressed, transcoded or a JSON array" if packed else reason:
                raise GdspipeError(f"--io gds: {path} must pass through the host: {reason}.\nUse --io auto.")

    def _judge_path(self, evidence: list[_proof.Evidence], allowance: int, done: tasks.Done, shard: Shard) -> None:
        causes = [cause for one in evidence if (cause := _proof.fallback_cause(one, allowance))]
        if self._options.io == "gds":
            paths = {path for one in evidence for path in _proof.bytes_by_path(one, allowance)}
            small = done.usage.bytes_read <= done.usage.metadata_bytes
            if done.usage.host_read_bytes or (paths & {"compat", "mixed"} and (causes or not small)):
                path = self._planner.catalog.files[shard.pieces[0].file].path
                cause = next(iter(causes or done.usage.detours), "`gdspipe doctor` on its host says why.")
                raise GdspipeError(f"--io gds: {path} was not read directly.\n{cause}\nUse --io auto to allow that.")
        elif self._options.io == "auto" and causes and not self._announced:
            self._announced = True
            self.notice(causes[0])

    def _check_rejects(self, rejected: int, read: int | None) -> None:
        limit = self._options.max_rejects
        if limit is not None and rejected > (limit if isinstance(limit, int) else limit * (read or 0)):
            where = f"They are in {self._folder.books / 'rejects'}. " if self._folder else ""
            raise GdspipeError(
                f"{counted(rejected, 'row')}{f' of {read:,}' if read else ''} rejected, which is more than "
                f"--max-rejects {limit if isinstance(limit, int) else f'{100 * limit:g}%'}.\n"
                f"{where}Mend the files or raise the limit, and repeat the command."
            )

    def _report(self, rows: dict[str, Any], program: Program | None) -> Report:
        planner, shards = self._planner, self._planner.journal.live
        fresh = [planner.journal.commits[shard.id] for shard in shards if shard.id in self._fresh]
        planner.catalog.tell_guesses(planner.binding, planner.source)
        self._tell_surprises(rows, program)
        rare: Counter[str] = Counter()
        seen: Counter[str] = Counter()
        for commit in fresh:
            rare.update({name: counts[0] for name, counts in commit.unseen.items()})
            seen.update({name: counts[1] for name, counts in commit.unseen.items()})
        report = Report(
            version=1,
            engine=self._session.setup.engine,
            files=len({piece.file for shard in shards for piece in shard.pieces}),
            shards=len(shards),
            shards_reused=len(shards) - len(fresh),
        )
        report |= rows | ({"unseen": {name: rare[name] / (seen[name] or 1) for name in seen}} if seen else {})
        report |= self._tally.summary() | {"notices": list(self._notices)}
        return report

    def _tell_surprises(self, rows: dict[str, Any], program: Program | None) -> None:
        folder, on_gpu = self._folder, self._session.setup.engine == "gpu"
        if rows["rows_rejected"]:
            where = f"set aside in {folder.books / 'rejects'}" if folder else "rejected; with --out they are kept"
            self.notice(f"{counted(rows['rows_rejected'], 'bad row')} or files {where}.")
        if repeated := sum(count for shard, count in self._fresh.items() if shard in self._planner.journal.shards):
            self.notice(f"{counted(repeated, 'line')} repeating a file's header, as after `cat`, left out.")
        for text in program.split_notices(rows.get("subsets", {})) if program else ():
            self.notice(text)
        for reason, size in self._tally.detours().items():
            if on_gpu or size > 64 << 20:
                self.notice(f"Off the fast path{f' ({show_size(size)})' if size else ''}: {reason}.")
        unknown = {storage.why_unknown for storage in self._survey.storages.values()} - {None}
        if on_gpu and unknown and len(self._session.members) > 1 and self._options.affinity != "off":
            self.notice(
                f"Shards were spread evenly, since distances are unknown: {listed(sorted(map(str, unknown)), 2)}."
            )
        if folder and (others := folder.strangers()):
            self.notice(f"{folder.path} also holds {listed(others, 3)}, which readers will take for part of the data.")
