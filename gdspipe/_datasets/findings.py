"""The damage that `gdspipe verify` has found in an output. Readers refuse it, and the next ingest mends it."""

import json
from collections.abc import Iterable
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._messages import listed
from gdspipe._model import METADATA_DIR, StrPath
from gdspipe._store import store


def findings_path(out: StrPath) -> Path:
    return store.as_path(out) / METADATA_DIR / "damaged.json"


def keep_findings(out: StrPath, names: Iterable[str]) -> None:
    """`names` are those of the parts, from the output folder."""
    if parts := sorted(set(names)):
        store.replace(findings_path(out), json.dumps({"version": 1, "parts": parts}).encode() + b"\n")
    elif store.exists(findings_path(out)):
        store.delete(findings_path(out))


def read_findings(out: StrPath) -> set[str]:
    if not store.exists(path := findings_path(out)):
        return set()
    try:
        return set(json.loads(store.read(path))["parts"])
    except (ValueError, KeyError, TypeError) as error:
        raise GdspipeError(f"{path} cannot be read: {error}.\nRun `gdspipe verify` again.") from None


def refuse_damaged(out: StrPath) -> None:
    if names := read_findings(out):
        raise GdspipeError(
            f"`gdspipe verify` has found damaged parts in {out}: {listed(sorted(names), 3)}.\nRepeat its ingest "
            f"command, or restore them and verify again. To read it as it is, delete {findings_path(out)}."
        )
