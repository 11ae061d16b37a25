"""Check a run's options, before any cluster starts."""

import codecs
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa

from gdspipe import _expr, _formats
from gdspipe._errors import UsageError
from gdspipe._job.keywords import Sources, check_keyword, flag
from gdspipe._job.pipelines import load_pipeline
from gdspipe._messages import parse_size
from gdspipe._model import JsonObject, ReadOptions, StrPath
from gdspipe._pipeline.spec import Spec
from gdspipe._plan.options import Options
from gdspipe._store import store
from gdspipe._store.cache import cache_of
from gdspipe._store.urls import Remote, selectors
from gdspipe._text import dates
from gdspipe._types import parse_type

_AS_GIVEN = {"scheduler", "engine", "io", "affinity", "same_path", "allow_empty", "tables"}
_AS_GIVEN |= {"compression", "new_source", "new_columns", "overwrite"}
_DELIMITERS = {"\\t": "\t", "tab": "\t", "space": " ", "\\x01": "\1", "\\001": "\1"}  # those that are hard to type


def check_options(
    sources: Sources, keywords: Mapping[str, object], out: StrPath | None = None, pipeline: Spec | StrPath | None = None
) -> Options:
    given: JsonObject = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        check_keyword(name, value)
    spec = _pipeline(pipeline, given.get("fitted"), given.get("tables"))
    if given.get("score"):
        if not (spec and spec.fit):
            raise UsageError("--score applies a pipeline that is fitted already, so it needs --fitted.")
        spec = spec.for_scoring()
    if spec:
        stored = spec.source_options
        if spec.fit and stored.get("format") in _formats.OLD_NAMES:
            stored["format"] = _formats.OLD_NAMES[stored["format"]]
        for name in stored.keys() - given.keys():
            check_keyword(name, given.setdefault(name, stored[name]))
    if given.get("io") == "gds" and given.get("engine") == "cpu":
        raise UsageError("--io gds reads into GPU memory, so it cannot go with --engine cpu.")
    if "max_rejects" in given and given.get("on_error") != "quarantine":
        raise UsageError("--max-rejects limits what is set aside, so it needs --on-error quarantine.")
    for name in ("workers", "rows_per_file"):
        if given.get(name, 1) < 1:
            raise UsageError(f"{flag(name)} takes a whole number above zero, not {given[name]!r}.")
    if out is None and (layout := sorted(given.keys() & {"partition_by", "rows_per_file", "parts_dir"})):
        raise UsageError(f"{flag(layout[0])} lays out the parts, so it needs --out.")
    if not (paths := source_paths(sources)):
        raise UsageError("Name at least one SOURCE.")
    if "snapshot" in given and len(paths) > 1:
        raise UsageError("--snapshot is a version of one table, so it takes one SOURCE.")
    history = source_paths(given.get("history", ()))
    if bool(history) != bool(spec and spec.definition.scoring and spec.has_window):
        raise UsageError(
            "--history gives past rows to a pipeline's windows, so it needs --score and a pipeline that has one."
            if history
            else "This pipeline has a window, so --score needs past rows.\nName them with --history SOURCE."
        )
    return Options(
        sources=paths,
        history=history,
        parts_dirs=_parts_dirs(given["parts_dir"], out) if out is not None and "parts_dir" in given else (),
        partition_by=_names(given.get("partition_by"), "--partition-by") or (),
        rows_per_file=int(given["rows_per_file"]) if "rows_per_file" in given else None,
        out=None if out is None else store.folder(out),
        cache=cache_of(given.get("cache_dir"), given.get("cache_size")),
        snapshot=int(given["snapshot"]) if "snapshot" in given else None,
        read=_read_options(given),
        columns=_names(given.get("columns"), "--columns"),
        filter=_expr.parse(given["filter"]) if "filter" in given else None,
        pipeline=spec,
        scheduler_file=os.fspath(given["scheduler_file"]) if "scheduler_file" in given else None,
        workers=int(given["workers"]) if "workers" in given else None,
        gpu_memory=parse_size(given["gpu_memory"], "--gpu-memory") if "gpu_memory" in given else None,
        shard_size=parse_size(given["shard_size"], "--shard-size") if "shard_size" in given else None,
        quarantine=given.get("on_error") == "quarantine",
        max_rejects=_limit(given.get("max_rejects")),
        **{name: given[name] for name in _AS_GIVEN if name in given},
    )


def source_paths(sources: Sources) -> tuple[str, ...]:
    paths = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str | bytes) else [sources]
    found: dict[str, str] = {}
    for path in map(store.absolute, paths):
        first = found.setdefault(path, path)
        if isinstance(path, Remote) and isinstance(first, Remote) and selectors(path) != selectors(first):
            raise UsageError(f"Several sources are {path}, and differ only in their queries.\nDownload them first.")
    return tuple(found.values())


def _parts_dirs(given: Sources, out: StrPath) -> tuple[str, ...]:
    if not (folders := source_paths(given)):
        raise UsageError("parts_dir= takes a folder, or a list of at least one.")
    for folder in folders:
        if store.is_url(folder):
            raise UsageError("--parts-dir takes a folder on each host's own drive, not a URL.")
        if Path(store.resolve(folder)).is_relative_to(store.resolve(store.absolute(out))):
            raise UsageError(f"--parts-dir {folder} lies in --out.\nName a folder on each host's own drive.")
    return folders


def _pipeline(pipeline: Spec | StrPath | None, fitted: StrPath | None, tables: str | None) -> Spec | None:
    if not isinstance(pipeline, Spec | str | os.PathLike | None):
        raise UsageError(f"pipeline= takes a path or a gdspipe.Pipeline, not {pipeline!r}.")
    if pipeline is not None and fitted is not None:
        raise UsageError("Give --pipeline or --fitted, not both: a fitted folder holds its own pipeline.")
    if fitted is not None and not (store.exists(fitted := store.folder(fitted)) and store.is_folder(fitted)):
        raise UsageError(f"--fitted takes the output folder of an earlier run, and {fitted} is not a folder.")
    named = pipeline if fitted is None else fitted
    return named if named is None or isinstance(named, Spec) else load_pipeline(named, (), tables)


def _names(names: str | Iterable[str] | None, option: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    found = tuple(name.strip() for name in names.split(",")) if isinstance(names, str) else tuple(map(str, names))
    if not (found and all(found)) or (option == "--names" and len(set(found)) < len(found)):
        raise UsageError(f"{option} takes distinct names with commas between them, not {names!r}.")
    return found


def _read_options(given: JsonObject) -> ReadOptions:
    delimiter = given.get("delimiter", _formats.DELIMITERS.get(given.get("format", "")))
    if delimiter is not None:
        delimiter = _DELIMITERS.get(delimiter, str(delimiter))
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
        names=_names(given.get("names"), "--names"),
        types=_types(given.get("types", ())),
        null=tuple(map(str, [nulls] if isinstance(nulls, str | numbers.Real) else nulls)),
        encoding=encoding,
        **{name: given.get(name) for name in ("format", "header", "date_format", "decimal", "quoting", "short_rows")},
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


def _limit(limit: int | str | None) -> int | float | None:
    if limit is None:
        return None
    if match := re.fullmatch(r"(\d+)|(\d*\.?\d+) ?%", str(limit)):
        return int(match[1]) if match[1] else float(match[2]) / 100
    raise UsageError(f"--max-rejects takes a count or a percentage, such as 100 or 1%, not {limit!r}.")
