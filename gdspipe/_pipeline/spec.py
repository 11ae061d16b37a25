"""A pipeline as a job gets it: its definition, and its fit if it has one. `gdspipe.Pipeline` holds one."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._frame import ORIGIN
from gdspipe._messages import counted
from gdspipe._model import JsonObject
from gdspipe._pipeline.builder import Builder, JoinTables, statistic_key
from gdspipe._pipeline.definition import Definition, step_from_data
from gdspipe._pipeline.operators.by_key import TargetEncode
from gdspipe._pipeline.operators.dedup import Dedup
from gdspipe._pipeline.operators.group import Group
from gdspipe._pipeline.operators.join import Join
from gdspipe._pipeline.operators.map import NO_FUNCTION, Map, absent_function
from gdspipe._pipeline.operators.pack import Pack
from gdspipe._pipeline.operators.window import Window
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.signature import of_function
from gdspipe._pipeline.storage import VERSION, CurrentTable, Fit, read_manifest

Function = Callable[[Any], Any]


@dataclass(frozen=True)
class Spec:
    definition: Definition
    fit: Fit | None = None

    @classmethod
    def stored(cls, folder: Path, functions: Sequence[Function] = ()) -> "Spec":
        """The fitted pipeline in `folder`. Functions are never stored, so those of its Maps are given again."""
        fit, data = read_manifest(folder)
        maps, given = sum("map" in step for step in data["steps"]), iter(functions)
        if functions and len(functions) != maps:
            raise UsageError(f"{folder} has {counted(maps, 'Map step')}, but got {len(functions)} functions.")
        steps = tuple(
            Map(next(given, absent_function), **step["map"]) if "map" in step else step_from_data(step)
            for step in data["steps"]
        )
        return cls(Definition(steps, data["split"], data["shuffle"], data["source"]), fit)

    def restored(self, folder: Path, current: Mapping[str, CurrentTable]) -> "Spec":
        """This pipeline as it is fitted in `folder`, joining any `current` tables in place of the stored ones."""
        stored = Spec.stored(folder, self.functions)
        definition = replace(stored.definition, scoring=self.definition.scoring)
        return Spec(definition, stored.fit and replace(stored.fit, current=current))

    def for_scoring(self, *, is_history: bool = False) -> "Spec":
        return replace(self, definition=replace(self.definition, scoring=True, is_history=is_history))

    @property
    def has_window(self) -> bool:
        return any(isinstance(step, Window) for step in self.definition.steps)

    @property
    def looks_across(self) -> bool:
        """Whether a row of its output may depend on any row of the source."""
        steps, scoring = self.definition.steps, self.definition.scoring
        if any(isinstance(step, Group | Window | Pack) or (isinstance(step, Map) and step.by) for step in steps):
            return True
        return not scoring and (
            any(isinstance(step, Dedup) for step in steps) or "scope" in (self.definition.shuffle or ())
        )

    @property
    def functions(self) -> list[Function]:
        return [step.function for step in self.definition.steps if isinstance(step, Map)]

    @property
    def joins(self) -> dict[int, Join]:
        return {number: step for number, step in enumerate(self.definition.steps) if isinstance(step, Join)}

    @property
    def has_folds(self) -> bool:
        """Whether it treats the rows that it was fitted on otherwise than others."""
        steps = () if self.definition.scoring else self.definition.steps
        return any(isinstance(step, TargetEncode) and step.folds > 1 for step in steps)

    @property
    def source_options(self) -> JsonObject:
        """The keywords of `ingest` that the pipeline's `source` sets, and those that its fit was made with."""
        skipped = ("filter", "columns") if self.definition.scoring else ()  # Either may name the label.
        given = {name: value for name, value in self.definition.source.items() if name not in skipped}
        return given | (self.fit.source.options if self.fit else {})

    def fingerprints(self, table_digests: Mapping[int, str] | None = None) -> dict[str, str]:
        """Digests of all that decides the rows, by their names in the journal. Only format 1 took in the tables."""
        data, settings = self.definition.as_data(), list[Any]()
        data["fit"] = self.fit and self.fit.token
        for number, (step, described) in enumerate(zip(self.definition.steps, data["steps"], strict=True)):
            if isinstance(step, Map):
                code, values = of_function(step.function)
                described["map"] = [code, str(step.schema), *(step.by or ())]
                settings += values
            elif isinstance(step, Join) and not self.fit:
                described["join"]["table"] = table_digests[number] if table_digests else None
        data["source"] = sorted(self.definition.source.items())
        found = {"pipeline": data} | ({"map_settings": settings} if settings else {})
        return {name: hashlib.sha256(json.dumps(value).encode()).hexdigest() for name, value in found.items()}

    def bind(self, schema: pa.Schema, tables: JoinTables, resumed: Fit | None = None) -> Program:
        """Check this against the columns of the source. If it is fitted, it keeps its statistics and input types.

        A join takes its table from the fit, or from the fit of a `resumed` output, or else from `tables`.
        """
        schema = pa.schema([(column.name, column.type) for column in schema if column.name != ORIGIN])
        if absent_function in self.functions:
            raise UsageError(NO_FUNCTION)
        if self.fit:
            return Program.fitted(self.definition, self.fit).reading(schema)
        known = {key: resumed.statistics[key] for key in map(statistic_key, self.joins)} if resumed else {}
        return Program.build(self.definition, Builder(schema, known, tables, resumed.version if resumed else VERSION))
