"""Which rows of a table's data file have been deleted. Every kind of deletion becomes their positions."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._errors import DataError, GdspipeError
from gdspipe._formats.columnar import Selection, damage
from gdspipe._formats.parquet.host import open_parquet, read_columns
from gdspipe._formats.parquet.mapping import id_of, places_of
from gdspipe._model import Deletion, TableFile
from gdspipe._proof.usage import Usage
from gdspipe._store import clients, store
from gdspipe._types import common, standard

_VECTOR_MAGIC = (1681511377).to_bytes(4, "little")
_BATCH_ROWS = 1 << 20


class DeletedRows:
    """Those among a selection's rows, which are handed out in order."""

    def __init__(self, selection: Selection, usage: Usage) -> None:
        source, about = selection.source, selection.source.file.in_table
        assert about
        starts = np.cumsum([0, *(group.rows for group in source.contents.groups)])
        found = [_positions(each) for each in about.deletions if each.kind != "equality"]
        positions = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
        if len(positions) and not 0 <= positions[0] <= positions[-1] < starts[-1]:
            raise GdspipeError(f"{source.file.path}: its table deletes a row that it does not have, so one is damaged.")
        edges, shifted, selected = np.searchsorted(positions, starts), [np.empty(0, np.int64)], 0
        for group in selection.groups:
            shifted.append(positions[edges[group] : edges[group + 1]] - starts[group] + selected)
            selected += starts[group + 1] - starts[group]
        in_piece = edges[source.piece.stop or len(starts) - 1] - edges[source.piece.start]
        self.in_skipped_groups = int(in_piece) - sum(map(len, shifted))
        self._places = np.union1d(np.concatenate(shifted), _equal_rows(selection, about, usage))
        self._seen = 0

    def among_next(self, rows: int) -> np.ndarray:
        low, high = np.searchsorted(self._places, [self._seen, self._seen + rows])
        self._seen += rows
        return self._places[low:high] - (self._seen - rows)


def _positions(deletion: Deletion) -> np.ndarray:
    """A fault here is no fault of the data file, which `--on-error quarantine` could set aside."""
    try:
        if deletion.kind == "vector":
            return _vector(deletion)
        rows = _delete_file(deletion.path, store.version(deletion.path))
        return rows["pos"].filter(pc.equal(rows["file_path"], deletion.target)).to_numpy()
    except (ValueError, KeyError, IndexError) as error:
        raise _damaged(deletion.path or "A deletion vector in a table's log", error) from None


def _damaged(path: str, cause: object) -> GdspipeError:
    return GdspipeError(
        f"{path}, which says what rows are deleted, is damaged: {cause}.\nRestore it, or read another --snapshot."
    )


def _vector(deletion: Deletion) -> np.ndarray:
    """Delta Lake and Iceberg store it alike: a length, a magic number, a Roaring bitmap and a checksum."""
    data = deletion.inline
    if deletion.path:
        (stored,) = store.read_ranges(deletion.path, deletion.span)
        data = stored[4:-4]
        if (len(data), zlib.crc32(data)) != (int.from_bytes(stored[:4]), int.from_bytes(stored[-4:])):
            raise ValueError("its length or checksum is wrong")
    if not data.startswith(_VECTOR_MAGIC):
        raise ValueError("it is not in the portable form of a bitmap")
    bitmap = clients.needed("pyroaring", "delta", "A deletion vector").BitMap64.deserialize(data[4:])
    return np.array(bitmap.to_array(), np.int64)


@functools.lru_cache(4)
def _delete_file(path: str, version: object) -> pa.Table:
    """One often serves many data files."""
    try:
        with damage("Parquet"), open_parquet(path) as file:
            return file.read()
    except DataError as error:
        raise _damaged(path, error) from None


def _equal_rows(selection: Selection, about: TableFile, usage: Usage) -> np.ndarray:
    """The places, among the selected rows, of those whose keys an equality delete has. The host reads the keys."""
    deleted, found = defaultdict(list), [np.empty(0, np.int64)]
    for each in (each for each in about.deletions if each.kind == "equality" and selection.groups):
        rows = _delete_file(each.path, store.version(each.path))
        columns = {id_of(field): column for field, column in zip(rows.schema, rows.columns, strict=True)}
        if not columns.keys() >= {*each.keys}:
            raise GdspipeError(
                f"{each.path} deletes rows by a nested field, which gdspipe cannot do.\nCompact the table."
            )
        deleted[each.keys].append(pa.table({str(id): columns[id].cast(standard(columns[id].type)) for id in each.keys}))
    fields = {field.id: field for field in about.table.fields}
    for keys, tables in deleted.items():
        wanted, seen = pa.concat_tables(tables, promote_options="permissive"), 0
        with damage("Parquet"), open_parquet(selection.source.file.path) as file:
            stored = list(file.schema_arrow)
            mapped = zip(fields, places_of(stored, list(fields.values()), by_id=True), strict=True)
            places = {id: n for id, n in mapped if n is not None} | {id_of(each): n for n, each in enumerate(stored)}
            names = {id: stored[places[id]].name for id in keys if id in places}
            absent = {id: about.constants.get(fields[id].name, fields[id].default) for id in keys if id in fields}
            for batch in read_columns(file, selection.groups, list(names.values()), _BATCH_ROWS):
                own = [batch[names[id]] if id in names else pa.repeat(absent.get(id), len(batch)) for id in keys]
                found.append(seen + np.flatnonzero(_is_among(own, wanted.columns)))
                seen += len(batch)
        usage.off_fast_path["the keys of a table's equality deletes were compared on the host"] += 0
    return np.concatenate(found)


def _is_among(ours: Sequence[pa.Array], theirs: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """Null equals null. Each key so far is numbered by its place among theirs, and one that they lack has no number."""
    numbers: list[pa.Array] = []
    for pair in zip(ours, theirs, strict=True):
        dtype = common(*(standard(getattr(each.type, "storage_type", each.type)) for each in pair))
        mine, other = (each.cast(dtype) for each in pair)
        values = pc.unique(other)
        codes = [pc.index_in(each, values, skip_nulls=False).cast(pa.int64()) for each in (mine, other)]
        if numbers:
            both = [pc.add(pc.multiply(old, len(values)), code) for old, code in zip(numbers, codes, strict=True)]
            codes = [pc.index_in(each, pc.unique(both[1])).cast(pa.int64()) for each in both]
        numbers = codes
    return numbers[0].is_valid().to_numpy(zero_copy_only=False)
