"""Which rows a rank reads in an epoch, and where its batches end. Every rank works this out alone, and they agree."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from gdspipe._errors import UsageError
from gdspipe._loader.dataset import RowGroup
from gdspipe._messages import counted


@dataclass(frozen=True)
class Settings:
    """All that decides the order of rows, besides the data, the epoch and the rank."""

    batch_size: int
    shuffle: bool
    seed: int
    world_size: int
    drop_last: bool
    buffer_size: int


@dataclass(frozen=True)
class Piece:
    """Rows `start:stop` of a row group: all of it, except where two ranks meet."""

    group: RowGroup
    start: int
    stop: int


@dataclass(frozen=True)
class Window:
    """Pieces that are in memory, and shuffled, together. They make rows `start:stop` of the rank's epoch."""

    pieces: tuple[Piece, ...]
    start: int
    stop: int
    seed: int | None


class Schedule:
    """One rank's share of every epoch. Shares differ by at most one row, and make equally many batches."""

    def __init__(self, row_groups: Sequence[RowGroup], settings: Settings, rank: int) -> None:
        self._row_groups, self._settings, self._rank = row_groups, settings, rank
        total = sum(group.rows for group in row_groups)
        least, spare = divmod(total, settings.world_size)
        self._first = rank * least + min(rank, spare)
        self._rows = least + (rank < spare)
        per_step = settings.batch_size * settings.world_size
        self.batches = total // per_step if settings.drop_last else -(-total // per_step)
        if self.batches > least:
            raise UsageError(
                f"{counted(total, 'row')} cannot give {settings.world_size} ranks equally many batches of up to "
                f"{counted(settings.batch_size, 'row')} without an empty batch or a repeated row. "
                "Use fewer ranks, a larger batch_size or drop_last=True."
            )

    def boundary(self, batch: int) -> int:
        """How many of the rank's rows come before this batch."""
        # A rank whose rows fill one batch too few keeps a row back for the last.
        return min(batch * self._settings.batch_size, self._rows - (self.batches - batch))

    def windows(self, epoch: int) -> list[Window]:
        """Under `drop_last` too these hold the rank's whole share, so that which rows are dropped is left to chance."""
        settings = self._settings
        fewest = 2 if settings.shuffle else 1  # Parts mix however large their row groups are.
        runs: list[list[Piece]] = []
        size = 0
        for piece in self._pieces(epoch):
            size += piece.group.tensor_bytes
            if not runs or (size > settings.buffer_size and len(runs[-1]) >= fewest):
                runs.append([])
                size = piece.group.tensor_bytes
            runs[-1].append(piece)
        windows, start = [], 0
        for number, run in enumerate(runs):
            stop = start + sum(piece.stop - piece.start for piece in run)
            seed = _mixed_seed(settings.seed, epoch, self._rank, number) if settings.shuffle else None
            windows.append(Window(tuple(run), start, stop, seed))
            start = stop
        return windows

    def _pieces(self, epoch: int) -> list[Piece]:
        groups = self._row_groups
        if self._settings.shuffle:
            order = permutation(len(groups), _mixed_seed(self._settings.seed, epoch), torch.device("cpu"))
            groups = [groups[index] for index in order.tolist()]
        pieces, before = [], 0
        for group in groups:
            start, stop = max(self._first - before, 0), min(self._first + self._rows - before, group.rows)
            if start < stop:
                pieces.append(Piece(group, start, stop))
            before += group.rows
        return pieces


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
