"""Which rows a rank reads in an epoch, and where its batches end. Every rank works this out alone, and they agree."""

import bisect
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch

from gdspipe._errors import UsageError
from gdspipe._loader.dataset import RowGroup
from gdspipe._loader.shares import Share
from gdspipe._messages import counted

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """All that decides the order of rows, besides the data, the epoch and the rank."""

    batch_size: int
    shuffle: bool
    seed: int
    world_size: int
    drop_last: bool
    buffer_size: int
    fixed_shares: bool = False  # whether each rank has the same rows in every epoch, so that its host's cache does


@dataclass(frozen=True)
class Piece:
    """Rows `start:stop` of a row group: all of it, except where two ranks meet."""

    group: RowGroup
    start: int
    stop: int


@dataclass(frozen=True)
class Window:
    """Pieces that are in memory, and shuffled, together. Rows `start:stop` of the result are to be yielded.

    Those are all its rows, unless the epoch began on other ranks.
    """

    pieces: tuple[Piece, ...]
    seed: int | None
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Schedule:
    """The ranks' shares of every epoch, or of the `rest` of one.

    Shares differ by at most one row, and make equally many batches.
    """

    def __init__(
        self, row_groups: Sequence[RowGroup], settings: Settings, rest: Sequence[Window] | None = None
    ) -> None:
        self._row_groups, self._settings, self._rest = row_groups, settings, rest
        total = sum(each.rows for each in (row_groups if rest is None else rest))
        self._least, self._spare = divmod(total, settings.world_size)
        per_step = settings.batch_size * settings.world_size
        self.batches = total // per_step if settings.drop_last else -(-total // per_step)
        if self.batches > self._least:
            rows, way_out = counted(total, "row"), "Use fewer ranks, a larger batch_size or drop_last=True."
            if rest is not None:
                rows = f"The {rows} left in the epoch"
                way_out = "Resume on fewer ranks, or skip the state and start the next epoch with set_epoch()."
            raise UsageError(
                f"{rows} cannot give {settings.world_size} ranks equally many batches of up to "
                f"{counted(settings.batch_size, 'row')} without an empty batch or a repeated row. {way_out}"
            )

    def boundary(self, rank: int, batch: int) -> int:
        """How many of the rank's rows come before this batch."""
        # A rank whose rows fill one batch too few keeps a row back for the last.
        return min(batch * self._settings.batch_size, len(self._share(rank)) - (self.batches - batch))

    def windows(self, epoch: int, rank: int, first: int) -> list[Window]:
        """The rows of a rank's batches, from batch `first` on."""
        (windows,) = self._windows(epoch, [rank])
        return _slice(windows, range(self.boundary(rank, first), self.boundary(rank, self.batches)))

    def handed_over(self, epoch: int, batches: int, settings: Settings) -> "Schedule":
        """Share out, under other `settings`, the rows that are left once every rank has had so many batches.

        Windows keep their pieces and their shuffle, so a range names what is left of one, however its rows were mixed.
        """
        ranks = range(self._settings.world_size if batches < self.batches else 0)
        rest = []
        for rank, windows in zip(ranks, self._windows(epoch, ranks), strict=True):
            rest += _slice(windows, range(self.boundary(rank, batches), len(self._share(rank))))
        return Schedule(self._row_groups, settings, rest)

    def _share(self, rank: int) -> range:
        first = rank * self._least + min(rank, self._spare)
        return range(first, first + self._least + (rank < self._spare))

    def _windows(self, epoch: int, ranks: Iterable[int]) -> Iterator[list[Window]]:
        """Each rank's whole share, under `drop_last` too, so that which rows are dropped is left to chance."""
        if self._rest is not None:
            yield from (_slice(self._rest, self._share(rank)) for rank in ranks)
            return
        is_fixed = self._settings.fixed_shares and self._settings.world_size > 1
        groups = self._shuffled(self._row_groups, 0 if is_fixed else epoch)
        edges = _edges(groups)
        for rank in ranks:
            pieces = _pieces(groups, edges, self._share(rank))
            yield self._buffered(self._shuffled(pieces, epoch, rank) if is_fixed else pieces, epoch, rank)

    def _shuffled(self, things: Sequence[T], *numbers: int) -> Sequence[T]:
        if not self._settings.shuffle:
            return things
        order = permutation(len(things), _mixed_seed(self._settings.seed, *numbers), torch.device("cpu"))
        return [things[index] for index in order.tolist()]

    def _buffered(self, pieces: Iterable[Piece], epoch: int, rank: int) -> list[Window]:
        settings = self._settings
        fewest = 2 if settings.shuffle else 1  # Parts mix however large their row groups are.
        runs: list[list[Piece]] = []
        size = 0
        for piece in pieces:
            size += piece.group.tensor_bytes
            if not runs or (size > settings.buffer_size and len(runs[-1]) >= fewest):
                runs.append([])
                size = piece.group.tensor_bytes
            runs[-1].append(piece)
        windows = []
        for number, run in enumerate(runs):
            seed = _mixed_seed(settings.seed, epoch, rank, number) if settings.shuffle else None
            windows.append(Window(tuple(run), seed, 0, sum(piece.stop - piece.start for piece in run)))
        return windows


