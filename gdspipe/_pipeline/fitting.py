"""The pipeline's side of fitting: which statistics can share a pass, and the rows that each must see."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._compute.keys import item_type
from gdspipe._frame import SUBSET, Frame
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.legs import Transform
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.steps import Chain, ColumnStep, Pending, Step
from gdspipe._pipeline.storage import Fit, SourceFacts

Observe = Callable[[Pending, Any], None]
"""Takes a step, and the state that its statistic has made of one batch."""


def start_fit(program: Program, folder: Path, facts: SourceFacts) -> Fit:
    """A fit in the empty `folder`, with all that is known before any pass. One that exists already is copied there."""
    if program.fit:
        return program.fit.copied(folder)
    fit, statistics = Fit(folder, uuid.uuid4().hex, program.inputs, {}, facts), {}
    for step in program.external:
        statistics[step.key], rows = step.to_store()
        if rows is not None:
            fit.write_table(step.key, rows)
    return replace(fit, statistics=statistics)


def ready_steps(steps: Sequence[Step]) -> list[Step]:
    """The steps that can run with what is known, up to the last statistic that can be gathered."""
    unknown: set[str] = set()
    ready: list[Step] = []
    for step in steps:
        written, blocked = {field.name for field in step.writes}, not unknown.isdisjoint(step.reads)
        if blocked and step.essential:
            break
        unknown = unknown | written if blocked or isinstance(step, Pending) else unknown - written
        if not blocked:
            ready.append(step)
    while ready and not isinstance(ready[-1], Pending):
        ready.pop()
    return ready


def count_passes(steps: Sequence[Step]) -> int:
    """How many rounds of `ready_steps` it takes to learn every statistic."""
    known_after: dict[str, int] = {}
    least = most = 0
    for step in steps:
        runs_after = max([least, *(known_after.get(name, 0) for name in step.reads)])
        least = most if step.across is not None else runs_after if step.essential else least
        done_after = runs_after + isinstance(step, Pending)
        known_after |= {field.name: done_after for field in step.writes}
        most = max(most, done_after)
    return most


@dataclass(frozen=True)
class _Probe(ColumnStep):
    """Shows a statistic of values one of its columns."""

    pending: Pending
    observe: Observe
    essential = True

    @classmethod
    def apply_all(cls, steps: Sequence[Self], batch: Batch) -> None:
        compute = batch.compute
        frame = _first_subset(batch, [step.reads[0] for step in steps], compute.only_values)
        values = [_values(compute, frame, place) for place in range(len(steps) if frame.num_rows else 0)]
        pairs = [(step, each) for step, each in zip(steps, values, strict=False) if each.num_rows]
        for (kind, _), run in itertools.groupby(
            pairs, lambda pair: (type(pair[0].pending.statistic), pair[1].num_rows)
        ):
            alike, frames = zip(*run, strict=True)
            states = kind.observe(compute, [step.pending.statistic for step in alike], frames)
            for step, state in zip(alike, states, strict=True):
                if state is not None:
                    step.observe(step.pending, state)


def _values(compute: Compute, frame: Frame, place: int) -> Frame:
    field, column, rows = frame.schema.field(place), frame.columns[place], frame.num_rows
    if field.type.num_fields:
        column, rows = compute.items(column)
    return Frame.of(rows, (field.name, item_type(field.type), column))


@dataclass(frozen=True)
class _RowProbe(Step):
    pending: Pending
    observe: Observe
    essential = True

    def apply(self, batch: Batch) -> None:
        frame, statistic = _first_subset(batch, self.reads, batch.compute.filter), self.pending.statistic
        for state in statistic.observe(batch.compute, [statistic], [frame]) if frame.num_rows else ():
            self.observe(self.pending, state)


def _probes(step: Pending, observe: Observe) -> list[Step]:
    if step.statistic.of_values:
        return [_Probe((name,), (), step, observe) for name in step.reads]
    return [_RowProbe(step.reads, (), step, observe)]


def _first_subset(batch: Batch, names: Sequence[str], keep: Callable[[Frame, Column], Frame]) -> Frame:
    if SUBSET not in batch.columns:
        return batch.frame(names)
    return keep(batch.frame(names), _is_first(batch.compute, batch.compute.values(batch.columns[SUBSET], pa.int32())))


def _is_first(compute: Compute, subsets: Array) -> Column:
    return compute.between(subsets, 0, 0)


def feed_statistics(
    program: Transform, ready: Sequence[Step], compute: Compute, batches: Iterator[Frame], observe: Observe
) -> int:
    """Run the `ready` steps, showing each statistic the rows of the first subset. Returns how many that subset has."""
    rows = 0
    steps = [each for step in ready for each in (_probes(step, observe) if isinstance(step, Pending) else [step])]
    chain = Chain.toward((), steps)
    for frame in batches:
        if not frame.num_rows:
            continue
        wanted, count = program.to_fit_on(compute, frame, sorted(chain.reads))
        chain.run(compute, wanted, program.tables)
        rows += count
    return rows
