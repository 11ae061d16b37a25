"""Operators that make and cut lists."""

from dataclasses import dataclass

import pyarrow as pa

from gdspipe._compute.ranges import list_lengths, require_room, spread
from gdspipe._compute.types import list_size, simplest, types
from gdspipe._errors import UsageError
from gdspipe._expr import Bound, strings
from gdspipe._frame import Frame
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns
from gdspipe._pipeline.operators.missing import Value, checked_value, constant_of
from gdspipe._pipeline.steps import Step


@dataclass(frozen=True)
class Slice(Step):
    size: int
    from_end: bool
    pad: pa.Scalar | None

    def apply(self, batch: Batch) -> None:
        compute, xp, column, result = batch.compute, batch.compute.xp, batch.columns[self.reads[0]], self.writes[0]
        (items, count), lengths = compute.items(column), list_lengths(compute, column)
        source = Frame.of(count, ("item", result.type.value_type, items))
        kept = xp.minimum(lengths, self.size)
        starts = xp.cumsum(lengths) - (kept if self.from_end else lengths)
        if self.pad is None:
            (offsets, places), valid = spread(compute, starts, kept), compute.valid(column)
        else:
            require_room(batch.rows * self.size)
            offsets, valid, steps = xp.arange(batch.rows + 1) * self.size, None, xp.arange(self.size)
            places = xp.where(steps < kept[:, None], starts[:, None] + steps, count).ravel()
            source = compute.concat([source, Frame(source.schema, (compute.constant(self.pad, 1),), 1)])
        lists = compute.lists(offsets, compute.take(source, places).columns[0], valid)
        batch.put(result, compute.as_lists(lists, result.type))


@dataclass(frozen=True)
class SliceList(OnColumns):
    """Keep the `first` or `last` so many items. With `pad`, every list is filled on the right to that fixed size."""

    first: int | None = None
    last: int | None = None
    pad: Value | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("slice_list", first=self.first, last=self.last)
        end = "last" if self.first is None else "first"
        self._settle(**{end: checks.whole(getattr(self, end), end, 1, 2**20)})
        self._settle(pad=None if self.pad is None else checked_value(self.pad, "pad"))

    def _bind(self, builder: Builder) -> None:
        size = self.first or self.last or 0
        for name in builder.expand(self.columns):
            if not types.is_list(simplest(given := builder.types[name])):
                raise UsageError(f"slice_list takes lists, but {name!r} is {given}. split_text makes lists of text.")
            item = builder.simple(name, pa.null()).value_type
            pad = None if self.pad is None else constant_of(self.pad, item, name).data
            result = pa.list_(item, min(size, list_size(given)) if pad is None else size)
            builder.add(Slice((name,), (pa.field(name, result),), size, self.first is None, pad))


@dataclass(frozen=True)
class SplitText(OnColumns):
    """Cut text into a list at each `separator`."""

    separator: str = " "

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(separator=checks.text(self.separator, "separator"))

    def _bind(self, builder: Builder) -> None:
        for name in builder.expand(self.columns):
            if (dtype := builder.simple(name, pa.string())) != pa.string():
                raise UsageError(f"split_text takes text, but {name!r} is {dtype}. Read it as a string, or cast it.")
            pieces = strings.apply("split", pa.list_(pa.string()), builder.node(name), self.separator)
            builder.evaluate(name, Bound(f"split_text {name}", pieces))
