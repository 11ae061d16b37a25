"""`gdspipe.Pipeline`, and how the runtime gets at what it holds."""

from __future__ import annotations

import copy
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from gdspipe._errors import UsageError, plain_os_errors
from gdspipe._frame import ORIGIN
from gdspipe._pipeline import definition, join, operators, signature, storage, user_function, yaml_file
from gdspipe._pipeline.builder import statistic_key
from gdspipe._pipeline.definition import Definition
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.serving import Server
from gdspipe._pipeline.split import checked_split
from gdspipe._pipeline.storage import CurrentTable, Fit
from gdspipe._stored import BOOKS
from gdspipe._words import counted

Function = Callable[[Any], Any]


class Pipeline:
    """Preprocessing steps from `gdspipe.ops`, in order. `split`, `shuffle` and `source` are as in a pipeline file.

    A pipeline never changes. `gdspipe.ingest` fits it and stores the result, which `Pipeline.load` reads back.
    """

    def __init__(
        self,
        steps: Iterable[operators.Operator] = (),
        *,
        split: Mapping[str, Any] | None = None,
        shuffle: Mapping[str, int] | bool | None = None,
        source: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(steps, Iterable) or isinstance(steps, str):
            raise UsageError("Pipeline takes a list of operators. To read a file, use Pipeline.load.")
        self._definition = Definition(
            tuple(map(definition.checked_step, steps)),
            checked_split(split),
            definition.checked_shuffle(shuffle),
            definition.checked_source(source),
        )
        self._fit: Fit | None = None

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, functions: Sequence[Function] = (), tables: str | None = None
    ) -> Pipeline:
        """Read a pipeline file, or the pipeline that the run in an output folder fitted.

        Functions are never stored, so `functions` gives that of each `ops.Map` again, in order. If a join's table has
        changed since the fit, `tables` must say whether to use the "stored" or the "current" one.
        """
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"Pipeline.load takes a path, not {path!r}.")
        if not isinstance(functions, Sequence):
            raise UsageError(f"functions= takes a list of functions, not {functions!r}.")
        if tables not in (None, "stored", "current"):
            raise UsageError(f"tables= takes 'stored' or 'current', not {tables!r}.")
        path, pipeline = Path(path), cls()
        with plain_os_errors():
            if not path.is_dir():
                pipeline._definition = yaml_file.read(path)
                return pipeline
            for folder in (path / BOOKS / "fitted", path):
                if (folder / storage.MANIFEST).exists():
                    pipeline._definition, fit = _stored(folder, functions)
                    pipeline._fit = join.with_chosen_tables(fit, pipeline._definition, tables, beside_definition=False)
                    return pipeline
        raise UsageError(f"{path} holds no fitted pipeline. Give the --out folder of a run that had a pipeline.")

    @property
    def cardinalities(self) -> dict[str, int]:
        """The number of ids of each categorified column: the size of its embedding table."""
        return self._program.cardinalities

    def transform(self, frame: Any) -> Any:
        """Preprocess a pandas, Arrow or cuDF frame as the training data was, and return the same kind.

        Filters, the split and the shuffle are skipped, so every row stays. The label may be left out.
        """
        return self._server.transform(frame)

    @cached_property
    def _program(self) -> Program:
        if self._fit is None:
            raise UsageError("This pipeline is not fitted. Run it with gdspipe.ingest, then use Pipeline.load(out).")
        return Program.build(self._definition, self._fit.inputs, self._fit)

    @cached_property
    def _server(self) -> Server:
        return Server(self._program)

    def __repr__(self) -> str:
        steps = ", ".join(map(definition.name_of, self._definition.steps))
        return f"<{'fitted ' if self._fit else ''}Pipeline: {steps or 'no steps'}>"


def _stored(folder: Path, functions: Sequence[Function]) -> tuple[Definition, Fit]:
    fit, data = storage.read_manifest(folder)
    maps, given = sum("map" in step for step in data["steps"]), iter(functions)
    if functions and len(functions) != maps:
        raise UsageError(
            f"The pipeline in {folder} has {counted(maps, 'Map step')}, but got {len(functions)} functions."
        )
    steps = tuple(
        operators.Map(next(given, user_function.absent_function)) if "map" in step else definition.step_from_data(step)
        for step in data["steps"]
    )
    return Definition(steps, data["split"], data["shuffle"], data["source"]), fit


