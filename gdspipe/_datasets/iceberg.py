"""An Iceberg table. pyiceberg decodes its manifests, and is never given a path or one of the table's properties."""

import functools
import gzip
import io
import json
import os
import re
import types
from collections import defaultdict
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from gdspipe._datasets.iceberg_schema import bound_of, field_of, scalar_of
from gdspipe._datasets.tables import DataFile, Listed, followed, reading_metadata, unsupported
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Stats
from gdspipe._messages import listed
from gdspipe._model import Deletion, JsonObject, Table, TableField
from gdspipe._store import clients, store

METADATA_FILE = re.compile(r"/(?:metadata/)?[^/]*\.metadata\.json(?:\.gz)?$")
_DATA, _POSITIONS = 0, 1  # what a file holds; the third kind is equality deletes
_DELETED = 2  # the status of a manifest's entry
_PATH_ID = 2147483546  # the column of a position delete file that names the data file


def is_table(source: str) -> bool:
    if METADATA_FILE.search(source):
        return store.is_file(source)
    return any(store.matches(source, "metadata/*.metadata.json*"))


def read_snapshot(source: str, wanted: int | None) -> Listed:
    root = METADATA_FILE.sub("", source)
    library = clients.needed("pyiceberg.manifest", "iceberg", f"The Iceberg table {root}")
    with reading_metadata(root):
        path, notices = (source, []) if source != root else _current_metadata(root)
        text = store.read(path)
        about = json.loads(gzip.decompress(text) if text.startswith(b"\x1f\x8b") else text)
        if about["format-version"] > 3:
            raise unsupported(root, f"version {about['format-version']} of Iceberg's format")
        snapshots = {each["snapshot-id"]: each for each in about.get("snapshots") or ()}
        if wanted is not None and wanted not in snapshots:
            known = listed(map(str, reversed(snapshots))) or "none"
            raise GdspipeError(
                f"{root} has no snapshot {wanted}, or it has expired.\nIts snapshots, newest first: {known}."
            )
        current = about.get("current-snapshot-id") if wanted is None else wanted
        snapshot = None if current in (None, -1) else snapshots[current]
        if snapshot and ("manifest-list" not in snapshot or snapshot.get("key-id")):
            raise unsupported(root, "encryption" if snapshot.get("key-id") else "snapshots that have no manifest list")
        table = _table(root, about, snapshot, is_current=wanted is None)
        files = _Manifests(library, table, about).data_files(snapshot["manifest-list"]) if snapshot else ()
        return Listed(table, list(files), notices)


def _current_metadata(root: str) -> tuple[str, list[str]]:
    """Only a catalog knows which file was committed last. A Hadoop table's hint may lag behind its numbered files."""
    numbered = defaultdict(list)
    for path in filter(METADATA_FILE.search, store.matches(root, "metadata/*.metadata.json*")):
        found = re.match(r"v?(\d+)[-.]", os.path.basename(path))
        numbered[int(found[1]) if found else -1].append(path)
    hint_path, number = f"{root}/metadata/version-hint.text", max(numbered)
    hint = store.read(hint_path).decode().strip() if store.exists(hint_path) else ""
    if hint.isdecimal() and int(hint) in numbered:
        number = int(hint)
        while any(os.path.basename(path).startswith("v") for path in numbered.get(number + 1, ())):
            number += 1
    elif named := [
        path for paths in numbered.values() for path in paths if hint and os.path.basename(path).startswith(hint)
    ]:
        return named[0], []
    if len(numbered[number]) > 1:
        raise UsageError(
            f"{root} has several metadata files that may be the current one: {listed(sorted(numbered[number]), 3)}.\n"
            "Give as SOURCE the one that its catalog names."
        )
    notice = f"{numbered[number][0]} is taken to be current, as the highest-numbered. Only the table's catalog knows."
    return numbered[number][0], [notice] * (not hint)


def _table(root: str, about: JsonObject, snapshot: JsonObject | None, *, is_current: bool) -> Table:
    """The current rows have the current schema, and an older snapshot has its own."""
    schemas = {each.get("schema-id"): each for each in about.get("schemas") or ()}
    schema = schemas.get(about.get("current-schema-id")) or about["schema"]
    schema = schemas.get(snapshot.get("schema-id"), schema) if snapshot and not is_current else schema
    mapping = json.loads((about.get("properties") or {}).get("schema.name-mapping.default", "[]"))
    fields, unreadable = [], []
    for column in schema["fields"]:
        try:
            fields.append(field_of(column, mapping))
        except LookupError as error:
            fields.append(TableField(column["name"], pa.null(), None, ()))
            unreadable.append((column["name"], str(error.args[0])))
    id = about.get("table-uuid") or about["location"]
    return Table(
        root, id, snapshot["snapshot-id"] if snapshot else None, tuple(fields), True, unreadable=tuple(unreadable)
    )


