"""Keep the rows of deleted files when a file that shared their pack has changed, and the pack must go."""

import itertools
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdspipe._formats.parquet.host import write_parquet
from gdspipe._journal import Commit, Output
from gdspipe._model import Shard, part_name
from gdspipe._output.files import read_intact, written
from gdspipe._output.folder import Folder, rejects_name
from gdspipe._store import store


def trimmed(
    folder: Folder, old: Shard, new: Shard, codec: str, on_host: Callable[[Output, np.ndarray], Output]
) -> Commit:
    """Stage the rows of `new`'s pieces, which are some of `old`'s, from the parts that `old` wrote.

    `on_host` makes a new hosted part, of the rows of an old one that a mask picks.
    """
    commit = folder.journal.commits[old.id]
    assert commit.written is not None
    keep = np.isin([piece.file for piece in old.pieces], [piece.file for piece in new.pieces])
    masks = {subset: np.repeat(keep, counts) for subset, counts in commit.written.items()}
    outputs: list[Output] = []
    for output in commit.outputs:
        if output.subset is None:
            name, mask = rejects_name(new.ordinal), np.repeat(keep, commit.rejected)
        else:
            mask, masks[output.subset] = np.split(masks[output.subset], [output.rows])
            name = part_name(new.ordinal, sum(other.subset == output.subset for other in outputs), output.subset)
        if mask.any() and output.host:
            outputs.append(on_host(replace(output, name=name), mask))
        elif mask.any():
            path = folder.place(output, held=old.id in folder.journal.held)
            outputs += _staged(folder, path, replace(output, name=name), mask, codec)
    store.sync(folder.staging)

    def kept(counts: list[int]) -> list[int]:
        return np.array(counts)[keep].tolist()

    by_piece = {subset: kept(counts) for subset, counts in commit.written.items()}
    totals = {subset: sum(counts) for subset, counts in by_piece.items()}
    return Commit(new.id, outputs, kept(commit.read), kept(commit.rejected), by_piece, totals, {})


def _staged(folder: Folder, path: Path, output: Output, mask: np.ndarray, codec: str) -> list[Output]:
    if output.subset is None and not store.exists(path):  # Users may delete rejects once they have read them.
        return []
    with store.writing(folder.path), store.create(folder.staging / f"{uuid.uuid4().hex}.tmp") as file:
        if output.subset is None:
            file.writelines(itertools.compress(store.read(path).splitlines(keepends=True), mask))
        else:
            write_parquet(read_intact(output, path).filter(mask), file, codec)
        return [written(replace(output, rows=int(mask.sum())), file)]
