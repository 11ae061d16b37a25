"""The checksums of a stored fit. They lie in its folder, so that they go wherever it is copied."""

import json
import os
from pathlib import Path

from gdspipe._store import store

CHECKSUMS = "checksums.json"


def add_checksums(folder: Path) -> None:
    if not store.exists(folder / CHECKSUMS):
        files = sorted([*store.matches(folder, "*.arrow"), *store.matches(folder, "*.json")])
        sums = {os.path.basename(path): store.checksum(path) for path in files}
        store.replace(folder / CHECKSUMS, json.dumps(sums, separators=(",", ":")).encode())


def changed_files(folder: Path) -> dict[str, str] | None:
    """What is wrong with each file that is not as it was stored. None for a fit that has no checksums."""
    if not store.exists(folder / CHECKSUMS):
        return None
    try:
        sums = dict(json.loads(store.read(folder / CHECKSUMS)))
    except (ValueError, TypeError):
        return {CHECKSUMS: "it is not valid JSON"}
    missing = {name: "it is missing" for name in sums if name not in store.children(folder)}
    changed = (name for name in sums if name not in missing and store.checksum(folder / name) != sums[name])
    return missing | dict.fromkeys(changed, "its checksum has changed")
