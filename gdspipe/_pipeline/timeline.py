"""Find a key's latest row before a given time, on either engine."""

import numpy as np

from gdspipe._compute import Array, Compute
from gdspipe._compute.key_index import KeyIndex
from gdspipe._expr.nodes import both
from gdspipe._frame import Frame


class Timeline:
    """Frames are from `key_frame`, and have any keys and then the time.

    A key's number and the rank of a time make one integer, so that a binary search finds both.
    """

    def __init__(self, compute: Compute, table: Frame) -> None:
        """The table has no null, and no two equal rows."""
        xp, keys, times = compute.xp, _keys(table), _times(compute, table)
        self._index = KeyIndex(compute, compute.group(keys, len(keys.columns), ())) if keys.columns else None
        self._times = xp.unique(times) if table.num_rows else times
        places = self._starts(compute, table) + xp.searchsorted(self._times, times) if table.num_rows else times
        self._rows = xp.argsort(places)
        self._places = places[self._rows]

    def _starts(self, compute: Compute, frame: Frame) -> Array:
        """Where each row's key begins among the places. That is negative for a key that the table lacks."""
        if self._index is None:
            return compute.xp.zeros(frame.num_rows, np.int64)
        return self._index.rows(compute, _keys(frame)).astype(np.int64) * (len(self._times) + 1)

    def latest_before(self, compute: Compute, frame: Frame, within: float | None) -> Array:
        """For each row, the table's row with its key and the latest time that is strictly earlier, or -1."""
        xp, times = compute.xp, _times(compute, frame)
        if not len(self._places):
            return xp.full(frame.num_rows, -1)
        starts = self._starts(compute, frame)
        before = xp.searchsorted(self._places, starts + xp.searchsorted(self._times, times)) - 1
        ranks = self._places[xp.maximum(before, 0)] - starts
        found = both((starts >= 0) & (before >= 0) & (ranks >= 0), compute.valid(frame.columns[-1]))
        if within is not None:
            with np.errstate(all="ignore"):
                ages = times - self._times[xp.where(found, ranks, 0)]
            found &= (ages <= within) & (ages > 0)  # An age of over 2**63 wraps.
        return xp.where(found, self._rows[xp.maximum(before, 0)], -1)


def _keys(frame: Frame) -> Frame:
    return frame.select(frame.schema.names[:-1])


def _times(compute: Compute, frame: Frame) -> Array:
    return compute.values(frame.columns[-1], frame.schema.types[-1])
