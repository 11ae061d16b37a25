"""Keep the rows of deleted files when a file that shared their pack has changed, and the pack must go."""

import itertools
import uuid

import numpy as np

from gdspipe._formats.parquet.host import open_parquet, write_parquet
from gdspipe._journal import Commit, Output
from gdspipe._model import Shard
from gdspipe._output.folder import Folder, part_name, rejects_name
from gdspipe._store import store


def trimmed(folder: Folder, old: Shard, new: Shard, codec: str) -> Commit:
    """Stage the rows of `new`'s pieces, which are some of `old`'s, from the parts that `old` wrote."""
    commit = folder.journal.commits[old.id]
    assert commit.written is not None
    keep = np.isin([piece.file for piece in old.pieces], [piece.file for piece in new.pieces])
    masks = {subset: np.repeat(keep, counts) for subset, counts in commit.written.items()}
    outputs: list[Output] = []
    for output in commit.outputs:
        path = folder.place(output, held=old.id in folder.journal.held)
        staged = folder.staging / f"{uuid.uuid4().hex}.tmp"
        with store.writing(folder.path), store.create(staged) as file:
            if output.subset is None:  # Users may delete rejects once they have read them.
                every = store.read(path).splitlines(keepends=True) if store.exists(path) else []
                lines = list(itertools.compress(every, np.repeat(keep, commit.rejected)))
                file.writelines(lines)
                name, rows = rejects_name(new.ordinal), len(lines)
            else:
                mask, masks[output.subset] = np.split(masks[output.subset], [output.rows])
                with open_parquet(path) as part:
                    write_parquet(part.read().filter(mask), file, codec)
                number = sum(other.subset == output.subset for other in outputs)
                name, rows = part_name(new.ordinal, number, output.subset), int(mask.sum())
            if rows:
                relative = str(staged.relative_to(folder.metadata_dir))
                outputs.append(Output(name, relative, file.tell(), output.subset, rows))
    store.sync(folder.staging)

    def kept(counts: list[int]) -> list[int]:
        return np.array(counts)[keep].tolist()

    written = {subset: kept(counts) for subset, counts in commit.written.items()}
    totals = {subset: sum(counts) for subset, counts in written.items()}
    return Commit(new.id, outputs, kept(commit.read), kept(commit.rejected), written, totals, {})
