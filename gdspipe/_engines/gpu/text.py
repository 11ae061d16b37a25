"""Decode CSV, TSV and JSON Lines on the GPU.

cuDF's own text readers pad short rows, wrap integers and garble times without a word, and cannot tell `""` from an
empty field. So our kernels split, check and convert in one pass, and hand cuDF finished columns. They decide only what
is plainly right: the host's reader decides every other row.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.gpu_library import array_of, cudf_type, kernel
from gdspipe._engines.gpu.nodes import Kind, Nodes, plan_nodes
from gdspipe._frame import Frame
from gdspipe._model import Layout
from gdspipe._text import stream
from gdspipe._text.shapes import TextSchema

_CHUNK, _GROUP, _THREADS, _PER_NODE = 1024, 256, 128, 3
_QUOTED = 2
FINE, ODD = 0, 2  # `Status` of values.cuh
_parsers: dict[int, dict[Layout, TextParser]] = {}


@dataclass(frozen=True)
class DeviceText:
    """Bytes [begin, end) of `data`, which has room for a line end and a word after them."""

    data: cupy.ndarray
    begin: int
    end: int
    SPARE = 16

    def __len__(self) -> int:
        return self.end - self.begin

    def to_host(self, start: int = 0, stop: int | None = None) -> bytes:
        return self.data[self.begin + start : self.end if stop is None else self.begin + stop].get().tobytes()


@dataclass(frozen=True)
class Parsed:
    """Every record of a block. Only those whose status is FINE mean anything in `frame`."""

    frame: Frame
    consumed: int
    blank: int
    odd: int
    statuses: cupy.ndarray
    ends: cupy.ndarray
    unconverted: list[str]  # columns that are still text


@functools.cache
def _powers_of_five() -> np.ndarray:
    powers = [5**n << 128 if n >= 0 else (1 << 1024) // 5**-n for n in range(-342, 309)]
    leading = [power >> power.bit_length() - 128 for power in powers]
    return np.array([divmod(bits, 1 << 64) for bits in leading], np.uint64)


def _carve(allocate: Callable[..., cupy.ndarray], *sizes: int) -> list[cupy.ndarray]:
    """Aligned byte arrays from one allocation."""
    starts = [0, *itertools.accumulate(size + 256 & ~255 for size in sizes)]
    whole = allocate(starts[-1], np.uint8)
    return [whole[start : start + max(size, 1)] for start, size in zip(starts, sizes, strict=False)]


def _upload(*arrays: np.ndarray) -> list[cupy.ndarray]:
    """In one copy. Each array's items must be no wider than those before it."""
    starts = [0, *itertools.accumulate(array.nbytes for array in arrays)]
    whole = cupy.array(np.frombuffer(b"".join(array.tobytes() for array in arrays), np.uint8))
    return [whole[start:] for start in starts[:-1]]


def _fetch(array: cupy.ndarray) -> np.ndarray:
    """Wait first: a copy to pageable memory that has to wait does so inside the driver."""
    cupy.cuda.get_current_stream().synchronize()
    return array.get()


def _running_sums(numbers: cupy.ndarray, lane_stream: Any) -> cupy.ndarray:
    """Of bytes that hold int32s. cuDF's kernel is built already, while CuPy would first compile one."""
    count = len(numbers) // 4
    column = plc.Column(cudf_type(pa.int32()), count, plc.gpumemoryview(numbers), None, 0, 0, [])
    sums = plc.reduce.scan(column, plc.aggregation.sum(), plc.reduce.ScanType.INCLUSIVE, lane_stream)
    assert sums.type() == column.type()
    return array_of(sums, np.dtype(np.int32), count, 0)


