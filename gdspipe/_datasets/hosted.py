"""An output whose parts lie on its hosts' own drives, as `--parts-dir` writes it. A manifest says where each one is."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gdspipe._errors import GdspipeError
from gdspipe._model import DRIVES, MANIFEST, METADATA_DIR, JsonObject, StrPath
from gdspipe._store import store

OWNER = "_gdspipe_owner"  # This file marks a folder of such parts, and names their output.


class HostedPart(NamedTuple):
    name: str  # the path that it would have in a plain output folder, which the pieces of a cut part share
    host: str  # "" for the empty part of a subset with no rows, which lies in the output folder
    path: str
    size: int
    rows: int

    @property
    def drive(self) -> str:
        """The folder on its host that stands for the output folder."""
        return self.path.rsplit(os.sep, self.name.count(os.sep) + 1)[0]


def manifest(parts: Iterable[HostedPart]) -> JsonObject:
    """Parts of equal name keep their order."""
    return {"version": 1, "parts": [part._asdict() for part in sorted(parts, key=lambda part: Path(part.name))]}


def read_manifest(out: StrPath) -> list[HostedPart]:
    """The parts of the last finished run, in the order of their rows. A plain output has none."""
    if not store.exists(path := os.path.join(out, METADATA_DIR, MANIFEST)):
        return []
    try:
        document = json.loads(store.read(path))
        if document["version"] != 1:
            raise GdspipeError(f"{out} was written by a newer gdspipe.\nUpgrade to read it.")
        parts = [HostedPart(**part) for part in document["parts"]]
    except (ValueError, KeyError, TypeError) as error:
        raise GdspipeError(f"{path} cannot be read: {error}.\nRepeating the ingest command writes it again.") from None
    return [part if part.host else part._replace(path=os.path.join(out, part.name)) for part in parts]


def output_around(path: StrPath) -> str | None:
    """The output that this path is, or lies in, if that has ever had parts on its hosts' drives."""
    real = store.as_path(store.resolve(path))
    above = () if METADATA_DIR in real.parts else (real, *real.parents)
    return next((str(out) for out in above if store.is_file(out / METADATA_DIR / DRIVES)), None)


def parts_below(out: str, path: StrPath) -> list[tuple[tuple[str, ...], HostedPart]]:
    """The parts that a plain output would have at or below this path, each with the names that lead to it."""
    start = Path(store.resolve(path)).relative_to(out).parts
    named = ((tuple(part.name.split(os.sep)), part) for part in read_manifest(out))
    return [(names[len(start) :], part) for names, part in named if names[: len(start)] == start]
