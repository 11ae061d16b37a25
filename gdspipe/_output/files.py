"""One part as a file: what the journal records of it, and whether it is still that."""

import os
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa

from gdspipe._errors import GdspipeError
from gdspipe._formats.parquet.host import open_parquet
from gdspipe._journal import Output
from gdspipe._model import StrPath
from gdspipe._store import store


def written(part: Output, file: BinaryIO) -> Output:
    """The part as it now lies in this new file, which is on its host's drive or else in a staging folder."""
    staged = file.name if part.host else os.path.join(*file.name.split(os.sep)[-3:])
    return replace(part, staged=staged, size=file.tell(), checksum=store.checksum_so_far(file))


def fault_of(part: Output, path: StrPath) -> str | None:
    """What is wrong with the file of this part. One that has no checksum is decoded, which finds some faults only."""
    try:
        if (size := store.status(path).st_size) != part.size:
            return f"it has {size:,} bytes, and was written with {part.size:,}"
        if part.checksum:
            return None if store.checksum(path) == part.checksum else "its checksum has changed"
        with open_parquet(path) as file:
            rows = sum(map(len, file.iter_batches()))
        return None if rows == part.rows else f"it has {rows:,} rows, and was written with {part.rows:,}"
    except (FileNotFoundError, NotADirectoryError):
        return "it is missing"
    except PermissionError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        return f"it cannot be read: {' '.join(str(error).split())[:200]}"


def read_intact(part: Output, path: StrPath) -> pa.Table:
    """The rows of a part that is to be rewritten. Damage must not pass into a new part, with a sound checksum."""
    if fault := fault_of(part, path):
        raise damaged(part, path, fault)
    with open_parquet(path) as file:
        return file.read()


def damaged(part: Output, path: StrPath, fault: str) -> GdspipeError:
    where = f"{path} on {part.host}" if part.host else path
    return GdspipeError(f"{where} is damaged: {fault}.\nDelete it and repeat the command, to rebuild it.")
