"""Cut files into shards of about one size: large files into ranges, small ones into packs."""

import bisect
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

from gdspipe._journal import Journal
from gdspipe._model import Contents, Piece, Shard

_PACK_FILES = 500
_LEAST_BYTES = 8 << 20  # A smaller shard would cost more to dispatch and commit than to read.
_MOST_BYTES = 512 << 20  # cuDF walks each dictionary page on one thread, and only a large call hides that wait.
# cuDF calls the driver several times for each column of a shard, and the driver serves one lane at a time.
_LEAST_COLUMN_BYTES = 256 << 10
_LEAST_PROFILED_COLUMN_BYTES = 16 << 20  # A column's statistics take many more calls.
_SHARDS_A_LANE = 2  # With a second shard, a lane that ends early has something to take over.
_COMPRESSION_RATIO = 4  # This is usual for text. The true ratio is known only once a file has been unpacked.
SHUFFLE_LANES = 8  # A shuffle's order depends on the shards, so they are then cut as for one GPU, on any cluster.
Cut = tuple[tuple[Piece, ...], int]
"""A shard's pieces and stored bytes."""


def default_shard_size(
    files: Sequence[tuple[int, Contents]], lanes: int, gpus: int = 0, columns: int = 0, *, is_profile: bool = False
) -> int:
    """The size that gives every lane work or, if the table is very wide, every GPU. Files are (size, contents)."""
    total = sum(itertools.starmap(_work, files))
    is_unpacked = total > sum(size for size, _ in files)  # That is slower than anything that a column costs.
    a_column = _LEAST_PROFILED_COLUMN_BYTES if is_profile and not is_unpacked else _LEAST_COLUMN_BYTES
    for_columns = min(columns * a_column, total // gpus) if gpus else 0
    return min(max(-(-total // (_SHARDS_A_LANE * lanes)), for_columns, _LEAST_BYTES), _MOST_BYTES)


def _work(size: int, contents: Contents) -> int:
    """Compressed text takes as long to read as its unpacked bytes."""
    return size * _COMPRESSION_RATIO if contents.layout and contents.layout.compression else size


def cut(files: Iterable[tuple[int, int, Contents, Hashable]], target: int) -> Iterator[Cut]:
    """Files come as (id, size, contents, place). Only neighbours in one place share a pack, which keeps their order."""
    pack: list[Piece] = []
    stored, packed, pack_place = 0, 0, None
    for file, size, contents, place in files:
        ranges, work = list(_ranges(file, size, contents, target)) if size > target else [], _work(size, contents)
        if pack and (len(ranges) > 1 or place != pack_place or packed + work > target or len(pack) == _PACK_FILES):
            yield tuple(pack), stored
            pack, stored, packed = [], 0, 0
        if len(ranges) > 1:
            yield from ranges
        else:
            pack.append(Piece(file))
            stored, packed, pack_place = stored + size, packed + work, place
    if pack:
        yield tuple(pack), stored


def _ranges(file: int, size: int, contents: Contents, target: int) -> Iterator[Cut]:
    count = round(size / target)
    if count < 2 or not contents.cuttable:
        return
    if not contents.groups:
        bounds = [size * place // count for place in range(count + 1)]
        if starts := contents.record_starts:
            bounds[1:-1] = dict.fromkeys(_nearest(starts, bound) for bound in bounds[1:-1])
        totals = bounds
    else:
        bounds, totals, total = [0], [0], 0
        for place, group in enumerate(contents.groups, 1):
            total += group.stored_bytes
            if total - totals[-1] + group.stored_bytes / 2 >= size / count or place == len(contents.groups):
                bounds.append(place)
                totals.append(total)
    for place in range(1, len(bounds)):
        stop = bounds[place] if place < len(bounds) - 1 else None
        yield (Piece(file, bounds[place - 1], stop),), totals[place] - totals[place - 1]


def _nearest(offsets: Sequence[int], wanted: int) -> int:
    after = bisect.bisect_left(offsets, wanted)
    return min(offsets[max(after - 1, 0) : after + 1], key=lambda offset: abs(offset - wanted))


class Numbering:
    """Gives new shards their ids, and ordinals that keep the parts in the order of the source."""

    def __init__(self, journal: Journal) -> None:
        self._ids = itertools.count(journal.next_shard)
        self._taken: set[tuple[int, ...]] = set()  # ordinals, and those that they subdivide
        for shard in journal.shards.values():
            self._taken.update(shard.ordinal[: depth + 1] for depth in range(len(shard.ordinal)))

    def append(self, cuts: Iterable[Cut]) -> list[Shard]:
        last = max(self._taken, default=(0,))[0]
        return [Shard(next(self._ids), (ordinal,), *cut) for ordinal, cut in enumerate(cuts, last + 1)]

    def take_over(self, old: Sequence[Shard], cuts: Sequence[Cut]) -> list[Shard]:
        """New shards stand where the old ones stood. Extra ones follow if there is room, else subdivide the last.

        Were they always to subdivide, a file that keeps growing would soon have names too long for its parts.
        """
        ordinals = [shard.ordinal for shard in old]
        *stem, last = ordinals[-1]
        extra = [(*stem, last + step) for step in range(1, len(cuts) - len(old) + 1)]
        if self._taken.isdisjoint(extra):
            ordinals += extra
        else:
            ordinals[-1:] = [(*stem, last, place) for place in range(len(extra) + 1)]
        self._taken.update(ordinals)
        return [Shard(next(self._ids), ordinal, *cut) for ordinal, cut in zip(ordinals, cuts, strict=False)]