class HostSchedule(Schedule):
    """The schedule of ranks that each read their own host's parts. It has the windows of this host's ranks only.

    The largest share sets the number of batches, and a smaller share has its batches scaled down.
    """

    def __init__(self, row_groups: Sequence[RowGroup], settings: Settings, shares: Sequence[Share]) -> None:
        self._row_groups, self._settings, self._shares = row_groups, settings, shares
        self._sizes, size = [share.size for share in shares], settings.batch_size
        self._least, self._most = min(self._sizes), max(self._sizes)
        self.batches = self._least // size if settings.drop_last else -(-self._most // size)
        if self.batches > self._least:
            raise UsageError(
                f"The ranks have from {self._least:,} to {self._most:,} rows, which cannot make equally many batches "
                f"of up to {counted(size, 'row')} without an empty one. Use a larger batch_size or drop_last=True."
            )

    def boundary(self, rank: int, batch: int) -> int:
        rows, full = self._sizes[rank], batch * self._settings.batch_size
        if self._settings.drop_last:
            return full
        return max(batch, min(full * rows // self._most, rows - (self.batches - batch))) if batch else 0

    def _windows(self, epoch: int, ranks: Iterable[int]) -> Iterator[list[Window]]:
        for rank in ranks:
            share, pieces = self._shares[rank], list[Piece]()
            for paths, rows in zip(map(set, share.pools), share.rows, strict=True):
                groups = self._shuffled([group for group in self._row_groups if group.part.path in paths], epoch)
                pieces += _pieces(groups, _edges(groups), rows)
            yield self._buffered(self._shuffled(pieces, epoch, rank), epoch, rank)  # This mixes the drives.


def _pieces(groups: Sequence[RowGroup], edges: Sequence[int], rows: range) -> list[Piece]:
    return [Piece(groups[place], start, stop) for place, start, stop in _overlaps(edges, rows)]


def _edges(stretches: Sequence[RowGroup] | Sequence[Window]) -> list[int]:
    """Where each begins when they are laid end to end, and where the last ends."""
    return [0, *itertools.accumulate(each.rows for each in stretches)]


def _overlaps(edges: Sequence[int], wanted: range) -> Iterator[tuple[int, int, int]]:
    """The place of each stretch that holds some of the wanted rows, with their start and stop within it."""
    if wanted:
        for place in range(bisect.bisect_right(edges, wanted.start) - 1, bisect.bisect_left(edges, wanted.stop)):
            yield place, max(wanted.start - edges[place], 0), min(wanted.stop, edges[place + 1]) - edges[place]


def _slice(windows: Sequence[Window], wanted: range) -> list[Window]:
    found = ((windows[place], start, stop) for place, start, stop in _overlaps(_edges(windows), wanted))
    return [replace(window, start=window.start + start, stop=window.start + stop) for window, start, stop in found]


def permutation(size: int, seed: int, device: torch.device) -> torch.Tensor:
    """A shuffle of `range(size)` that, unlike `randperm`, is the same on every device and in every release.

    It sorts by SplitMix64's mixing function, which is one-to-one, so there are no ties to break.
    """
    keys = torch.arange(size, dtype=torch.int64, device=device) + seed
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= (keys >> shift) & ((1 << (64 - shift)) - 1)
        keys *= factor - (1 << 64)
    return keys.argsort()


def _mixed_seed(*numbers: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(numbers).encode()).digest()[:7])
