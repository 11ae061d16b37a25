"""A hash table in NumPy, because Arrow's `index_in` builds its own anew on every call."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute.hashing import hash_keys


class HostIndex:
    """Open addressing with linear probing. All rows probe in step, so a lookup takes a few array operations."""

    def __init__(self, keys: pa.ChunkedArray) -> None:
        self._keys = keys.chunk(0) if keys.num_chunks == 1 else keys.combine_chunks()
        self._lock = threading.Lock()
        self._table: tuple[np.ndarray, np.ndarray] | None = None

    def find(self, keys: pa.ChunkedArray) -> np.ndarray:
        """The position of each key, or -1."""
        if len(self._keys) <= max(len(keys) // 8, 64):  # Rebuilding so small a table is cheaper than our probing.
            return pc.index_in(keys, value_set=self._keys).fill_null(-1).to_numpy()
        slots, known = self._built()
        found, hashes = np.full(len(keys), -1, np.int32), hash_keys(keys)
        rows = np.flatnonzero(keys.is_valid().to_numpy())
        places = hashes[rows].view(np.int64)
        while len(rows):
            places &= len(slots) - 1
            candidates = slots[places]
            occupied = candidates >= 0
            same = occupied & (known[candidates] == hashes[rows])
            if not pa.types.is_primitive(keys.type):  # Only the hash of numbers is one to one.
                same[same] = pc.equal(keys.take(rows[same]), self._keys.take(candidates[same])).to_numpy()
            found[rows[same]] = candidates[same]
            again = occupied & ~same
            rows, places = rows[again], places[again] + 1
        return found

    def find_one(self, key: object, hashed: int) -> int:
        """The same for a Python value that is not null, and its hash."""
        slots, known = self._table or self._built()
        place = hashed & len(slots) - 1
        while (candidate := slots.item(place)) >= 0:
            if known.item(candidate) == hashed and self._keys[candidate].as_py() == key:
                return candidate
            place = place + 1 & len(slots) - 1
        return -1

    def _built(self) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            if self._table is None:
                hashes = hash_keys(pa.chunked_array([self._keys]))
                slots = np.full(slot_count(len(hashes)), -1, np.int32)
                # The last write to a slot wins, so going backwards puts the most frequent keys nearest their home.
                waiting = np.arange(len(hashes) - 1, -1, -1, dtype=np.int32)
                places = hashes[waiting].view(np.int64)
                while len(waiting):
                    places &= len(slots) - 1
                    free = slots[places] < 0
                    slots[places[free]] = waiting[free]
                    lost = slots[places] != waiting
                    waiting, places = waiting[lost], places[lost] + 1
                self._table = slots, hashes
            return self._table


def slot_count(keys: int) -> int:
    """A power of two that leaves the table at most half full."""
    return 1 << (2 * keys).bit_length()
