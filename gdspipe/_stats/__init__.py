"""Statistics of a column, gathered batch by batch. An operator asks for one, and `_job.fitting` computes it."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Protocol, Self, TypeVar

import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._model import JsonObject

State = TypeVar("State")


class Statistic(Protocol[State]):
    """Workers `observe` batches, and the states are merged. The whole is then reduced and summarized.

    An unkeyed state is small, so it returns to the client with its shard, and merges in the order of the shards. A
    keyed statistic observes keys, and the worker's `KeyCounter` makes a state of them: a `Frame` of each key and its
    count. Those are exchanged in buckets by the key's hash, and each bucket is merged and reduced on a worker.
    """

    keyed: ClassVar[bool]

    @property
    def advice(self) -> str:
        """The operator's way out, which ends an error about this statistic."""

    @classmethod
    def observe(
        cls, compute: Compute, statistics: Sequence[Self], columns: Sequence[Column], rows: int
    ) -> Iterable[State | None]:
        """The state of one batch for each statistic and its column, or None where that has no value."""

    def merge(self, compute: Compute, states: Sequence[State]) -> State: ...

    def reduce(self, compute: Compute, state: State) -> pa.Table:
        """What is worth keeping of a bucket whose rows have all been merged."""

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        """The entry in `pipeline.json`. One that has a table gives its `values` and their `bytes`."""

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> pa.Table | None:
        """The table to store with the fit, made with about that many bytes on the device at a time."""
