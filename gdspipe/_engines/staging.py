"""Bring the bytes of remote files to this host's drive a little ahead of the lane, which reads them as local files."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

from gdspipe._engines.lane import Batch, DamagedFile, Lane, Window
from gdspipe._errors import DataError
from gdspipe._formats.columnar import ColumnarFormat, Selection
from gdspipe._model import Source
from gdspipe._store import cache
from gdspipe._store.remote_file import RemoteFile
from gdspipe._store.urls import Remote

_STEPS_A_CACHE = 32  # Each lane holds two steps.
_FILES_A_STEP = {"cpu": 16, "gpu": 128}  # Each is open, and a GPU worker may open more.


def _at(source: Source, path: str) -> Source:
    return source._replace(file=source.file._replace(path=path))


def read_columnar(
    lane: Lane, stored: type[ColumnarFormat], run: Sequence[Selection], names: Sequence[str]
) -> Iterator[Batch]:
    """As `Lane.read_columnar`, for files that may be remote."""
    if not isinstance(url := run[0].source.file.path, Remote) or not url.cache:
        yield from lane.read_columnar(run, names)
        return
    on_gpu = lane.compute.engine == "gpu" and not set(names) <= dict(run[0].source.layout.host_columns).keys()
    size = min(lane.batch_bytes // 2, cache.limit_of(url.cache) // _STEPS_A_CACHE)
    steps = list(_steps(run, size, _FILES_A_STEP[lane.compute.engine]))
    wanted: list[cache.Wanted] = []
    for first, step in steps:
        ranges = [_ranges(stored, selection, names, place) for place, selection in enumerate(step, first)]
        if None in ranges and not on_gpu:  # The host's readers then download what they ask for.
            yield from lane.read_columnar(run, names)
            return
        files = (selection.source.file for selection in step)
        wanted.append(
            [
                (cast(Remote, f.path), [(0, f.size)] if own is None else own)
                for f, own in zip(files, ranges, strict=True)
            ]
        )
    with contextlib.closing(cache.staged(wanted)) as copies:
        for (first, step), paths in zip(steps, copies, strict=True):
            local = [each._replace(source=_at(each.source, path)) for each, path in zip(step, paths, strict=True)]
            try:
                for frame, place, rows in lane.read_columnar(local, names):
                    yield frame, first + place, rows
                    del frame
            except DamagedFile as damaged:
                raise DamagedFile(first + damaged.place, damaged) from None


def _ranges(stored: type[ColumnarFormat], selection: Selection, names: Sequence[str], place: int) -> Any:
    try:
        return stored.byte_ranges(selection, names) if selection.groups else []
    except DataError as error:
        raise DamagedFile(place, error) from None


def _steps(run: Sequence[Selection], size: int, most_files: int) -> Iterator[tuple[int, list[Selection]]]:
    """Runs of row groups of about that many bytes, each with the place of its first file."""
    first, step, filled = 0, list[Selection](), 0.0
    for place, selection in enumerate(run):
        groups = selection.source.contents.groups
        share = selection.stored_bytes / max(1, sum(groups[group].stored_bytes for group in selection.groups))
        taken: list[int] = []
        for group in selection.groups:
            needed = share * groups[group].stored_bytes
            if filled and (filled + needed > size or len(step) >= most_files):
                yield first, [*step, *[selection._replace(groups=taken)] * bool(taken)]
                first, step, filled, taken = place, [], 0.0, []
            taken.append(group)
            filled += needed or 1
        step.append(selection._replace(groups=taken))
        if len(step) >= most_files:
            yield first, step
            first, step, filled = place + 1, [], 0.0
    if step:
        yield first, step


class _StagedWindow:
    def __init__(self, file: RemoteFile, window: Window, start: int, stop: int) -> None:
        self._file, self._window, self._position, self._stop = file, window, start, stop

    def peek(self, size: int) -> tuple[Any, bool]:
        """A window may give half as much again, if that is all that is left."""
        self._file.hold(self._position, min(self._position + size + size // 2, self._stop))
        return self._window.peek(size)

    def advance(self, size: int) -> int:
        self._position += size
        return self._window.advance(size)


@contextlib.contextmanager
def open_text(lane: Lane, source: Source, start: int, stop: int) -> Iterator[Window]:
    """As `Lane.open_text`, for a file that may be remote."""
    if not isinstance(source.file.path, Remote):
        with lane.open_text(source, start, stop) as window:
            yield window
        return
    with (
        RemoteFile(source.file.path, stop=stop) as file,
        lane.open_text(_at(source, file.local_path), start, stop) as window,
    ):
        yield _StagedWindow(file, window, start, stop)
