"""Read a shard as frames of the job's schema: decode, check, fill in, cast and filter."""

import functools
import itertools
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe import _formats, _types
from gdspipe._compute import on_host
from gdspipe._compute.protocol import null_where_in
from gdspipe._compute.types import always_fits
from gdspipe._engines import staging
from gdspipe._engines.deletions import DeletedRows
from gdspipe._engines.kept import Decoded, Recording
from gdspipe._engines.lane import BadData, Batch, DamagedFile, Lane, PlanOutdated
from gdspipe._engines.row_keys import RowKeys, Run, key_column, with_marks
from gdspipe._engines.text_reader import TextReader, line_number, stored_bytes
from gdspipe._engines.unpacking import Unpacker
from gdspipe._errors import DataError, GdspipeError, bad_file
from gdspipe._formats.columnar import ColumnarFormat
from gdspipe._formats.hive import folder_values
from gdspipe._formats.reading import Findings, Reading
from gdspipe._frame import ORIGIN, ROW_KEY, Frame
from gdspipe._model import Reject, Source, SourceFile
from gdspipe._proof.usage import SoFar
from gdspipe._store import store
from gdspipe._text import shapes

_SMALL_ROWS = 65_536


@dataclass
class Counts:
    """Rows of one piece."""

    read: int = 0  # filtered and rejected ones included
    rejected: int = 0


