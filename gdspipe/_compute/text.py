"""Functions of a text column and constants, in pyarrow. They define what the GPU's versions must return."""

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def _like(column: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Arrow's own LIKE takes a backslash as an escape, which SQL does not."""
    wildcards = {"%": ".*", "_": "."}
    parts = (wildcards.get(c) or (re.escape(c) if c.isascii() and c.isprintable() else c) for c in pattern)
    return pc.match_substring_regex(column, f"(?s)^{''.join(parts)}$")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "characters": pc.utf8_length,
    "bytes": pc.binary_length,
    "lower": pc.utf8_lower,
    "upper": pc.utf8_upper,
    "trim": pc.utf8_trim,
    "ltrim": pc.utf8_ltrim,
    "rtrim": pc.utf8_rtrim,
    "contains": pc.match_substring,
    "starts_with": pc.starts_with,
    "ends_with": pc.ends_with,
    "like": _like,
    "matches": pc.match_substring_regex,  # only for a pattern that has an `automata.automaton`
    "slice": pc.utf8_slice_codeunits,
    "replace": pc.replace_substring,
    "split": pc.split_pattern,
}
