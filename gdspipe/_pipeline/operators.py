"""What users ask of a pipeline: immutable descriptions, checked when they are made. `gdspipe.ops` exports them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._pipeline import checks


class Operator:
    def _settle(self, **options: Any) -> None:
        """Keep options in one plain form, so that equal pipelines are stored alike."""
        for name, value in options.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class OnColumns(Operator):
    columns: str | Sequence[str]

    def __post_init__(self) -> None:
        self._settle(columns=checks.names(self.columns, "columns"))


@dataclass(frozen=True)
class Filter(Operator):
    """Keep the rows where a SQL condition is true."""

    condition: str

    def __post_init__(self) -> None:
        self._settle(condition=checks.expression(self.condition, "filter"))


@dataclass(frozen=True)
class Derive(Operator):
    """Add or replace columns: `Derive({"ratio": "a / b"})`. Each expression sees those before it."""

    expressions: Mapping[str, str]

    def __post_init__(self) -> None:
        given = checks.mapping(self.expressions, "derive", '{ratio: "a / b"}')
        self._settle(expressions={name: checks.expression(text, name) for name, text in given.items()})


@dataclass(frozen=True)
class Select(OnColumns):
    """Keep these columns, in this order."""


@dataclass(frozen=True)
class Drop(OnColumns):
    """Remove these columns."""


@dataclass(frozen=True)
class Cast(OnColumns):
    """Convert as SQL's CAST does. `to` is a name such as "float32", or an Arrow type."""

    to: str | pa.DataType

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(to=str(checks.data_type(self.to)))


@dataclass(frozen=True)
class FillMissing(OnColumns):
    """Replace null and NaN."""

    value: float | str | bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.value, str | bool):
            self._settle(value=checks.number(self.value, "value"))


@dataclass(frozen=True)
class Clip(OnColumns):
    """Raise values below `min` and lower values above `max`."""

    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {name: value for name, value in (("min", self.min), ("max", self.max)) if value is not None}
        self._settle(**{name: checks.number(value, name) for name, value in given.items()})
        if not given:
            raise UsageError("clip needs min, max or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise UsageError(f"min ({self.min}) is above max ({self.max}).")


@dataclass(frozen=True)
class Log1p(OnColumns):
    """ln(1 + x). A value of -1 or less is an error: clip first."""


@dataclass(frozen=True)
class Normalize(OnColumns):
    """(x - mean) / sample standard deviation, both fitted."""


@dataclass(frozen=True)
class Bucketize(OnColumns):
    """The int32 number of `boundaries` at or below each value."""

    boundaries: Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        given = checks.sequence(self.boundaries, "boundaries", "[0, 10, 100]")
        self._settle(boundaries=tuple(checks.number(value, "Each boundary") for value in given))
        if any(low >= high for low, high in pairwise(self.boundaries)):
            raise UsageError("Each of the boundaries must be above the one before.")


@dataclass(frozen=True)
class HashBucket(OnColumns):
    """A stable hash modulo `buckets`, as int32. Null goes to bucket 0."""

    buckets: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(buckets=checks.whole(self.buckets, "buckets", 1, 2**31))


@dataclass(frozen=True)
class Categorify(OnColumns):
    """Fitted int32 ids: 0 for null, 1 for rare or unseen values, and 2 upwards by falling count, ties by value.

    `max_size` bounds the number of ids, 0 and 1 included.
    """

    min_count: int = 1
    max_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(min_count=checks.whole(self.min_count, "min_count", 1, 2**63 - 1))
        if self.max_size is not None:
            self._settle(max_size=checks.whole(self.max_size, "max_size", 3, 2**31))


@dataclass(frozen=True)
class SplitText(OnColumns):
    """Cut text into a list at each `separator`."""

    separator: str = " "

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(separator=checks.text(self.separator, "separator"))


@dataclass(frozen=True)
class Join(Operator):
    """Left join a small Parquet, CSV or TSV file with unique keys. `columns` picks among its other columns."""

    table: str | os.PathLike[str]
    on: str | Sequence[str]
    columns: str | Sequence[str] = "*"

    def __post_init__(self) -> None:
        path = os.fspath(self.table) if isinstance(self.table, os.PathLike) else self.table
        self._settle(table=checks.text(path, "table"))
        self._settle(on=checks.names(self.on, "on"), columns=checks.names(self.columns, "columns"))


@dataclass(frozen=True)
class Map(Operator):
    """Run `function` on each batch: a `cudf.DataFrame` on the GPU engine, a `pandas.DataFrame` on the CPU.

    It returns a DataFrame, and may be called more than once for the same rows. `schema` is that of its result; without
    it, the function is tried on two made-up pandas rows to find out.
    """

    function: Callable[[Any], Any]
    schema: pa.Schema | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"Map takes a function from DataFrame to DataFrame, not {self.function!r}.")
        if not isinstance(self.schema, pa.Schema | None):
            raise UsageError(f"The schema of a Map is a pyarrow.Schema, not {self.schema!r}.")
