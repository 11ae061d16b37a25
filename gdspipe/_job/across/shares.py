"""Cut the chunks of an exchange into the shares that tasks pick up. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdspipe._job.across.chunks import Chunk, Slice

Label = tuple[Any, ...]


@dataclass(frozen=True)
class Segment:
    """Rows that are read as one frame, unless they are ranked and too many."""

    slices: Sequence[Slice]
    label: Label = ()
    number: int = 0  # among the segments with this label
    first: int = 0  # how many rows with this label come before its own
    ranks: tuple[int, int] = (0, 0)  # from and below

    @property
    def nbytes(self) -> float:
        return sum(each.nbytes for each in self.slices)


@dataclass(frozen=True)
class Share:
    nbytes: int
    segments: Callable[[], Sequence[Segment]]  # There can be millions of slices, so they are made when they are sent.


def _slice(chunk: Chunk, start: int, stop: int, rows: int) -> Slice:
    return Slice(chunk.name, chunk.is_resident, start, stop, chunk.nbytes / rows)


def by_rank(chunks: Sequence[Chunk], width: int, size: int, share_size: int) -> list[Share]:
    """Each segment has a range of buckets, and about `size` bytes unless one bucket has more."""
    if not chunks:
        return []
    sizes = sum(chunk.counts * (chunk.nbytes / int(chunk.counts.sum())) for chunk in chunks)
    totals = np.concatenate([[0], np.cumsum(sizes)])
    wanted = np.linspace(0, totals[-1], int(np.ceil(totals[-1] / size)) + 1)[1:-1]
    oversized = np.flatnonzero(np.diff(totals) > size)  # Each of these gets a segment of its own.
    cuts = np.unique([0, *np.searchsorted(totals, wanted), *oversized, *oversized + 1, len(totals) - 1])
    edges = np.array([np.concatenate([[0], np.cumsum(chunk.counts)])[cuts] for chunk in chunks], np.int32)

    def segment(place: int) -> Segment:
        ends = zip(chunks, edges[:, [place, place + 1, -1]].tolist(), strict=True)
        slices = [_slice(chunk, start, stop, rows) for chunk, (start, stop, rows) in ends if start < stop]
        return Segment(slices, ranks=(int(cuts[place]) * width, int(cuts[place + 1]) * width))

    def share(places: list[int]) -> Share:
        return Share(int(totals[cuts[places[-1] + 1]] - totals[cuts[places[0]]]), lambda: list(map(segment, places)))

    filled, count = np.flatnonzero(np.diff(edges).any(0)).tolist(), max(1, share_size // size)
    return [share(filled[start : start + count]) for start in range(0, len(filled), count)]


def by_label(chunks: Iterable[Chunk]) -> dict[Label, list[Slice]]:
    """Each label's rows, in their order. The labels are sorted, with null first."""
    found: dict[Any, list[Slice]] = defaultdict(list)
    for chunk in chunks:
        edges = [0, *itertools.accumulate(chunk.counts.tolist())]
        for label, (start, stop) in zip(chunk.labels, itertools.pairwise(edges), strict=True):
            found[label] += [_slice(chunk, start, stop, edges[-1])] if start < stop else []
    order = sorted(found, key=lambda label: (label[0], [(text is not None, text or "") for text in label[1:]]))
    return {label: found[label] for label in order}


def count_rows(slices: Iterable[Slice]) -> int:
    return sum(each.rows for each in slices)


def cut(slices: Sequence[Slice], counts: Iterable[int]) -> Iterator[list[Slice]]:
    """Runs of so many rows each. Any further rows are left out."""
    waiting = list(reversed(slices))
    for count in counts:
        run = []
        while count:
            first = waiting.pop()
            if first.rows > count:
                waiting.append(first._replace(start=first.start + count))
            run.append(first._replace(stop=first.start + min(first.rows, count)))
            count -= run[-1].rows
        yield run


def even_counts(total: int, pieces: int) -> list[int]:
    return [stop - start for start, stop in itertools.pairwise(total * n // max(pieces, 1) for n in range(pieces + 1))]


def counts_by_bytes(slices: Sequence[Slice], size: int) -> list[int]:
    """The rows of the fewest runs of equal bytes that have at most about `size`."""
    rows, totals = (
        np.cumsum([0, *each]) for each in ([s.rows for s in slices], [s.nbytes + s.rows / 8 for s in slices])
    )
    ends = np.interp(np.linspace(0, totals[-1], int(np.ceil(totals[-1] / size)) + 1), totals, rows)
    return np.diff(np.unique(np.round(ends).astype(np.int64))).tolist()


def segments_of(label: Label, runs: Iterable[list[Slice]]) -> Iterator[Segment]:
    first = 0
    for number, run in enumerate(runs):
        yield Segment(run, label, number, first)
        first += count_rows(run)


def bundled(segments: Iterable[Segment], size: int) -> list[Share]:
    """Small segments share a task. Each counts as a 64th of one at least, since it may make a file."""
    bundles, filled = list[list[Segment]](), float(size)
    for segment in segments:
        weight = max(segment.nbytes, size / 64)
        if filled + weight > size:
            bundles.append([])
            filled = 0
        bundles[-1].append(segment)
        filled += weight
    return [Share(int(sum(each.nbytes for each in bundle)), bundle.copy) for bundle in bundles]