def _functions(pipeline: Pipeline) -> list[Function]:
    return [step.function for step in pipeline._definition.steps if isinstance(step, operators.Map)]


def _joins(pipeline: Pipeline) -> dict[int, operators.Join]:
    return {number: step for number, step in enumerate(pipeline._definition.steps) if isinstance(step, operators.Join)}


def source_options(pipeline: Pipeline) -> dict[str, Any]:
    """The keywords of `ingest` that the pipeline's `source` sets, and those that its fit was made with."""
    return copy.deepcopy({**pipeline._definition.source, **(pipeline._fit.source.options if pipeline._fit else {})})


def fit_of(pipeline: Pipeline) -> Fit | None:
    return pipeline._fit


def files_read(pipeline: Pipeline, *, fit: bool) -> list[Path]:
    """The tables that a run of it reads and, with `fit`, the folder of its fit."""
    if pipeline._fit:
        tables = (found.get("path") for found in pipeline._fit.statistics.values())
        return [
            *([pipeline._fit.folder] if fit else []),
            *(Path(path) for path in tables if path and pipeline._fit.current),
        ]
    return [path for step in _joins(pipeline).values() if (path := join.find(step, pipeline._definition.folder))]


def fingerprints(pipeline: Pipeline, tables: Mapping[int, str] | None = None) -> dict[str, str]:
    """Digests of all that decides the rows, by their names in the journal. A join's table is checked apart from it."""
    own, settings = pipeline._definition, list[Any]()
    data = own.as_data()
    data["fit"] = pipeline._fit and pipeline._fit.token
    for number, (step, described) in enumerate(zip(own.steps, data["steps"], strict=True)):
        if isinstance(step, operators.Map):
            code, values = signature.of_function(step.function)
            described["map"] = [code, str(step.schema)]
            settings += values
        elif isinstance(step, operators.Join) and not pipeline._fit:
            described["join"]["table"] = tables and tables[number]
    data["source"] = sorted(own.source.items())
    found = {"pipeline": data} | ({"map_settings": settings} if settings else {})
    return {name: hashlib.sha256(json.dumps(value).encode()).hexdigest() for name, value in found.items()}


def upgraded_fingerprints(pipeline: Pipeline, stored: str | None) -> dict[str, str]:
    """Today's, if `stored` is this pipeline's in format 1. That took in each table's bytes, and no Map's settings."""
    paths = (
        {}
        if pipeline._fit
        else {n: join.locate(step, pipeline._definition.folder) for n, step in _joins(pipeline).items()}
    )
    same = (
        fingerprints(pipeline, {number: join.digest(path) for number, path in paths.items()} or None)["pipeline"]
        == stored
    )
    return fingerprints(pipeline) if same else {}


def resumed_fit(folder: Path, pipeline: Pipeline, tables: str | None) -> Fit:
    """The fit that an output folder holds for this pipeline. A fitted one has had its tables chosen already."""
    fit = storage.read_manifest(folder)[0]
    if pipeline._fit:
        return replace(fit, current=pipeline._fit.current)
    return join.with_chosen_tables(fit, pipeline._definition, tables, beside_definition=True)


def bind(pipeline: Pipeline, schema: pa.Schema, resumed: Fit | None = None) -> Program:
    """Check a pipeline against the columns of the source. One that is fitted keeps its statistics and input types.

    The tables of a `resumed` fit are not read again.
    """
    schema = pa.schema([(field.name, field.type) for field in schema if field.name != ORIGIN])
    if user_function.absent_function in _functions(pipeline):
        raise UsageError(user_function.NO_FUNCTION)
    if pipeline._fit:
        return pipeline._program.reading(schema)
    known = {key: resumed.statistics[key] for key in map(statistic_key, _joins(pipeline))} if resumed else {}
    return Program.build(pipeline._definition, schema, None, known)


def restore(
    folder: Path, schema: pa.Schema, pipeline: Pipeline | None = None, current: Mapping[str, CurrentTable] | None = None
) -> Program:
    """The program stored in `folder`, for a source of this schema. `pipeline` supplies the functions of its Maps."""
    stored = Pipeline.load(folder, functions=_functions(pipeline) if pipeline else (), tables="stored")
    assert stored._fit
    stored._fit = replace(stored._fit, current=current or {})
    return bind(stored, schema)
