"""Give new shards their ids, and ordinals that keep the parts in the order of the source."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from gdspipe._journal import Journal
from gdspipe._model import Shard
from gdspipe._plan.cutting import Cut


class Numbering:
    def __init__(self, journal: Journal) -> None:
        self._ids = itertools.count(journal.next_shard)
        self._taken: set[tuple[int, ...]] = set()  # ordinals, and those that they subdivide
        for shard in journal.shards.values():
            self._taken.update(shard.ordinal[: depth + 1] for depth in range(len(shard.ordinal)))

    def append(self, cuts: Iterable[Cut]) -> list[Shard]:
        last = max(self._taken, default=(0,))[0]
        return [Shard(next(self._ids), (ordinal,), *cut) for ordinal, cut in enumerate(cuts, last + 1)]

    def take_over(self, old: Sequence[Shard], cuts: Sequence[Cut]) -> list[Shard]:
        """New shards stand where the old ones stood. Extra ones follow if there is room, else subdivide the last.

        Were they always to subdivide, a file that keeps growing would soon have names too long for its parts.
        """
        ordinals = [shard.ordinal for shard in old]
        *stem, last = ordinals[-1]
        extra = [(*stem, last + step) for step in range(1, len(cuts) - len(old) + 1)]
        if self._taken.isdisjoint(extra):
            ordinals += extra
        else:
            ordinals[-1:] = [(*stem, last, place) for place in range(len(extra) + 1)]
        self._taken.update(ordinals)
        return [Shard(next(self._ids), ordinal, *cut) for ordinal, cut in zip(ordinals, cuts, strict=False)]
