"""Parquet."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._formats.columnar import ColumnarFormat, Selection, damage, with_host_columns, with_names
from gdspipe._formats.parquet import conversions, footer, host
from gdspipe._formats.parquet.template import FooterTemplate
from gdspipe._formats.reading import Reading
from gdspipe._formats.signatures import is_text
from gdspipe._model import Contents, Layout, ReadOptions, Source, SourceFile
from gdspipe._store import store
from gdspipe._types import parse_type


class Parquet(ColumnarFormat):
    """The files of one dataset mostly share a schema, and comparing two is far quicker than converting one."""

    name, title, suffixes, magic = "parquet", "Parquet", (".parquet", ".parq", ".pq"), b"PAR1"
    counts_rows = True

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._nanoseconds = {name for name, dtype in options.types if parse_type(dtype) == pa.timestamp("ns")}
        self._last: tuple[pq.ParquetSchema, dict[bytes, bytes] | None, Layout, list[int]] | None = None
        self._template: tuple[FooterTemplate, Layout] | None = None
        self._misses = 0  # files in a row that have not matched the template

    @classmethod
    def recognises(cls, head: bytes, tail: bytes) -> bool:
        return tail.endswith(cls.magic) or not is_text(head)

    def inspect(self, file: SourceFile, tail: bytes) -> Contents:
        if self._template and not file.disputed and (sizes := self._template[0].measure(tail)):
            self._misses = 0
            return footer.contents_of(self._template[1], file.size, sizes, self._template[0].leaves)
        return self.parse(file)

    def parse(self, file: SourceFile) -> Contents:
        with damage(self.title), store.open_for_arrow(file.path) as stored:
            reader = pq.ParquetReader()
            reader.open(stored, coerce_int96_timestamp_unit="us", arrow_extensions_enabled=True)
            metadata, paths = reader.metadata, reader.column_paths
            groups = [metadata.row_group(place) for place in range(metadata.num_row_groups)]
            sizes = [(group.num_rows, group.total_byte_size) for group in groups]
            if not (self._last and self._last[1] == metadata.metadata and self._last[0].equals(metadata.schema)):
                layout = footer.layout_of(file.path, reader.schema_arrow, metadata, paths, self._nanoseconds)
                self._last = metadata.schema, metadata.metadata, layout, conversions.julian_leaves(metadata)
            layout, julian = self._last[2:]
            if old := dict.fromkeys(paths[leaf][0] for leaf in julian if conversions.may_be_julian(metadata, leaf)):
                added = tuple((name, conversions.JULIAN) for name in old)
                layout = replace(layout, conversions=layout.conversions + added)
                layout = with_host_columns(layout, ((name, "has early dates in Spark's old calendar") for name in old))
            codecs = footer.codec_trouble(metadata, range(metadata.num_columns))
            layout = with_host_columns(layout, zip((path[0] for path in paths), codecs, strict=True))
            if file.disputed:
                layout = footer.with_null_types(layout, groups, paths, file.disputed)
            layout = with_names(layout, self.options.names)
            if not (file.disputed or layout.host_columns or julian):
                self._misses += 1
                # Build a new template only when 1, 2, 4, 8, ... files in a row have failed to match.
                if self._misses.bit_count() == 1 and (template := footer.template_of(stored, metadata, sizes)):
                    self._template, self.tail_bytes = (template, layout), template.length
        return footer.contents_of(layout, file.size, sizes, metadata.num_columns)

    @classmethod
    def select(cls, source: Source, names: Sequence[str], reading: Reading) -> Selection:
        every = super().select(source, names, reading)
        return footer.prune(every, names, reading) if reading.filter or len(names) < len(source.schema) else every

    @classmethod
    def byte_ranges(cls, selection: Selection, names: Sequence[str]) -> list[tuple[int, int]]:
        source = selection.source
        if len(selection.groups) == len(source.contents.groups) and len(names) == len(source.schema):
            return [(0, source.file.size)]
        with damage(cls.title), host.open_parquet(source.file.path) as file:
            metadata, wanted = file.metadata, set(source.layout.stored(names))
            leaves = [place for place, path in enumerate(file.reader.column_paths) if path[0] in wanted]
        return footer.byte_ranges(metadata, source.file.size, selection.groups, leaves)

    batches = staticmethod(host.read_batches)

    @classmethod
    def metadata_bytes(cls, file: SourceFile) -> int:
        with damage(cls.title), store.open_for_arrow(file.path) as stored:
            reader = pq.ParquetReader()
            reader.open(stored)
        return footer.bytes_after_rows(reader.metadata, file.size)
