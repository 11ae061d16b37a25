"""Load windows ahead of the training, and cut them into batches."""

import bisect
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import torch

from gdspipe._errors import DataError, GdspipeError
from gdspipe._loader.decoder import Decoded, Decoder
from gdspipe._loader.fields import Field
from gdspipe._loader.gauge import Gauge
from gdspipe._loader.schedule import Piece, Schedule, Window, permutation
from gdspipe._proof.usage import Usage

Batch = dict[str, torch.Tensor | tuple[torch.Tensor, torch.Tensor]]

_WINDOWS_AHEAD = 2  # So that one is decoded while the other is shuffled.


@dataclass(frozen=True)
class _Loaded:
    """A field of a window, in its final order."""

    values: torch.Tensor
    lengths: torch.Tensor | None = None
    # For lists, the place in `values` of each row where a batch begins or ends. Looking it up in a tensor, batch by
    # batch, would make the training wait for the GPU.
    places: dict[int, int] | None = None

    def rows(self, start: int, stop: int) -> "_Loaded":
        if self.lengths is None or self.places is None:
            return _Loaded(self.values[start:stop])
        return _Loaded(self.values[self.places[start] : self.places[stop]], self.lengths[start:stop])


class Pass:
    """One rank's batches of one epoch, from batch `first` on. Windows before that batch are never read."""

    def __init__(self, fields: Sequence[Field], decoder: Decoder, gauge: Gauge) -> None:
        self._fields, self._decoder, self._gauge = fields, decoder, gauge

    def batches(self, schedule: Schedule, epoch: int, rank: int, first: int) -> Generator[Batch, None, None]:
        windows = schedule.windows(epoch, rank, first)
        boundary, numbers = functools.partial(schedule.boundary, rank), range(first, schedule.batches + 1)
        lanes = ThreadPoolExecutor(self._decoder.lanes, "gdspipe-decode")
        loading = ThreadPoolExecutor(_WINDOWS_AHEAD, "gdspipe-load")
        try:
            loads = (loading.submit(self._load, *each, lanes) for each in _with_cuts(windows, boundary, numbers))
            yield from self._cut(loads, (boundary(number + 1) - boundary(number) for number in numbers[:-1]))
        finally:
            for pool in (loading, lanes):
                pool.shutdown(wait=False, cancel_futures=True)

    def _cut(self, loads: Iterator[Future[tuple[list[_Loaded], list[int]]]], sizes: Iterator[int]) -> Iterator[Batch]:
        ahead = deque(itertools.islice(loads, _WINDOWS_AHEAD))
        size, held = next(sizes, 0), 0
        stretches: list[list[_Loaded]] = []  # A batch may span windows.
        while ahead:
            loaded, cuts = ahead.popleft().result()
            ahead.extend(itertools.islice(loads, 1))
            for start, stop in itertools.pairwise(cuts):
                stretches.append([field.rows(start, stop) for field in loaded])
                held += stop - start
                if held == size:
                    self._gauge.rows += size
                    batch, stretches, size, held = self._batch(stretches), [], next(sizes, 0), 0
                    yield batch

    def _batch(self, stretches: list[list[_Loaded]]) -> Batch:
        """Copies, so that a batch that is kept or changed in place neither holds nor touches its window."""
        batch: Batch = {}
        for field, parts in zip(self._fields, zip(*stretches, strict=True), strict=True):
            values = [part.values for part in parts]
            lengths = [part.lengths for part in parts if part.lengths is not None]
            self._decoder.share(values + lengths)
            batch[field.key] = (
                (torch.cat(values), _offsets(torch.cat(lengths))) if field.is_ragged else torch.cat(values)
            )
        return batch

    def _load(self, window: Window, cuts: list[int], lanes: ThreadPoolExecutor) -> tuple[list[_Loaded], list[int]]:
        # `decoded` outlives the background work: PyTorch cannot defer the freeing of memory that cuDF lent it.
        decoded = list(lanes.map(self._decode, window.pieces))
        with self._decoder.background():
            rows, device = sum(piece.stop - piece.start for piece in window.pieces), self._decoder.device
            order = None if window.seed is None else permutation(rows, window.seed, device)
            loaded = []
            for field, parts in zip(self._fields, zip(*decoded, strict=True), strict=True):
                for piece, part in zip(window.pieces, parts, strict=True):
                    _check_range(field, part.values, piece.group.part.path)
                join = functools.partial(_join_lists, cuts=cuts) if field.is_ragged else _join_rows
                loaded.append(join(window.pieces, parts, order))
        return loaded, cuts

    def _decode(self, piece: Piece) -> list[Decoded]:
        part = piece.group.part
        usage = Usage(bytes_read=piece.group.stored_bytes, decoded_bytes=piece.group.tensor_bytes)
        try:
            with piece.group.on_drive() as group:
                decoded = zip(self._fields, self._decoder.decode(group, self._fields, usage), strict=True)
            self._gauge.add(usage)
            rows = piece.group.rows
            return [each if f.width is None else Decoded(each.values.view(rows, f.width)) for f, each in decoded]
        except (OSError, RuntimeError, pa.ArrowException) as error:
            raise GdspipeError(f"{part.path}: row group {piece.group.index} cannot be read: {error}") from error
        finally:
            part.check_unchanged()


