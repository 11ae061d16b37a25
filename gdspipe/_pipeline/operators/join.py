"""A left join to a table, which is read on the client and stored with the fit."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import simplified
from gdspipe._compute.key_index import KeyIndex
from gdspipe._compute.keys import key_frame
from gdspipe._compute.types import is_bytes, simplest, storage, types
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Bound, casts
from gdspipe._frame import Frame
from gdspipe._messages import expand
from gdspipe._model import JsonObject
from gdspipe._pipeline import checks, lossless
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder, JoinTable
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.operators.by_key import key_columns
from gdspipe._pipeline.spans import Span, checked_span, common_time_type, in_units
from gdspipe._pipeline.steps import External, Step
from gdspipe._pipeline.timeline import Timeline
from gdspipe._types import cast_column, decode_schema, encode_schema


@dataclass(frozen=True)
class Lookup(External):
    """It reads the keys and then, for an as-of join, the time."""

    name: str  # in the report
    table: JoinTable | None  # None once it is stored with a fit
    time: Bound | None  # in the type of the stored times
    within: int | float | None

    def to_store(self) -> tuple[JsonObject, pa.Table | None]:
        values = super().to_store()[0]
        if self.table is None:
            return values, None
        values |= {"time": encode_schema(pa.schema([(self.reads[-1], self.time.dtype)]))} if self.time else {}
        return values | {"path": str(self.table.path), "sha256": self.table.digest}, self.table.rows

    @property
    def expressions(self) -> Sequence[Bound]:
        return (self.time,) if self.time else ()

    def apply(self, batch: Batch) -> None:
        compute, keys, count = batch.compute, batch.frame(self.reads), batch.rows
        ((index, table),) = batch.tables([self.key], self._prepare)
        if self.time:
            keys = keys.with_column(self.reads[-1], self.time.dtype, self.time.evaluate(compute, keys))
            rows = index.latest_before(compute, key_frame(compute, keys), self.within)
        else:
            rows = index.rows(compute, key_frame(compute, keys))

        def review(unmatched: int, _: int) -> None:
            batch.misses.unmatched[self.name] = unmatched, count

        batch.tallies([review])[0, 0] += compute.xp.count_nonzero(rows < 0)
        for field, column in zip(self.writes, compute.take(table, rows).columns, strict=True):
            batch.put(field, column)

    def _prepare(self, compute: Compute, stored: pa.Table) -> tuple[KeyIndex | Timeline, Frame]:
        frame = compute.from_host(stored)
        keys = key_frame(compute, frame.select(self.reads))
        return (Timeline if self.time else KeyIndex)(compute, keys), frame.select([f.name for f in self.writes])


@dataclass(frozen=True)
class Join(Operator):
    """Left join a file. `on` names the keys, or maps the data's names to the table's: `{"dest": "faa"}`.

    `columns` picks among the table's other columns, and `prefix` goes before their names. `asof` names a time in the
    same way: a row then gets the table's latest row that is strictly earlier, and no older than `within`, such as "3h".
    """

    table: str | os.PathLike[str]
    on: str | Sequence[str] | Mapping[str, str] = ()
    columns: str | Sequence[str] = "*"
    prefix: str = ""
    asof: str | Mapping[str, str] | None = None
    within: Span | None = None
    _later = ("prefix", "asof", "within")

    def __post_init__(self) -> None:
        path = os.fspath(self.table) if isinstance(self.table, os.PathLike) else self.table
        self._settle(table=checks.text(path, "table"), columns=checks.names(self.columns, "columns"))
        if self.on in ((), []) and self.asof is None:
            raise UsageError("join needs the option 'on'.")
        self._settle(on=() if self.on in ((), []) else _checked_names(self.on, "on"))
        if self.prefix != "":
            checks.text(self.prefix, "prefix")
        if self.asof is not None:
            self._settle(asof=self.asof if isinstance(self.asof, str) else _checked_names(self.asof, "asof"))
            if not isinstance(self.asof, str | Mapping) or len(self._times) != 1 or "" in self._times:
                raise checks.WrongOption("asof takes one time, such as `time` or {departs: observed}.", "asof")
        if self.within is not None:
            if self.asof is None:
                raise checks.WrongOption("within limits an as-of join, so it needs asof.", "within")
            self._settle(within=checked_span(self.within, "within"))

    @property
    def _times(self) -> Mapping[str, str]:
        return {self.asof: self.asof} if isinstance(self.asof, str) else self.asof or {}

    @property
    def table_keys(self) -> tuple[str, ...]:
        """The table's names, or globs, for the keys that must be equal."""
        return tuple(self.on.values() if isinstance(self.on, Mapping) else self.on)

    @property
    def table_time(self) -> tuple[str, ...]:
        """The table's name for the time of an as-of join, if there is one."""
        return tuple(self._times.values())

    def _bind(self, builder: Builder) -> None:
        on, found = key_columns(builder, tuple(self.on)), builder.statistics.get(builder.key())
        keys, time, within = pa.schema([(name, builder.types[name]) for name in on]), None, None
        given = None if found else builder.join_tables[builder.number]
        if self.asof:
            name, (theirs,) = builder.one(*self._times), self.table_time
            if name in on:
                raise UsageError(f"{name!r} is the time of the as-of join, so it cannot be in `on` too.")
            dtype = _time_type(builder, name, given, theirs) if given else decode_schema((found or {})["time"])[0].type
            keys, time = keys.append(pa.field(name, dtype)), Bound(name, casts.cast(builder.node(name), dtype))
            within = None if self.within is None else in_units(self.within, "within", keys.field(name))
        table = given and self.keyed(given, keys, self.columns)
        schema = table.rows.schema if table else decode_schema((found or {})["schema"])
        added = tuple(schema)[len(keys) if table else 0 :]
        if taken := [field.name for field in added if field.name in builder.types]:
            advice = "Drop it first, give the join a `prefix`, or pick the table's `columns`."
            raise UsageError(f"Both sides of the join have {taken[0]!r}. {advice}")
        is_repeated = any(isinstance(step, Lookup) and step.name == self.table for step in builder.steps)
        name = f"{self.table} (step {builder.number + 1})" if is_repeated else str(self.table)
        builder.add(Lookup(tuple(keys.names), added, builder.key(), name, table, time, within))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        pairs = self.on.items() if isinstance(self.on, Mapping) else zip(self.on, self.on, strict=True)
        on = [ours if ours == theirs else f"{ours} = {theirs}" for ours, theirs in pairs]
        on += [f"the latest {theirs} before {ours}" for ours, theirs in self._times.items()]
        within = f" within {self.within}" if self.within else ""
        return f"{self.table} on {', '.join(on)}{within} {super()._describe(columns, steps)}"

    def keyed(self, table: JoinTable, keys: pa.Schema, patterns: Iterable[str]) -> JoinTable:
        """The table as it is stored: the `keys`, with the data's names and types, and then the chosen columns.

        A row that no key of the data can match goes.
        """
        renamed = {**(self.on if isinstance(self.on, Mapping) else {}), **self._times}
        theirs, patterns = [renamed.get(name, name) for name in keys.names], list(patterns)
        with checks.located(f"In the table {table.path}"):
            expand(theirs, table.rows.schema.names)
            unwanted = {*theirs} - ({*self.table_time} & {*patterns})  # The time is added if it is named.
            if not (names := [name for name in expand(patterns, table.rows.schema.names) if name not in unwanted]):
                raise UsageError("There is no column to add, only the key.")
        try:
            columns = [_key_column(table, name, key) for name, key in zip(theirs, keys, strict=True)]
        except GdspipeError as error:
            raise GdspipeError(
                f"The key of {table.path} does not suit the data. {error} Cast the data's first."
            ) from None
        rows = pa.table(
            [*columns, *simplified(table.rows.select(names))], [*keys.names, *(self.prefix + n for n in names)]
        )
        for place in range(len(keys)):
            if pc.any(missing := rows[place].is_null(nan_is_null=True)).as_py():
                rows = rows.filter(pc.invert(missing))
        _check_unique(table.path, rows.select(range(len(keys))), theirs)
        return replace(table, rows=rows.combine_chunks(), keys_as_typed={})


