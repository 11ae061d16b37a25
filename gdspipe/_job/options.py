"""A run's options, checked before any cluster starts."""

from __future__ import annotations

import codecs
import dataclasses
import functools
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from gdspipe import _expr, _pipeline
from gdspipe._errors import UsageError
from gdspipe._model import ReadOptions
from gdspipe._pipeline import Pipeline
from gdspipe._text import dates
from gdspipe._types import parse_type
from gdspipe._words import parse_size, suggestion

_CHOICES = {
    "engine": ("auto", "gpu", "cpu"),
    "io": ("auto", "gds", "compat"),
    "affinity": ("balanced", "strict", "off"),
    "same_path": (None, "replicas", "distinct"),
    "format": (None, "parquet", "orc", "csv", "tsv", "jsonl", "json"),
    "decimal": (None, ".", ","),
    "quoting": (None, "double", "backslash", "none", "escaped"),
    "short_rows": (None, "pad"),
    "on_error": ("fail", "quarantine"),
    "compression": ("snappy", "zstd", "lz4", "gzip", "none"),
    "new_source": (None, "more", "moved"),
    "tables": (None, "stored", "current"),
}
_TEXT, _PATH, _SWITCH = ((str,), "text"), ((str, os.PathLike), "a path"), ((bool,), "True or False")
_NAMES, _SIZE = ((str, Iterable), "a list of names"), ((str, numbers.Real), "a size such as '256MiB'")
_KINDS: dict[str, tuple[tuple[Any, ...], str]] = {
    **dict.fromkeys([*_CHOICES, "delimiter", "encoding", "date_format", "scheduler", "filter"], _TEXT),
    **dict.fromkeys(["out", "fitted", "scheduler_file"], _PATH),
    **dict.fromkeys(["header", "overwrite", "allow_empty"], _SWITCH),
    **dict.fromkeys(["columns", "names"], _NAMES),
    **dict.fromkeys(["shard_size", "gpu_memory"], _SIZE),
    "types": ((str, Iterable), "a dict such as {'C*': 'string'}"),
    "null": ((str, numbers.Real, list, tuple, set), "a list of values"),
    "workers": ((numbers.Integral,), "a whole number"),
    "max_rejects": ((str, numbers.Real), "a count, or a percentage such as '1%'"),
    "pipeline": ((str, os.PathLike, Pipeline), "a path or a gdspipe.Pipeline"),
}


@dataclass(frozen=True)
class Options:
    sources: tuple[str, ...]
    out: Path | None
    read: ReadOptions
    columns: tuple[str, ...] | None
    filter: _expr.Expression | None
    pipeline: Pipeline | None
    scheduler: str | None
    scheduler_file: str | None
    workers: int | None
    engine: str
    io: str
    gpu_memory: int | None
    affinity: Any
    same_path: str | None
    shard_size: int | None  # None: each format's default
    quarantine: bool
    max_rejects: int | float | None  # a count, or a share
    compression: str
    new_source: str | None
    overwrite: bool
    allow_empty: bool
    tables: str | None

    @functools.cached_property
    def deciding_rows(self) -> dict[str, Any]:
        """The options that a repeated command may not change, as the journal has them. Unset ones are left out."""
        found = dataclasses.asdict(self.read) | {
            "columns": self.columns,
            "filter": self.filter and self.filter.text,
        }
        found |= _pipeline.fingerprints(self.pipeline) if self.pipeline else {}
        return {name: _as_json(value) for name, value in found.items() if value is not None and value != ()}


def _as_json(value: Any) -> Any:
    return [_as_json(item) for item in value] if isinstance(value, tuple) else value


def flag(name: str) -> str:
    return "--type" if name == "types" else f"--{name.replace('_', '-')}"


def check_options(sources: Any, given: Mapping[str, Any]) -> Options:
    given = {name: value for name, value in given.items() if value is not None}
    if "type" in given:
        given["types"] = given.pop("type")
    for name, value in given.items():
        if name not in _KINDS:
            raise UsageError(f"There is no option {name!r}. {suggestion(name, _KINDS)}")
        kinds, wanted = _KINDS[name]
        if not isinstance(value, kinds) or (isinstance(value, bool | bytes) and bool not in kinds):
            raise UsageError(f"{name}= takes {wanted}, not {value!r}.")
    pipeline = _load_pipeline(given.get("pipeline"), given.get("fitted"), given.get("tables"))
    given = (_pipeline.source_options(pipeline) if pipeline else {}) | given
    given |= {"format": "jsonl"} if given.get("format") == "ndjson" else {}
    given |= {"compression": "none"} if given.get("compression") == "uncompressed" else {}
    chosen: dict[str, Any] = {name: given.get(name, choices[0]) for name, choices in _CHOICES.items()}
    for name, value in chosen.items():
        if value not in _CHOICES[name]:
            raise UsageError(f"{flag(name)} takes {' or '.join(repr(c) for c in _CHOICES[name] if c)}, not {value!r}.")
    if chosen["io"] == "gds" and chosen["engine"] == "cpu":
        raise UsageError("--io gds reads into GPU memory, so it cannot go with --engine cpu.")
    if "max_rejects" in given and chosen["on_error"] != "quarantine":
        raise UsageError("--max-rejects limits what is set aside, so it needs --on-error quarantine.")
    workers = given.get("workers")
    if workers is not None and workers < 1:
        raise UsageError(f"--workers takes a whole number above zero, not {workers!r}.")
    return Options(
        sources=_sources(sources),
        out=Path(_absolute(given["out"])) if "out" in given else None,
        read=_read_options(given, chosen),
        columns=_names(given.get("columns"), "--columns"),
        filter=_expr.parse(given["filter"]) if "filter" in given else None,
        pipeline=pipeline,
        scheduler=given.get("scheduler"),
        scheduler_file=os.fspath(given["scheduler_file"]) if "scheduler_file" in given else None,
        workers=workers and int(workers),
        gpu_memory=parse_size(given["gpu_memory"], "--gpu-memory") if "gpu_memory" in given else None,
        shard_size=parse_size(given["shard_size"], "--shard-size") if "shard_size" in given else None,
        quarantine=chosen["on_error"] == "quarantine",
        max_rejects=_limit(given.get("max_rejects")),
        overwrite=given.get("overwrite", False),
        allow_empty=given.get("allow_empty", False),
        tables=chosen["tables"],
        **{name: chosen[name] for name in ("engine", "io", "affinity", "same_path", "compression", "new_source")},
    )


