"""The options of every job, as Python keywords. These annotations also check the values at run time."""

import numbers
import os
import typing
from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

import pyarrow as pa

from gdspipe import _formats
from gdspipe._errors import UsageError
from gdspipe._messages import suggestion
from gdspipe._model import StrPath
from gdspipe._placement import Affinity

Sources = StrPath | Iterable[StrPath]


class SourceOptions(TypedDict, total=False):
    """The options that concern reading. Each is the command's flag of the same name, and None leaves it unset."""

    columns: str | Iterable[str] | None
    filter: str | None
    allow_empty: bool | None
    format: _formats.Name | None
    delimiter: str | None
    header: bool | None
    names: str | Iterable[str] | None
    types: str | Mapping[str, str | pa.DataType] | Iterable[str] | None
    null: str | float | Iterable[str | float] | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    date_format: str | None
    quoting: Literal["double", "backslash", "none", "escaped"] | None
    short_rows: Literal["pad"] | None
    on_error: Literal["fail", "quarantine"] | None
    max_rejects: int | str | None
    workers: int | None
    engine: Literal["auto", "gpu", "cpu"] | None
    io: Literal["auto", "gds", "compat"] | None
    affinity: Affinity | None
    same_path: Literal["replicas", "distinct"] | None
    shard_size: str | float | None
    gpu_memory: str | float | None
    cache_dir: StrPath | None
    cache_size: str | float | None
    snapshot: int | None


class ClusterOptions(SourceOptions, total=False):
    """Those of `head` and `profile`, which may connect to a cluster."""

    scheduler: str | None
    scheduler_file: StrPath | None


class PipelineOptions(SourceOptions, total=False):
    """Those of `read`, which may apply a fitted pipeline."""

    fitted: StrPath | None
    score: bool | None
    history: str | os.PathLike[str] | Iterable[StrPath] | None
    tables: Literal["stored", "current"] | None


class IngestOptions(PipelineOptions, ClusterOptions, total=False):
    """All the options of `ingest`."""

    compression: Literal["snappy", "zstd", "lz4", "gzip", "none"] | None
    partition_by: str | Iterable[str] | None
    rows_per_file: int | None
    parts_dir: str | os.PathLike[str] | Iterable[StrPath] | None
    new_source: Literal["more", "moved"] | None
    new_columns: Literal["fail", "ignore", "add"] | None
    overwrite: bool | None


_HINTS = typing.get_type_hints(IngestOptions)
_KINDS: dict[object, tuple[type, str]] = {  # for each type in an annotation, what it accepts and what to call it
    str: (str, "text"),
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    os.PathLike: (os.PathLike, "a path"),
    Iterable: (Iterable, "a list"),
    Mapping: (Mapping, "a dict"),
}


def flag(name: str) -> str:
    return "--type" if name == "types" else f"--{name.replace('_', '-')}"


def check_keyword(name: str, value: object) -> None:
    if name not in _HINTS:
        raise UsageError(f"There is no option {name!r}. {suggestion(name, _HINTS)}")
    *members, _none = typing.get_args(_HINTS[name])
    if typing.get_origin(members[0]) is Literal:
        choices = typing.get_args(members[0])
        if not isinstance(value, str) or value not in choices:
            raise UsageError(f"{flag(name)} takes {' or '.join(map(repr, choices))}, not {value!r}.")
        return
    kinds, words = zip(*(_KINDS[typing.get_origin(member) or member] for member in members), strict=True)
    if not isinstance(value, kinds) or (isinstance(value, bool | bytes) and bool not in kinds):
        raise UsageError(f"{name}= takes {' or '.join(words)}, not {value!r}.")
