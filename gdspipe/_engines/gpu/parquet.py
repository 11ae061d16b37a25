"""The one call of cuDF's Parquet reader, for lanes and for the loader. It reads column chunks through KvikIO."""

from collections.abc import Iterator, Sequence
from typing import Any

import pylibcudf as plc

Files = Sequence[tuple[str, Sequence[int]]]  # each path, with its row groups


def decode_groups(
    files: Files,
    columns: list[int] | None,
    stream: Any,
    *,
    limit: int | None = None,
    memory: Any = None,
    footers: Sequence[bytes] = (),
) -> Iterator[plc.io.TableWithMetadata]:
    """The columns at these positions, or all, of each file's row groups. A `limit` of bytes gives several tables.

    `footers` take the place of the files' own.
    """
    builder = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([path for path, _ in files]))
    options = builder.use_pandas_metadata(False).decimal_width(plc.TypeId.DECIMAL128).build()
    if columns is not None:
        options.set_column_indices(columns)
    options.set_row_groups([list(groups) for _, groups in files])
    parsed = [plc.io.parquet_metadata.FileMetaData.from_bytes(footer) for footer in footers] or None
    if limit is None:
        yield plc.io.parquet.read_parquet(options, stream, memory, parsed)
        return
    reader = plc.io.parquet.ChunkedParquetReader(options, stream, None, limit, limit, parsed)
    while reader.has_next():
        yield reader.read_chunk()
