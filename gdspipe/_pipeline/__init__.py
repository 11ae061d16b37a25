"""Pipelines: described by users, bound to a schema, fitted, stored, and applied over `Compute`."""

from gdspipe._pipeline.fitting import fit
from gdspipe._pipeline.pipeline import Pipeline, bind, fingerprint, input_schema, is_fitted, restore, source_options
from gdspipe._pipeline.program import Applied, Program
from gdspipe._pipeline.runner import Position, Runner

__all__ = [
    "Applied",
    "Pipeline",
    "Position",
    "Program",
    "Runner",
    "bind",
    "fingerprint",
    "fit",
    "input_schema",
    "is_fitted",
    "restore",
    "source_options",
]
