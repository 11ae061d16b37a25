"""Decoded shards that a worker keeps from one pass to the next, so that a fit and a write read them only once."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The runtime imports this module, and must not load the readers and pandas with it.
    from gdspipe._engines.lane import Batch


@dataclass(frozen=True)
class Decoded:
    """All that reading a shard gave. It had no bad row."""

    batches: list[Batch]
    rows_read: list[int]  # for each piece
    left_out: Counter[str]
    first_row: int  # that from which the rows were numbered


class KeptShards:
    """Those of one plan, within a budget of bytes."""

    def __init__(self, budget: int) -> None:
        self._lock, self._budget, self._taken = threading.Lock(), budget, 0
        self._shards: dict[int, Decoded] = {}
        with _registering:
            _every.add(self)

    def reserve(self, size: int) -> bool:
        """Take room for a batch. A negative size gives room back."""
        with self._lock:
            fits = size <= 0 or self._taken + size <= self._budget
            self._taken += size * fits
            return fits

    def put(self, shard: int, decoded: Decoded) -> bool:
        """Its room has been reserved."""
        with self._lock:
            return self._budget > 0 and self._shards.setdefault(shard, decoded) is decoded

    def get(self, shard: int, *, remove: bool) -> Decoded | None:
        return self._shards.pop(shard, None) if remove else self._shards.get(shard)

    def give_up(self) -> bool:
        """Keep nothing from now on. Returns whether that frees any memory."""
        with self._lock:
            held, self._shards, self._budget = self._shards, {}, 0
        return bool(held)


_registering = threading.Lock()
_every: weakref.WeakSet[KeptShards] = weakref.WeakSet()


def drop_kept_shards() -> bool:
    """Make room for a task that has run out of memory. Returns whether there was anything to drop."""
    with _registering:
        every = list(_every)
    return any([kept.give_up() for kept in every])  # noqa: C419 (all must run)


class Recording:
    """The batches of one attempt at a shard, for as long as they all fit."""

    def __init__(self, kept: KeptShards) -> None:
        self._kept, self._bytes = kept, 0
        self._batches: list[Batch] | None = []
        self._decoded: Decoded | None = None

    def add(self, batch: Batch, size: int) -> None:
        if self._batches is not None and self._kept.reserve(size):
            self._batches.append(batch)
            self._bytes += size
        else:
            self.discard()

    def finish(self, rows_read: list[int], left_out: Counter[str], first_row: int) -> None:
        if self._batches is not None:
            self._decoded = Decoded(self._batches, rows_read, left_out, first_row)

    def keep(self, shard: int) -> bool:
        """Call this once the lane's stream is idle, since another lane may take the batches at once."""
        if is_kept := bool(self._decoded and self._kept.put(shard, self._decoded)):
            self._bytes = 0
        return is_kept

    def discard(self) -> None:
        self._kept.reserve(-self._bytes)
        self._batches, self._decoded, self._bytes = None, None, 0
