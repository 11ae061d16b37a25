"""Gather the batches of one shard into frames the size of a part, each of one subset and shuffled if that is asked."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from gdspipe._engines.lane import Lane
from gdspipe._frame import SUBSET, Frame

Emit = Callable[[str, Frame], None]
"""Takes a subset's name and some of its rows."""


class Gatherer:
    def __init__(self, lane: Lane, emit: Emit, size: int, subsets: Sequence[str], seed: Sequence[int] | None) -> None:
        """`size` is in decoded bytes. With a `seed`, each frame is shuffled."""
        self._lane, self._emit, self._size, self._subsets, self._seed = lane, emit, size, subsets, seed
        self._waiting: dict[str | None, list[Frame]] = defaultdict(list)
        self._sizes, self._closed = Counter[str | None](), Counter[str | None]()
        self.rows = Counter[str]()

    def add(self, subset: str | None, frame: Frame) -> None:
        """With no `subset`, the frame's `SUBSET` column has that of each row. That needs a seed."""
        if not frame.num_rows:
            return
        self._waiting[subset].append(frame)
        self._sizes[subset] += self._lane.compute.nbytes(frame) if self._size else 0
        del frame
        if self._sizes[subset] >= self._size:
            self._close(subset)

    def finish(self) -> None:
        for subset in list(self._waiting):
            self._close(subset)

    def _close(self, subset: str | None) -> None:
        started = time.perf_counter()
        frames = self._shuffled(subset, self._lane.compute.concat(self._waiting.pop(subset)))
        self._lane.usage.seconds["transform"] += time.perf_counter() - started
        del self._sizes[subset]
        self._closed[subset] += 1
        for name, frame in zip(self._subsets if subset is None else [subset], frames, strict=True):
            if frame.num_rows:
                self.rows[name] += frame.num_rows
                self._emit(name, frame)

    def _shuffled(self, subset: str | None, frame: Frame) -> list[Frame]:
        if self._seed is None:
            return [frame]
        seed = int(np.random.SeedSequence([*self._seed, self._closed[subset]]).generate_state(1, np.uint64)[0])
        if subset is not None:
            return self._lane.compute.shuffle(frame, seed)
        rows = frame.without(SUBSET)
        return self._lane.compute.shuffle(rows, seed, frame.column(SUBSET), len(self._subsets))