def _absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(path, str) or "\0" in path:
        raise UsageError(f"{path!r} is not a path.")
    if not path:
        raise UsageError("A path is empty. Is a shell variable unset?")
    if re.match(r"[a-zA-Z][\w+.-]+://", path):
        raise UsageError(f"{path}: only files are read and written, not URLs.\nMount it, or copy it to a drive first.")
    path = os.path.expanduser(path)
    return os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path)


def _sources(sources: Any) -> tuple[str, ...]:
    found = tuple(
        dict.fromkeys(
            map(
                _absolute,
                sources if isinstance(sources, Iterable) and not isinstance(sources, str | bytes) else [sources],
            )
        )
    )
    if not found:
        raise UsageError("Name at least one SOURCE.")
    return found


def _load_pipeline(pipeline: Any, fitted: Any, tables: str | None) -> Pipeline | None:
    if pipeline is not None and fitted is not None:
        raise UsageError("Give --pipeline or --fitted, not both: a fitted folder holds its own pipeline.")
    if fitted is not None and not os.path.isdir(fitted):
        raise UsageError(f"--fitted takes the output folder of an earlier run, and {fitted} is not a folder.")
    named = pipeline if fitted is None else fitted
    return named if named is None or isinstance(named, Pipeline) else Pipeline.load(named, tables=tables)


def _names(names: str | Iterable[str] | None, option: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    found = tuple(name.strip() for name in names.split(",")) if isinstance(names, str) else tuple(map(str, names))
    if not (found and all(found)) or (option == "--names" and len(set(found)) < len(found)):
        raise UsageError(f"{option} takes distinct names with commas between them, not {names!r}.")
    return found


def _read_options(given: Mapping[str, Any], chosen: Mapping[str, Any]) -> ReadOptions:
    delimiter = given.get("delimiter", "\t" if chosen["format"] == "tsv" else None)
    if delimiter is not None:
        delimiter = {"\\t": "\t", "tab": "\t", "space": " ", "\\x01": "\1", "\\001": "\1"}.get(delimiter, delimiter)
        if not (delimiter.isascii() and 0 < len(delimiter) <= 8) or set(delimiter) & set('"\r\n\0'):
            raise UsageError(f"--delimiter takes up to 8 ASCII characters, or \\t, and not {delimiter!r}.")
    encoding = given.get("encoding")
    if encoding is not None:
        try:
            "a".encode(encoding)
            encoding = codecs.lookup(encoding).name
        except (LookupError, ValueError):
            raise UsageError(f"--encoding {encoding!r} is unknown. Try utf-8, utf-16, cp1252 or latin-1.") from None
        encoding = "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding
    if "date_format" in given:
        dates.format_pattern(given["date_format"])
    nulls = given.get("null", ())
    return ReadOptions(
        delimiter=delimiter,
        header=given.get("header"),
        names=_names(given.get("names"), "--names"),
        types=_types(given.get("types", ())),
        null=tuple(map(str, nulls if isinstance(nulls, list | tuple | set) else [nulls])),
        encoding=encoding,
        date_format=given.get("date_format"),
        **{name: chosen[name] for name in ("format", "decimal", "quoting", "short_rows")},
    )


def _types(types: Mapping[str, str | pa.DataType] | Iterable[str] | str) -> tuple[tuple[str, str], ...]:
    if isinstance(types, Mapping):
        pairs = [(str(name), "float32" if dtype == pa.float32() else str(dtype)) for name, dtype in types.items()]
    else:
        texts = [types] if isinstance(types, str) else list(map(str, types))
        matches = [re.fullmatch(r"(.+?)=([^=]+|timestamp\[.*\])", text, re.DOTALL) for text in texts]
        if None in matches:
            raise UsageError(f"--type takes COLUMN=TYPE, such as 'C*=string', not {texts[matches.index(None)]!r}.")
        pairs = [(match[1], match[2]) for match in matches if match]
    for _, name in pairs:
        parse_type(name)
    return tuple(pairs)


def _limit(limit: Any) -> int | float | None:
    if limit is None:
        return None
    if match := re.fullmatch(r"(\d+)|(\d*\.?\d+) ?%", str(limit)):
        return int(match[1]) if match[1] else float(match[2]) / 100
    raise UsageError(f"--max-rejects takes a count or a percentage, such as 100 or 1%, not {limit!r}.")
