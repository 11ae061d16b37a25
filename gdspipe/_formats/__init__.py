"""File formats: how to recognise, inspect and decode each on the host.

A columnar format is a `ColumnarFormat` that is listed here. A file that none of them claims is text.
"""

import re
from collections.abc import Mapping
from typing import Literal

from gdspipe._formats.arrow import Arrow
from gdspipe._formats.columnar import ColumnarFormat
from gdspipe._formats.orc import Orc
from gdspipe._formats.parquet import Parquet
from gdspipe._formats.signatures import JSON_SUFFIXES
from gdspipe._messages import listed
from gdspipe._model import JsonObject, Layout
from gdspipe._text.packing import unpacked_name

COLUMNAR: dict[str, type[ColumnarFormat]] = {each.name: each for each in (Parquet, Orc, Arrow)}
Name = Literal["parquet", "orc", "arrow", "csv", "tsv", "jsonl", "json"]
"""The values of `--format`."""

OLD_NAMES = {"ndjson": "jsonl"}  # A fit of format version 1 may have stored these.
DELIMITERS = {"tsv": "\t"}  # those that a format implies
COLUMNAR_SUFFIXES = {suffix: each.name for each in COLUMNAR.values() for suffix in each.suffixes}
_SUFFIXES = "|".join(suffix[1:] for suffix in (*COLUMNAR_SUFFIXES, ".csv", ".tsv", ".txt", *JSON_SUFFIXES))
_SUFFIX = re.compile(rf"(?i)(?:\.snappy)?\.(?:{_SUFFIXES})$")


def columnar(layout: Layout | None) -> type[ColumnarFormat] | None:
    """The format of such files, or None if they are text or have no layout."""
    return COLUMNAR.get(layout.format) if layout else None


def stem(name: str) -> str:
    """A file's name without the suffixes of its format and compression."""
    return _SUFFIX.sub("", unpacked_name(name))


def title(layout: Layout) -> str:
    """What to call such files in a message."""
    if layout.dialect:
        return "text with no header" if layout.dialect.header is None else "text with a header"
    return found.title if (found := columnar(layout)) else "JSON"


def describe(layout: Layout, host_columns: Mapping[str, str]) -> JsonObject:
    """What was detected, as `plan --json` gives it."""
    found: JsonObject = {"format": layout.format}
    if layout.schema is None:
        found |= {"compression": layout.compression, "encoding": layout.encoding}
    if dialect := layout.dialect:
        found |= {"delimiter": layout.separator or dialect.delimiter, "header": dialect.header is not None}
        found["quoting"] = dialect.quoting
    on_host = listed((f"column {name!r} {why}" for name, why in host_columns.items()), 3)
    return found | ({"decoded_on_host": on_host} if host_columns else {})
