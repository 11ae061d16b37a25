"""A pipeline bound to a schema: a small value that workers apply to batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gdspipe._compute import Array, Compute, gpu_holds
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Bound
from gdspipe._frame import ORIGIN, ROW_KEY, Frame
from gdspipe._pipeline import categorical, checks, join, lossless, numeric, operators, relational, user_function
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.definition import Definition, name_of
from gdspipe._pipeline.split import Split
from gdspipe._pipeline.steps import Batch, Evaluate, Keep, Plan, Step
from gdspipe._pipeline.storage import Fit, Tables
from gdspipe._words import expand, listed

_SUBSET = "__gdspipe_subset__"
_BINDERS: dict[type, Callable[[Builder, Any], None]] = {
    operators.Filter: relational.bind_filter,
    operators.Derive: relational.bind_derive,
    operators.Select: relational.bind_select,
    operators.Drop: relational.bind_drop,
    operators.SplitText: relational.bind_split_text,
    operators.Cast: numeric.bind_cast,
    operators.FillMissing: numeric.bind_fill_missing,
    operators.Clip: numeric.bind_clip,
    operators.Log1p: numeric.bind_log1p,
    operators.Normalize: numeric.bind_normalize,
    operators.Bucketize: numeric.bind_bucketize,
    operators.HashBucket: categorical.bind_hash_bucket,
    operators.Categorify: categorical.bind_categorify,
    operators.Join: join.bind_join,
    operators.Map: user_function.bind_map,
}


@dataclass(frozen=True)
class Applied:
    frames: dict[str, Frame]
    """One for every subset, empty or not. Rows that are in none were filtered."""
    unseen: dict[str, tuple[int, int]]
    """For each categorified column, how many values got id 1, out of how many that were not null."""
    added: int


@dataclass(frozen=True)
class Program:
    definition: Definition
    inputs: pa.Schema
    """The types that the steps were bound to."""
    source: pa.Schema
    """The types that batches come in, which differ from `inputs` only for a pipeline fitted on other data."""
    plan: Plan
    external: tuple[join.Lookup | user_function.Call, ...]
    """The steps whose types come from a file or a function, whether or not the plan needs them."""
    split: Split | None
    schema: pa.Schema
    lines: tuple[str, ...]
    fit: Fit | None
    tables: Tables | None

    @classmethod
    def build(
        cls, definition: Definition, inputs: pa.Schema, fit: Fit | None, known: Mapping[str, Any] | None = None
    ) -> Program:
        """`known` are the statistics to use if there is no fit."""
        builder, split, lines = Builder(inputs, fit.statistics if fit else known or {}, definition.folder), None, []
        if definition.split:
            with checks.located(definition.places.get("split", "The split")):
                split = Split.bind(definition.split, inputs)
            lines.append(split.describe())
        for number, operator in enumerate(definition.steps):
            builder.number, names, done = number, list(builder.types), len(builder.steps)
            with checks.located(definition.place(number)):
                _BINDERS[type(operator)](builder, operator)
            lines.append(_describe(operator, names, builder.steps[done:]))
        if definition.shuffle:
            lines.append(f"shuffle within each part (seed={definition.shuffle['seed']})")
        plan = Plan.toward(builder.types, numeric.fuse(Plan.toward(builder.types, builder.steps).steps))
        external = tuple(step for step in builder.steps if isinstance(step, join.Lookup | user_function.Call))
        tables = Tables(fit) if fit else None
        return cls(definition, inputs, inputs, plan, external, split, builder.schema, tuple(lines), fit, tables)

    @property
    def needs(self) -> tuple[str, ...]:
        """The source columns to read. There is always one, to count the rows by."""
        reads = self.plan.reads | (self.split.reads if self.split else set())
        return tuple(name for name in self.source.names if name in reads) or tuple(self.source.names[:1])

    @property
    def subsets(self) -> tuple[str, ...]:
        return self.split.subsets if self.split else ("",)

    @property
    def has_map(self) -> bool:
        return any(isinstance(step, user_function.Call) for step in self.plan.steps)

    @property
    def shuffle_seed(self) -> int | None:
        return self.definition.shuffle["seed"] if self.definition.shuffle else None

    @property
    def runs_on_gpu(self) -> bool:
        needs = set(self.needs)
        parts: list[Any] = [*self.plan.steps, *(self.split.expressions if self.split else ())]
        fields = [field for field in (*self.source, *self.inputs) if field.name in needs]
        return all(gpu_holds(field.type) for field in fields) and all(part.runs_on_gpu for part in parts)

    @property
    def expressions(self) -> list[Bound]:
        found = [step.expression for step in self.plan.steps if isinstance(step, Evaluate | Keep)]
        return [*found, *(self.split.expressions if self.split else ())]

    @property
    def cardinalities(self) -> dict[str, int]:
        found = {step.reads[0]: step.cardinality for step in self.plan.steps if isinstance(step, categorical.Encode)}
        return {name: found[name] for name in self.schema.names if name in found}

    @property
    def doubts(self) -> list[str]:
        """Notices of how the text tables to join were typed."""
        tables = (step.table for step in self.external if isinstance(step, join.Lookup))
        return [doubt for table in tables if table for doubt in table.doubts]

    def describe(self) -> list[str]:
        return list(self.lines)

    def split_notices(self, rows: Mapping[str, int]) -> list[str]:
        return self.split.notices(rows) if self.split else []

    def reading(self, source: pa.Schema) -> Program:
        """This fitted program, for data that may have other types than it was fitted on, and no label."""
        program = self.without(set(self.inputs.names) - set(source.names))
        for name in set(program.needs) & set(source.names) & set(self.inputs.names):
            have, want = source.field(name).type, self.inputs.field(name).type
            if not lossless.possible(have, want):
                raise GdspipeError(
                    f"The column {name!r} is {have}, but the pipeline was fitted on {want}, and a cast could lose "
                    "data. Convert the source, or fit again with --overwrite."
                )
        extra = [name for name in source.names if name not in self.inputs.names]
        lines = [f"leave out {listed(extra)}, which the pipeline was not fitted on"] if extra else []
        return replace(program, source=source, lines=(*lines, *self.lines))

    def without(self, absent: set[str]) -> Program:
        """Leave out what comes of absent input columns.

        That may be a column that is only passed on or cast, or the one named `label`. A missing feature is an error.
        """
        if not absent:
            return self
        blame = {name: name for name in absent}
        computed: set[str] = set()
        steps: list[Step] = []
        needed = self.split.reads & absent if self.split else set()
        for step in self.plan.steps:
            written, causes = {field.name for field in step.writes}, [name for name in step.reads if name in blame]
            if isinstance(step, user_function.Call):
                reads = tuple(name for name in step.reads if name not in blame)
                needed |= {blame[name] for name in causes if name in computed and name != "label"}
                blame = {name: blame[name] for name in causes if name in written}
                writes = tuple(field for field in step.writes if field.name not in blame)
                steps.append(replace(step, reads=reads, writes=writes, optional=frozenset(blame)))
            elif not causes:
                steps.append(step)
                blame = {name: cause for name, cause in blame.items() if name not in written}
            elif step.essential:
                needed.add(blame[causes[0]])
            else:
                blame |= dict.fromkeys(written, blame[causes[0]])
                computed |= set() if step.only_converts else written
        needed |= {blame[name] for name in self.schema.names if name in blame and name in computed and name != "label"}
        schema = pa.schema([field for field in self.schema if field.name not in blame])
        if needed or not schema.names:
            raise UsageError(f"The pipeline needs columns that the data lacks: {listed(sorted(needed or absent))}.")
        return replace(self, plan=Plan.toward(schema.names, steps), schema=schema)

    def apply(self, compute: Compute, frame: Frame) -> Applied:
        if self.split is None or not frame.num_rows:
            batch = self.plan.run(compute, self.conformed(compute, frame), self.tables)
            return Applied(dict.fromkeys(self.subsets, self._output(batch)), batch.unseen, batch.added)
        frame, numbers = self.with_subsets(compute, frame)
        if self.split.fractions and not self.has_map:
            # Splitting last runs the steps once, and moves ids rather than text.
            marked = frame.with_column(_SUBSET, pa.int32(), compute.column(numbers, None, pa.int32()))
            batch = self.plan.run(compute, marked, self.tables)
            output, numbers = self._output(batch), compute.values(batch.columns[_SUBSET], pa.int32())
            frames = {name: subset(compute, output, numbers, number) for number, name in enumerate(self.subsets)}
            return Applied(frames, batch.unseen, 0)
        applied, added = Applied({}, {}, 0), 0
        for number, name in enumerate(self.subsets):
            batch = self.plan.run(compute, subset(compute, frame, numbers, number), self.tables)
            applied.frames[name], added = self._output(batch), added + batch.added
            for column, (unseen, total) in batch.unseen.items():
                before = applied.unseen.get(column, (0, 0))
                applied.unseen[column] = before[0] + unseen, before[1] + total
        return replace(applied, added=added)

    def with_subsets(self, compute: Compute, frame: Frame) -> tuple[Frame, Array]:
        """The conformed frame, and the number of each row's subset."""
        assert self.split
        conformed = self.conformed(compute, frame)
        return conformed, self.split.assign(compute, frame.select([ROW_KEY]) if self.split.by_row else conformed)

    def conformed(self, compute: Compute, frame: Frame) -> Frame:
        """Only the columns that are read, in the types of `inputs`."""
        reads = self.plan.reads | (self.split.reads if self.split else set())
        wanted = {field.name: field for field in self.inputs if field.name in reads}
        wanted[ORIGIN] = pa.field(ORIGIN, pa.int32())
        given = [
            (field, column) for field, column in zip(frame.schema, frame.columns, strict=True) if field.name in wanted
        ]
        rows = frame.num_rows
        columns = tuple(lossless.convert(compute, column, f.type, wanted[f.name], rows) for f, column in given)
        return Frame(pa.schema([wanted[field.name] for field, _ in given]), columns, rows)

    def _output(self, batch: Batch) -> Frame:
        schema = self.schema.append(pa.field(ORIGIN, pa.int32())) if ORIGIN in batch.columns else self.schema
        if not batch.rows:
            return batch.compute.from_host(schema.empty_table())
        return Frame(schema, tuple(batch.columns[name] for name in schema.names), batch.rows)


def subset(compute: Compute, frame: Frame, numbers: Array, number: int) -> Frame:
    return compute.filter(frame, compute.column(numbers == number, None, pa.bool_())) if frame.num_rows else frame


def _describe(operator: Any, columns: list[str], steps: list[Step]) -> str:
    if isinstance(operator, operators.OnColumns):
        options = [f"{key}={value!r}" for key, value in dataclasses.asdict(operator).items() if value is not None][1:]
        detail = ", ".join(expand(operator.columns, columns)) + (f" ({', '.join(options)})" if options else "")
    elif isinstance(operator, operators.Filter):
        detail = operator.condition
    elif isinstance(operator, operators.Derive):
        detail = "; ".join(f"{name} = {text}" for name, text in operator.expressions.items())
    else:
        table = f"{operator.table} on {', '.join(operator.on)} " if isinstance(operator, operators.Join) else ""
        detail = f"{table}giving {', '.join(field.name for field in steps[-1].writes)}"
    on_host = any(step.expression.visits_host for step in steps if isinstance(step, Evaluate | Keep))
    return f"{name_of(operator)} {detail}{' [computed on the host, on either engine]' if on_host else ''}"
