"""Get tabular data from NVMe onto GPUs before training, and prove how the bytes travelled.

Names load on first use, so that the command line starts quickly and a server that only transforms loads no Dask.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._version import VERSION as __version__

if TYPE_CHECKING:
    from gdspipe._api import ingest, read
    from gdspipe._pipeline import Pipeline

__all__ = ["GdspipeError", "Pipeline", "UsageError", "__version__", "ingest", "read"]
_HOMES = {"ingest": "_api", "read": "_api", "Pipeline": "_pipeline"}


def __getattr__(name: str) -> Any:
    if name in ("ops", "torch"):
        return importlib.import_module(f"gdspipe.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"gdspipe.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gdspipe' has no attribute {name!r}")
