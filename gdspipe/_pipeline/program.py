"""A pipeline bound to a schema: a small value that workers apply to batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Bound, parse
from gdspipe._frame import ORIGIN, ROW_KEY, SUBSET, Frame, empty_table
from gdspipe._messages import listed
from gdspipe._pipeline import checks, lossless, scoring
from gdspipe._pipeline.batch import Batch, Misses
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.calling import Call
from gdspipe._pipeline.definition import Definition, name_of
from gdspipe._pipeline.operators.categorical import Encode
from gdspipe._pipeline.operators.dedup import KeepFirst
from gdspipe._pipeline.operators.group import Group
from gdspipe._pipeline.operators.join import Lookup
from gdspipe._pipeline.operators.numeric import fuse
from gdspipe._pipeline.operators.pack import Pack
from gdspipe._pipeline.operators.window import LookBack, Window
from gdspipe._pipeline.split import Split
from gdspipe._pipeline.steps import Chain, External, Keep, Step
from gdspipe._pipeline.storage import Fit, Tables


@dataclass(frozen=True)
class Applied:
    frames: dict[str | None, Frame]  # by subset, or under None with a `SUBSET` column. Other rows were filtered.
    misses: Misses
    added: int


@dataclass(frozen=True)
class MixAll(Step):
    """Stands for a global shuffle, which is all in how the job exchanges the rows."""

    seed: int
    essential = True

    @property
    def across(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class Program:
    definition: Definition
    inputs: pa.Schema  # the types that the steps were bound to
    source: pa.Schema  # The types of the batches differ from `inputs` only if the fit was made on other data.
    chain: Chain
    external: tuple[External, ...]  # all such steps, whether or not the chain needs them
    split: Split | None
    schema: pa.Schema
    lines: tuple[str, ...]
    fit: Fit | None
    tables: Tables | None
    fills: bool = False  # whether an input that a batch lacks is taken as null

    @classmethod
    def build(cls, definition: Definition, builder: Builder, fit: Fit | None = None) -> Program:
        inputs, split, lines = builder.schema, None, []
        builder.is_scoring = definition.scoring
        if definition.split:
            builder.subsets = list(definition.split.get("where") or definition.split["fractions"])
        if definition.split and not definition.scoring:
            with checks.located(definition.places.get("split", "The split")):
                split = Split.bind(definition.split, inputs)
            lines.append(split.describe())
        operators, described = [_source_filter(definition, inputs)], []
        for number, operator in enumerate(definition.steps):
            builder.number, names, done = number, list(builder.types), len(builder.steps)
            with checks.located(definition.place(number)):
                operator._bind(builder)
            operators.append(own := builder.steps[done:])
            on_host = any(expression.visits_host for step in own for expression in step.expressions)
            note = " [computed on the host, on either engine]" if on_host else ""
            described.append(f"{name_of(operator)} {operator._describe(names, own)}{note}")
        used = scoring.for_scoring(operators) if definition.scoring else operators
        lines += [line for line, own, now in zip(described, operators[1:], used[1:], strict=True) if now or not own]
        steps = _with_orders([step for own in used for step in own])
        if not fit and (leak := builder.leaks.first_leak(inputs)):
            what = "the target" if leak.column == leak.target else f"tied to the target {leak.target!r}"
            raise UsageError(
                f"{definition.place(leak.number)}: {leak.column!r} is {what}, so this would leak it into the features."
                "\nLeave it out. For the target's mean by key, use target_encode, which hides each row's own."
            )
        if definition.shuffle and not definition.scoring:
            seed, is_global = definition.shuffle["seed"], "scope" in definition.shuffle
            lines.append(f"shuffle {'all the rows' if is_global else 'within each part'} (seed={seed})")
            steps += [MixAll((), (), seed)] if is_global else []
        chain = Chain.toward(builder.types, fuse(Chain.toward(builder.types, steps).steps))
        external = tuple(step for step in builder.steps if isinstance(step, External))
        tables = Tables(fit) if fit else None
        return cls(definition, inputs, inputs, chain, external, split, builder.schema, tuple(lines), fit, tables)

    @classmethod
    def fitted(cls, definition: Definition, fit: Fit) -> Program:
        return cls.build(definition, Builder(fit.inputs, fit.statistics, {}, fit.version), fit)

    @property
    def needs(self) -> tuple[str, ...]:
        """The source columns to read. There is always one, to count the rows by."""
        reads = self.chain.reads | (self.split.reads if self.split else set())
        return tuple(name for name in self.source.names if name in reads) or tuple(self.source.names[:1])

    @property
    def subsets(self) -> tuple[str, ...]:
        return self.split.subsets if self.split else ("",)

    @property
    def needs_row_keys(self) -> bool:
        return bool(self.split and self.split.by_row) or ROW_KEY in self.chain.reads

    @property
    def has_map(self) -> bool:
        return any(isinstance(step, Call) for step in self.chain.steps)

    @property
    def splits_last(self) -> bool:
        """Whether the steps may run once on all the subsets together, so that ids are moved rather than text."""
        return bool(self.split and self.split.fractions and not self.has_map)

    @property
    def shuffle_seed(self) -> int | None:
        """That of a shuffle within each part."""
        shuffle = self.definition.shuffle
        return shuffle["seed"] if shuffle and "scope" not in shuffle and not self.definition.scoring else None

    @property
    def looks_across(self) -> bool:
        return any(step.across is not None for step in self.chain.steps)

    @property
    def needs_history(self) -> bool:
        return any(isinstance(step, scoring.DropHistory) for step in self.chain.steps)

    @property
    def fields(self) -> list[pa.Field]:
        """Every column that a batch may have on its way through the steps."""
        needs = set(self.needs)
        given = [field for field in (*self.source, *self.inputs) if field.name in needs]
        return [*given, *(field for step in self.chain.steps for field in step.writes)]

    @property
    def expressions(self) -> list[Bound]:
        found = [expression for step in self.chain.steps for expression in step.expressions]
        return [*found, *(self.split.expressions if self.split else ())]

    @property
    def encodings(self) -> dict[str, Encode]:
        """The step that categorified each such column of the output."""
        found: dict[str, Encode] = {}
        for step in self.chain.steps:
            if isinstance(step, Encode):
                found[step.reads[0]] = step
            copied = {name: found.get(old) for name, old in step.copies.items()}
            found = {name: encoding for name, encoding in (found | copied).items() if encoding}
        return {name: found[name] for name in self.schema.names if name in found}

    @property
    def cardinalities(self) -> dict[str, int]:
        return {name: step.cardinality for name, step in self.encodings.items()}

    @property
    def notices(self) -> list[str]:
        """Notices of how the text tables to join were typed."""
        tables = (step.table for step in self.external if isinstance(step, Lookup))
        return [text for table in tables if table for text in table.notices]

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
        """Leave out what comes of absent input columns."""
        if not absent:
            return self
        if self.definition.is_history:
            scoring.require_for_history(self.chain.steps, absent)
            return replace(self, fills=True)
        needed = self.split.reads & absent if self.split else set()
        steps, schema = scoring.without(self.chain.steps, self.schema, absent, needed)
        if self.looks_across:  # Such a step makes several columns at once, and scored rows meet past ones in it.
            return replace(self, chain=Chain.toward(schema.names, self.chain.steps), schema=schema, fills=True)
        return replace(self, chain=Chain.toward(schema.names, steps), schema=schema)

    def apply(self, compute: Compute, frame: Frame, *, may_mix: bool = False) -> Applied:
        """With `may_mix`, the subsets may be left together, for a shuffle to part them as it moves the rows."""
        if self.split is None or not frame.num_rows:
            batch = self.chain.run(compute, self.conformed(compute, frame), self.tables)
            return Applied(dict.fromkeys(self.subsets, self._output(batch)), batch.misses, batch.added)
        frame, numbers = self.with_subsets(compute, frame)
        if self.splits_last:
            marked = frame.with_column(SUBSET, pa.int32(), compute.column(numbers, None, pa.int32()))
            return self.parted(self.chain.run(compute, marked, self.tables), may_mix=may_mix)
        applied, added = Applied({}, Misses(), 0), 0
        for number, name in enumerate(self.subsets):
            batch = self.chain.run(compute, subset(compute, frame, numbers, number), self.tables, number)
            applied.frames[name], added = self._output(batch), added + batch.added
            applied.misses.add(batch.misses)
        return replace(applied, added=added)

    def parted(self, batch: Batch, *, may_mix: bool) -> Applied:
        """The result of a batch that has been through the last step with all its subsets together."""
        compute, output = batch.compute, self._output(batch)
        frames: dict[str | None, Frame] = dict.fromkeys(self.subsets, output)
        if self.split and batch.rows and may_mix:
            frames = {None: output.with_column(SUBSET, pa.int32(), batch.columns[SUBSET])}
        elif self.split and batch.rows:
            numbers = compute.values(batch.columns[SUBSET], pa.int32())
            frames = {name: subset(compute, output, numbers, number) for number, name in enumerate(self.subsets)}
        return Applied(frames, batch.misses, batch.added)

    def to_fit_on(self, compute: Compute, frame: Frame, names: Sequence[str]) -> tuple[Frame, int]:
        """These columns, with `SUBSET` or else only the first subset's rows, and how many rows that subset has."""
        whole, numbers = self.with_subsets(compute, frame)
        wanted = whole.select(names)
        if numbers is None or not self.splits_last:
            wanted = wanted if numbers is None else subset(compute, wanted, numbers, 0)
            return wanted, wanted.num_rows
        rows = subset(compute, whole.select([]), numbers, 0).num_rows
        return wanted.with_column(SUBSET, pa.int32(), compute.column(numbers, None, pa.int32())), rows

    def transform(self, compute: Compute, frame: Frame) -> Frame:
        """Just the steps, on a frame that has the types of `inputs` already."""
        return self._output(self.chain.run(compute, frame, self.tables))

    def with_subsets(self, compute: Compute, frame: Frame) -> tuple[Frame, Array | None]:
        """The conformed frame and, with a split, the number of each row's subset."""
        conformed = self.conformed(compute, frame)
        if not self.split:
            return conformed, None
        return conformed, self.split.assign(compute, frame.select([ROW_KEY]) if self.split.by_row else conformed)

    def conformed(self, compute: Compute, frame: Frame) -> Frame:
        """Only the columns that are read, in the types of `inputs`."""
        reads = self.chain.reads | (self.split.reads if self.split else set())
        wanted = {field.name: field for field in self.inputs if field.name in reads}
        wanted[ORIGIN] = pa.field(ORIGIN, pa.int32())
        wanted |= {ROW_KEY: pa.field(ROW_KEY, pa.uint64())} if ROW_KEY in reads else {}
        given = [pair for pair in zip(frame.schema, frame.columns, strict=True) if pair[0].name in wanted]
        rows = frame.num_rows
        columns = tuple(lossless.convert(compute, column, f.type, wanted[f.name], rows) for f, column in given)
        result = Frame(pa.schema([wanted[field.name] for field, _ in given]), columns, rows)
        for field in (
            (field for field in self.inputs if field.name in reads - {*result.schema.names}) if self.fills else ()
        ):
            result = result.with_column(field.name, field.type, compute.constant(pa.scalar(None, field.type), rows))
        return result

    def _output(self, batch: Batch) -> Frame:
        schema = self.schema.append(pa.field(ORIGIN, pa.int32())) if ORIGIN in batch.columns else self.schema
        if not batch.rows:
            return batch.compute.from_host(empty_table(schema))
        return Frame(schema, tuple(batch.columns[name] for name in schema.names), batch.rows)


def _source_filter(definition: Definition, inputs: pa.Schema) -> list[Step]:
    """Scoring does not give the filter of `source` to the reader, but steps across rows must not see what it drops."""
    merges = any(isinstance(operator, Group | Pack | Window) for operator in definition.steps)
    if not (definition.scoring and merges and "filter" in definition.source):
        return []
    condition = parse(definition.source["filter"]).bind_condition(inputs)
    return [Keep(condition.columns, (), None, condition)]


def _with_orders(steps: list[Step]) -> list[Step]:
    last = max((place for place, step in enumerate(steps) if isinstance(step, KeepFirst | LookBack)), default=0)
    return [
        replace(s, keeps_order=True) if isinstance(s, Call) and place < last else s for place, s in enumerate(steps)
    ]


def subset(compute: Compute, frame: Frame, numbers: Array, number: int) -> Frame:
    return compute.filter(frame, compute.between(numbers, number, number)) if frame.num_rows else frame
