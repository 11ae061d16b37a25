"""The last pass: apply the pipeline to each shard, and accept one receipt for each into the journal."""

import functools
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gdspipe._engines.lane import Lane
from gdspipe._errors import GdspipeError
from gdspipe._formats.reading import Findings
from gdspipe._frame import Frame
from gdspipe._job.passes import Accept
from gdspipe._job.resuming import require_sound_replacements
from gdspipe._job.run import Run
from gdspipe._job.survey import require_no_late_files
from gdspipe._job.tasks import Rows, Sink
from gdspipe._journal import Change, Commit
from gdspipe._messages import counted, listed, show_size
from gdspipe._model import JsonObject, Shard
from gdspipe._output.folder import REJECTS
from gdspipe._output.gathering import Emit, Gatherer
from gdspipe._pipeline.batch import Misses
from gdspipe._pipeline.legs import Transform
from gdspipe._pipeline.program import Program
from gdspipe._plan.planner import Plan
from gdspipe._report.tally import row_totals


@dataclass(frozen=True)
class Receipt:
    commit: Commit
    left_out: Counter[str]  # lines that are not data, by what they are
    partitions: Mapping[str, str] = field(default_factory=dict)  # for `read`: the subset of each, by its name


def transform(
    lane: Lane,
    shard: Shard,
    reader: Rows,
    program: Transform | None,
    emit: Emit,
    size: int,
    *,
    origins: bool = False,
) -> Commit:
    """Give `emit` each subset in frames of about `size` bytes. Returns the counts, with no outputs.

    A size of 0 is for rows that are only counted, so they are neither gathered nor shuffled.
    """
    seed = program.shuffle_seed if program and size else None
    seeds = None if seed is None else [seed % 2**64, *shard.ordinal]
    gatherer = Gatherer(lane, emit, size, program.subsets if program else [""], seeds)
    added, misses = 0, Misses()
    for frame in reader.frames(origins=origins and seed is None):
        frames: dict[str | None, Frame] = {"": frame}
        if program:
            started = time.perf_counter()
            applied = program.apply(lane.compute, frame, may_mix=seed is not None)
            frames, added = applied.frames, added + applied.added
            misses.add(applied.misses)
            lane.usage.seconds["transform"] += time.perf_counter() - started
        del frame
        for subset in list(frames):
            gatherer.add(subset, frames.pop(subset))
    gatherer.finish()
    read, rejected = [counts.read for counts in reader.counts], [counts.rejected for counts in reader.counts]
    return Commit(shard.id, [], read, rejected, None, dict(gatherer.rows), misses.unseen, added, misses.unmatched)


