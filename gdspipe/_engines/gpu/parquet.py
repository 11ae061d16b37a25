"""The one call of cuDF's Parquet reader, for lanes and for the loader. It reads column chunks through KvikIO."""

from collections.abc import Iterator, Sequence
from typing import Any

import pylibcudf as plc

Files = Sequence[tuple[str, Sequence[int]]]  # each path, with its row groups


def decode_groups(
    files: Files, columns: list[int] | None, stream: Any, *, limit: int | None = None, memory: Any = None
) -> Iterator[plc.io.TableWithMetadata]:
    """The columns at these positions, or all, of each file's row groups. A `limit` of bytes gives several tables."""
    builder = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([path for path, _ in files]))
    options = builder.use_pandas_metadata(False).decimal_width(plc.TypeId.DECIMAL128).build()
    if columns is not None:
        options.set_column_indices(columns)
    options.set_row_groups([list(groups) for _, groups in files])
    if limit is None:
        yield plc.io.parquet.read_parquet(options, stream, memory)
        return
    reader = plc.io.parquet.ChunkedParquetReader(options, stream=stream, chunk_read_limit=limit, pass_read_limit=limit)
    while reader.has_next():
        yield reader.read_chunk()
