"""Read Parquet and ORC on a GPU lane. A column that cuDF cannot decode is read on the host, and joins the others."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._engines import cpu
from gdspipe._engines.gpu import columnar
from gdspipe._engines.gpu.decoded import Misread
from gdspipe._engines.gpu.failures import naming_io_failures
from gdspipe._engines.lane import Batch, Lane
from gdspipe._formats import COLUMNAR
from gdspipe._formats.columnar import Selection
from gdspipe._frame import Frame
from gdspipe._proof.usage import metadata_allowance
from gdspipe._types import leaf_types

_TINY_FILE_BYTES = 1 << 20  # All of such a file is allowed for, rather than opening it once more.
_HOST_BYTES = 64 << 20


class ColumnarReader:
    def __init__(self, lane: Lane, stream: Any, most_files: int, *, low_memory: bool) -> None:
        self._compute, self._usage, self._batch_bytes = lane.compute, lane.usage, lane.batch_bytes
        self._stream, self._most_files, self._low_memory = stream, most_files, low_memory

    def batches(self, run: Sequence[Selection], schema: pa.Schema) -> Iterator[Batch]:
        layout, width = run[0].source.layout, max(1, len(run[0].source.schema))
        decoder, reasons = columnar.DECODERS.get(layout.format), dict(layout.host_columns)
        on_host = pa.schema([field for field in schema if field.name in reasons or not decoder])
        on_gpu = pa.schema([field for field in schema if field.name not in reasons]) if on_host.names else schema
        why = next((f"column {name!r} {reasons[name]}" for name in on_host.names if name in reasons), None)
        why, share = why or "cuDF has no decoder for the format", len(schema) / width
        for batch in columnar.batches(run, share, self._batch_bytes, self._most_files):
            parts = {place: Selection(run[place].source, groups) for place, groups in batch}
            if not (decoder and on_gpu.names):
                for place, part in parts.items():
                    yield from self._uploaded(self._on_host(part, place, schema, why), place, 0)
            elif not on_host.names:
                yield from self._on_gpu(decoder, parts, schema, share)
            else:
                rest = itertools.chain(*(self._on_host(part, place, on_host, why) for place, part in parts.items()))
                yield from self._joined(self._on_gpu(decoder, parts, on_gpu, share), rest, schema)

    def _joined(self, batches: Iterator[Batch], rest: Iterator[Frame], schema: pa.Schema) -> Iterator[Batch]:
        """Give each batch from the GPU as many rows of the other columns."""
        host, waiting = CpuCompute(), list[Frame]()
        for frame, first, rows in batches:
            if frame.num_rows:
                while sum(each.num_rows for each in waiting) < frame.num_rows:
                    waiting.append(next(rest))
                both = host.concat(waiting)
                waiting = [host.slice(both, frame.num_rows, both.num_rows)]
                added = self._compute.from_host(both.to_arrow()[: frame.num_rows])
                names, columns = frame.schema.names + added.schema.names, frame.columns + added.columns
                by_name = dict(zip(names, columns, strict=True))
                yield Frame(schema, tuple(by_name[name] for name in schema.names), frame.num_rows), first, rows
                del added, columns, by_name
            del frame
        for _ in rest:  # The host's reader checks its count of rows at its end.
            pass

    def _on_gpu(
        self, decoder: columnar.Decoder, parts: dict[int, Selection], schema: pa.Schema, share: float
    ) -> Iterator[Batch]:
        if together := self._together(decoder, parts, schema):
            yield together.pop()
        else:
            for place, part in parts.items():
                yield from self._alone(decoder, part, place, schema, share)

    def _together(self, decoder: columnar.Decoder, parts: dict[int, Selection], schema: pa.Schema) -> list[Batch]:
        """Small files in one call, if cuDF takes them. The batch is in a list so that the caller can let go of it."""
        if len(parts) == 1 or self._low_memory or not decoder.takes_several_files:
            return []
        first = min(parts)
        try:
            with naming_io_failures(parts[first].source.file.path):
                (frame,) = decoder.read(list(parts.values()), schema, self._stream, None)
        except (RuntimeError, ValueError, Misread):
            return []
        self._allow_metadata(parts.values(), schema)
        return [(frame, first, [_total(parts[p], "rows") if p in parts else 0 for p in range(first, max(parts) + 1)])]

    def _alone(
        self, decoder: columnar.Decoder, part: Selection, place: int, schema: pa.Schema, share: float
    ) -> Iterator[Batch]:
        self._allow_metadata([part], schema)
        large, done = self._low_memory or _total(part, "decoded_bytes") * share > self._batch_bytes, 0
        try:
            with naming_io_failures(part.source.file.path):
                for frame in decoder.read([part], schema, self._stream, self._batch_bytes if large else None):
                    done += frame.num_rows
                    yield frame, place, [frame.num_rows]
                    del frame
        except (RuntimeError, ValueError, Misread) as error:
            cause = re.sub(r"CUDF failure at: ?\S+ ", "", str(error))[:100]
            frames = self._on_host(part, place, schema, f"cuDF could not decode them ({cause})")
            yield from self._uploaded(frames, place, done)

    def _allow_metadata(self, parts: Iterable[Selection], schema: pa.Schema) -> None:
        leaves = sum(len(leaf_types(dtype)) for dtype in schema.types)
        for part in parts:
            file, groups, stored = part.source.file, part.source.contents.groups, COLUMNAR[part.source.layout.format]
            footer = file.size if file.size <= _TINY_FILE_BYTES else stored.metadata_bytes(file)
            sizes = (groups[group].stored_bytes for group in part.groups)
            self._usage.metadata_bytes += metadata_allowance(footer, sizes, leaves)

    def _on_host(self, part: Selection, place: int, schema: pa.Schema, reason: str) -> Iterator[Frame]:
        stored = _total(part, "stored_bytes") * len(schema) // max(1, len(part.source.schema))
        if len(schema):
            self._usage.host_read_bytes += stored
            self._usage.off_fast_path[f"decoded on the host: {reason}"] += stored
        return cpu.read_frames(part, place, schema, min(self._batch_bytes, _HOST_BYTES))

    def _uploaded(self, frames: Iterator[Frame], place: int, skip: int) -> Iterator[Batch]:
        for frame in frames:
            frame, skip = CpuCompute().slice(frame, skip, frame.num_rows), max(0, skip - frame.num_rows)
            yield self._compute.from_host(frame.to_arrow()) if frame.columns else frame, place, [frame.num_rows]


def _total(part: Selection, measure: str) -> int:
    return sum(getattr(part.source.contents.groups[group], measure) for group in part.groups)
