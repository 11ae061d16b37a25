"""Count the keys of many columns on the host, by merging the counts of batches."""

from collections import defaultdict
from collections.abc import Iterable

from gdspipe._compute.protocol import Compute
from gdspipe._frame import Frame


class HostCounter:
    """See `gdspipe._compute.KeyCounter`. Batches come counted, and are merged only by `take`, so `add` is quick."""

    def __init__(self, memory: int) -> None:
        self._memory, self._bytes, self.is_full = memory, 0, False
        self._counts: dict[str, list[Frame]] = defaultdict(list)

    @property
    def names(self) -> list[str]:
        return list(self._counts)

    def add(self, compute: Compute, batches: Iterable[tuple[str, Frame]]) -> None:
        for name, frame in batches:
            self._counts[name].append(frame)
            self._bytes += compute.nbytes(frame)
        self.is_full = self._bytes > self._memory

    def take(self, compute: Compute, name: str) -> Frame:
        counts = self._counts.pop(name)
        return counts[0] if len(counts) == 1 else compute.count(compute.concat(counts))
