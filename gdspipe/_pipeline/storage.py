"""The stored form of a fitted pipeline: `pipeline.json`, and an Arrow file for each vocabulary and join table."""

from __future__ import annotations

import itertools
import json
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from gdspipe._compute import Compute, hashing
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._model import JsonObject, ReadOptions
from gdspipe._pipeline.checksums import changed_files
from gdspipe._store import store
from gdspipe._text import shapes
from gdspipe._text.shapes import Shapes
from gdspipe._types import FieldPath, decode_schema, encode_schema

VERSION = 3
MANIFEST = "pipeline.json"
T = TypeVar("T")


@dataclass(frozen=True)
class SourceFacts:
    """How the data of a fit spelled its values, so that later data and requests are read alike."""

    options: JsonObject = field(default_factory=dict)  # `null`, `decimal` and `date_format`, where given
    evidence: Mapping[str, Shapes] = field(default_factory=dict)  # by family of text files
    untyped: frozenset[tuple[str, ...]] = frozenset()  # columns and fields that had no value

    @classmethod
    def of(
        cls, read: ReadOptions, evidence: Mapping[str, Shapes], untyped: Collection[FieldPath], names: Collection[str]
    ) -> SourceFacts:
        options = {"null": list(read.null), "decimal": read.decimal, "date_format": read.date_format}
        wanted = set(names)
        kept = {family: {name: found[name] for name in found if name in wanted} for family, found in evidence.items()}
        return cls({name: value for name, value in options.items() if value}, kept, frozenset(untyped))

    def as_data(self) -> JsonObject:
        evidence = {family: shapes.to_json(found) for family, found in self.evidence.items()}
        return {"options": self.options, "evidence": evidence, "untyped": sorted(self.untyped)}

    @classmethod
    def from_data(cls, data: JsonObject) -> SourceFacts:
        evidence = {family: shapes.from_json(found) for family, found in data["evidence"].items()}
        return cls(data["options"], evidence, frozenset(map(tuple, data["untyped"])))


@dataclass(frozen=True)
class CurrentTable:
    """A join's table as it is now, used in place of the stored one."""

    digest: str
    rows: pa.Table | Path


@dataclass(frozen=True)
class Fit:
    """What fitting found. `statistics` is plain data, by the key of the step that uses it."""

    folder: Path
    token: str  # It marks every file of this fit, so that those of two fits are never mixed.
    inputs: pa.Schema
    statistics: Mapping[str, JsonObject]
    source: SourceFacts
    version: int = VERSION
    current: Mapping[str, CurrentTable] = field(default_factory=dict)

    def shared(self, folder: Path) -> Fit:
        """With its current tables in files that the workers see, so that they do not travel with every task."""
        current = {}
        for key, table in self.current.items():
            current[key] = replace(table, rows=(path := folder / f"{uuid.uuid4().hex}.arrow"))
            store.write_table(path, self.read_table(key))
        return replace(self, current=current)

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.arrow"

    def write_table(self, key: str, table: pa.Table) -> None:
        """Overlapping attempts write the same rows, so whichever is renamed last may stay."""
        attempt = self.folder / f"{uuid.uuid4().hex}.tmp"
        store.write_table(attempt, table.replace_schema_metadata({"gdspipe.fit": self.token}))
        store.sync(attempt)
        store.publish(attempt, self.path(key))

    def read_table(self, key: str) -> pa.Table:
        if table := self.current.get(key):
            return store.read_table(table.rows) if isinstance(table.rows, Path) else table.rows
        try:
            table = store.read_table(self.path(key))
        except (OSError, pa.ArrowInvalid) as error:
            raise GdspipeError(f"Cannot read {self.path(key)}, a part of the fitted pipeline: {error}") from None
        if (table.schema.metadata or {}).get(b"gdspipe.fit") != self.token.encode():
            raise GdspipeError(f"{self.path(key)} belongs to another fit than the one in use. Load the pipeline again.")
        return table

    def copied(self, folder: Path) -> Fit:
        """This fit, with its tables in another folder. That gets no manifest."""
        for path in store.matches(self.folder, "*.arrow"):
            with store.open_for_arrow(path) as table, store.create(folder / os.path.basename(path)) as copy:
                table.download(copy)
        return replace(self, folder=folder)

    def write_manifest(self, definition: JsonObject) -> None:
        manifest: JsonObject = {"version": self.version, "hash_version": hashing.VERSION, "token": self.token}
        manifest |= {"pipeline": definition, "input_schema": encode_schema(self.inputs)}
        manifest |= {"statistics": self.statistics, "source": self.source.as_data()}
        with store.create(self.folder / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1, allow_nan=False).encode())


def read_manifest(folder: Path) -> tuple[Fit, JsonObject]:
    """The fit, and the definition as plain data."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(store.read(path))
        if manifest["version"] not in range(1, VERSION + 1) or manifest["hash_version"] != hashing.VERSION:
            raise UsageError(f"{path} has a format version that this gdspipe does not know. Upgrade gdspipe.")
        inputs = decode_schema(manifest["input_schema"])
        facts = SourceFacts.from_data(manifest["source"]) if "source" in manifest else SourceFacts()
        fit = Fit(folder.absolute(), manifest["token"], inputs, manifest["statistics"], facts, manifest["version"])
        return fit, manifest["pipeline"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GdspipeError(f"Cannot read the fitted pipeline {path} ({error}). Restore it, or fit again.") from None


def require_intact(folder: Path) -> None:
    """A damaged vocabulary would give wrong ids without any error."""
    for name, fault in (changed_files(folder) or {}).items():
        raise GdspipeError(
            f"{folder / name}, a file of the fitted pipeline, is damaged: {fault}.\n"
            "Restore it, or fit again with --overwrite."
        )


class _Loaded:
    """The tables of one fit that this process has put on its engines."""

    def __init__(self) -> None:
        self.values: dict[tuple[str, str], Any] = {}
        self.locks: dict[tuple[str, str], threading.Lock] = {}


class Tables:
    """Loads each stored table once per process and engine, however many tasks carry a copy of this object.

    Tables stay while something refers to them, and those of the latest fit also between tasks.
    """

    _lock = threading.Lock()
    _in_use: ClassVar[weakref.WeakValueDictionary[str, _Loaded]] = weakref.WeakValueDictionary()
    _latest: _Loaded | None = None

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        with self._lock:
            self._loaded = Tables._latest = self._in_use.setdefault(fit.token, _Loaded())

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, (self._fit,)

    def get(self, compute: Compute, keys: Sequence[str], prepare: Callable[[Compute, pa.Table], T]) -> list[T]:
        """A lane passes over a table that another is loading, and waits for it last. So the lanes share the work."""
        current, loaded = self._fit.current, self._loaded
        names = [(compute.engine, f"{key} {current[key].digest}" if key in current else key) for key in keys]
        for wait, (key, name) in itertools.product((False, True), zip(keys, names, strict=True)):
            if name not in loaded.values and (lock := loaded.locks.setdefault(name, threading.Lock())).acquire(wait):
                try:
                    if name not in loaded.values:
                        prepared = prepare(compute, self._fit.read_table(key))
                        compute.wait()
                        loaded.values[name] = prepared
                finally:
                    lock.release()
        return [loaded.values[name] for name in names]
