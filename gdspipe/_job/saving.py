"""Store a fit by itself, outside any output folder."""

import uuid
from pathlib import Path

from gdspipe._errors import UsageError
from gdspipe._model import StrPath
from gdspipe._pipeline.checksums import add_checksums
from gdspipe._pipeline.program import Program
from gdspipe._store import store


def free_folder(path: StrPath) -> Path:
    """A model may depend on the fit that is there, so nothing is ever replaced."""
    folder = store.as_path(store.resolve(store.folder(path)))
    if store.exists(folder) and not (store.is_folder(folder) and not store.children(folder)):
        raise UsageError(f"{path} exists, and a fit is stored only in a new or empty folder.\nChoose another.")
    return folder


def save_fit(program: Program, folder: Path) -> None:
    """The folder appears whole or not at all."""
    assert program.fit
    staged = folder.with_name(f".{folder.name}-{uuid.uuid4().hex}")
    try:
        with store.writing(folder):
            store.make_folder(staged)
            program.fit.copied(staged).write_manifest(program.definition.as_data())
            add_checksums(staged)
            store.sync(staged)
            store.publish(staged, folder)
            store.sync(folder.parent)
    finally:
        store.delete_folder(staged)