def _with_cuts(
    windows: Sequence[Window], boundary: Callable[[int], int], numbers: range
) -> Iterator[tuple[Window, list[int]]]:
    """Each window, with its rows at which a batch, or a stretch of one, begins or ends."""
    start = boundary(numbers[0])
    for window in windows:
        stop = start + window.rows
        inner = numbers[
            bisect.bisect_right(numbers, start, key=boundary) : bisect.bisect_left(numbers, stop, key=boundary)
        ]
        yield window, [window.start + row - start for row in (start, *map(boundary, inner), stop)]
        start = stop


def _check_range(field: Field, values: torch.Tensor, path: str) -> None:
    for place in field.may_wrap:
        if ((values[:, place] if field.matrix else values) < 0).any():
            raise DataError(
                f"{path}: column {field.columns[place]!r} has a value of 2**63 or more, which an int64 tensor cannot "
                "hold. Add a categorify or hash_bucket step to the pipeline."
            )


def _scatter(parts: list[torch.Tensor], order: torch.Tensor | None) -> torch.Tensor:
    """Join tensors so that row `i` lands at `order[i]`, with no unshuffled copy of the whole in between."""
    sizes = [len(part) for part in parts]
    joined = parts[0].new_empty((sum(sizes), *parts[0].shape[1:]))
    if order is None:
        for part, place in zip(parts, joined.split(sizes), strict=True):
            place.copy_(part)
    else:
        for part, places in zip(parts, order.split(sizes), strict=True):
            joined.index_copy_(0, places, part.contiguous())
    return joined


def _join_rows(pieces: Sequence[Piece], parts: Sequence[Decoded], order: torch.Tensor | None) -> _Loaded:
    rows = [part.values[piece.start : piece.stop] for piece, part in zip(pieces, parts, strict=True)]
    return _Loaded(_scatter(rows, order))


def _join_lists(
    pieces: Sequence[Piece], parts: Sequence[Decoded], order: torch.Tensor | None, cuts: list[int]
) -> _Loaded:
    items, counts = [], []
    for piece, (values, offsets) in zip(pieces, parts, strict=True):
        assert offsets is not None
        items.append(values[int(offsets[piece.start]) : int(offsets[piece.stop])])
        counts.append(offsets[piece.start : piece.stop + 1].diff())
    lengths = _scatter(counts, order)
    starts = _offsets(lengths)
    if order is not None:  # Each item moves as far as the start of its list does.
        before = torch.cat(counts)
        moves = (starts[order] - _offsets(before)[:-1]).repeat_interleave(before)
        order = moves + torch.arange(len(moves), device=moves.device)
    return _Loaded(_scatter(items, order), lengths, dict(zip(cuts, starts[cuts].tolist(), strict=True)))


def _offsets(lengths: torch.Tensor) -> torch.Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
