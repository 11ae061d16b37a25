"""Hive folders, such as `day=2024-01-01/`, as columns."""

import functools
import os
from collections.abc import Sequence
from urllib.parse import quote, unquote

import pyarrow as pa

from gdspipe._errors import GdspipeError
from gdspipe._model import ReadOptions, SourceFile
from gdspipe._text import values
from gdspipe._text.packing import unpacked_name
from gdspipe._text.values import Evidence, Rule

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAME_BYTES = 255
_PRINTED_NULLS = ("None", "nan", "NaN", "NaT", "<NA>")  # what Python programs make of a missing value
_FRACTIONS = frozenset({"1.234", "float", "long decimal", "long number", "float,", "1,234.5"})
Texts = Sequence[str | None]


def partition_of(path: str, name: str) -> tuple[tuple[str, str | None], ...]:
    """The `key=value` folders below a file's SOURCE, and those that lead straight up from it."""
    if "=" not in path:
        return ()
    folders, below = path.split(os.sep)[:-1], name.count(os.sep)
    pairs: dict[str, str | None] = {}
    for height, folder in enumerate(reversed(folders)):
        key, equals, value = folder.partition("=")
        if key and equals:
            pairs.setdefault(unquote(key), None if value == _HIVE_NULL else unquote(value))
        elif height >= below:
            break
    return tuple(reversed(pairs.items()))


def folders_of(file: SourceFile) -> tuple[tuple[str, str | None], ...]:
    """A table's folders mean nothing, since its metadata has the partitions' values."""
    return () if file.in_table else partition_of(file.path, file.name)


def folder_name(key: str, value: str | None) -> str:
    """The inverse of `partition_of`. Readers skip a name that starts with `_` or `.`, so that is escaped too."""
    if value == _HIVE_NULL:
        raise GdspipeError(f"{key!r} has the value {value}, which means null in a folder's name.\nReplace it first.")
    text = _HIVE_NULL if value is None else quote(value, safe="")
    text = _escape_first(text) if text.lower() == "null" else text  # DuckDB would read that as null.
    name = f"{_escape_first(quoted) if (quoted := quote(key, safe=''))[0] in '_.' else quoted}={text}"
    if len(name) > _MOST_NAME_BYTES:
        raise GdspipeError(
            f"{key!r} has a value that is too long for a folder's name: {value!r:.60}...\n"
            "Partition by a shorter column, such as one made by hash_bucket."
        )
    return name


def _escape_first(text: str) -> str:
    return f"%{ord(text[0]):02X}{text[1:]}"


def split_name(path: str, name: str) -> str:
    """What a split by row knows a file by: the same when it is compressed, or SOURCE is one of its Hive folders."""
    *folders, last = name.split(os.sep)
    pairs = (f"{key}={value}" for key, value in partition_of(path, name))
    return "/".join([*pairs, *(folder for folder in folders if "=" not in folder), unpacked_name(last)])


def key_name(file: SourceFile) -> str:
    """The name that the keys of a file's rows are made from."""
    return file.first_name or split_name(file.path, file.name)


def evidence(texts: Texts, options: ReadOptions) -> Evidence:
    """A folder names a thing, and a fraction is a number only if it reads back the same. So 1.1 and 1.10 stay apart."""
    allowed = values.allowed(options)
    if any(map(_is_padded_fraction, texts)):
        allowed -= _FRACTIONS
    found = values.narrow(allowed, _as_values(texts, textual=False), options)
    return found if values.first(found) not in values.UNDECIDED else values.narrow(allowed, _as_values(texts), options)


def misfits(texts: Texts, rule: Rule, options: ReadOptions) -> list[str | None]:
    """The values that a frozen or declared type cannot hold."""
    broken = values.convert(_as_values(texts, textual=values.is_text(rule.dtype)), rule, options)[1]
    flags = broken.to_pylist() if broken else [False] * len(texts)
    guessed = rule.spelling == "float"
    return [text for text, flag in zip(texts, flags, strict=True) if flag or (guessed and _is_padded_fraction(text))]


@functools.lru_cache(4096)
def folder_values(texts: tuple[str | None, ...], rule: Rule, dtype: pa.DataType, options: ReadOptions) -> pa.Array:
    return values.convert(_as_values(texts, textual=values.is_text(rule.dtype)), rule, options)[0].cast(dtype)


def _as_values(texts: Texts, *, textual: bool = True) -> pa.Array:
    return pa.array(texts if textual else [None if text in _PRINTED_NULLS else text for text in texts], pa.string())


def _is_padded_fraction(text: str | None) -> bool:
    try:
        return bool(text and not text.lstrip("+-").isdigit() and text != "NaN" and repr(float(text)) != text)
    except ValueError:
        return False
