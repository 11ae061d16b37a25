"""The workers' side of `read`: a shard's rows as DataFrames, held in the process that read them until Dask asks."""

from __future__ import annotations

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gdspipe._compute import Compute, gpu_holds
from gdspipe._compute.dataframes import to_pandas
from gdspipe._compute.types import is_number, is_plain
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame
from gdspipe._model import Shard
from gdspipe._output.parts import shuffled
from gdspipe._pipeline import Program

_PARTITION_BYTES = 1 << 30  # decoded; a compressed shard can hold far more, and a cuDF column has a limit
_held: dict[str, dict[str, Any]] = {}  # by pass, and then by partition
_over: set[str] = set()  # passes whose late attempts must leave nothing behind


@dataclass(frozen=True)
class Held:
    name: str
    subset: str
    rows: int


def hold(
    token: str, program: Program | None, on_gpu: bool, compute: Compute, shard: Shard, batches: Iterator[Frame]
) -> list[Held]:
    """A visit. Nothing is held unless the whole shard passes its checks."""
    waiting: dict[str, list[Frame]] = defaultdict(list)
    sizes: Counter[str] = Counter()
    made: dict[Held, Any] = {}

    def close(subset: str) -> None:
        frame = compute.concat(waiting.pop(subset))
        del sizes[subset]
        if program and program.shuffle_seed is not None:
            seed = [program.shuffle_seed % 2**64, *shard.ordinal, len(made)]
            frame = compute.take(frame, shuffled(frame.num_rows, seed))
        partition = _as_cudf(compute, frame) if on_gpu else as_pandas(compute.to_host(frame))
        made[Held(uuid.uuid4().hex, subset, frame.num_rows)] = partition

    for batch in batches:
        for subset, rows in (program.apply(compute, batch).frames if program else {"": batch}).items():
            if rows.num_rows:
                waiting[subset].append(rows)
                sizes[subset] += compute.nbytes(rows)
            if sizes[subset] >= _PARTITION_BYTES:
                close(subset)
    for subset in list(waiting):
        close(subset)
    _held.setdefault(token, {}).update({held.name: partition for held, partition in made.items()})
    if token in _over:
        discard(token)
    return list(made)


def hand_over(token: str, name: str, path: str) -> Any:
    """A task whose result is a held partition. Dask runs it again when its worker is lost, and it must then fail."""
    partition = _held.get(token, {}).pop(name, None)
    if partition is None:
        raise GdspipeError(f"{path}: a partition was lost with the worker that held it.\nCall gdspipe.read() again.")
    return partition


def discard(token: str) -> None:
    _over.add(token)
    _held.pop(token, None)


def allow_nullable_quantiles() -> None:
    """Dask's quantiles, and so `describe`, fail on pandas' nullable integers, which are what keeps our ids exact."""
    import dask.dataframe.backends
    import pandas as pd
    from dask.array.dispatch import percentile_lookup

    def percentile(values: Any, *arguments: Any, **options: Any) -> Any:
        plain = values.to_numpy() if isinstance(values.array, pd.arrays.IntegerArray) else values
        return dask.dataframe.backends.percentile(plain, *arguments, **options)

    percentile_lookup.register((pd.Series, pd.Index), percentile)


def as_pandas(table: pa.Table) -> Any:
    """What pandas would turn into Python objects, rounding the integers inside, keeps its Arrow type."""
    import pandas as pd

    def native(dtype: pa.DataType) -> bool:
        return dtype == pa.string() or (is_plain(dtype) and dtype != pa.date32())

    frame = to_pandas(table.select([field.name for field in table.schema if native(field.type)]))
    for place, field in enumerate(table.schema):
        if not native(field.type):
            frame.insert(place, field.name, pd.arrays.ArrowExtensionArray(table.column(place)))
    return frame


def cudf_holds(dtype: pa.DataType) -> bool:
    """A DataFrame would show binary as text, and cuDF cannot send Dask a struct that has text or a time zone."""
    inner = [dtype.field(place).type for place in range(dtype.num_fields)]
    if pa.types.is_struct(dtype) and any(field == pa.string() or getattr(field, "tz", None) for field in inner):
        return False
    return gpu_holds(dtype) and not pa.types.is_binary(dtype) and all(map(cudf_holds, inner))


def _self_describing(dtype: pa.DataType) -> bool:
    """Whether cuDF can tell the type from the device column alone."""
    if pa.types.is_list(dtype):
        return is_number(dtype.value_type) or dtype.value_type == pa.string()
    return dtype == pa.string() or (is_plain(dtype) and not getattr(dtype, "tz", None))


def _as_cudf(compute: Compute, frame: Frame) -> Any:
    """`cudf.DataFrame` works on the default stream, so it gets copies that are allocated, and so freed, there."""
    import cudf
    import cupy

    if compute.engine == "cpu":
        return cudf.DataFrame.from_arrow(compute.to_host(frame).combine_chunks())
    others = compute.to_host(frame.select([f.name for f in frame.schema if not _self_describing(f.type)]))
    cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Stream.null:
        try:
            columns = {
                field.name: cudf.Series.from_pylibcudf(column.copy())
                if _self_describing(field.type)
                else cudf.Series.from_arrow(others[field.name].combine_chunks())
                for field, column in zip(frame.schema, frame.columns, strict=True)
            }
            return cudf.DataFrame(columns)
        finally:
            cupy.cuda.Device().synchronize()  # before the lane frees what was copied
