"""The step that calls a user's function, and checks what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import keeping_maps
from gdspipe._errors import GdspipeError
from gdspipe._frame import LEFT_OUT, POSITION, ROW_KEY, SUBSET, Frame
from gdspipe._messages import listed
from gdspipe._model import JsonObject
from gdspipe._pipeline import lossless, tracing
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.ordering import argsort
from gdspipe._pipeline.signature import name_of
from gdspipe._pipeline.steps import External
from gdspipe._pipeline.tracing import INDEX, in_order, with_index
from gdspipe._types import encode_schema


@dataclass(frozen=True)
class Call(External):
    function: Callable[[Any], Any]
    optional: frozenset[str] = frozenset()
    """Columns that the result may or may not have, because they were left out when serving."""
    pandas_only: pa.Field | None = None
    """A column that no cuDF DataFrame can have. With one, the function gets pandas frames on the GPU engine too."""
    never_null: frozenset[str] = frozenset()
    is_scoring: bool = False
    """Every row must then stay, in its place. That is checked on pandas frames."""
    by: tuple[str, ...] | None = None
    keeps_order: bool = False
    """Whether a later step goes by the order of rows from different subsets, which are called for apart."""
    essential = True

    @property
    def across(self) -> tuple[str, ...] | None:
        return self.by

    @property
    def _keeps_places(self) -> bool:
        """A function of whole keys may merge their rows, in scoring too."""
        return self.is_scoring and self.by is None

    def to_store(self) -> tuple[JsonObject, None]:
        fields = (field.with_nullable(field.name not in self.never_null) for field in self.writes)
        return {"schema": encode_schema(pa.schema(fields))}, None

    def apply(self, batch: Batch) -> None:
        compute, xp, given, carried = batch.compute, batch.compute.xp, batch.frame(self.reads), batch.carried()
        hidden, subsets = {*carried.schema.names}, [xp.arange(batch.rows)]
        if SUBSET in hidden:
            numbers = compute.values(carried.column(SUBSET), pa.int32())
            subsets = [rows for n in range(int(numbers.max()) + 1) if len(rows := xp.flatnonzero(numbers == n))]
        orders = self.keeps_order and SUBSET in hidden
        must_trace = orders or not hidden.isdisjoint((ROW_KEY, LEFT_OUT))  # A column is there only while it is needed.
        results, origins = [], []
        for rows in subsets:
            own, own_hidden = (compute.take(each, rows) if len(subsets) > 1 else each for each in (given, carried))
            result, places = self._traced(compute, own, own_hidden, must_trace=must_trace)
            if result.num_rows:
                results.append(result)
                origins.append(rows[places])
        result = compute.concat(results or [result])
        if results and (orders or (self.by and POSITION not in hidden)):  # `transform` has no exchange to sort them.
            result = compute.take(result, argsort(compute, xp.concatenate(origins)))
        batch.added += max(0, result.num_rows - batch.rows)
        batch.reset(result)  # No row can be traced to its file now.

    def _traced(self, compute: Compute, given: Frame, carried: Frame, *, must_trace: bool) -> tuple[Frame, Array]:
        """The result with its hidden columns, and for each of its rows the given row whose those are."""
        is_traced = (must_trace or self.by is not None) and not self._keeps_places
        if (self.pandas_only or self.is_scoring) and compute.engine == "gpu":
            on_host = self._called(CpuCompute(), Frame.from_arrow(compute.to_host(given)), is_traced)
            result = compute.from_host(on_host.to_arrow())
        else:
            result = self._called(compute, given, is_traced)
        xp, shares_rows = compute.xp, False
        places = xp.arange(result.num_rows) if self._keeps_places else xp.zeros(result.num_rows, np.int64)
        if is_traced and result.num_rows:
            found = tracing.by_index(compute, given, result)
            if shares_rows := found is None:
                found = tracing.by_key(compute, given, result, self.by or ())
            if found is None and must_trace:
                raise tracing.untraceable(name_of(self.function))
            places = places if found is None else found
            if (
                self.is_scoring
                and result.num_rows == given.num_rows
                and (xp.sort(places) != xp.arange(len(places))).any()
            ):
                raise tracing.reordered(name_of(self.function))
        if carried.columns and result.num_rows:
            carried = compute.take(carried, places)
            carried = tracing.with_own_keys(compute, carried, places) if shares_rows else carried
            result = Frame(pa.schema([*result.schema, *carried.schema]), result.columns + carried.columns, len(places))
        return result.without(INDEX) if is_traced else result, places

    def _called(self, compute: Compute, given: Frame, keeps_index: bool) -> Frame:
        name, function = name_of(self.function), in_order(self.function) if self._keeps_places else self.function
        function = keeping_maps(function, self.writes)
        writes = (*self.writes, pa.field(INDEX, pa.int64())) if keeps_index else self.writes
        try:
            result = compute.call(with_index(function) if keeps_index else function, given)
        except (GdspipeError, MemoryError):
            raise
        except Exception as error:
            raise GdspipeError(f"Map({name}) failed with {type(error).__name__}: {error}") from error
        planned = [field.name for field in writes]
        advice = "It must return the same columns and types for every batch; give them as ops.Map(..., schema=)."
        if differing := sorted((set(planned) ^ set(result.schema.names)) - self.optional):
            raise GdspipeError(f"Map({name}) returned other columns than planned: {listed(differing)}. {advice}")
        try:
            columns = tuple(
                lossless.convert(compute, result.column(f.name), result.schema.field(f.name).type, f, result.num_rows)
                for f in writes
            )
        except GdspipeError as error:
            raise GdspipeError(f"In the result of Map({name}): {error} {advice}") from None
        for field, column in zip(writes, columns, strict=True):
            if field.name in self.never_null and compute.null_count(column):
                raise GdspipeError(f"Map({name}) returned nulls in {field.name!r}, which its schema forbids.")
        return Frame(pa.schema(writes), columns, result.num_rows)
