"""Read a file whole, in this process, by the rules of any source. That is how a join gets its table."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

import pyarrow as pa

from gdspipe._engines.cpu import CpuLane
from gdspipe._engines.outcomes import Amend, BadData, Widen
from gdspipe._engines.reader import ShardReader
from gdspipe._engines.reading import Reading
from gdspipe._errors import GdspipeError
from gdspipe._model import Copy, Piece, ReadOptions, SourceFile
from gdspipe._sources.catalog import Catalog
from gdspipe._sources.inspect import inspect_files
from gdspipe._sources.listing import list_sources
from gdspipe._sources.schema import Frozen, SourceSchema


def read_table(
    path: str, options: ReadOptions, types: pa.Schema, choose: Callable[[list[str]], list[str]]
) -> tuple[pa.Table, list[str]]:
    """The columns that `choose` picks from those there are, and the notices about them. Some have their `types`."""
    (entry,) = list_sources({0: path}, None).entries
    files = {0: SourceFile(path, os.path.basename(path), entry.size, (Copy("", entry.mtime_ns),))}
    catalog = Catalog(files, options, lambda files: [(list(files), inspect_files(list(files.values()), options))])
    catalog.study(files)
    while True:
        catalog.require_readable(files)
        source = catalog.schema({}, Frozen(types, frozenset(), keep=False))
        names = choose(list(source.types))
        try:
            tables = list(_tables(catalog, source, names, options))
        except Amend as amend:
            files |= amend.files
            catalog.inspect(files)
        except Widen as widen:
            catalog.learn(widen.shapes)
        except BadData as bad:
            raise GdspipeError(str(bad).rpartition("\n")[0]) from None  # its advice is for sources
        else:
            return pa.concat_tables([source.select(names).empty_table(), *tables]), list(catalog.notices(source, names))


def _tables(catalog: Catalog, source: SourceSchema, names: list[str], options: ReadOptions) -> Iterator[pa.Table]:
    reading = Reading.of(source, names, options, projected=len(names) < len(source.types), frozen=False)
    reader = ShardReader(CpuLane(), reading, [catalog.source(Piece(0))], lambda path, reject: None)
    return (frame.to_arrow() for frame in reader.frames())
