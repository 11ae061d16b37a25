"""Number a file's rows from its start, so that a row's subset does not depend on shards, filters or other files."""

import hashlib
import itertools
import os
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from gdspipe import _formats
from gdspipe._compute import Column, Compute
from gdspipe._formats.columnar import Selection
from gdspipe._formats.hive import key_name
from gdspipe._frame import NOT_FITTED, ROW_KEY, Frame
from gdspipe._model import Reject, Source, SourceFile

Run = tuple[int, int]
"""The key of a row, and how many rows follow on from it without a gap."""
_ENDLESS = 1 << 62


class RowKeys:
    """Hands out the keys of one piece's rows, in order."""

    def __init__(self, source: Source, selection: Selection | None = None) -> None:
        first = _first_key(source.file)
        self._runs = deque([(first + source.first_row, _ENDLESS)])
        if selection and not needs_counting(source):
            groups = source.contents.groups
            starts = list(itertools.accumulate((group.rows for group in groups), initial=first))
            self._runs = deque((starts[group], groups[group].rows) for group in selection.groups)

    def take(self, rows: int) -> list[Run]:
        taken = []
        while rows:
            start, count = self._runs.popleft()
            if count > rows:
                self._runs.appendleft((start + rows, count - rows))
            taken.append((start, min(count, rows)))
            rows -= taken[-1][1]
        return taken

    def take_around(self, rows: int, rejects: Iterable[Reject]) -> list[Run]:
        """A bad row uses up its number, so that mending it moves no other row."""
        taken, done = [], 0
        for reject in rejects:
            taken += self.take(reject.rows_before - done)
            done = reject.rows_before
            self.take(1)
        return taken + self.take(rows - done)


def _first_key(file: SourceFile) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(key_name(file))).digest()[:8]) >> 2


def with_marks(compute: Compute, frame: Frame, sources: Sequence[Source], rows: Sequence[int]) -> Frame:
    """Set `NOT_FITTED` in the keys of a batch that has so many rows from each source."""
    if all(source.fitted_rows is None for source in sources):
        return frame
    counts = (_ENDLESS if source.fitted_rows is None else source.fitted_rows for source in sources)
    limits = np.array(
        [_first_key(source.file) + count for source, count in zip(sources, counts, strict=True)], np.uint64
    )
    places = compute.values(compute.repeat(np.arange(len(rows), dtype=np.int32), np.array(rows)), pa.int32())
    keys = compute.values(frame.column(ROW_KEY), pa.uint64())
    marked = compute.xp.where(keys < compute.xp.asarray(limits)[places], keys, keys | NOT_FITTED)
    return frame.with_column(ROW_KEY, pa.uint64(), compute.column(marked, None, pa.uint64()))


def needs_counting(source: Source) -> bool:
    """Whether only reading can tell how many rows come before a piece."""
    stored = _formats.columnar(source.contents.layout)
    return not (stored and stored.counts_rows)


def key_column(compute: Compute, runs: Sequence[Run]) -> Column:
    starts, counts = np.array(runs, np.int64).T
    xp, shifts = compute.xp, starts - (np.cumsum(counts) - counts)
    rows, first = int(counts.sum()), int(shifts[0])
    if (shifts == first).all():
        return compute.sequence(first, rows)
    places = compute.repeat(np.arange(len(runs), dtype=np.int32), counts)
    keys = xp.arange(rows, dtype=np.int64) + xp.asarray(shifts)[compute.values(places, pa.int32())]
    return compute.column(keys.view(np.uint64), None, pa.uint64())
