"""`gdspipe.Pipeline`. Importing it loads neither Dask nor a GPU library, so a server can use it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeVar

from gdspipe._errors import UsageError, plain_os_errors
from gdspipe._job.pipelines import load_pipeline
from gdspipe._model import StrPath
from gdspipe._pipeline.definition import Definition, checked_shuffle, checked_source, checked_step, name_of
from gdspipe._pipeline.operators.base import Operator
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
        shuffle: Mapping[str, int] | bool | None = None,
        source: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(steps, Iterable) or isinstance(steps, str):
            raise UsageError("Pipeline takes a list of operators. To read a file, use Pipeline.load.")
        operators = tuple(map(checked_step, steps))
        definition = Definition(operators, checked_split(split), checked_shuffle(shuffle), checked_source(source))
        self._spec = Spec(definition)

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

    @property
    def cardinalities(self) -> dict[str, int]:
        """The number of ids of each categorified column: the size of its embedding table."""
        return self._program.cardinalities

    def transform(self, frame: Rows) -> Rows:
        """Preprocess a pandas, Arrow or cuDF frame as the training data was, and return the same kind.

        Filters, the split and the shuffle are skipped, so every row stays. The label may be left out.
        """
        return self._server.transform(frame)

    @cached_property
    def _program(self) -> Program:
        if self._spec.fit is None:
            raise UsageError("This pipeline is not fitted. Run it with gdspipe.ingest, then use Pipeline.load(out).")
        return Program.fitted(self._spec.definition, self._spec.fit)

    @cached_property
    def _server(self) -> Server:
        return Server(self._program)

    def __repr__(self) -> str:
        steps = ", ".join(map(name_of, self._spec.definition.steps))
        return f"<{'fitted ' if self._spec.fit else ''}Pipeline: {steps or 'no steps'}>"
