"""Take a job's rows from the source through one exchange after another."""

import contextlib
import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gdspipe._errors import GdspipeError
from gdspipe._formats.reading import Findings
from gdspipe._job.across import pickup, routes, shares
from gdspipe._job.across.chunks import Chunk, Depot, Slice
from gdspipe._job.across.scatter import Scattered, ScatterSink
from gdspipe._job.across.shares import Segment, Share
from gdspipe._job.across.sizes import Sizes
from gdspipe._job.observer import Observer
from gdspipe._job.passes import Accept
from gdspipe._job.tasks import Sink
from gdspipe._model import Shard
from gdspipe._pipeline.batch import Misses
from gdspipe._pipeline.legs import Leg, legs_of
from gdspipe._pipeline.operators.pack import Repack
from gdspipe._pipeline.program import MixAll, Program
from gdspipe._runtime.pickling import dumps_with_code
from gdspipe._runtime.worker import Setup
from gdspipe._runtime.workers import Call, Work, Workers, anywhere
from gdspipe._store import store

R = TypeVar("R")
Over = Callable[[str, Sink[Any], Sequence[Shard], Accept[Any] | None], list[Any] | Findings]
_MOST_PARTITIONS = 100_000


@dataclass(frozen=True)
class Source:
    """The job's own first pass."""

    shards: Sequence[Shard]
    over: Over
    shard_size: int | None  # the user's
    history: Callable[[ScatterSink], list[Scattered]] | None = None