class Committer:
    """Accepts receipts, and checks the dataset that they add up to."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.receipts: dict[int, Receipt] = {}  # those of this run, by shard
        self._of_shares: dict[int, Commit] = {}

    def over(
        self, plan: Plan, name: str, sink: Sink[Receipt], shards: Sequence[Shard], then: Accept[Receipt] | None = None
    ) -> Findings | None:
        """One pass, which commits each receipt and `then` passes it on. After an exchange, `commit_all` follows."""
        run, rejected = self._run, 0
        if run.flow.has_exchanged:
            run.flow.over("write", sink, shards, functools.partial(self._hold, then))
            return None

        def accept(shard: Shard, receipt: Receipt, address: str) -> None:
            nonlocal rejected
            (run.folder or run.journal).commit(receipt.commit)
            self.receipts[shard.id] = receipt
            if isinstance(run.options.max_rejects, int) and shard.pieces[0].whole:  # A cut may yet prove to be bad.
                rejected += sum(receipt.commit.rejected)
                self._check_rejects(rejected, None)
            if then:
                then(shard, receipt, address)

        outcome = run.over(plan, name, sink, shards, accept)
        return outcome if isinstance(outcome, Findings) else None

    def _hold(self, then: Accept[Receipt] | None, share: Shard, receipt: Receipt, address: str) -> None:
        self._of_shares[share.id] = receipt.commit
        if then:
            then(share, receipt, address)

    def commit_all(self) -> None:
        """Commit every shard whose rows were exchanged, in one record. No part can be told from the shards' own."""
        run, flow, rows = self._run, self._run.flow, Counter[str]()
        if not (flow.has_exchanged and flow.of_source):
            return
        shares = [self._of_shares[share.id] for share in flow.shards]
        for commit in shares:
            flow.misses.add(Misses(commit.unseen, commit.unmatched))
            rows.update(commit.rows)
        first = flow.of_source[0].commit
        commits = [
            replace(each.commit, unseen={}, unmatched={}, added=0, leader=first.shard) for each in flow.of_source
        ]
        commits[0] = replace(
            commits[0],
            outputs=[*first.outputs, *(output for commit in shares for output in commit.outputs)],
            rows=dict(rows),
            added=flow.added + sum(commit.added for commit in shares),
            items_dropped=flow.items_dropped,
            **vars(flow.misses),
        )
        if run.folder:
            run.folder.commit_all(commits)
        else:
            run.journal.change(Change(commits=commits))
        self.receipts |= {c.shard: Receipt(c, each.left_out) for c, each in zip(commits, flow.of_source, strict=True)}

    def totals(self, plan: Plan) -> JsonObject:
        """The rows of the dataset, once it is proved to be whole and to have no more rejects than are allowed."""
        run, journal = self._run, self._run.journal
        journal.check_complete()
        require_sound_replacements(journal, run.options)
        rows = row_totals((journal.commits[shard.id] for shard in journal.live), plan.binding.subsets)
        self._check_rejects(rows["rows_rejected"], rows["rows_read"])
        require_no_late_files(run.workers, run.options, run.snapshot)
        return rows

    def _check_rejects(self, rejected: int, read: int | None) -> None:
        limit = self._run.options.max_rejects
        if limit is not None and rejected > (limit if isinstance(limit, int) else limit * (read or 0)):
            where = f"They are in {self._run.folder.rejects}. " if self._run.folder else ""
            raise GdspipeError(
                f"{counted(rejected, 'row')}{f' of {read:,}' if read else ''} rejected, which is more than "
                f"--max-rejects {limit if isinstance(limit, int) else f'{100 * limit:g}%'}.\n"
                f"{where}Mend the files or raise the limit, and repeat the command."
            )

    def final_notices(self, plan: Plan, rows: JsonObject, program: Program | None) -> Iterator[str]:
        run, folder, on_gpu = self._run, self._run.folder, self._run.workers.setup.engine == "gpu"
        yield from plan.guesses()
        if rows["rows_rejected"]:
            where = f"set aside in {folder.path / REJECTS}" if folder else "rejected; with --out they are kept"
            yield f"{counted(rows['rows_rejected'], 'bad row')} {where}; an unreadable file counts as one."
        left_out = (receipt.left_out for shard, receipt in self.receipts.items() if shard in run.journal.shards)
        for what, count in sum(left_out, Counter[str]()).items():
            yield f"{counted(count, 'line')} {what} left out."
        for subset, count in rows.get("items_dropped", {}).items():
            yield from [f"pack dropped the last {counted(count, 'item')}{subset and f' of {subset}'}."] if count else []
        yield from program.split.notices(rows["subsets"]) if program and program.split else ()
        for reason, size in run.observer.tally.off_fast_path().items():
            if on_gpu or size > 64 << 20:
                yield f"Off the fast path{f' ({show_size(size)})' if size else ''}: {reason}."
        unknown = sorted({each.why_unknown for each in run.survey.storages.values() if each.why_unknown})
        if on_gpu and unknown and len(run.workers.members) > 1 and run.options.affinity != "off":
            yield f"Shards were spread evenly, since distances are unknown: {listed(unknown, 2)}."
        if folder and (others := folder.foreign_files()):
            yield f"{folder.path} also holds {listed(others, 3)}, which readers will take for part of the data."
