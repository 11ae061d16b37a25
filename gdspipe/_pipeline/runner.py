"""What fitting needs from the runtime. No operator knows of Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from gdspipe._compute import Compute
from gdspipe._frame import Frame
from gdspipe._model import Shard

T = TypeVar("T")


class Runner(Protocol):
    """Runs functions on workers. Attempts may be retried, and may overlap."""

    @property
    def scratch(self) -> str:
        """A temporary folder that all workers share."""

    @property
    def memory_budget(self) -> int:
        """Bytes that one task may use on its device."""

    @property
    def vocabulary_budget(self) -> int:
        """Bytes that a worker can give to all loaded vocabularies."""

    def over_shards(self, fn: Callable[[Compute, Shard, Iterator[Frame]], T]) -> list[T]:
        """Call `fn` once for each shard, with its batches. Results are in shard order."""

    def each(self, fns: Sequence[Callable[[Compute], T]]) -> list[T]:
        """Call all in parallel. Results are in the order of `fns`."""