class Flow:
    """One attempt. Its rows are at the start of some leg: in the source at first, and then in an exchange."""

    def __init__(
        self,
        workers: Workers,
        observer: Observer,
        setup: Setup,
        source: Source,
        scratch: Callable[[], tuple[Path, Path]],
        *,
        may_hold: bool,
    ) -> None:
        """`scratch` gives a folder that every worker sees, and what messages call it."""
        self._workers, self._observer, self._setup, self._source, self._scratch = (
            workers,
            observer,
            setup,
            source,
            scratch,
        )
        self._may_hold, self._token, self._sizes = may_hold, uuid.uuid4().hex, Sizes.of(workers, setup)
        self._leg, self._has_map = 0, False
        self._depot: Depot | None = None
        self._pickup: pickup.Pickup | None = None
        self._shares: list[Share] = []
        self.shards = list(source.shards)  # the tasks of the next pass
        self.of_source: list[Scattered] = []
        self.misses, self.added, self.items_dropped = Misses(), 0, dict[str, int]()

    @property
    def has_exchanged(self) -> bool:
        return self._pickup is not None

    @property
    def stem(self) -> tuple[int, ...]:
        """How the parts' ordinals begin: with that of the first shard, which is in no other part's name."""
        return self._source.shards[0].ordinal if self._source.shards else (0,)

    def close(self) -> None:
        if self._depot:
            store.delete_folder(self._depot.folder)

    def over(
        self, name: str, sink: Sink[R], shards: Sequence[Shard], accept: Accept[R] | None = None
    ) -> list[R] | Findings:
        """One pass over the rows where they are now, as `Run.over` makes one over the source."""
        if not self._pickup:
            return self._source.over(name, sink, shards, accept)
        packed = dumps_with_code(pickup.SharePass(self._setup, self._pickup, sink, self._has_map))
        item, observer, receipts = anywhere(self._workers, "a share of the rows in the exchange"), self._observer, {}

        def call_for(id: int) -> Call:
            return pickup.run_share, (packed, self.shards[id], self._shares[id].segments())

        items = {shard.id: replace(item, size=shard.stored_bytes) for shard in shards}
        observer.start_pass(name, sum(shard.stored_bytes for shard in shards))
        with contextlib.closing(self._workers.dispatch(Work(f"gdspipe-{name}", items, call_for))) as all_done:
            for done in all_done:
                if isinstance(done.result, BaseException):
                    raise done.result
                observer.shard_done(self.shards[done.key], "the exchange", done)
                receipts[done.key] = done.result.receipt
                if accept:
                    accept(self.shards[done.key], done.result.receipt, done.member.reader.name)
        observer.end_pass()
        return [receipts[shard.id] for shard in shards]

    def advance(self, program: Program, number: int | None = None) -> Leg | Findings:
        """Bring the rows to the start of that leg, or of the last, and return it."""
        legs, self._has_map = legs_of(program), program.has_map
        while self._leg < (len(legs) - 1 if number is None else number):
            before, across = legs[self._leg : self._leg + 2]
            (step,) = across.chain.steps
            if isinstance(step, Repack):
                findings = self._pack(before, step)
            else:
                findings = (
                    self._shuffle(before, step.seed) if isinstance(step, MixAll) else self._by_key(before, across)
                )
            if findings:
                return findings
            self._leg += 2
        return legs[self._leg]

    def _by_key(self, before: Leg, across: Leg) -> Findings | None:
        (step,), sizes = across.chain.steps, self._sizes
        there = routes.ByKey(self._buckets(), step.across or ())
        if isinstance(scattered := self._scatter(before, there), Findings):
            return scattered
        self._rank(scattered, there, lambda depot: pickup.WholeKeys(depot, 2 * sizes.segment, step, sizes.key))
        counts, firsts = (
            [each.rows for each in scattered],
            np.zeros(1 + max((s.id for s in scattered), default=0), np.int64),
        )
        firsts[[each.id for each in scattered]] = np.cumsum(counts) - counts
        return self._sort(across, routes.ByPosition(self._buckets(), firsts, sum(counts)))

    def _shuffle(self, before: Leg, seed: int) -> Findings | None:
        """The rows are first set down and counted. Their numbers then decide the order, and no shard does."""
        if isinstance(scattered := self._scatter(before, routes.ByLabel()), Findings):
            return scattered
        size = self._segment_size(scattered)
        self._label(scattered, pickup.Numbered, lambda label, slices: shares.counts_by_bytes(slices, size))
        return self._sort(None, routes.ByChance(self._buckets(), seed))

    def _pack(self, before: Leg, step: Repack) -> Findings | None:
        if isinstance(scattered := self._scatter(before, routes.AsItems(step)), Findings):
            return scattered
        size, made = self._segment_size(scattered), Counter[int]()

        def counts(label: shares.Label, slices: Sequence[Slice]) -> list[int]:
            made[label[0]], self.items_dropped[before.subsets[label[0]]] = divmod(
                shares.count_rows(slices), step.length
            )
            pieces = min(math.ceil(sum(each.nbytes for each in slices) / size), made[label[0]])
            return [rows * step.length for rows in shares.even_counts(made[label[0]], pieces)]

        self.items_dropped = dict.fromkeys(before.subsets, 0)
        self._label(scattered, lambda depot: pickup.Packed(depot, step), counts)
        self.added += max(0, made.total() - sum(each.rows for each in scattered))
        return None

    def lay_out(self, last: Leg | None, partition_by: tuple[str, ...], most_rows: int | None) -> Findings | None:
        """Run the last leg, and make a segment of the rows of each part."""
        if isinstance(scattered := self._scatter(last, routes.ByLabel(partition_by)), Findings):
            return scattered
        if len({label for chunk in _chunks(scattered) for label in chunk.labels}) > _MOST_PARTITIONS:
            raise GdspipeError(f"--partition-by would make over {_MOST_PARTITIONS:,} folders.\nChoose coarser columns.")
        size = self._sizes.part if most_rows else self._sizes.segment

        def counts(label: shares.Label, slices: Sequence[Slice]) -> list[int]:
            rows = shares.count_rows(slices)
            runs = shares.cut(slices, shares.even_counts(rows, -(-rows // (most_rows or rows))))
            return [count for run in runs for count in shares.counts_by_bytes(run, size)]

        self._label(scattered, pickup.Pickup, counts)
        return None

    def _sort(self, leg: Leg | None, route: routes.ByRank) -> Findings | None:
        if isinstance(scattered := self._scatter(leg, route), Findings):
            return scattered
        self._rank(scattered, route, lambda depot: pickup.InRankOrder(depot, 2 * self._sizes.segment))
        return None

    def _buckets(self) -> int:
        return self._sizes.buckets(sum(shard.stored_bytes for shard in self.shards))

    def _share_size(self, scattered: Iterable[Scattered]) -> int:
        if self._source.shard_size:
            return self._source.shard_size
        lanes = sum(member.lanes for member in self._workers.members.values())
        return self._sizes.even_share(sum(chunk.nbytes for chunk in _chunks(scattered)), lanes)

    def _segment_size(self, scattered: Iterable[Scattered]) -> int:
        return min(self._share_size(scattered), self._sizes.segment)

    def _scatter(self, leg: Leg | None, route: routes.Route) -> list[Scattered] | Findings:
        """The receipts, in the order of their rows. The exchange that they came from is then deleted."""
        (home, shown), earlier, workers = self._scratch(), self._depot, self._workers
        token = workers.open_memory() if self._may_hold and len(workers.members) == 1 else None
        number, memory = earlier.number + 1 if earlier else 0, (token, self._token) if token else None
        self._depot = Depot(
            number, home / f"exchange-{self._token}-{number}", shown, memory, self._sizes.resident, self._sizes.file
        )
        with store.writing(shown):
            store.make_folder(self._depot.folder)
        sink, past = ScatterSink(leg, route, self._depot, self._setup.staging), list[Scattered]()
        if self._source.history and not earlier:
            past = self._source.history(sink)
            sink = replace(sink, first_id=1 + max((each.id for each in past), default=0))
        if isinstance(scattered := self.over("exchange" if earlier else "read", sink, self.shards), Findings):
            return scattered
        if earlier:
            store.delete_folder(earlier.folder)
        else:
            self.of_source = scattered
        for each in scattered:
            self.misses.add(Misses(each.commit.unseen, each.commit.unmatched))
            self.added += each.commit.added
        return past + scattered

    def _rank(self, scattered: list[Scattered], route: routes.ByRank, kind: Callable[[Depot], pickup.Pickup]) -> None:
        self._stand_at(
            shares.by_rank(
                list(_chunks(scattered)), route.width, self._segment_size(scattered), self._share_size(scattered)
            ),
            kind,
        )

    def _label(
        self,
        scattered: list[Scattered],
        kind: Callable[[Depot], pickup.Pickup],
        counts: Callable[[shares.Label, Sequence[Slice]], list[int]],
    ) -> None:
        """`counts` cuts the rows of each label into segments."""
        segments: list[Segment] = []
        for label, slices in shares.by_label(_chunks(scattered)).items():
            segments += shares.segments_of(label, shares.cut(slices, counts(label, slices)))
        self._stand_at(shares.bundled(segments, self._share_size(scattered)), kind)

    def _stand_at(self, found: list[Share], kind: Callable[[Depot], pickup.Pickup]) -> None:
        assert self._depot
        self._shares, self._pickup, stem = found, kind(self._depot), self.stem
        self.shards = [Shard(id, (*stem, id), (), share.nbytes) for id, share in enumerate(found)]


def count_scatters(program: Program) -> int:
    """How many passes `Flow.advance` makes."""
    return sum(1 if isinstance(step, Repack) else 2 for step in program.chain.steps if step.across is not None)


def _chunks(scattered: Iterable[Scattered]) -> Iterator[Chunk]:
    return (chunk for each in scattered for chunk in each.chunks)
