"""How the steps change when rows are scored, and when the rows lack some of the columns that were fitted on.

Every row stays, so steps that drop rows are skipped. But a `group`, a `pack` or a window must see the same rows as in
training. Before a `group` or `pack` such steps therefore apply, and before a window they only mark the rows.

The past rows for the windows go through the steps as a second subset, which is dropped after the last window.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._messages import listed
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.calling import Call
from gdspipe._pipeline.operators.group import Gather
from gdspipe._pipeline.operators.pack import Repack
from gdspipe._pipeline.operators.rows import Thin
from gdspipe._pipeline.operators.window import LookBack
from gdspipe._pipeline.steps import Chain, DropRows, Step

HISTORY = 1  # the number of its subset


@dataclass(frozen=True)
class DropHistory(Step):
    essential = True

    def apply(self, batch: Batch) -> None:
        compute = batch.compute
        batch.reset(compute.filter(batch.frame(batch.columns), compute.column(batch.in_subset(0), None, pa.bool_())))


def for_scoring(operators: Sequence[list[Step]]) -> list[list[Step]]:
    """Each item has the steps of one operator."""

    def last(*kinds: type[Step]) -> int:
        return max((n for n, steps in enumerate(operators) if any(isinstance(s, kinds) for s in steps)), default=-1)

    merge, window = last(Gather, Repack), last(LookBack)

    def changed(step: Step, number: int) -> list[Step]:
        if isinstance(step, DropRows):
            if isinstance(step, Thin) or step.only is not None or number > max(merge, window):
                return []
            return [replace(step, marks=number > merge)]
        if isinstance(step, Call):
            return [replace(step, is_scoring=number > merge)]
        return [step, DropHistory((), ())] if isinstance(step, LookBack) and number == window else [step]

    return [[new for step in steps for new in changed(step, number)] for number, steps in enumerate(operators)]


def require_for_history(steps: Sequence[Step], absent: set[str]) -> None:
    last = max(place for place, step in enumerate(steps) if isinstance(step, LookBack))
    if lacking := sorted(absent & Chain.toward((), steps[: last + 1]).reads):
        raise UsageError(f"The pipeline's windows need columns that the history lacks: {listed(lacking)}.")


def without(
    given: Sequence[Step], schema: pa.Schema, absent: set[str], needed: set[str]
) -> tuple[list[Step], pa.Schema]:
    """The steps and the output that are left without some input columns, of which those `needed` are an error.

    What goes may be a column that is only passed on or cast, or the one named `label`. A missing feature is an error.
    """
    missing_input = {name: name for name in absent}  # for each column that cannot be made, the input that it lacks
    computed, needed, steps = set[str](), set(needed), list[Step]()
    has_history = any(isinstance(step, DropHistory) for step in given)
    for step in given:
        written = {field.name for field in step.writes}
        causes = [name for name in step.reads if name in missing_input]
        is_marking = isinstance(step, DropRows) and step.marks
        required = step.reads if isinstance(step, LookBack) and not has_history else step.across or ()
        needed |= {missing_input[name] for name in required if name in causes and not is_marking}
        if isinstance(step, Call):
            reads = tuple(name for name in step.reads if name not in missing_input)
            needed |= {missing_input[name] for name in causes if name in computed and name != "label"}
            missing_input = {name: missing_input[name] for name in causes if name in written}
            writes = tuple(field for field in step.writes if field.name not in missing_input)
            steps.append(replace(step, reads=reads, writes=writes, optional=frozenset(missing_input)))
        elif isinstance(step, DropRows) and causes:
            needed |= set() if is_marking else {missing_input[causes[0]]}
        else:
            lacking = {name: missing_input[p] for name in written for p in step.parents(name) if p in causes}
            missing_input = {name: cause for name, cause in missing_input.items() if name not in written} | lacking
            computed |= set() if step.only_converts else lacking.keys()
            steps += [] if causes else [step]
    features = set(schema.names) & computed - {"label"}
    needed |= {missing_input[name] for name in features & missing_input.keys()}
    schema = pa.schema([field for field in schema if field.name not in missing_input])
    if needed or not schema.names:
        raise UsageError(f"The pipeline needs columns that the data lacks: {listed(sorted(needed or absent))}.")
    return steps, schema