class TextParser:
    """Reads blocks of one layout, on any lane.

    Every CUDA call from Python hands the GIL to another lane, and those hand-overs, not the kernels, bound the speed.
    So buffers are allocated, cleared and uploaded together.
    """

    def __init__(self, layout: Layout, schema: TextSchema) -> None:
        self._layout, self._projected = layout, schema.projected
        self.nodes: Nodes = plan_nodes(layout, schema)
        nodes = self.nodes
        self._columns = [index for index in range(1, 1 + int(nodes.table["children"][0])) if nodes.rules[index]]
        self._kinds, self._widths = nodes.table["kind"].tolist(), nodes.table["width"].tolist()
        self._arrow_types = [
            rule and (pa.string() if kind == Kind.STRING else rule.dtype)
            for rule, kind in zip(nodes.rules, self._kinds, strict=True)
        ]
        self._types = [dtype and cudf_type(dtype) for dtype in self._arrow_types]
        self._frame_schema = pa.schema([(nodes.names[index], self._arrow_types[index]) for index in self._columns])
        self._unconverted = [nodes.names[index] for index in self._columns if self._kinds[index] == Kind.STRING]

    def parse(self, text: DeviceText, lane_stream: Any, *, last: bool) -> Parsed | None:
        """None if there is no whole record, or the file ends inside quotes."""
        if last:
            (text.data.data + text.end).memset_async(ord("\n"), 1)
        ends, rows, quoted = self._find_records(text, text.end + last)
        if not rows or (last and quoted):
            return None
        table, spaces = self.nodes.table.copy(), self.nodes.spaces
        cursors, sizes = self._count_items(text, ends, rows) if self.nodes.lists else (ends, np.array([rows]))
        table["size"] = np.where(spaces < 0, 0, sizes[spaces])
        padded = np.where(spaces < 0, 0, (table["size"].astype(np.int64) + 512) & ~511)
        slots = int(padded.sum())
        if slots >= 2**31 - 512:
            raise MemoryError("too many values in one block")
        table["base"] = np.cumsum(padded) - padded

        values, masks, texts = _carve(cupy.empty, 8 * slots, slots // 8, len(text) + int(sizes[1:].sum()))
        wanted = slots, 4 * slots + 4, 4 * (_PER_NODE + 3 * len(table)), rows
        validity, lengths, tally, statuses = _carve(cupy.zeros, *wanted)
        nodes = self._parse_rows(text, ends, rows, table, [values, validity, lengths], statuses, tally, cursors)
        if slots:
            starts, json = _running_sums(lengths, lane_stream), not self._layout.dialect
            inputs = text.data, nodes, len(table), values, validity, starts, json
            self._launch("lay_out", slots, *inputs, texts, masks, tally)
        counted = _fetch(tally.view(np.int32)).tolist()

        arenas = [plc.gpumemoryview(arena) for arena in (values, texts, masks)]
        places = list(zip(table["base"].tolist(), table["size"].tolist(), strict=True))
        columns = tuple(self._column(index, arenas, places, counted) for index in self._columns)
        blank, odd, consumed = counted[0], counted[1], counted[2] - text.begin
        return Parsed(Frame(self._frame_schema, columns, rows), consumed, blank, odd, statuses, ends, self._unconverted)

    def _launch(self, name: str, threads: int, *arguments: Any) -> None:
        passed = [a if isinstance(a, cupy.ndarray) else np.int32(a) for a in (threads, *arguments)]
        function = kernel("delimited records" if self._layout.dialect else "json records", name)
        function((-(-threads // _THREADS),), (_THREADS,), passed)

    def _find_records(self, text: DeviceText, end: int) -> tuple[cupy.ndarray, int, bool]:
        grammar = (text.data, text.begin, end, *(self.nodes.dialect[:3] or (-1, -1, 0)))
        chunks = -(-end // _CHUNK)
        groups = -(-chunks // _GROUP)
        summaries, grouped, tallies = _carve(cupy.empty, 16 * chunks, 16 * groups, 4 * (groups + 1))
        self._launch("summarise_chunks", chunks, *grammar, summaries)
        self._launch("summarise_groups", 4 * groups, chunks, summaries, grouped)
        self._launch("chain_groups", 1, groups, grouped, tallies)
        rows, state = divmod(int(_fetch(tallies.view(np.uint32))[-1]), 4)
        ends = cupy.empty(rows + 1, np.uint32)
        self._launch("find_ends", chunks, *grammar, summaries, tallies, ends)
        return ends, rows, state == _QUOTED

    def _count_items(self, text: DeviceText, ends: cupy.ndarray, rows: int) -> tuple[cupy.ndarray, np.ndarray]:
        """A first pass for lists: where each row's items start, and the number of rows and of each list's items."""
        counts = cupy.zeros((self.nodes.lists, rows), np.int32)
        self._parse_rows(text, ends, rows, self.nodes.table, None, counts, counts, counts)
        totals = cupy.cumsum(counts, axis=1, dtype=np.int32)
        return totals - counts, np.append(rows, _fetch(totals[:, -1]))

    def _parse_rows(
        self, text: DeviceText, ends: Any, rows: int, table: Any, arenas: Any, statuses: Any, tally: Any, cursors: Any
    ) -> cupy.ndarray:
        """With no arenas, only count. Returns the nodes on the device."""
        dialect, words = np.array(self.nodes.dialect, np.int32), np.frombuffer(self.nodes.words, np.uint8)
        fives, nodes, dialect, words = _upload(_powers_of_five(), table, dialect, words)
        buffers = arenas or [cursors] * 3
        shared = text.data, text.end, ends, nodes, *buffers, words, *self.nodes.nulls, fives, statuses, tally
        if self._layout.dialect:
            self._launch("parse_delimited", rows, *shared, dialect)
        else:
            utf8 = stream.block_encoding(self._layout) == "utf-8"
            self._launch("parse_json", rows, *shared, utf8, self._projected, arenas is None, cursors)
        return nodes

    def _column(self, index: int, arenas: list[Any], places: list[tuple[int, int]], counted: list[int]) -> plc.Column:
        values, texts, masks = arenas
        (base, size), kind, width = places[index], self._kinds[index], self._widths[index]
        nulls, first, stop = counted[_PER_NODE + 3 * index : _PER_NODE + 3 * index + 3]
        mask = masks.byte_slice(slice(base // 8, (base + (size + 512 & ~511)) // 8)) if nulls else None
        data, children = None, []
        if width:
            data = values.byte_slice(slice(8 * base, 8 * base + width * size))
        elif kind != Kind.STRUCT:
            offsets = values.byte_slice(slice(8 * base, 8 * base + 4 * (size + 1)))
            children = [plc.Column(cudf_type(pa.int32()), size + 1, offsets, None, 0, 0, [], False)]
            data = None if kind == Kind.LIST else texts.byte_slice(slice(first, stop))
        if kind >= Kind.LIST:
            node = self.nodes.table[index]
            inner = range(node["first_child"], node["first_child"] + node["children"])
            children += [self._column(child, arenas, places, counted) for child in inner]
        return plc.Column(self._types[index], size, data, mask, nulls, 0, children, False)


def parser_for(layout: Layout, schema: TextSchema) -> TextParser:
    """A worker keeps its job between shards, and so the same schema object."""
    parsers = _parsers.setdefault(id(schema), {})
    if not parsers:
        weakref.finalize(schema, _parsers.pop, id(schema), None)
    if layout not in parsers:
        parsers[layout] = TextParser(layout, schema)
    return parsers[layout]
