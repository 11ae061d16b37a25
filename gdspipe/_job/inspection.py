"""Have workers look into the files, each where it can be read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from gdspipe._formats.inspection import Inspection, inspect_files
from gdspipe._model import Contents, Piece, SourceFile
from gdspipe._placement import Routes
from gdspipe._plan.catalog import Catalog
from gdspipe._plan.matching import Snapshot
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Planner
from gdspipe._runtime.workers import Call, Item, Workers, call_all

_FILES_A_TASK = 2000


def first_catalog(workers: Workers, planner: Planner, snapshot: Snapshot, options: Options) -> Catalog:
    empty = Catalog(planner.files, options.read, shard_size=options.shard_size, tables=snapshot.tables)
    ids = planner.files_to_inspect()
    # Whoever has cached a file's start has most of its sample, or its footer.
    routes = {id: snapshot.holders.routes(planner.routes[id], planner.files[id].path, Piece(id, 0, 1)) for id in ids}
    catalog = inspected(workers, empty, ids, routes)
    if sidecars := catalog.find_sidecars(planner.frozen.names if planner.frozen is not None else ()):
        # Their keys and values are mixed into the evidence by now, so it is gathered again without them.
        catalog = replace(empty, contents=dict.fromkeys(sidecars, Contents()), sidecars=sidecars)
        catalog = inspected(workers, catalog, (id for id in ids if id not in sidecars), routes)
    return catalog


def inspected(workers: Workers, catalog: Catalog, ids: Iterable[int], routes: Mapping[int, Routes]) -> Catalog:
    def inspect(files: Mapping[int, SourceFile]) -> list[tuple[list[int], Inspection]]:
        wanted = {id: (file, file.path, routes[id]) for id, file in files.items()}
        return on_each(workers, "gdspipe-inspect", wanted, inspect_files, catalog.options, catalog.shard_size)

    catalog = catalog.with_inspections(inspect({id: catalog.files[id] for id in ids}))
    return catalog.with_inspections(inspect(disputed)) if (disputed := catalog.disputed_files()) else catalog


def on_each(
    workers: Workers, label: str, files: Mapping[int, tuple[Any, str, Routes]], function: Callable[..., Any], *more: Any
) -> list[tuple[list[int], Any]]:
    """Call `function(values, *more)` where the files can be read. Each file has a value, its path and its routes.

    A task takes neighbouring files: few enough to be quick, and enough to use every worker.
    """
    places: dict[int, tuple[Routes, list[int]]] = {}
    for file, (_, _, routes) in files.items():
        places.setdefault(id(routes), (routes, []))[1].append(file)
    size = max(64, min(_FILES_A_TASK, -(-len(files) // max(1, len(workers.members)))))
    chunks = [(routes, ids[at : at + size]) for routes, ids in places.values() for at in range(0, len(ids), size)]
    chunks.sort(key=lambda chunk: chunk[1][0])
    work: list[tuple[Item, Call]] = []
    for routes, ids in chunks:
        item = Item(len(ids), routes, [files[file][1] for file in ids].copy)
        work.append((item, (function, ([files[file][0] for file in ids], *more))))
    return list(zip((ids for _, ids in chunks), call_all(workers, label, work) if work else [], strict=True))
