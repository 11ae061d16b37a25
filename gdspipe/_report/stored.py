"""What an output folder keeps of its last finished run."""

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


def documents(report: JsonObject, spans: Sequence[Any], hosts: Mapping[str, Host]) -> JsonObject:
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
            raise GdspipeError(f"{folder} has no {name}.\nRepeat the ingest command, and let it finish.") from None
        raise GdspipeError(f"{folder} is no output folder of gdspipe.\nName the --out of an ingest.") from None
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
    if not isinstance(document, dict) or "version" not in document:
        raise damaged(path, "it has no version")
    if document["version"] != 1:
        raise GdspipeError(f"{path} has version {document['version']}, and this gdspipe reads 1.\nUpgrade gdspipe.")
    return document


def damaged(path: Path, cause: object) -> GdspipeError:
    return GdspipeError(f"{path} cannot be read: {cause}.\nRepeating the ingest command writes it again.")
