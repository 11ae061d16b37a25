"""The contract between operators and engines."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa

from gdspipe._compute.formula import Formula
from gdspipe._compute.pooling import Pooled
from gdspipe._frame import Frame

Column = Any
"""A `pyarrow.ChunkedArray` or a `pylibcudf.Column`."""

Array = Any
"""A NumPy or CuPy array. Arithmetic is written once over these, so it cannot differ between engines."""

Reducer = Literal["sum", "min", "max"]


class KeyCounter(Protocol):
    """Counts the keys of several named columns exactly, in about the memory that it was given."""

    @property
    def names(self) -> list[str]:
        """The columns that have had a key."""

    @property
    def is_full(self) -> bool: ...

    def add(self, compute: "Compute", batches: Iterable[tuple[str, Frame]]) -> None:
        """Each batch is from `Compute.countable`. One thread at a time may add."""

    def take(self, compute: "Compute", name: str) -> Frame:
        """A column's result, as `Compute.count` gives it. Nothing may be added after the first."""


class Compute(Protocol):
    """Primitives with one meaning on both engines. None of them changes its input, except `tallies`.

    A *key* column is text, binary or eight bytes wide. *Tallies* are an int64 array with a row of two counts for each
    column. A primitive adds to them, so that a whole batch is checked with one wait for the device.
    """

    engine: str
    xp: Any
    """`numpy` or `cupy`."""

    def from_host(self, table: pa.Table) -> Frame: ...

    def to_host(self, frame: Frame) -> pa.Table:
        """A table with exactly `frame.schema`."""

    def nbytes(self, frame: Frame) -> int: ...

    def wait(self) -> None:
        """Let this lane's work finish, so that another lane may use its results, or free its inputs."""

    def filter(self, frame: Frame, mask: Column) -> Frame:
        """The rows where `mask` is true; null drops the row."""

    def only_values(self, frame: Frame, mask: Column) -> Frame:
        """For statistics, which pass over nulls: the rows where `mask` is false are dropped, or else made null."""

    def take(self, frame: Frame, indices: Array) -> Frame:
        """Rows by position, from a host or device array. A negative position gives a row of nulls."""

    def slice(self, frame: Frame, start: int, stop: int) -> Frame: ...

    def concat(self, frames: Sequence[Frame]) -> Frame: ...

    def concat_ranges(self, ranges: Sequence[tuple[Frame, int, int]]) -> Frame:
        """The rows from `start` to `stop` of each frame, with a single copy."""

    def constant(self, value: pa.Scalar, rows: int) -> Column: ...

    def repeat(self, values: np.ndarray, counts: np.ndarray) -> Column:
        """An int32 column with each value as many times as its count."""

    def expand(self, counts: Array) -> Array:
        """Each position in `counts`, as many times as its count."""

    def sequence(self, first: int, rows: int) -> Column:
        """A uint64 column that counts up from `first`."""

    def between(self, numbers: Array, low: int, high: int) -> Column:
        """Whether each int32 or int64 is from `low` to `high`, both included."""

    def numbers_to_host(self, numbers: Array) -> np.ndarray: ...

    def values(self, column: Column, dtype: pa.DataType) -> Array:
        """The numbers that store a plain column. Under a null lies an arbitrary one."""

    def null_count(self, column: Column) -> int: ...

    def valid(self, column: Column) -> Array | None:
        """Which rows are not null, or None if none is null."""

    def column(self, values: Array, valid: Array | None, dtype: pa.DataType) -> Column:
        """The inverse of `values` and `valid`."""

    def simplified(self, column: Column, dtype: pa.DataType) -> Column:
        """The same values in `types.simplest(dtype)`, for a type that the GPU holds."""

    def choose(self, mask: Array, yes: Column, no: Column) -> Column: ...

    def compare_bytes(self, operator: str, left: Column, right: Column) -> Column:
        """Compare text or binary byte by byte; `operator` is eq, ne, lt, le, gt or ge."""

    def is_in(self, column: Column, choices: pa.Array) -> Column:
        """Whether each value is among `choices`, which holds no null or NaN. Null stays null."""

    def text(self, function: str, column: Column, *constants: Any) -> Column:
        """One of `gdspipe._compute.text.FUNCTIONS`."""

    def join_text(self, columns: Sequence[Column]) -> Column:
        """Concatenate row by row, taking null as empty."""

    def field(self, column: Column, index: int) -> Column:
        """A field of a struct column; null where the struct is."""

    def lengths(self, column: Column) -> Column:
        """The int32 number of items in each list."""

    def items(self, column: Column) -> tuple[Column, int]:
        """All the items of a list column, and their number."""

    def with_items(self, column: Column, items: Column) -> Column:
        """The lists of `column`, with its items replaced one for one."""

    def lists(self, offsets: Array, items: Column, valid: Array | None) -> Column:
        """Row `i` has the items from `offsets[i]` to `offsets[i + 1]`. A null row must have none."""

    def as_lists(self, column: Column, dtype: pa.DataType) -> Column:
        """The same lists in a type of fixed or variable size, which they must suit."""

    def binary(self, offsets: Array, data: Array, valid: Array | None) -> Column:
        """As `lists`, for a binary column and its uint8."""

    def formulas(self, formulas: Sequence[Formula], columns: Sequence[Column], tallies: Array) -> list[Column]:
        """Run a formula on each column. Tallies the values outside log1p's domain, and those too large for float32."""

    def moments(self, columns: Sequence[Column], dtypes: Sequence[pa.DataType]) -> list[Pooled]:
        """For each column, the moments of its numbers that are neither null nor NaN."""

    def hash(self, keys: Column) -> Array:
        """The uint64 hash of `gdspipe._compute.hashing`."""

    def buckets(self, keys: Sequence[Column], counts: Sequence[int]) -> list[Column]:
        """Each column's hashes modulo its count, as int32."""

    def index(self, keys: Column) -> Any:
        """A hash table of distinct keys without nulls, which any lane of this process may use."""

    def encode(self, indexes: Sequence[Any], keys: Sequence[Column], tallies: Array) -> list[Column]:
        """Each column's int32 ids: 0 for null, 1 if absent, else 2 + the key's position. Tallies the 0s and the 1s."""

    def count(self, frame: Frame) -> Frame:
        """The distinct non-null keys of a frame's first column, with their int64 `count`, in no order.

        If there is a second column, it holds counts already, which are summed.
        """

    def group(self, frame: Frame, keys: int, reducers: Sequence[Reducer]) -> Frame:
        """One row for each distinct value of the first `keys` columns, in no order. Null is a key like any other.

        Each further column is reduced over its values that are not null. It keeps its type: "sum" takes int64 (and
        wraps), float64 or decimals of 38 digits, and "min" and "max" take int64, text, binary or decimals.
        """

    def countable(self, frame: Frame) -> Frame:
        """A frame of one key column, in the form in which it is best added to a `counter`."""

    def counter(self, memory: int) -> KeyCounter: ...

    def draw(self, numbers: Column, state: int, limits: Sequence[int]) -> Array:
        """For each uint64, how many of the `limits` are at most `mix(number * GOLDEN + state)`, as int32.

        A number's top bit is a mark, and is taken as 0.
        """

    def shuffle(self, frame: Frame, seed: int, groups: Column | None = None, count: int = 1) -> list[Frame]:
        """The rows of each of `count` groups, in the order of `hashing.shuffle_keys`, by a single gather.

        `groups` has the int32 number of each row's group.
        """

    def sort(self, frame: Frame, by: Sequence[tuple[str, str]]) -> Frame:
        """Sort by (name, "ascending" or "descending") of columns without nulls."""

    def argsort(self, column: Column, *, descending: bool = False) -> Array:
        """The rows by their integers, text, binary or decimals. Ties keep their order, and nulls go last."""

    def call(self, function: Callable[[Any], Any], frame: Frame) -> Frame:
        """Run a user's function from DataFrame to DataFrame, of pandas or cuDF. NaN in its result becomes null."""


def null_where_in(compute: Compute, column: Column, dtype: pa.DataType, rows: int, choices: pa.Array) -> Column:
    if not (rows and len(choices)):
        return column
    found, valid = compute.values(compute.is_in(column, choices), pa.bool_()), compute.valid(column)
    nulls = compute.constant(pa.scalar(None, dtype), rows)
    return compute.choose(found if valid is None else found & valid, nulls, column)


def on_host(
    compute: Compute, function: Callable[..., Any], *arguments: tuple[Column, pa.DataType], rows: int
) -> Column:
    """Apply a pyarrow function to columns of either engine: the way out where cuDF would mean something else."""
    schema = pa.schema([(str(place), dtype) for place, (_, dtype) in enumerate(arguments)])
    table = compute.to_host(Frame(schema, tuple(column for column, _ in arguments), rows))
    return compute.from_host(pa.table({"result": function(*table.columns)})).columns[0]
