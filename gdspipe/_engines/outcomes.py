"""The ways that reading a shard can end other than with its rows. Each is raised on a worker and sent as a value."""

from __future__ import annotations

from gdspipe._model import SourceFile
from gdspipe._text.shapes import Shapes


class Widen(Exception):
    """Text outgrew its sampled types. The shard was read to its end, so this is all the evidence that it holds."""

    def __init__(self, shapes: dict[str, Shapes]) -> None:
        super().__init__(shapes)
        self.shapes = shapes


class Amend(Exception):
    """Files must be read again in another way. A pack names all such files at once, so that one new plan serves."""

    def __init__(self, files: dict[int, SourceFile]) -> None:
        super().__init__(files)
        self.files = files


class BadData(Exception):
    """A row or file is bad, unless the shard began inside a quoted value, which only the shards before it can tell."""
