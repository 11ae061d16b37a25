"""A folder for the scratch files of a run that has no output folder."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._store import store
from gdspipe._store.log import locked

_PREFIX = "gdspipe-scratch-"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is locked while in use, so that a later run can tell the folder of one that was killed, and delete it."""
    for marker in map(Path, store.matches(tempfile.gettempdir(), f"{_PREFIX}*/locked")):
        with contextlib.suppress(GdspipeError):
            if not store.is_link(marker.parent):
                with locked(marker, marker.parent):
                    store.delete_folder(marker.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name,
        locked(Path(name, "new"), Path(name)),
    ):
        store.publish(Path(name, "new"), Path(name, "locked"))
        yield Path(name)
