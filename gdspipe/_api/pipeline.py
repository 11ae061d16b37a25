"""`gdspipe.Pipeline`. Importing it loads neither Dask nor a GPU library, so a server can use it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa

from gdspipe._errors import UsageError, plain_os_errors
from gdspipe._job.pipelines import load_pipeline
from gdspipe._job.saving import free_folder, save_fit
from gdspipe._messages import listed, preformatted, suggestion
from gdspipe._model import StrPath
from gdspipe._pipeline.definition import Definition, checked_shuffle, checked_source, checked_step, name_of
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.operators.categorical import RESERVED_IDS
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.serving import Server
from gdspipe._pipeline.spec import Function, Spec
from gdspipe._pipeline.split import checked_split

Rows = TypeVar("Rows")


class Pipeline:
    """Preprocessing steps from `gdspipe.ops`, in order. `split`, `shuffle` and `source` are as in a pipeline file.

    A pipeline never changes. `gdspipe.ingest` fits it and stores the result, which `Pipeline.load` reads back.
    """

    def __init__(
        self,
        steps: Iterable[Operator] = (),
        *,
        split: Mapping[str, Any] | None = None,
        shuffle: Mapping[str, int | str] | bool | None = None,
        source: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(steps, Iterable) or isinstance(steps, str):
            raise UsageError("Pipeline takes a list of operators. To read a file, use Pipeline.load.")
        operators = tuple(map(checked_step, steps))
        definition = Definition(operators, checked_split(split), checked_shuffle(shuffle), checked_source(source))
        self._spec = Spec(definition)
        self._home: TemporaryDirectory[str] | None = None  # It holds the files of a fit on a frame.

    @classmethod
    def load(
        cls, path: StrPath, *, functions: Sequence[Function] = (), tables: Literal["stored", "current"] | None = None
    ) -> "Pipeline":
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
        pipeline = cls()
        with plain_os_errors():
            pipeline._spec = load_pipeline(path, functions, tables)
        return pipeline

    def fit(self, frame: Any) -> "Pipeline":
        """Return this pipeline fitted on a pandas, Arrow or cuDF frame, in this process and on the CPU.

        With a split, the statistics come from the first subset. The fit is temporary; `save` keeps it.
        """
        from gdspipe._job.frames import fit_on_frame  # A server that only transforms never needs the readers.

        fitted, home = Pipeline(), TemporaryDirectory(prefix="gdspipe-fit-")
        with plain_os_errors():
            fit_on_frame(Spec(self._spec.definition), frame, folder := Path(home.name, "fitted"))
            fitted._spec, fitted._home = Spec.stored(folder, self._spec.functions), home
        return fitted

    def save(self, folder: StrPath) -> None:
        """Store this fitted pipeline in a new folder, which `Pipeline.load` and `--fitted` read."""
        with plain_os_errors():
            save_fit(self._program, free_folder(folder))

    def vocabulary(self, column: str) -> pa.Table:
        """The `id`, `value` and `count` of each value of a categorified column. Ids 0 and 1 have no row."""
        program = self._program
        if not (program.fit and (step := program.encodings.get(column))):
            raise UsageError(f"{column!r} is not a categorified column. {suggestion(str(column), program.encodings)}")
        with plain_os_errors():
            stored = program.fit.read_table(step.key).replace_schema_metadata()
        return stored.add_column(0, "id", pa.array(np.arange(RESERVED_IDS, step.cardinality, dtype=np.int32)))

    @property
    def cardinalities(self) -> dict[str, int]:
        """The number of ids of each categorified column: the size of its embedding table."""
        return self._program.cardinalities

    def transform(self, frame: Rows, history: Any = None) -> Rows:
        """Preprocess a pandas, Arrow or cuDF frame, a dict or a list of dicts, and return the same kind.

        Filters, the split and the shuffle are skipped, so every row stays. The label may be left out. A pipeline
        with a window needs `history`: past rows in any of those forms, which are not returned.
        """
        return self._server.transform(frame, history)

    @cached_property
    def _program(self) -> Program:
        if self._spec.fit is None:
            raise UsageError("This pipeline is not fitted. Use fit(frame), or gdspipe.ingest and Pipeline.load(out).")
        return Program.fitted(self._spec.definition, self._spec.fit)

    @cached_property
    def _server(self) -> Server:
        return Server(self._program)

    def __repr__(self) -> str:
        steps = ", ".join(map(name_of, self._spec.definition.steps))
        return f"<{'fitted ' if self._spec.fit else ''}Pipeline: {steps or 'no steps'}>"

    def _repr_html_(self) -> str:
        def line(name: str, options: object) -> str:
            if isinstance(options, dict):
                options = ", ".join(f"{key}={value!r}" for key, value in options.items() if value is not None)
            return f"  {name}: {options}"

        data = self._spec.definition.as_data()
        steps = [next(iter(step.items())) for step in data["steps"]]
        lines = ["Fitted pipeline" if self._spec.fit else "Pipeline, not yet fitted"]
        lines += [line("source", data["source"])] * bool(data["source"]) + [line(*step) for step in steps]
        lines += [line(name, data[name]) for name in ("split", "shuffle") if data[name]]
        if self._spec.fit and (sizes := self.cardinalities):
            lines.append(f"Ids in each column: {listed((f'{name} {size:,}' for name, size in sizes.items()), 40)}.")
        return preformatted("\n".join(lines))