def _checked_names(value: object, option: str) -> tuple[str, ...] | dict[str, str]:
    if not isinstance(value, Mapping):
        return checks.names(value, option)
    return {ours: checks.text(theirs, option) for ours, theirs in checks.mapping(value, option, "{dest: faa}").items()}


def _time_type(builder: Builder, name: str, table: JoinTable, table_name: str) -> pa.DataType:
    with checks.located(f"In the table {table.path}"):
        expand([table_name], table.rows.schema.names)
    ours, theirs = builder.node(name).dtype, simplest(table.rows[table_name].type)
    return common_time_type(pa.field(name, ours), pa.field(table_name, theirs))


def _key_column(table: JoinTable, name: str, key: pa.Field) -> pa.ChunkedArray:
    if is_bytes(key.type):  # The data has text, so `007` must stay `007`.
        return cast_column(table.keys_as_typed.get(name, table.rows[name]), key.type, name)
    column = simplified(table.rows.select([name]))[0]
    if types.is_integer(column.type) and types.is_integer(key.type) and column.type != key.type:
        have, want = np.iinfo(storage(column.type)), np.iinfo(storage(key.type))
        low, high = (pa.scalar(limit, column.type) for limit in (max(have.min, want.min), min(have.max, want.max)))
        column = pc.if_else(pc.and_(pc.greater_equal(column, low), pc.less_equal(column, high)), column, None)
    return lossless.convert_arrow(column, key.with_name(name))


def _check_unique(path: Path, keys: pa.Table, names: Sequence[str]) -> None:
    compute, numbers = CpuCompute(), pa.chunked_array([np.arange(len(keys))])
    frame = key_frame(compute, Frame.from_arrow(keys)).with_column("\0first", pa.int64(), numbers)
    frame = frame.with_column("\0rows", pa.int64(), compute.constant(pa.scalar(1), len(keys)))
    *_, firsts, counts = compute.group(frame, len(names), ("min", "sum")).columns
    if len(counts) < len(keys):
        place = pc.index(pc.greater(counts, 1), True).as_py()
        key = ", ".join(
            f"{name} = {column[firsts[place].as_py()].as_py()!r}" for name, column in zip(names, keys, strict=True)
        )
        raise GdspipeError(
            f"{path} has duplicate keys: {key} is in {counts[place]} rows. "
            "A join must not multiply rows, so keep one row for each key."
        )
