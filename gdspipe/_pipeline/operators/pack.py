"""Join lists end to end, and cut them into rows of one length."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.ranges import list_lengths, offsets_of, spread
from gdspipe._compute.types import simplest
from gdspipe._errors import UsageError
from gdspipe._frame import ROW_KEY, SUBSET, Frame
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.operators.missing import Value, checked_value, constant_of
from gdspipe._pipeline.steps import Step


@dataclass(frozen=True)
class Repack(Step):
    """A job makes a stream of `items` of every batch, and cuts that into `rows` elsewhere."""

    length: int
    separator: pa.Scalar | None
    essential = True

    @property
    def across(self) -> tuple[str, ...]:
        return ()

    def items(self, compute: Compute, lists: Frame) -> tuple[Frame, Array]:
        """The items, with a separator after each list that is not null, and the offsets of the lists among them."""
        column = lists.column(self.reads[0])
        (items, count), lengths = compute.items(column), list_lengths(compute, column)
        frame, offsets = Frame.of(count, ("item", self.writes[0].type.value_type, items)), offsets_of(compute, lengths)
        if self.separator is None:
            return frame, offsets
        valid = compute.valid(column)
        offsets, places = spread(compute, offsets[:-1], lengths + (1 if valid is None else valid))
        places[(offsets[1:] if valid is None else offsets[1:][valid]) - 1] = count
        separator = Frame(frame.schema, (compute.constant(self.separator, 1),), 1)
        return compute.take(compute.concat([frame, separator]), places), offsets

    def rows(self, compute: Compute, items: Frame, subset: int, first: int) -> Frame:
        """Whole rows, with their hidden columns. `first` is the number of the first of them in its subset."""
        count, field = items.num_rows // self.length, self.writes[0]
        whole = compute.slice(items, 0, count * self.length).columns[0]
        lists = compute.lists(compute.xp.arange(count + 1) * self.length, whole, None)
        return Frame.of(
            count,
            (field.name, field.type, compute.as_lists(lists, field.type)),
            (SUBSET, pa.int32(), compute.column(compute.xp.full(count, subset, np.int32), None, pa.int32())),
            (ROW_KEY, pa.uint64(), compute.sequence((subset << 48) + first, count)),
        )

    def apply(self, batch: Batch) -> None:
        """For `transform`, which has all its rows in one batch, and no split."""
        batch.reset(self.rows(batch.compute, self.items(batch.compute, batch.frame(self.reads))[0], 0, 0))


@dataclass(frozen=True)
class Pack(Operator):
    """Join each subset's lists in source order, with `separator` after each, into rows of `length` and no other column.

    What is left over, which is less than one row for each subset, is dropped.
    """

    column: str
    length: int
    separator: Value | None = None

    def __post_init__(self) -> None:
        self._settle(column=checks.text(self.column, "column"), length=checks.whole(self.length, "length", 1, 2**24))
        self._settle(separator=None if self.separator is None else checked_value(self.separator, "separator"))

    def _bind(self, builder: Builder) -> None:
        name = builder.one(self.column)
        if not pa.types.is_list(simplest(builder.types[name])):
            raise UsageError(f"pack takes lists, such as of tokens, but {name!r} is {builder.types[name]}.")
        item, given = builder.simple(name, pa.null()).value_type, self.separator
        if isinstance(given, str) and pa.types.is_integer(item) and given.removeprefix("-").isdecimal():
            given = int(given)  # A pipeline file gives any separator as text.
        separator = None if given is None else constant_of(given, item, name, "`cast` its items first").data
        builder.types = {}
        writes = pa.field(name, pa.list_(item, self.length)), pa.field(ROW_KEY, pa.uint64())
        builder.add(Repack((name,), writes, self.length, separator))
        del builder.types[ROW_KEY]

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        separator = "" if self.separator is None else f", with {self.separator} after each list"
        return f"{self.column} into rows of {self.length:,}{separator}"
