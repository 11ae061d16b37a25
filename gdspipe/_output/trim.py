"""Keep the rows of deleted files when a file that shared their pack has changed, and the pack must go."""

from __future__ import annotations

import itertools
import uuid

import numpy as np
import pyarrow.parquet as pq

from gdspipe._errors import GdspipeError
from gdspipe._model import Shard
from gdspipe._output.folder import Folder, part_name, rejects_name
from gdspipe._output.journal import Commit, Output
from gdspipe._output.journal_file import writing
from gdspipe._stored import sync


def trimmed(folder: Folder, old: Shard, new: Shard, codec: str, *, in_order: bool) -> Commit:
    """Stage the rows of `new`'s pieces, which are some of `old`'s, from the parts that `old` wrote.

    That takes a pipeline that keeps its rows `in_order`, which a Map need not.
    """
    commit, files = folder.journal.commits[old.id], folder.journal.files
    if commit.written is None or not in_order:
        raise GdspipeError(
            f"{files[new.pieces[0].file].path} is gone, and its rows are mixed into one part with those of a file "
            "that has changed.\nPut it back, or start afresh with --overwrite. Nothing has been lost."
        )
    keep = np.isin([piece.file for piece in old.pieces], [piece.file for piece in new.pieces])
    masks = {subset: np.repeat(keep, counts) for subset, counts in commit.written.items()}
    outputs: list[Output] = []
    for output in commit.outputs:
        staged, path = (
            folder.staging / f"{uuid.uuid4().hex}.tmp",
            folder.place(output, held=old.id in folder.journal.held),
        )
        with writing(folder.path):
            if output.subset is None:  # users may clear rejects away once they have read them
                every = path.read_bytes().splitlines(keepends=True) if path.exists() else []
                lines = list(itertools.compress(every, np.repeat(keep, commit.rejected)))
                staged.write_bytes(b"".join(lines))
                name, rows = rejects_name(new.ordinal), len(lines)
            else:
                mask, masks[output.subset] = np.split(masks[output.subset], [output.rows])
                pq.write_table(pq.ParquetFile(path).read().filter(mask), staged, compression=codec)
                number = sum(other.subset == output.subset for other in outputs)
                name, rows = part_name(new.ordinal, number, output.subset), int(mask.sum())
            sync(staged)
        if rows:
            outputs.append(
                Output(name, str(staged.relative_to(folder.books)), staged.stat().st_size, output.subset, rows)
            )

    sync(folder.staging)

    def kept(counts: list[int]) -> list[int]:
        return np.array(counts)[keep].tolist()

    written = {subset: kept(counts) for subset, counts in commit.written.items()}
    totals = {subset: sum(counts) for subset, counts in written.items()}
    return Commit(new.id, outputs, kept(commit.read), kept(commit.rejected), written, totals, {})
