"""The parts that a loader's path stands for."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from gdspipe._datasets import hosted
from gdspipe._datasets.findings import refuse_damaged
from gdspipe._datasets.guard import refuse_share
from gdspipe._datasets.hosted import HostedPart
from gdspipe._errors import GdspipeError, UsageError, plain_os_errors
from gdspipe._messages import listed
from gdspipe._model import METADATA_DIR, PARTITIONS, Cache
from gdspipe._store import store
from gdspipe._types import parse_type


@dataclass(frozen=True)
class Listing:
    folder: Path
    paths: list[str]
    in_folders: pa.Schema  # the columns that the parts' Hive folders hold, if gdspipe partitioned them
    hosted: list[HostedPart]  # the same parts, if they lie on the hosts' own drives


def list_parts(folder: Path, cache: Cache) -> Listing:
    """Parts in a bucket are pinned to the versions that are there now."""
    with plain_os_errors(), store.remembering():
        found = _list_parts(folder)
        paths = [store.pinned(path, store.status(path), cache) if store.is_url(path) else path for path in found.paths]
    return replace(found, paths=paths)


def _list_parts(folder: Path) -> Listing:
    folder = store.as_path(store.resolve(folder))
    store.preload(folder)
    top = next(place for place in (folder, *folder.parents) if "=" not in place.name)
    output = next((place for place in (folder, top, top.parent) if store.is_folder(place / METADATA_DIR)), None)
    if output and not store.exists(output / "_SUCCESS"):
        raise GdspipeError(
            f"{output} is unfinished: it has no _SUCCESS, so rows may be missing. "
            "Wait for the run that is writing it, or repeat its `gdspipe ingest` command."
        )
    if output:
        refuse_damaged(output)
    types = json.loads(store.read(path)) if output and store.exists(path := output / METADATA_DIR / PARTITIONS) else {}
    if output and (below := hosted.parts_below(str(output), folder)):
        parts = [part for names, part in below if all("=" in name for name in names[:-1])]
        paths, is_in_folders = [part.path for part in parts], any(part.host for part in parts)
    else:
        entries, parts = _entries(folder), []
        deeper = [path for entry in entries if types and "=" in entry.name for path in store.visible_files(entry)]
        paths = [path for path in sorted(deeper) or map(str, entries) if path.endswith(".parquet")]
        is_in_folders = bool(deeper) or "=" in folder.name
        if paths:
            refuse_share(paths[0])
    if not paths:
        subsets = [str(entry) for entry in _entries(folder) if store.is_folder(entry)]
        way_out = f"Name one of its folders: {listed(subsets)}." if subsets else "Name the output of `gdspipe ingest`."
        raise UsageError(f"{folder} holds no .parquet file. {way_out}")
    columns = {name: parse_type(dtype) for name, dtype in types.items() if is_in_folders}
    return Listing(folder, paths, pa.schema(columns), parts)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder / name for name in store.children(folder) if name[0] not in "_.")
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}. The loader takes a folder of Parquet parts.") from error
