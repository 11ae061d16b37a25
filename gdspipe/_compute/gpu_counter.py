"""Count the keys of many columns in one hash table on the GPU. counts.cu has its layout."""

from collections.abc import Iterable
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.gpu_library import BLOCK, allocate, cudf_type, kernel, key_arguments, launch, whole
from gdspipe._compute.host_index import slot_count
from gdspipe._compute.types import is_bytes
from gdspipe._frame import Frame

_MOST_KEYS, _MOST_PIECES = 1 << 24, 1 << 12  # in one launch
_MOST_WORDS = 1 << 32  # A slot has 32 bits.
_FULL_COLUMN_BYTES, _MOST_COLUMN_BYTES = 1 << 30, (1 << 31) - 1  # A column's text is exported with int32 offsets.


class GpuCounter:
    """See `gdspipe._compute.KeyCounter`. Every call ends with its stream idle, so the next may come from any lane."""

    def __init__(self, memory: int) -> None:
        self._memory = min(memory, 4 * _MOST_WORDS)
        self._most_keys = min(max(memory // 256, 1024), _MOST_KEYS)  # A launch needs room for each key to be new.
        self._columns: dict[str, tuple[int, pa.Field]] = {}  # each with its number
        self._slots, self._records, self._used = cupy.zeros(1, np.uint32), cupy.empty(1, np.uint64), 1
        self._totals = np.zeros((0, 2), np.int64)  # each column's keys, and their bytes
        self._exported: dict[str, Frame] | None = None

    @property
    def names(self) -> list[str]:
        return [name for name, (number, _) in self._columns.items() if self._totals[number, 0]]

    @property
    def is_full(self) -> bool:
        """Growing takes room for two copies."""
        size = 2 * 8 * (self._used + int(self._totals[:, 0].sum()))
        return size > self._memory or self._totals[:, 1].max(initial=0) > _FULL_COLUMN_BYTES

    def add(self, compute: Any, batches: Iterable[tuple[str, Frame]]) -> None:
        pieces: list[tuple[int, ...]] = []
        columns, keys, words = [], 0, 0
        for name, frame in batches:
            columns.append(column := whole(frame.columns[0], compute.stream))  # It must outlive the launch.
            if column.null_count() == frame.num_rows:
                continue
            number = self._columns.setdefault(name, (len(self._columns), frame.schema.field(0)))[0]
            text_words = column.data().size // 8 if column.num_children() and column.data() is not None else 0
            for first in range(0, frame.num_rows, self._most_keys):
                rows = min(self._most_keys, frame.num_rows - first)
                if keys + rows > self._most_keys or len(pieces) == _MOST_PIECES:
                    self._count(pieces, keys, words)
                    pieces, keys, words = [], 0, 0
                pieces.append((*key_arguments(column), first, rows, number))
                keys, words = keys + rows, words + 3 * rows + text_words
        if pieces:
            self._count(pieces, keys, words)

    def _count(self, pieces: list[tuple[int, ...]], keys: int, words: int) -> None:
        self._make_room(keys, words)
        tallies, described = cupy.zeros(1 + 2 * len(self._columns), np.int64), np.array(pieces, np.int64)
        grid = -(-int(described[:, 5].max()) // BLOCK), len(pieces)
        arguments = cupy.array(described), self._slots, len(self._slots) - 1, self._records, self._used, tallies
        kernel("counts", "count_keys")(grid, (BLOCK,), arguments)
        cupy.cuda.get_current_stream().synchronize()
        found = tallies.get()
        added = found[1:].reshape(-1, 2)
        added[: len(self._totals)] += self._totals
        self._used, self._totals = self._used + int(found[0]), added

    def _make_room(self, keys: int, words: int) -> None:
        """An old buffer is freed on the stream that made it, so this one must have finished with it by then."""
        if self._used + words >= _MOST_WORDS:
            raise MemoryError("too many keys for one hash table")
        if self._used + words > len(self._records):
            records = cupy.empty(self._used + self._used // 2 + words, np.uint64)
            records.data.copy_from_device_async(self._records.data, 8 * self._used)
            cupy.cuda.get_current_stream().synchronize()
            self._records = records
        if (count := slot_count(int(self._totals[:, 0].sum()) + keys)) > len(self._slots):
            slots = cupy.zeros(count, np.uint32)
            launch(kernel("counts", "move_slots"), len(self._slots), self._slots, slots, count - 1, self._records)
            cupy.cuda.get_current_stream().synchronize()
            self._slots = slots

    def take(self, compute: Any, name: str) -> Frame:
        if self._exported is None:
            self._exported = self._export(compute.stream)
            del self._slots, self._records
        return self._exported.pop(name)

    def _export(self, stream: Any) -> dict[str, Frame]:
        if self._totals[:, 1].max() > _MOST_COLUMN_BYTES:
            raise MemoryError("too much text for one column")
        frames, outputs = {}, []
        for (name, (_, field)), (rows, size) in zip(self._columns.items(), self._totals.tolist(), strict=True):
            data, counts = allocate(size, stream), allocate(8 * rows, stream)
            offsets = [allocate(4 * rows + 4, stream)] if is_bytes(field.type) else []
            outputs.append((data.ptr, offsets[0].ptr if offsets else 0, counts.ptr))
            children = [_column(pa.int32(), rows + 1, each, []) for each in offsets]
            columns = _column(field.type, rows, data, children), _column(pa.int64(), rows, counts, [])
            frames[name] = Frame(pa.schema([field, ("count", pa.int64())]), columns, rows)
        arguments = self._records, cupy.array(np.array(outputs, np.int64)), cupy.zeros(len(outputs), np.uint64)
        launch(kernel("counts", "export_counts"), len(self._slots), self._slots, *arguments)
        stream.synchronize()
        return frames


def _column(dtype: pa.DataType, rows: int, data: Any, children: list[plc.Column]) -> plc.Column:
    return plc.Column(cudf_type(dtype), rows, data, None, 0, 0, children)
