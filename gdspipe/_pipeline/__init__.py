"""Pipelines: described by users, bound to a schema, fitted, stored, and applied over `Compute`."""
