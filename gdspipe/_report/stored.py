"""What an output folder keeps of the last finished run that did any work."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.tree import Tree

from gdspipe._errors import GdspipeError
from gdspipe._model import METADATA_DIR, JsonObject
from gdspipe._store import store
from gdspipe._topology import Host
from gdspipe._topology.view import host_tree


def documents(out: Path, report: JsonObject, spans: Sequence[Any], hosts: Mapping[str, Host]) -> JsonObject:
    """None for a repeat that had nothing to do, so that the real run's figures and its proof of the I/O path stay."""
    if not (spans or report.get("bytes_moved")):
        with contextlib.suppress(GdspipeError):
            kept, _ = load(out, "report.json"), load(out, "timeline.json")
            if all(
                kept.get(key) == report.get(key)
                for key in ("files", "shards", "rows_read", "rows_by_host", "snapshots")
            ):
                return {}
    trees = [_branch(host_tree(host)) | {"label": name} for name, host in sorted(hosts.items())]
    return {"report.json": report, "timeline.json": {"version": 1, "shards": spans, "hosts": trees}}


def _branch(tree: Tree) -> JsonObject:
    return {"label": str(tree.label), "children": [_branch(child) for child in tree.children]}


def load(folder: Path, name: str) -> JsonObject:
    path = folder / METADATA_DIR / name
    try:
        document = json.loads(store.read(path))
    except (FileNotFoundError, NotADirectoryError):
        if store.is_folder(path.parent):
            raise GdspipeError(
                f"{folder} has no {name}, since no run has finished.\n`gdspipe report --history` says how they ended."
            ) from None
        raise no_output(folder) from None
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
    if not isinstance(document, dict) or "version" not in document:
        raise damaged(path, "it has no version")
    if document["version"] != 1:
        raise GdspipeError(f"{path} has version {document['version']}, and this gdspipe reads 1.\nUpgrade gdspipe.")
    return document


def no_output(folder: Path) -> GdspipeError:
    return GdspipeError(f"{folder} is no output folder of gdspipe.\nName the --out of an ingest.")


def damaged(path: Path, cause: object) -> GdspipeError:
    return GdspipeError(f"{path} cannot be read: {cause}.\nRepeating the ingest command writes it again.")
