"""Get tabular data from NVMe onto GPUs before training, and prove how the bytes travelled.

Names load on first use, so that the command line starts quickly and a server that only transforms loads no Dask.
"""

import importlib
from typing import TYPE_CHECKING

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._version import VERSION as __version__

if TYPE_CHECKING:
    from gdspipe import ops
    from gdspipe import torch as torch
    from gdspipe._api.functions import head, ingest, profile, read
    from gdspipe._api.pipeline import Pipeline
    from gdspipe._profile.view import Profile
    from gdspipe._report.report import Report

__all__ = ["GdspipeError", "Pipeline", "Profile", "Report", "UsageError", "__version__", "ops"]
__all__ += ["head", "ingest", "profile", "read"]
_MODULES = dict.fromkeys(("head", "ingest", "profile", "read"), "_api.functions")
_MODULES |= {"Pipeline": "_api.pipeline", "Profile": "_profile.view", "Report": "_report.report"}


def __dir__() -> list[str]:
    return list(__all__)  # `torch` is left out, since an editor that looked at it would import PyTorch.


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in ("ops", "torch"):
            return importlib.import_module(f"gdspipe.{name}")
        if name in _MODULES:
            return getattr(importlib.import_module(f"gdspipe.{_MODULES[name]}"), name)
        raise AttributeError(f"module 'gdspipe' has no attribute {name!r}")
