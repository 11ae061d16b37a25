"""Lanes take turns at a long run of quick system calls, such as a `stat` of each file of a pack."""

import contextlib
import threading
from collections.abc import Iterator

_PATIENCE_SECONDS = 0.02  # A turn that takes longer is waiting for a disk or a server, and such waits should overlap.
_turn = threading.Lock()


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    """Each call lets go of the GIL. Getting it back from other lanes takes several times as long as the call."""
    has_turn = _turn.acquire(timeout=_PATIENCE_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            _turn.release()
