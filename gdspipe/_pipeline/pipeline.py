"""`gdspipe.Pipeline`, and how the runtime gets at what it holds."""

from __future__ import annotations

import copy
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._frame import ORIGIN
from gdspipe._pipeline import definition, join, operators, storage, user_function, yaml_file
from gdspipe._pipeline.definition import Definition
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.serving import Server
from gdspipe._pipeline.split import checked_split
from gdspipe._pipeline.storage import Fit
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
    def load(cls, path: str | os.PathLike[str], *, functions: Sequence[Function] = ()) -> Pipeline:
        """Read a pipeline file, or the pipeline that the run in an output folder fitted.

        Functions are never stored, so `functions` gives that of each `ops.Map` again, in order.
        """
        path, pipeline = Path(path), cls()
        if not path.is_dir():
            pipeline._definition = yaml_file.read(path)
            return pipeline
        for folder in (path / BOOKS / "fitted", path):
            if (folder / storage.MANIFEST).exists():
                pipeline._definition, pipeline._fit = _stored(folder, functions)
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


def source_options(pipeline: Pipeline) -> dict[str, Any]:
    """The keywords of `ingest` that the pipeline's `source` sets."""
    return copy.deepcopy(pipeline._definition.source)


def is_fitted(pipeline: Pipeline) -> bool:
    return pipeline._fit is not None


def input_schema(pipeline: Pipeline) -> pa.Schema | None:
    return pipeline._fit.inputs if pipeline._fit else None


def fingerprint(pipeline: Pipeline) -> str:
    """A digest of all that decides the rows. A join's table counts by its content, wherever it lies."""
    own = pipeline._definition
    data = own.as_data()
    data["fit"] = pipeline._fit and pipeline._fit.token
    for step, described in zip(own.steps, data["steps"], strict=True):
        if isinstance(step, operators.Map):
            described["map"] = [user_function.signature(step.function), str(step.schema)]
        elif isinstance(step, operators.Join) and not pipeline._fit:
            with join.locate(step, own.folder).open("rb") as file:
                described["join"]["table"] = hashlib.file_digest(file, "sha256").hexdigest()
    data["source"] = sorted(own.source.items())
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()


def bind(pipeline: Pipeline, schema: pa.Schema) -> Program:
    """Check a pipeline against the columns of the source. One that is fitted keeps its statistics and input types."""
    schema = pa.schema([(field.name, field.type) for field in schema if field.name != ORIGIN])
    if user_function.absent_function in _functions(pipeline):
        raise UsageError(user_function.NO_FUNCTION)
    return pipeline._program.reading(schema) if pipeline._fit else Program.build(pipeline._definition, schema, None)


def restore(folder: Path, schema: pa.Schema, pipeline: Pipeline | None = None) -> Program:
    """The program stored in `folder`, for a source of this schema. `pipeline` supplies the functions of its Maps."""
    return bind(Pipeline.load(folder, functions=_functions(pipeline) if pipeline else ()), schema)
