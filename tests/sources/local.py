"""Detection and decoding in this process, with no cluster, so that a test can afford thousands of files."""

from dataclasses import dataclass

import pyarrow as pa

from gdspipe._engines.cpu import CpuLane
from gdspipe._engines.outcomes import Amend, BadData, Widen
from gdspipe._engines.reader import ShardReader
from gdspipe._errors import GdspipeError
from gdspipe._job.binding import bind
from gdspipe._job.options import check_options
from gdspipe._model import Copy, SourceFile
from gdspipe._sources.catalog import Catalog
from gdspipe._sources.cutting import cut
from gdspipe._sources.inspect import inspect_files
from gdspipe._sources.listing import list_sources


@dataclass
class Result:
    table: pa.Table
    rejects: list
    notices: list


def read(path, block_bytes=1 << 23, **given):
    options = check_options(path, given)
    entries = list_sources({0: str(path)}, None).entries
    files = {n: SourceFile(e.path, e.path, e.size, (Copy("", e.mtime_ns),)) for n, e in enumerate(entries)}
    catalog = Catalog(files, options.read, lambda some: [(list(some), inspect_files([*some.values()], options.read))])
    catalog.study(files)
    for _ in range(20):
        source = catalog.schema({}, None)
        binding = bind(options, catalog, source, None, None)
        if not options.quarantine:
            catalog.require_readable(files)
        try:
            tables, rejects = _read_shards(catalog, binding, options.shard_size, block_bytes)
        except Amend as amend:
            files |= amend.files
            catalog.inspect(amend.files)
        except Widen as widen:
            catalog.learn(widen.shapes)
        except BadData as bad:
            raise GdspipeError(*bad.args) from None
        else:
            notices = list(catalog.notices(source, binding.reading.schema.names))
            return Result(pa.concat_tables([binding.schema.empty_table(), *tables]), rejects, notices)
    raise AssertionError("the plan never settles")


def _read_shards(catalog, binding, shard_size, block_bytes):
    tables, rejects, lane = [], [], CpuLane()
    lane.block_bytes = block_bytes
    for pieces, _ in cut(((n, f.size, catalog.contents[n], None) for n, f in catalog.files.items()), shard_size):
        sources = [catalog.source(piece) for piece in pieces]
        reader = ShardReader(lane, binding.reading, sources, lambda _, reject: rejects.append(reject))
        tables += [frame.to_arrow() for frame in reader.frames()]
    return tables, rejects