class _Manifests:
    def __init__(self, library: Any, table: Table, about: JsonObject) -> None:
        self._library, self._table, self._location = library, table, about["location"].rstrip("/")
        specs = about.get("partition-specs") or [{"spec-id": 0, "fields": about["partition-spec"]}]
        self._specs = {spec["spec-id"]: spec["fields"] for spec in specs}
        self._by_name = {field.name: field for field in table.fields}
        self._by_id = {field.id: field for field in table.fields}
        self._deletes: dict[Hashable, list[tuple[int, Deletion]]] = defaultdict(list)  # by data file, partition or None

    def _path(self, stored: str) -> str:
        """A table that has been copied still names its old place, which is never contacted."""
        root, below = self._table.root, _bare(stored).removeprefix(f"{_bare(self._location)}/")
        if below != _bare(stored):
            return f"{root}/{below}"
        if _bare(self._location) != _bare(root):
            raise GdspipeError(
                f"{root} is a copy of a table, and needs {clients.harmless(stored)}, which lies outside that table's "
                "folder.\nRead the table where it was written."
            )
        return followed(root, stored)

    def _input(self, stored: str) -> Any:
        """All that pyiceberg asks of an `InputFile`."""
        return types.SimpleNamespace(open=lambda: io.BytesIO(store.read(self._path(stored))))

    def _entries(self, manifest: Any) -> Iterator[Any]:
        """Its live files, with the fields of format version 3, which `fetch_manifest_entry` would leave out."""
        from pyiceberg.avro.file import AvroFile

        library = self._library
        schema, names = library.MANIFEST_ENTRY_SCHEMAS[3], [field.name for field in library.DATA_FILE_TYPE[3].fields]
        with AvroFile[Any](self._input(manifest.manifest_path), schema, {-1: library.ManifestEntry}) as entries:
            for entry in (entry for entry in entries if entry.status != _DELETED):
                file = types.SimpleNamespace(**{name: entry.data_file[place] for place, name in enumerate(names)})
                file.spec_id = manifest.partition_spec_id
                file.sequence = manifest.sequence_number if entry.sequence_number is None else entry.sequence_number
                yield file

    def data_files(self, manifest_list: str) -> Iterator[DataFile]:
        manifests = self._library.read_manifest_list(self._input(manifest_list))
        with ThreadPoolExecutor(16) as pool:
            files = [file for some in pool.map(lambda each: [*self._entries(each)], manifests) for file in some]
        for file in files:
            if file.key_metadata:
                raise unsupported(self._table.root, "encryption")
            if file.file_format.upper() not in ("PARQUET", "PUFFIN"):
                raise unsupported(self._table.root, f"{file.file_format.upper()} files")
            if file.content != _DATA:
                self._note_delete(file)
        return (self._data_file(file) for file in files if file.content == _DATA)

    def _partition(self, file: Any) -> Hashable:
        return file.spec_id, *(repr(file.partition[place]) for place in range(len(self._specs[file.spec_id])))

    def _note_delete(self, file: Any) -> None:
        """It is kept with the highest sequence number of the data files that it applies to."""
        path, sequence = self._path(file.file_path), file.sequence
        if file.file_format.upper() == "PUFFIN":
            span = file.content_offset, file.content_size_in_bytes
            self._deletes[file.referenced_data_file].append((sequence, Deletion("vector", path, span)))
        elif file.content == _POSITIONS:
            low, high = ((bounds or {}).get(_PATH_ID) for bounds in (file.lower_bounds, file.upper_bounds))
            scope = file.referenced_data_file or (low.decode() if low and low == high else self._partition(file))
            self._deletes[scope].append((sequence, Deletion("positions", path)))
        else:
            is_global = all(field["transform"] == "void" for field in self._specs[file.spec_id])
            deletion = Deletion("equality", path, keys=tuple(file.equality_ids))
            self._deletes[None if is_global else self._partition(file)].append((sequence - 1, deletion))

    def _data_file(self, file: Any) -> DataFile:
        scopes = file.file_path, self._partition(file), None
        found = [each for scope in scopes for each in self._deletes.get(scope, ()) if each[0] >= file.sequence]
        if vectors := [each for each in found if each[1].kind == "vector"]:  # The newest has all earlier positions.
            found = [max(vectors), *(each for each in found if each[1].kind == "equality")]
        deletions = sorted({each._replace(target=file.file_path * (each.kind == "positions")) for _, each in found})
        constants = {}
        for place, part in enumerate(self._specs[file.spec_id]):
            if part["transform"] == "identity" and (field := self._by_id.get(part["source-id"])):
                constants[field.name] = scalar_of(file.partition[place], field.dtype)
        return DataFile(self._path(file.file_path), constants, tuple(deletions), functools.partial(self._stats, file))

    def _stats(self, file: Any, name: str) -> Stats:
        field = self._by_name[name]
        if field.children:
            return Stats()
        low, high, nulls = (
            (each or {}).get(field.id) for each in (file.lower_bounds, file.upper_bounds, file.null_value_counts)
        )
        return Stats(bound_of(low, field.dtype), bound_of(high, field.dtype), nulls, file.record_count)


def _bare(path: str) -> str:
    """One spelling for `file:///a`, `file:/a` and `/a`, and for `s3a://` and `s3://`."""
    return re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:/+", "/", path))
