"""Pipelines: described by users, bound to a schema, fitted, stored, and applied over `Compute`."""

from gdspipe._pipeline.fitting import fit
from gdspipe._pipeline.pipeline import (
    Pipeline,
    bind,
    files_read,
    fingerprints,
    fit_of,
    restore,
    resumed_fit,
    source_options,
    upgraded_fingerprints,
)
from gdspipe._pipeline.program import Applied, Program
from gdspipe._pipeline.runner import Runner
from gdspipe._pipeline.storage import Fit, SourceFacts

__all__ = [
    "Applied",
    "Fit",
    "Pipeline",
    "Program",
    "Runner",
    "SourceFacts",
    "bind",
    "files_read",
    "fingerprints",
    "fit",
    "fit_of",
    "restore",
    "resumed_fit",
    "source_options",
    "upgraded_fingerprints",
]
