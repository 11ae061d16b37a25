"""A run's progress in a Jupyter notebook."""

import contextlib
import html
import sys
from collections.abc import Iterator
from typing import Any

from gdspipe._report.watch import Progress, Watcher


class _NotebookWatcher(Watcher):
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def progress(self, progress: Progress) -> None:
        bar = f'<progress value="{progress.fraction:.3f}"></progress> {html.escape(progress.line)}'
        self._handle.update({"text/html": bar, "text/plain": progress.line}, raw=True)


@contextlib.contextmanager
def watching() -> Iterator[Watcher]:
    """The watcher of a run that Python code has started. In a notebook it shows a bar, which goes when the run ends."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield Watcher()
        return
    nothing = {"text/html": "", "text/plain": ""}
    handle = ipython.display.display(nothing, raw=True, display_id=True)
    try:
        yield _NotebookWatcher(handle)
    finally:
        handle.update(nothing, raw=True)
