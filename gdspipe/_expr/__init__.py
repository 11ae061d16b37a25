"""SQL expressions with DuckDB's meaning: parsed by sqlglot, typed against a schema, run over `Compute`."""

from gdspipe._expr.expression import Bound, Expression, parse
from gdspipe._expr.pruning import Stats

__all__ = ["Bound", "Expression", "Stats", "parse"]
