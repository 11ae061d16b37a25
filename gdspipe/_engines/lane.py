"""What the engines have in common: a lane is one thread's means of reading and writing."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Protocol

from gdspipe._compute import Compute
from gdspipe._errors import DataError
from gdspipe._formats.columnar import Selection
from gdspipe._frame import Frame
from gdspipe._model import Layout, Source
from gdspipe._proof.usage import Usage
from gdspipe._text.shapes import Block, TextSchema

Batch = tuple[Frame, int, list[int]]
"""A frame, the place of the first file that it draws on, and its rows from that file and each after it."""


class DamagedFile(DataError):
    """`place` says which of the files that were read together is to blame."""

    def __init__(self, place: int, cause: DataError) -> None:
        super().__init__(*cause.args)
        self.place = place


class PlanOutdated(Exception):
    """Ends an attempt at a shard with the `Findings` that are its argument. The client gets them as a value."""


class BadData(Exception):
    """A row or file is bad, unless the shard began inside a quoted value, which only the shards before it can tell."""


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
        """Batches from files of one layout, in those files' types. Raises `DamagedFile`."""

    def open_text(self, source: Source, start: int, stop: int) -> AbstractContextManager[Window]:
        """A range of a file whose bytes can be decoded as they are stored."""

    def decode_text(
        self, chunk: Any, layout: Layout, schema: TextSchema, *, last: bool, can_read_more: bool
    ) -> tuple[Frame, Block]: ...

    def write(self, frame: Frame, file: BinaryIO, codec: str) -> None:
        """Encode a whole Parquet file into a binary file object."""
