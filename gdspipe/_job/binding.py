"""Bind the options to the sources' schema: what to decode, filter and compute. Pure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from gdspipe import _pipeline
from gdspipe._compute import gpu_holds
from gdspipe._engines.lane import Reading
from gdspipe._engines.reader import folder_values
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Stats
from gdspipe._job.options import Options
from gdspipe._model import FOLDERS
from gdspipe._pipeline import Program
from gdspipe._sources.schema import SourceSchema
from gdspipe._text.shapes import TextSchema
from gdspipe._words import expand, listed


@dataclass(frozen=True)
class Binding:
    reading: Reading
    program: Program | None  # not yet fitted, unless the user's was

    @property
    def schema(self) -> pa.Schema:
        """Of the output."""
        kept = pa.schema([self.reading.schema.field(name) for name in self.reading.kept])
        return self.program.schema if self.program else kept

    @property
    def subsets(self) -> tuple[str, ...]:
        return self.program.subsets if self.program else ("",)

    @property
    def why_not_on_gpu(self) -> str | None:
        for field in self.reading.schema:
            if not gpu_holds(field.type):
                return f"cuDF has no type for column {field.name!r} ({field.type}; --columns leaves it out)"
        steps = (self.reading.filter, self.program)
        return None if all(step.runs_on_gpu for step in steps if step) else "a step needs a type that cuDF lacks"

    @property
    def host_expressions(self) -> list[str]:
        """Those that the GPU engine hands, in part, to pyarrow."""
        found = [self.reading.filter, *(self.program.expressions if self.program else ())]
        return [expression.text for expression in found if expression and expression.visits_host]

    def skips(self, partition: tuple[tuple[str, str | None], ...], own_columns: set[str]) -> bool:
        """Whether the filter rules out a file by its folders."""
        reading = self.reading
        stats = {}
        for name, text in partition if reading.filter else ():
            if name in reading.folders and name not in own_columns:
                value = folder_values((text,), reading.folders[name], reading.schema.field(name).type, reading.options)
                with contextlib.suppress(ValueError, OverflowError):
                    stats[name] = Stats(value[0].as_py(), value[0].as_py(), value.null_count, 1)
        return bool(stats and reading.filter and not reading.filter.may_match(stats))


def bind(options: Options, source: SourceSchema, frozen: pa.Schema | None) -> Binding:
    everything = source.select(list(source.types))
    chosen = expand(options.columns, everything.names, "--columns") if options.columns else everything.names
    with _hinting(source):
        condition = options.filter.bind_condition(everything) if options.filter else None
        program = _pipeline.bind(options.pipeline, source.select(chosen)) if options.pipeline else None
    kept = program.needs if program else tuple(chosen)
    wanted = dict.fromkeys([*kept, *(condition.columns if condition else ())])
    for name in wanted:
        if name in source.troubles:
            raise GdspipeError(source.troubles[name])
        if frozen is not None and name not in frozen.names:
            raise GdspipeError(
                f"{source.witnesses[name]}: column {name!r} is new, and the output's schema is frozen.\n"
                "Leave that file out, or start afresh with --overwrite."
            )
    projected = bool(options.columns) or len(wanted) < len(everything)
    projected = projected or bool(options.pipeline and _pipeline.is_fitted(options.pipeline))
    checked = wanted.keys() | (() if projected else source.hidden)
    text = {}
    for family, found in source.shapes.items():
        rules = {name: rule for name, rule in source.rules.get(family, {}).items() if name in checked}
        text[family] = TextSchema(options.read, found, rules, projected, frozen is not None)
    reading = Reading(
        schema=source.select(list(wanted)),
        kept=kept,
        options=options.read,
        text=text,
        folders=text.pop(FOLDERS).rules,
        declared=frozenset(source.declared),
        filter=condition,
        quarantine=options.quarantine,
    )
    return Binding(reading, program)


@contextlib.contextmanager
def _hinting(source: SourceSchema) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if empty := [name for name in source.undecided if name in str(error)]:
            hint = f"No sampled row has a value in {listed(empty)}, so it counts as text; --type gives it a type."
            raise UsageError(f"{error}\n{hint}") from None
        raise
