"""The ways in which rows are sorted into the sections of a chunk."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.exact_keys import exact_keys
from gdspipe._compute.hashing import GOLDEN, mix
from gdspipe._compute.keys import hash_rows
from gdspipe._frame import POSITION, SUBSET, Frame
from gdspipe._pipeline.operators.pack import Repack
from gdspipe._pipeline.ordering import argsort, key_numbers

RANK = "__gdspipe_rank__"
"""A hidden int64 column. Each bucket has a range of its values."""
ROW_BITS = 40  # Until the rows of every task are counted, a position has its task's id above these bits.
_HASH_BITS = 40
Arranged = tuple[Frame, np.ndarray, Sequence[Hashable]]
"""The rows, in their old order within each section, and the sections' sizes and labels."""


def _with_numbers(compute: Compute, frame: Frame, name: str, numbers: Array) -> Frame:
    return frame.with_column(name, pa.int64(), compute.column(numbers, None, pa.int64()))


def with_positions(compute: Compute, frame: Frame, first: int) -> Frame:
    return _with_numbers(compute, frame, POSITION, compute.xp.arange(first, first + frame.num_rows))


def _sorted(compute: Compute, frame: Frame, sections: Array, count: int) -> tuple[Frame, np.ndarray]:
    xp, narrow = compute.xp, sections.astype(np.int16 if count < 2**15 else np.int32)
    rows = argsort(compute, narrow)
    counts = np.diff(compute.numbers_to_host(xp.searchsorted(narrow[rows], xp.arange(count + 1, dtype=narrow.dtype))))
    return frame if counts.max() == frame.num_rows else compute.take(frame, rows), counts.astype(np.int32)


@dataclass(frozen=True)
class ByRank:
    buckets: int

    @property
    def span(self) -> int:
        """All ranks are below this."""
        return 1 << _HASH_BITS

    @property
    def width(self) -> int:
        return -(-self.span // self.buckets)

    def ranked(self, compute: Compute, frame: Frame, first: int) -> tuple[Frame, Array]:
        """The rows as they travel, and their ranks. `first` is the position of the first."""
        raise NotImplementedError

    def arrange(self, compute: Compute, frame: Frame, first: int) -> Arranged:
        frame, ranks = self.ranked(compute, frame, first)
        return *_sorted(compute, _with_numbers(compute, frame, RANK, ranks), ranks // self.width, self.buckets), ()


def _top_bits(hashes: Array) -> Array:
    return (hashes >> np.uint64(64 - _HASH_BITS)).view(np.int64)


@dataclass(frozen=True)
class ByKey(ByRank):
    """The hash only brings equal keys together. The step compares them whole."""

    keys: tuple[str, ...]

    def ranked(self, compute: Compute, frame: Frame, first: int) -> tuple[Frame, Array]:
        keys = exact_keys(compute, frame.select(self.keys)).columns
        ranks = _top_bits(hash_rows(compute, keys)) if keys else compute.xp.zeros(frame.num_rows, np.int64)
        return with_positions(compute, frame, first), ranks


@dataclass(frozen=True)
class ByPosition(ByRank):
    """Back into the order that the rows had before `ByKey`."""

    firsts: np.ndarray  # by the id of a task of that pass, how many rows came before its own
    rows: int

    @property
    def span(self) -> int:
        return max(self.rows, 1)

    def ranked(self, compute: Compute, frame: Frame, first: int) -> tuple[Frame, Array]:
        positions = compute.values(frame.column(POSITION), pa.int64())
        ranks = compute.xp.asarray(self.firsts)[positions >> ROW_BITS] + (positions & (1 << ROW_BITS) - 1)
        return frame.without(POSITION), ranks


@dataclass(frozen=True)
class ByChance(ByRank):
    """A global shuffle. It goes by each row's number in its subset, which the rows bring as their position."""

    seed: int

    def ranked(self, compute: Compute, frame: Frame, first: int) -> tuple[Frame, Array]:
        numbers = compute.values(frame.column(POSITION), pa.int64()).view(np.uint64)
        state = mix(np.array([self.seed], np.uint64) + GOLDEN)[0]
        return frame.without(POSITION), _top_bits(mix(numbers * GOLDEN + state))


@dataclass(frozen=True)
class ByLabel:
    """A section's label is the number of its subset, and then its values of some columns."""

    columns: tuple[str, ...] = ()

    def arrange(self, compute: Compute, frame: Frame, first: int) -> Arranged:
        has_subsets = SUBSET in frame.schema.names
        keys = frame.select([SUBSET] * has_subsets + [*self.columns])
        if not keys.columns:
            return frame, np.array([frame.num_rows]), [(0,)]
        numbers, count = key_numbers(compute, keys)
        frame, counts = _sorted(compute, frame, numbers, count)
        values = compute.to_host(compute.take(frame.select(keys.schema.names), np.cumsum(counts) - counts))
        texts = [values[name].cast(pa.string()).to_pylist() for name in self.columns]
        return frame, counts, list(zip(values[SUBSET].to_pylist() if has_subsets else [0] * count, *texts, strict=True))


@dataclass(frozen=True)
class AsItems:
    """For `pack`. The rows of a chunk are the items of the lists, by subset."""

    step: Repack

    def arrange(self, compute: Compute, frame: Frame, first: int) -> Arranged:
        frame, counts, labels = ByLabel().arrange(compute, frame, first)
        items, offsets = self.step.items(compute, frame)
        return (
            items,
            np.diff(compute.numbers_to_host(offsets[compute.xp.asarray(np.cumsum(counts))]), prepend=0),
            labels,
        )


Route = ByRank | ByLabel | AsItems