class ShardReader:
    def __init__(
        self, lane: Lane, reading: Reading, sources: Sequence[Source], progress: Callable[[SoFar], None], threads: int
    ) -> None:
        """`progress` is told how far it has come, around each batch. `threads` may unpack text."""
        self._lane, self._reading, self._sources, self._progress = lane, reading, sources, progress
        self.set_aside: Callable[[str, Reject], None] = lambda path, reject: None  # A sink may keep the bad rows.
        self._unpacker = Unpacker(sources, threads)
        self._text = TextReader(lane, reading, self._unpacker)
        self.earlier: Decoded | None = None  # If an earlier pass has kept the batches, they are not decoded again.
        self.recording: Recording | None = None
        self._at = 0
        self._unread_bytes, self._share = 0, 0.0  # The lane's usage counts a piece's bytes as soon as it is opened.
        self.counts = [Counts() for _ in sources]
        self.left_out: Counter[str] = Counter()  # lines that are not data, by what they are
        self._amended: dict[int, SourceFile] = {}

    def frames(self, *, origins: bool = False) -> Iterator[Frame]:
        """The rows that pass the filter. With `origins`, each says which of the shard's pieces it is from."""
        compute, reading, usage = self._lane.compute, self._reading, self._lane.usage
        batches = self._replayed(self.earlier) if self.earlier else self._recorded(self._gathered(self._checked()))
        kept = [*reading.kept, *[ROW_KEY] * reading.row_keys, *[ORIGIN] * origins]
        self._progress(so_far := SoFar())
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
            if reading.row_keys:
                frame = with_marks(compute, frame, self._sources[first : first + len(rows)], rows)
            if origins:
                places = np.arange(first, first + len(rows), dtype=np.int32)
                frame = frame.with_column(ORIGIN, pa.int32(), compute.repeat(places, np.array(rows)))
            mask = reading.filter.evaluate(compute, frame) if reading.filter else None
            if frame.schema.names != kept:
                frame = frame.select(kept)
            frame = frame if mask is None else compute.filter(frame, mask)
            self._progress(so_far := SoFar(so_far.rows + sum(rows), self._bytes_so_far, so_far.share))
            yield frame
            del frame, mask
            self._progress(so_far := so_far._replace(share=self._share))

    @property
    def _bytes_so_far(self) -> int:
        return self._lane.usage.bytes_read - self._unread_bytes

    def _reached(self, first: int, pieces: int, size: int, share: float) -> None:
        """Note that this share has been read of some pieces, which have `size` bytes in all."""
        self._unread_bytes, self._share = round(size * (1 - share)), (first + pieces * share) / len(self._sources)

    def close(self) -> None:
        self._unpacker.close()

    def count(self) -> int:
        """The shard's records, bad ones included."""
        for batch in self._recorded(self._gathered(self._checked())) if self.recording else self._checked():
            del batch
            self._progress(SoFar(self.counts[self._at].read, self._bytes_so_far, self._share))
        return sum(counts.read for counts in self.counts)

    def _replayed(self, earlier: Decoded) -> Iterator[Batch]:
        self.counts, self.left_out = [Counts(read) for read in earlier.rows_read], earlier.left_out
        compute, shift = self._lane.compute, np.uint64(self._sources[0].first_row - earlier.first_row)
        for frame, first, rows in earlier.batches:
            self._share += frame.num_rows / max(1, sum(earlier.rows_read))
            if shift:  # It was decoded before the rows ahead of it in its file had been counted.
                keys = compute.values(frame.column(ROW_KEY), pa.uint64()) + shift
                frame = frame.with_column(ROW_KEY, pa.uint64(), compute.column(keys, None, pa.uint64()))
            yield frame, first, rows
        self._require_unchanged()

    def _recorded(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """A shard with bad rows is not kept, since the last pass must set them aside."""
        if not (recording := self.recording):
            yield from batches
            return
        for batch in batches:
            recording.add(batch, self._lane.compute.nbytes(batch[0]))
            yield batch
            del batch
        if not any(counts.rejected for counts in self.counts):
            recording.finish([counts.read for counts in self.counts], self.left_out, self._sources[0].first_row)

    def _gathered(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Join small batches, so that a pack of tiny files costs one pass through the pipeline."""
        frames: list[Frame] = []
        rows: list[int] = []
        start = size = held = 0
        for frame, first, counts in batches:
            if not frame.num_rows:
                continue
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
        """The batches. If a file changed while it was read, that is reported in place of any error that it caused."""
        try:
            yield from self._batches()
        except DataError as error:
            self._require_unchanged()
            raise BadData(bad_file(self._sources[self._at].file.path, str(error))) from None
        except OSError as error:
            self._require_unchanged()
            path = error.filename if store.is_url(error.filename) else self._sources[self._at].file.path
            raise GdspipeError(f"{path}: cannot be read: {error.strerror or error}.\nMend that and repeat.") from None
        except BadData:
            self._require_unchanged()
            raise
        self._require_unchanged()
        if self._amended:
            raise PlanOutdated(Findings(files=self._amended))
        if self._text.outgrown:
            raise PlanOutdated(Findings(shapes=(self._text.outgrown,)))

    def _require_unchanged(self) -> None:
        files = [source.file for source in self._sources]
        for file, version in zip(files, store.versions(file.path for file in files), strict=True):
            if version not in [(file.size, copy.mtime_ns) for copy in file.copies]:
                raise GdspipeError(
                    f"{file.path}: it changed while it was being read.\n"
                    "Repeat the command once it is complete; finished shards of other files are kept."
                )

    def _batches(self) -> Iterator[Batch]:
        """A file that must be read in another way does not stop the search for others like it."""
        kinds = [(source.contents.layout, store.is_url(source.file.path)) for source in self._sources]
        for (layout, _), group in itertools.groupby(range(len(kinds)), kinds.__getitem__):
            places, stored = list(group), _formats.columnar(layout)
            while places:
                try:
                    yield from self._columnar(places, stored) if stored else self._textual(places)
                    break
                except PlanOutdated as outdated:
                    self._amended |= outdated.args[0].files
                except DataError as error:
                    if not self._reading.quarantine:
                        raise
                    source = self._sources[self._at]
                    self._amended[source.piece.file] = source.file._replace(fault=str(error))
                places = [place for place in places if place > self._at]

    @property
    def _rows_wanted(self) -> bool:
        return not (self._text.outgrown or self._amended)

    def _textual(self, places: list[int]) -> Iterator[Batch]:
        for self._at in places:
            source = self._sources[self._at]
            if source.contents.fault:
                self._reject(Reject(None, source.contents.fault, None))
            keys = RowKeys(source) if self._reading.row_keys else None
            for frame, block in self._text.blocks(source) if source.contents.layout else ():
                self._reached(self._at, 1, stored_bytes(source), self._text.share_read)
                self.left_out += block.left_out
                for reject in block.rejects:
                    self._reject(reject)
                runs = keys.take_around(frame.num_rows, block.rejects) if keys else []
                if frame.num_rows and self._rows_wanted:
                    yield self._completed(frame, self._at, [frame.num_rows], runs)
                del frame, block

    def _columnar(self, places: list[int], stored: type[ColumnarFormat]) -> Iterator[Batch]:
        reading, schema = self._reading, self._sources[places[0]].schema
        wanted = reading.stored_names
        names = [name for name in schema.names if name in wanted]
        run, deleted = [], dict[int, DeletedRows]()
        for self._at in places:
            run.append(selection := stored.select(self._sources[self._at], names, reading))
            self._lane.usage.bytes_read += selection.stored_bytes
            self.counts[self._at].read += selection.skipped_rows
            if (about := selection.source.file.in_table) and about.deletions:
                deleted[self._at] = DeletedRows(selection, self._lane.usage)
                self.counts[self._at].read -= deleted[self._at].in_skipped_groups
        untyped = {name for name, dtype in zip(schema.names, schema.types, strict=True) if pa.types.is_null(dtype)}
        names = [name for name in names if name not in untyped]
        keys = [RowKeys(selection.source, selection) for selection in run] if reading.row_keys else []
        size, seen = sum(selection.stored_bytes for selection in run), 0
        expected = sum(each.source.contents.groups[group].rows for each in run for group in each.groups)
        try:
            for frame, first, rows in staging.read_columnar(self._lane, stored, run, names):
                seen += frame.num_rows
                self._reached(places[0], len(places), size, min(1.0, seen / max(1, expected)))
                if frame.num_rows and self._rows_wanted:
                    frame = self._without_markers(frame) if reading.options.null else frame
                    runs = [each for own, count in zip(keys[first:], rows, strict=False) for each in own.take(count)]
                    yield self._without(deleted, self._completed(frame, places[first], rows, runs))
                del frame
        except DamagedFile as damaged:
            self._at = places[damaged.place]
            raise

    def _without(self, deleted: Mapping[int, DeletedRows], batch: Batch) -> Batch:
        """A row that its table has deleted does not count as read."""
        if not deleted:
            return batch
        (frame, first, rows), start, left = batch, 0, []
        keep = np.ones(frame.num_rows, bool)
        for place, count in enumerate(rows, first):
            gone = deleted[place].among_next(count) if place in deleted else np.empty(0, np.int64)
            keep[start + gone], start = False, start + count
            self.counts[place].read -= len(gone)
            left.append(count - len(gone))
        if sum(left) == frame.num_rows:
            return batch
        compute = self._lane.compute
        return compute.filter(frame, compute.from_host(pa.table([keep], ["keep"])).columns[0]), first, left

    def _without_markers(self, frame: Frame) -> Frame:
        compute, markers = self._lane.compute, self._reading.options.null
        columns = (
            null_where_in(compute, column, dtype, frame.num_rows, shapes.typed_markers(markers, dtype))
            for column, dtype in zip(frame.columns, frame.schema.types, strict=True)
        )
        return Frame(frame.schema, tuple(columns), frame.num_rows)

    def _reject(self, reject: Reject) -> None:
        source, counts = self._sources[self._at], self.counts[self._at]
        if not self._reading.quarantine:
            raise BadData(_bad_row(source, reject))
        counts.read += 1
        counts.rejected += 1
        self.set_aside(source.file.path, reject)

    def _completed(self, frame: Frame, first: int, rows: list[int], runs: list[Run]) -> Batch:
        """Give a frame the columns that its files lack, and the job's types."""
        for place, count in enumerate(rows, first):
            self.counts[place].read += count
        schema = self._reading.schema
        if self._reading.kept and not frame.schema.equals(schema):
            columns = tuple(self._column(frame, field, first, rows) for field in schema)
            frame = Frame(schema, columns, frame.num_rows)
        if runs:
            frame = frame.with_column(ROW_KEY, pa.uint64(), key_column(self._lane.compute, runs))
        return frame, first, rows

    def _place(self, frame: Frame, name: str) -> int:
        """Where a frame has a column, or -1. A block of JSON has every spelling, but values under one at most."""
        places = [place for each in self._reading.spelled(name) if (place := frame.schema.get_field_index(each)) >= 0]
        if len(places) > 1:
            places = [place for place in places if self._lane.compute.null_count(frame.columns[place]) < frame.num_rows]
            if len(places) > 1:
                names = " and ".join(repr(frame.schema.names[place]) for place in places)
                raise DataError(f"it has both {names}, which are one column in the other files")
        return places[0] if places else -1

    def _column(self, frame: Frame, field: pa.Field, first: int, rows: list[int]) -> Any:
        compute, reading, place = self._lane.compute, self._reading, self._place(frame, field.name)
        if place >= 0:
            column, dtype = frame.columns[place], frame.schema.field(place).type
            if dtype == field.type:
                return column
            if always_fits(dtype, field.type):
                return compute.column(compute.values(column, dtype), compute.valid(column), field.type)
            if compute.engine == "gpu":
                self._lane.usage.off_fast_path[f"column {field.name!r} was cast on the host"] += 0
            declared = field.name in reading.declared
            cast = functools.partial(_types.cast_column, target=field.type, name=field.name, declared=declared)
            try:
                return on_host(compute, cast, (column, dtype), rows=frame.num_rows)
            except DataError:
                for self._at, stop in enumerate(itertools.accumulate(rows), first):  # find the file to blame
                    cast(compute.to_host(frame.select([frame.schema.names[place]])).column(0)[:stop])
                raise
        sources, each = self._sources[first : first + len(rows)], pa.nulls(len(rows), field.type)
        if any(source.file.in_table for source in sources):
            constants = (pa.chunked_array([pa.repeat(_constant(source, field.name), 1)]) for source in sources)
            declared = field.name in reading.declared
            cast_all = (_types.cast_column(one, field.type, field.name, declared=declared) for one in constants)
            each = pa.concat_arrays([chunk for one in cast_all for chunk in one.chunks])
        for key in (key for key in reading.spelled(field.name) if key in reading.folders):
            texts = tuple(dict(source.partition).get(key) for source in sources)
            each = pc.coalesce(each, folder_values(texts, reading.folders[key], field.type, reading.options))
        if each.null_count == len(each):
            return compute.constant(pa.scalar(None, field.type), frame.num_rows)
        if len(rows) == 1:
            return compute.constant(each[0], frame.num_rows)
        places = np.repeat(np.arange(len(rows), dtype=np.int32), rows)
        return compute.take(compute.from_host(pa.table([each], [field.name])), places).columns[0]


def _constant(source: Source, name: str) -> pa.Scalar | None:
    """The value of a table's column in a file that lacks it: its partition's, or else its default."""
    if not (about := source.file.in_table):
        return None
    return about.constants.get(name, next((each.default for each in about.table.fields if each.name == name), None))


def _waited_for_storage(elapsed: float, before: resource.struct_rusage) -> float:
    """Time off the CPU. If all came from the page cache, the wait was for a core or the GIL."""
    now = resource.getrusage(resource.RUSAGE_THREAD)
    busy = now.ru_utime + now.ru_stime - before.ru_utime - before.ru_stime
    return max(0.0, elapsed - busy) if now.ru_inblock > before.ru_inblock else 0.0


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
