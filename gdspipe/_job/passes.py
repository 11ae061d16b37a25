"""One pass over shards, and the verdict on those that did not end well."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gdspipe import _formats
from gdspipe._engines.lane import BadData, PlanOutdated
from gdspipe._errors import GdspipeError
from gdspipe._formats.reading import Findings
from gdspipe._job.observer import Observer
from gdspipe._job.tasks import RowCounter, Sink, Stage, run_shard
from gdspipe._model import Shard, SourceFile
from gdspipe._placement import Assignment
from gdspipe._plan.holders import Holders
from gdspipe._plan.planner import Plan
from gdspipe._runtime.pickling import dumps_with_code
from gdspipe._runtime.workers import Call, Item, Work, Workers

R = TypeVar("R")
Accept = Callable[[Shard, R, str], None]
"""Takes a shard, its receipt and the address of its worker."""


def run_pass(
    workers: Workers,
    observer: Observer,
    plan: Plan,
    stage: Stage[R],
    shards: Sequence[Shard],
    accept: Accept[R],
    homes: dict[int, Assignment],
    holders: Holders,
    rows_before: int,
) -> Findings | None:
    """Give `accept` each shard that ends well, and return what the others found. Raise the first certain error.

    Text is cut at line ends, on the guess that none is inside quotes. A shard's error or wider type therefore counts
    only once the shards before it in its file have ended outside quotes.

    `homes` says which worker holds each decoded shard, and is brought up to date. `rows_before` are those of the
    committed shards that this pass leaves out.
    """
    by_id = {shard.id: shard for shard in shards}
    open_starts: dict[int, set[int]] = defaultdict(set)
    for shard in shards:
        open_starts[shard.pieces[0].file].add(shard.pieces[0].start)
    amended: dict[int, SourceFile] = {}
    widened: dict[tuple[int, ...], tuple[int | None, Findings]] = {}  # by ordinal, which decides the order of new keys
    faults: dict[int, tuple[int, str]] = {}  # the earliest of each file, with its start
    stop_after: dict[int, int] = {}  # A file's shards after this start wait for the verdict on an earlier one.
    only_checked: set[int] = set()
    checker: Sink[Any] = RowCounter()
    packed, packed_check = dumps_with_code(stage), dumps_with_code(replace(stage, sink=checker, keeping=None))

    def call_for(id: int) -> Call | None:
        shard = by_id[id]
        first = shard.pieces[0]
        if first.start > stop_after.get(first.file, first.start):
            return None
        sources = [plan.source_of(piece) for piece in shard.pieces]
        if not widened:
            return run_shard, (packed, shard, sources)
        only_checked.add(id)  # Its parts would be thrown away, but its text may still widen a type.
        typed = all(_formats.columnar(source.contents.layout) for source in sources)
        return None if typed else (run_shard, (packed_check, shard, sources))

    def item(shard: Shard) -> Item:
        def paths() -> list[str]:
            return [plan.catalog.files[piece.file].path for piece in shard.pieces]

        routes = holders.routes(plan.routes[shard.pieces[0].file], plan.path_of(shard), shard.pieces[0])
        return Item(shard.stored_bytes, routes, paths, homes.pop(shard.id, None))

    items = {shard.id: item(shard) for shard in shards}
    work = Work(f"gdspipe-{stage.name}", items, call_for, stage.affinity)
    observer.start_pass(stage.name, sum(item.size for item in items.values()), rows_before)
    with contextlib.closing(workers.dispatch(work)) as results:
        for done in results:
            shard, result = by_id[done.key], done.result
            file, start, _ = shard.pieces[0]
            found = result.args[0] if isinstance(result, PlanOutdated) else Findings()
            if found.files or isinstance(result, BadData):
                stop_after[file] = min(start, stop_after.get(file, start))
                amended |= {
                    id: new for id, new in found.files.items() if id not in amended or _was_miscut(plan, id, new)
                }
                if isinstance(result, BadData):
                    faults[file] = min(faults.get(file, (start, str(result))), (start, str(result)))
            elif isinstance(result, BaseException) and not found.shapes:
                raise result
            else:
                open_starts[file].discard(start)
                if found.shapes:
                    widened[shard.ordinal] = file if start else None, found
                elif done.key not in only_checked:
                    observer.shard_done(shard, plan.path_of(shard), done)
                    homes |= {shard.id: done.assignment} if result.is_kept else {}
                    accept(shard, result.receipt, done.member.reader.name)
            if file in faults and file not in amended and min(open_starts[file]) == faults[file][0]:
                raise GdspipeError(faults[file][1])
    for file, (_, fault) in faults.items():
        if file not in amended:
            raise GdspipeError(fault)
    if not (amended or widened):
        observer.end_pass()
        return None
    wider = (found.shapes for _, (file, found) in sorted(widened.items()) if file not in amended)
    return Findings(amended, tuple(itertools.chain(*wider)))


def _was_miscut(plan: Plan, id: int, found: SourceFile) -> bool:
    """That finding outweighs any other, since a shard that began inside quotes may have seen anything."""
    known = plan.catalog.files[id]
    return found.uncut > known.uncut or found.multiline > known.multiline
