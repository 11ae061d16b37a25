"""Statistics, gathered batch by batch. An operator asks for one, and `_job.fitting` computes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Self, TypeVar

import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._expr import Bound
from gdspipe._frame import Frame
from gdspipe._model import JsonObject

State = TypeVar("State")


@dataclass(frozen=True)
class Statistic(Generic[State]):
    """Workers `observe` batches, and the states are merged. The whole is then reduced and summarized.

    A state without keys is small, so it returns to the client with its shard, and merges in the order of the shards.
    One with keys is a `Frame` that starts with them. It stays on its worker, or is exchanged in buckets by the keys'
    hash, and each bucket is merged and reduced on a worker.
    """

    column: str  # what messages and the stored fit call it
    advice: str  # the operator's way out, which ends an error about this statistic

    of_values: ClassVar[bool] = True
    """It sees each column alone, and a list's items one by one, and passes over nulls. Others see whole rows."""
    is_counted: ClassVar[bool] = False
    """It observes bare keys, and the worker's `KeyCounter` makes its state: each key and its count."""

    @property
    def keys(self) -> int:
        """How many key columns its state has."""
        return 0

    @property
    def expressions(self) -> Sequence[Bound]:
        """Those that it computes from its columns."""
        return ()

    def within(self, size: int) -> Self:
        """The same statistic, with a state of about that many bytes for each shard, if it has the choice."""
        return self

    @classmethod
    def observe(cls, compute: Compute, statistics: Sequence[Self], frames: Sequence[Frame]) -> Iterable[State | None]:
        """For each statistic, the state of its frame, or None where that has no value. The frames are equally long."""
        raise NotImplementedError

    def merge(self, compute: Compute, states: Sequence[State]) -> State:
        raise NotImplementedError

    def reduce(self, compute: Compute, state: State) -> pa.Table:
        """What is worth keeping of a bucket whose rows have all been merged."""
        raise NotImplementedError

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        """The entry in `pipeline.json`. One that has a table gives its `values` (the rows) and their `bytes`."""
        return {"column": self.column} | buckets[0].to_pylist()[0]

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> pa.Table | None:
        """The table to store with the fit, made with about that many bytes on the device at a time."""
        return None

    def finish(self, compute: Compute, state: State, memory: int) -> tuple[JsonObject, pa.Table | None]:
        """The summary and the table, from a state of all the rows."""
        buckets = [self.reduce(compute, state)]
        return self.summarize(buckets), self.table(compute, buckets, memory)
