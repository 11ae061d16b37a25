"""What the engines have in common: a lane is one thread's means of reading and writing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from gdspipe._compute import Compute
from gdspipe._errors import DataError
from gdspipe._frame import Frame
from gdspipe._model import Layout, Source
from gdspipe._text.shapes import Block, TextSchema

Batch = tuple[Frame, int, list[int]]
"""A frame, the place of the first file that it draws on, and its rows from that file and each after it."""


class Damaged(DataError):
    def __init__(self, place: int, cause: DataError) -> None:
        super().__init__(*cause.args)
        self.place = place


class Selection(NamedTuple):
    """The row groups or stripes to read from one file."""

    source: Source
    groups: Sequence[int]


@dataclass
class Usage:
    """What one attempt at a shard did."""

    bytes_read: int = 0
    decoded_bytes: int = 0
    host_read_bytes: int = 0  # not through KvikIO
    metadata_bytes: int = 0  # an allowance for KvikIO's small reads, which are never direct
    detours: Counter[str] = field(default_factory=Counter)  # bytes that left the fast path, by reason
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by stage


class Window(Protocol):
    """The unread text of a piece."""

    def peek(self, size: int) -> tuple[Any, bool]:
        """About that many bytes, on the host or the device, and whether they are all that is left."""

    def advance(self, size: int) -> int:
        """Drop bytes, and say how many of the uncompressed file's they were."""


class Lane(Protocol):
    compute: Compute
    usage: Usage
    batch_bytes: int  # decoded
    part_bytes: int  # decoded, at which a part is written
    block_bytes: int  # of text at a time

    def read_columnar(self, run: Sequence[Selection], names: Sequence[str]) -> Iterator[Batch]:
        """Batches from files of one layout, in those files' types. Raises `Damaged` for a file that is."""

    def open_text(self, source: Source, start: int, stop: int | None) -> AbstractContextManager[Window]: ...

    def decode_text(
        self, chunk: Any, layout: Layout, schema: TextSchema, *, last: bool, patient: bool
    ) -> tuple[Frame, Block]: ...

    def write(self, frame: Frame, file: Any, codec: str) -> None:
        """Encode a whole Parquet file into a binary file object."""
