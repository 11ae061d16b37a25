"""One pass of a job over shards, and the verdict on those that did not end well."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import cloudpickle

from gdspipe._engines.outcomes import Amend, BadData, Widen
from gdspipe._errors import GdspipeError
from gdspipe._job import tasks
from gdspipe._job.planner import Planner
from gdspipe._model import Shard, SourceFile
from gdspipe._runtime.dispatch import Affinity, Call, Finished, Item, dispatch
from gdspipe._runtime.session import Session
from gdspipe._text.shapes import Shapes


class Replan(Exception):
    """The pass showed that the plan must change."""

    def __init__(self, amended: dict[int, SourceFile], widened: list[dict[str, Shapes]]) -> None:
        self.amended, self.widened = amended, widened


def run_pass(
    session: Session,
    planner: Planner,
    job: tasks.Job,
    shards: Sequence[Shard],
    affinity: Affinity,
    label: str,
    tick: Callable[[], None],
) -> Iterator[tuple[Shard, Finished]]:
    """Yield the shards that end well. Raises `Replan` at the end, or the first error that is certain.

    Text is cut at line ends on the guess that none is inside quotes. What a shard says is therefore believed only
    once the shards before it in its file have ended outside quotes.
    """
    catalog = planner.catalog
    by_id = {shard.id: shard for shard in shards}
    open_starts: dict[int, set[int]] = defaultdict(set)
    for shard in shards:
        open_starts[shard.pieces[0].file].add(shard.pieces[0].start)
    amended: dict[int, SourceFile] = {}
    widened: dict[tuple[int, ...], tuple[int | None, dict[str, Shapes]]] = {}  # by ordinal, which orders new keys
    faults: dict[int, tuple[int, BadData]] = {}  # the earliest of each file
    packed, packed_check = cloudpickle.dumps(job), cloudpickle.dumps(tasks.checking(job))
    doubted_after: dict[int, int] = {}  # by file; shards before that start may yet show the doubt to be unfounded
    only_checked: set[int] = set()

    def call_for(id: int) -> Call | None:
        shard = by_id[id]
        first = shard.pieces[0]
        if first.start > doubted_after.get(first.file, first.start):
            return None
        sources = [catalog.source(piece) for piece in shard.pieces]
        if not widened:
            return tasks.run_shard, (packed, shard, sources)
        only_checked.add(id)  # its parts would be thrown away, but its types still count
        textual = any(source.contents.layout and source.contents.layout.schema is None for source in sources)
        return (tasks.run_shard, (packed_check, shard, sources)) if textual else None

    def paths(shard: Shard) -> list[str]:
        return [catalog.files[piece.file].path for piece in shard.pieces]

    items = {s.id: Item(s.stored_bytes, planner.routes[s.pieces[0].file], functools.partial(paths, s)) for s in shards}
    for done in dispatch(session, label, items, call_for, affinity, tick):
        shard, result = by_id[done.key], done.result
        first = shard.pieces[0]
        if isinstance(result, Amend | BadData):
            doubted_after[first.file] = min(first.start, doubted_after.get(first.file, first.start))
        if isinstance(result, Amend):
            for file, change in result.files.items():
                if change.uncut or file not in amended:
                    amended[file] = change
        elif isinstance(result, BadData):
            faults[first.file] = min(faults.get(first.file, (first.start, result)), (first.start, result), key=_start)
        elif isinstance(result, BaseException) and not isinstance(result, Widen):
            raise result
        else:
            open_starts[first.file].discard(first.start)
            if isinstance(result, Widen):
                widened[shard.ordinal] = first.file if first.start else None, result.shapes
            elif done.key not in only_checked:
                yield shard, done
        if first.file in faults and first.file not in amended and min(open_starts[first.file]) == faults[first.file][0]:
            raise GdspipeError(*faults[first.file][1].args)
    for file, (_, fault) in faults.items():
        if file not in amended:
            raise GdspipeError(*fault.args)
    if amended or widened:
        raise Replan(amended, [shapes for _, (file, shapes) in sorted(widened.items()) if file not in amended])


def _start(fault: tuple[int, BadData]) -> int:
    return fault[0]
