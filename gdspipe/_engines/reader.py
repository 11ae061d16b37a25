"""Read a shard as frames of the job's schema: decode, check, fill in, cast and filter."""

from __future__ import annotations

import functools
import itertools
import os
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe import _types
from gdspipe._compute import on_host
from gdspipe._compute.types import always_fits
from gdspipe._engines.lane import Batch, Damaged, Lane, Reading
from gdspipe._engines.outcomes import Amend, BadData, Widen
from gdspipe._engines.pruning import select_groups
from gdspipe._engines.text_reader import TextReader, line_number
from gdspipe._errors import DataError, GdspipeError
from gdspipe._frame import ORIGIN, Frame
from gdspipe._model import ReadOptions, Reject, Source
from gdspipe._text import values

_SMALL_ROWS = 65_536


@dataclass
class Counts:
    """Rows of one piece."""

    read: int = 0  # filtered and rejected ones included
    rejected: int = 0


class ShardReader:
    def __init__(
        self, lane: Lane, reading: Reading, sources: Sequence[Source], set_aside: Callable[[str, Reject], None]
    ) -> None:
        self._lane, self._reading, self._sources, self._set_aside = lane, reading, sources, set_aside
        self._text = TextReader(lane, reading)
        self._at = 0
        self.counts = [Counts() for _ in sources]
        self.repeated_headers = 0

    def frames(self, *, origins: bool = False) -> Iterator[Frame]:
        """The rows that pass the filter. With `origins`, each says which of the shard's pieces it is from."""
        compute, reading, usage = self._lane.compute, self._reading, self._lane.usage
        batches = self._gathered(self._checked())
        while True:
            started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_THREAD)
            batch = next(batches, None)
            elapsed = time.perf_counter() - started
            waited = _waited_for_storage(elapsed, before) if compute.engine == "cpu" else 0.0
            usage.seconds["read"] += waited
            usage.seconds["decode"] += elapsed - waited
            if batch is None:
                return
            frame, first, rows = batch
            del batch
            if origins:
                places = np.arange(first, first + len(rows), dtype=np.int32)
                frame = frame.with_column(ORIGIN, pa.int32(), compute.repeat(places, np.array(rows)))
            mask = reading.filter.evaluate(compute, frame) if reading.filter else None
            if frame.schema.names != list(reading.kept):
                frame = frame.select([*reading.kept, *([ORIGIN] if origins else [])])
            yield frame if mask is None else compute.filter(frame, mask)
            del frame, mask

    def _gathered(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Join small batches, so that a pack of tiny files costs one pass through the pipeline."""
        frames: list[Frame] = []
        rows: list[int] = []
        start = size = held = 0
        for frame, first, counts in batches:
            decoded = self._lane.compute.nbytes(frame)
            self._lane.usage.decoded_bytes += decoded
            if not frames:
                start, rows, size, held = first, [], 0, 0
            rows += [0] * (first - start + len(counts) - len(rows))
            for place, count in enumerate(counts, first - start):
                rows[place] += count
            frames.append(frame)
            size, held = size + decoded, held + frame.num_rows
            del frame
            if held >= _SMALL_ROWS or size >= self._lane.batch_bytes // 8:
                frames = [self._lane.compute.concat(frames)]
                yield frames.pop(), start, rows
        if frames:
            yield self._lane.compute.concat(frames), start, rows

    def _checked(self) -> Iterator[Batch]:
        """Whatever went wrong with a file that changed meanwhile, the change is the cause."""
        try:
            yield from self._batches()
        except DataError as error:
            self._require_unchanged()
            source = self._sources[self._at]
            if self._reading.quarantine:
                raise Amend(source.piece.file, source.file._replace(fault=str(error))) from None
            raise BadData(bad_file(source.file.path, str(error))) from None
        except OSError as error:
            self._require_unchanged()
            path = self._sources[self._at].file.path
            raise GdspipeError(f"{path}: cannot be read: {error.strerror or error}.\nMend that and repeat.") from None
        except (Amend, BadData):
            self._require_unchanged()
            raise
        self._require_unchanged()
        if self._text.outgrown:
            raise Widen(self._text.outgrown)

    def _require_unchanged(self) -> None:
        for source in self._sources:
            file = source.file
            try:
                status = os.stat(file.path)
                same = status.st_size == file.size and any(status.st_mtime_ns == mtime for _, mtime in file.copies)
            except FileNotFoundError:
                same = False
            if not same:
                raise GdspipeError(
                    f"{file.path}: it changed while it was being read.\n"
                    "Repeat the command once it is complete; finished shards of other files are kept."
                )

    def _batches(self) -> Iterator[Batch]:
        for layout, group in itertools.groupby(enumerate(self._sources), lambda pair: pair[1].contents.layout):
            places = [place for place, _ in group]
            if layout and layout.schema is not None:
                yield from self._columnar(places, layout.schema)
                continue
            for self._at in places:
                source = self._sources[self._at]
                if source.contents.fault:
                    self._reject(Reject(None, source.contents.fault, None))
                for frame, block in self._text.blocks(source) if layout else ():
                    self.repeated_headers += block.repeated_headers
                    for reject in block.rejects:
                        self._reject(reject)
                    if frame.num_rows and not self._text.outgrown:
                        yield self._completed(frame, self._at, [frame.num_rows])
                    del frame, block

    def _columnar(self, places: list[int], schema: pa.Schema) -> Iterator[Batch]:
        wanted = set(self._reading.schema.names)
        names = [name for name in schema.names if name in wanted]
        run = []
        for self._at in places:
            selection, stored, pruned = select_groups(self._sources[self._at], names, self._reading)
            run.append(selection)
            self._lane.usage.bytes_read += stored
            self.counts[self._at].read += pruned
        names = [name for name in names if not pa.types.is_null(schema.field(name).type)]
        try:
            for frame, first, rows in self._lane.read_columnar(run, names):
                if frame.num_rows and not self._text.outgrown:
                    yield self._completed(frame, places[first], rows)
                del frame
        except Damaged as damaged:
            self._at = places[damaged.place]
            raise

    def _reject(self, reject: Reject) -> None:
        source, counts = self._sources[self._at], self.counts[self._at]
        if not self._reading.quarantine:
            raise BadData(_bad_row(source, reject))
        counts.read += 1
        counts.rejected += 1
        self._set_aside(source.file.path, reject)

    def _completed(self, frame: Frame, first: int, rows: list[int]) -> Batch:
        """Give a frame the columns that its files lack, and the job's types."""
        for place, count in enumerate(rows, first):
            self.counts[place].read += count
        schema = self._reading.schema
        if not frame.schema.equals(schema):
            columns = tuple(self._column(frame, field, first, rows) for field in schema)
            frame = Frame(schema, columns, frame.num_rows)
        return frame, first, rows

    def _column(self, frame: Frame, field: pa.Field, first: int, rows: list[int]) -> Any:
        compute, reading, place = self._lane.compute, self._reading, frame.schema.get_field_index(field.name)
        if place >= 0:
            column, dtype = frame.columns[place], frame.schema.field(place).type
            if dtype == field.type:
                return column
            if always_fits(dtype, field.type):
                return compute.column(compute.values(column, dtype), compute.valid(column), field.type)
            if compute.engine == "gpu":
                self._lane.usage.detours[f"column {field.name!r} was cast on the host"] += 0
            declared = field.name in reading.declared
            cast = functools.partial(_types.cast_column, target=field.type, name=field.name, declared=declared)
            try:
                return on_host(compute, cast, (column, dtype), rows=frame.num_rows)
            except DataError:
                for self._at, stop in enumerate(itertools.accumulate(rows), first):  # find the file to blame
                    cast(compute.to_host(frame.select([field.name])).column(0)[:stop])
                raise
        if field.name not in reading.folders:
            return compute.constant(pa.scalar(None, field.type), frame.num_rows)
        texts = tuple(dict(source.partition).get(field.name) for source in self._sources[first : first + len(rows)])
        each = folder_values(texts, reading.folders[field.name], field.type, reading.options)
        if len(rows) == 1:
            return compute.constant(each[0], frame.num_rows)
        places = np.repeat(np.arange(len(rows), dtype=np.int32), rows)
        return compute.take(compute.from_host(pa.table([each], [field.name])), places).columns[0]


@functools.lru_cache(4096)
def folder_values(
    texts: tuple[str | None, ...], rule: values.Rule, dtype: pa.DataType, options: ReadOptions
) -> pa.Array:
    return values.convert(pa.array(texts, pa.string()), rule, options)[0].cast(dtype)


def _waited_for_storage(elapsed: float, before: resource.struct_rusage) -> float:
    """Time off the CPU. If all came from the page cache, the wait was for a core or the GIL."""
    now = resource.getrusage(resource.RUSAGE_THREAD)
    busy = now.ru_utime + now.ru_stime - before.ru_utime - before.ru_stime
    return max(0.0, elapsed - busy) if now.ru_inblock > before.ru_inblock else 0.0


def bad_file(path: str, fault: str) -> str:
    return f"{path}: {fault}.\nMend it or leave it out, or set it aside with --on-error quarantine."


def _bad_row(source: Source, reject: Reject) -> str:
    if reject.offset is None or reject.text is None:
        return bad_file(source.file.path, reject.reason)
    line = line_number(source, reject.offset)
    place = f"{f'line {line}, ' if line else ''}byte {reject.offset}"
    text = reject.text if len(reject.text) <= 200 else reject.text[:200] + "..."
    return (
        f"{source.file.path}, {place}: {reject.reason}.\n  {text.replace(chr(10), ' ')}\n"
        "Mend the file, or set bad rows aside with --on-error quarantine."
    )
