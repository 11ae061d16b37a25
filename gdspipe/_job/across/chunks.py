"""Where scattered rows wait: in a lone worker's own memory while they fit, and otherwise in shared files."""

import itertools
import threading
import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._engines.lane import Lane
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame
from gdspipe._runtime.run_memory import run_memory
from gdspipe._store import store


class ChunkLost(Exception):
    """The worker that held it in memory is gone, or another has been given the task."""


class Chunk(NamedTuple):
    name: str
    is_resident: bool
    nbytes: int
    counts: np.ndarray  # the rows of each section
    labels: Sequence[Hashable] = ()  # of the sections, unless those are numbered buckets


class Slice(NamedTuple):
    """Some rows of a chunk."""

    name: str
    is_resident: bool
    start: int
    stop: int
    row_bytes: float

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def nbytes(self) -> float:
        return self.rows * self.row_bytes


class _Resident:
    """A worker's chunks, by the number of their exchange."""

    def __init__(self) -> None:
        self._lock, self._bytes = threading.Lock(), dict[int, int]()
        self._frames: dict[int, dict[str, Frame]] = {}

    def put(self, number: int, name: str, frame: Frame, size: int, budget: int) -> bool:
        with self._lock:
            if fits := sum(self._bytes.values()) + size <= budget:
                self._bytes[number] = self._bytes.get(number, 0) + size
                self._frames.setdefault(number, {})[name] = frame
            return fits

    def get(self, number: int, name: str) -> Frame:
        """Once an exchange is being read, those before it are of no use."""
        with self._lock:
            for spent in [each for each in self._frames if each < number]:
                del self._frames[spent], self._bytes[spent]
            if (frame := self._frames.get(number, {}).get(name)) is None:
                raise ChunkLost
            return frame


@dataclass(frozen=True)
class Depot:
    """That of one exchange."""

    number: int
    folder: Path
    shown_folder: Path  # in messages
    memory: tuple[str, str] | None  # the token of the worker's `RunMemory`, and that of this attempt at the job
    budget: int  # bytes in memory, of this exchange and the one before it
    file_bytes: int  # Smaller chunks are merged up to this on the host, since every share opens every file.

    def _resident(self) -> _Resident:
        assert self.memory
        return run_memory(self.memory[0]).get("chunks", self.memory[1], _Resident)

    def hold(self, frame: Frame, size: int) -> str | None:
        """Its name, if the frame can stay in memory."""
        name = uuid.uuid4().hex
        return name if self.memory and self._resident().put(self.number, name, frame, size, self.budget) else None

    def write(self, table: pa.Table) -> str:
        try:
            store.write_table(self.folder / (name := uuid.uuid4().hex), table)
        except OSError as error:
            raise GdspipeError(
                f"Cannot write the rows that are being exchanged to {self.shown_folder}: {store.cause_of(error)}.\n"
                "They need room for up to twice the decoded data. Mend that and repeat: nothing has been lost."
            ) from None
        return name

    def get(self, compute: Compute, slices: Sequence[Slice]) -> Frame:
        ranges = []
        for is_resident, run in itertools.groupby(slices, lambda each: each.is_resident):
            if is_resident:
                resident = self._resident()
                ranges += [(resident.get(self.number, each.name), each.start, each.stop) for each in run]
            else:
                table = pa.concat_tables(self._read(each) for each in run)
                ranges.append((compute.from_host(table), 0, len(table)))
        frame = compute.concat_ranges(ranges)
        compute.wait()  # A chunk is freed on the stream that made it.
        return frame

    def _read(self, rows: Slice) -> pa.Table:
        """The rows are copied, since a mapping also holds the pages around them in memory."""
        try:
            table = store.read_rows(self.folder / rows.name, rows.start, rows.rows)
        except (OSError, pa.ArrowInvalid) as error:
            problem = f"Cannot read the rows that are being exchanged in {self.shown_folder}: {error}"
            raise GdspipeError(f"{problem}.\nRepeat the command: nothing has been lost.") from None
        return pa.Table.from_batches([pa.concat_batches(table.to_batches())])


class ChunkWriter:
    """Makes the chunks of one attempt, in the order of its rows."""

    def __init__(self, depot: Depot, lane: Lane) -> None:
        self._depot, self._lane, self._chunks = depot, lane, list[Chunk]()
        self._waiting: list[tuple[pa.Table, np.ndarray]] = []  # on the host, each with the sizes of its buckets

    def add(self, frame: Frame, counts: np.ndarray, labels: Sequence[Hashable]) -> None:
        compute, usage = self._lane.compute, self._lane.usage
        usage.exchanged_bytes += (size := compute.nbytes(frame))
        compute.wait()  # Another lane may read it.
        if name := self._depot.hold(frame, size):
            self._flush()
            self._chunks.append(Chunk(name, True, size, counts, labels))
            return
        usage.spilled_bytes += size
        self._waiting.append((compute.to_host(frame), counts))
        if labels or sum(table.nbytes for table, _ in self._waiting) >= self._depot.file_bytes:
            self._flush(labels)

    def finish(self) -> list[Chunk]:
        self._flush()
        return self._chunks

    def _flush(self, labels: Sequence[Hashable] = ()) -> None:
        if not self._waiting:
            return
        (tables, counts), self._waiting = zip(*self._waiting, strict=True), []
        table = pa.concat_tables(tables)
        if len(tables) > 1:
            buckets = np.concatenate([np.repeat(np.arange(len(each), dtype=np.int16), each) for each in counts])
            table = CpuCompute().take(Frame.from_arrow(table), np.argsort(buckets, kind="stable")).to_arrow()
        self._chunks.append(
            Chunk(self._depot.write(table), False, table.nbytes, np.add.reduce(counts, dtype=np.int32), labels)
        )
