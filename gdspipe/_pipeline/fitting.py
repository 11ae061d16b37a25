"""Fitting: as few passes over the first subset as the statistics allow, then a stored value."""

from __future__ import annotations

import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame
from gdspipe._model import Shard
from gdspipe._pipeline import vocabulary
from gdspipe._pipeline.categorical import keys_of
from gdspipe._pipeline.join import Lookup
from gdspipe._pipeline.moments import Moments
from gdspipe._pipeline.operators import Categorify
from gdspipe._pipeline.program import Program, subset
from gdspipe._pipeline.runner import Runner
from gdspipe._pipeline.steps import Batch, Pending, Plan, Step
from gdspipe._pipeline.storage import Fit, SourceFacts
from gdspipe._stored import encode_schema, sync
from gdspipe._words import listed


def fit(program: Program, runner: Runner, folder: Path, facts: SourceFacts) -> Program:
    """Store the fitted pipeline in the empty `folder`. A program that is fitted already is copied there as it is."""
    definition, source, folder = program.definition, program.source, Path(folder).absolute()
    if program.fit:
        found = replace(program.fit, folder=folder)
        for path in program.fit.folder.glob("*.arrow"):
            sync(Path(shutil.copyfile(path, folder / path.name)))
    else:
        found = _store_tables(program, Fit(folder, uuid.uuid4().hex, program.inputs, {}, facts))
    while True:
        program = Program.build(definition, found.inputs, found)
        if not (ready := _ready(program.plan.steps)):
            found.write_manifest(definition.as_data())
            return program.reading(source)
        found = replace(found, statistics={**found.statistics, **_one_pass(program, ready, runner, found)})


def _store_tables(program: Program, found: Fit) -> Fit:
    """Keep what binding learnt from outside the definition, so that binding again needs no file and no function."""
    statistics = {}
    for step in program.external:
        statistics[step.key] = {"schema": encode_schema(pa.schema(step.writes))}
        if isinstance(step, Lookup) and step.table:
            found.write_table(step.key, step.table.rows)
            statistics[step.key] |= {"path": str(step.table.path), "sha256": step.table.digest}
    return replace(found, statistics=statistics)


def _ready(steps: Sequence[Step]) -> list[Step]:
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


@dataclass(frozen=True)
class _Probe(Step):
    observe: Callable[[Batch], None]
    essential = True

    def apply(self, batch: Batch) -> None:
        self.observe(batch)


@dataclass(frozen=True)
class _Gathered:
    rows: int
    moments: dict[str, Moments]
    spills: dict[str, list[vocabulary.Spill]]

    @property
    def observed(self) -> set[str]:
        """The statistics that have met a value."""
        return {*self.spills, *(key for key, moments in self.moments.items() if moments.count)}


def _one_pass(program: Program, ready: list[Step], runner: Runner, found: Fit) -> dict[str, Any]:
    shards = runner.over_shards(partial(_gather, program, ready, runner.scratch, runner.memory_budget))
    if not any(shard.rows for shard in shards):
        where = f"the first subset, {program.subsets[0]}, but no row belongs to it. Check the split"
        cause = where if program.split else "the rows of the first run, and it has none. Repeat it once there are some"
        raise GdspipeError(f"Statistics come from {cause}.")
    observed = set().union(*(shard.observed for shard in shards))
    if blank := [step.reads[0] for step in ready if isinstance(step, Pending) and step.key not in observed]:
        raise GdspipeError(
            f"There is no value in {listed(blank)} among the rows to fit on, so there is nothing to learn.\n"
            "Add rows that have one, or leave it out of the step."
        )
    statistics, counted = {}, []
    for step in ready:
        if isinstance(step, Pending) and isinstance(step.operator, Categorify):
            counted.append(step)
        elif isinstance(step, Pending):
            moments = sum((shard.moments.get(step.key, Moments()) for shard in shards), Moments())
            statistics[step.key] = moments.statistic(step.reads[0])
    if counted:
        spills = {step.key: [spill for shard in shards for spill in shard.spills.get(step.key, ())] for step in counted}
        statistics |= vocabulary.build(counted, spills, runner, found)
    return statistics


def _gather(
    program: Program,
    ready: list[Step],
    scratch: str,
    memory_budget: int,
    compute: Compute,
    shard: Shard,
    batches: Iterator[Frame],
) -> _Gathered:
    counter, rows = vocabulary.Counter(compute, scratch, memory_budget), 0
    moments: dict[str, Moments] = defaultdict(Moments)

    def observe(step: Pending, batch: Batch) -> None:
        if isinstance(step.operator, Categorify):
            counter.add(step, *keys_of(batch, step.reads[0]))
        else:
            moments[step.key] += Moments.of(compute, batch.columns[step.reads[0]], step.dtype)

    steps = [_Probe(step.reads, (), partial(observe, step)) if isinstance(step, Pending) else step for step in ready]
    plan = Plan.toward((), steps)
    for frame in batches:
        if not frame.num_rows:
            continue
        whole, numbers = (
            program.with_subsets(compute, frame) if program.split else (program.conformed(compute, frame), None)
        )
        first = whole.select(sorted(plan.reads))
        if numbers is not None:
            first = subset(compute, first, numbers, 0)
        rows += first.num_rows
        plan.run(compute, first, program.tables)
    counter.flush()
    return _Gathered(rows, dict(moments), dict(counter.spills))
