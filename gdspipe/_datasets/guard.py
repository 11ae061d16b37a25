"""Refuse files whose folder, or one above it, shows that they are not a dataset's rows.

A Delta Lake, Iceberg, Hudi or Hive table keeps deleted rows in its files. A job that failed leaves some of its parts.
"""

import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from gdspipe._datasets.findings import refuse_damaged
from gdspipe._datasets.hosted import OWNER, output_around
from gdspipe._errors import GdspipeError
from gdspipe._model import METADATA_DIR, PARTITIONS, is_hosted_part
from gdspipe._store import store

_MARKERS: tuple[str, ...] = (
    "_delta_log",
    ".hoodie",
    "metadata",
    "_orc_acid_version",
    METADATA_DIR,
    "_temporary",
    "_SUCCESS",
)
_SPLITS = "dataset_dict.json"  # Hugging Face's `save_to_disk` puts it above a folder for each subset.
_MARKERS += (_SPLITS,)
_NAME_IT = "Give that folder itself as SOURCE, and choose rows with --filter."
_EXPORT_IT = "Export the table as plain Parquet, with the engine that wrote it."
_HIVE_FOLDER = re.compile(r"(?:(?:delete_)?delta_\d{7}_\d{7}(?:_\d{4})?|base_\d{7})(?:_v\d+)?")
_TABLE_FILE = re.compile(r"(?i).*\.(?:parquet|orc|avro|puffin|metadata\.json)|[^.]*|\d+_\d+\.\w+")


class FolderGuard:
    def __init__(self) -> None:
        self._markers: dict[str, set[str]] = {}
        self.folder_types: dict[str, str] = {}  # of the columns that gdspipe's outputs are partitioned by
        self.hosted_output_around = functools.cache(output_around)  # A shell's wildcard names many files of a folder.

    def note(self, folder: str, names: Collection[str]) -> None:
        """Remember what a listing showed, so that no folder of a large dataset is asked twice."""
        markers = {marker for marker in _MARKERS if marker in names}
        in_hive_table = any(_HIVE_FOLDER.fullmatch(name) for name in names if name.startswith(("base_", "del")))
        self._markers[folder] = markers | ({"_orc_acid_version"} if in_hive_table else set())

    def check(self, paths: Iterable[str]) -> dict[str, set[str]]:
        """Raise if a file lies in such a folder. Returns, by gdspipe output, its subsets if several are read."""
        by_folder, subsets = defaultdict(list), defaultdict(set)
        for path in paths:
            folder, _, name = path.rpartition(os.sep)
            by_folder[folder or os.sep].append(name)
        tables = functools.cache(self._table_at)
        for folder, names in sorted(by_folder.items()):
            above = [folder, *map(str, store.as_path(folder).parents)]
            if any(name.startswith("part-") for name in names):
                refuse_share(os.path.join(folder, min(names)))
                for output in self._outputs(above):
                    subsets[output].add(os.path.relpath(store.resolve(folder), output).partition(os.sep)[0])
            if above[1:] and any(name.endswith(".arrow") for name in names) and _SPLITS in self._markers_in(above[1]):
                subsets[above[1]].add(os.path.basename(folder))
            for root in above if any(map(_TABLE_FILE.fullmatch, names)) else ():
                kind, live = tables(root)
                if kind and not live.issuperset(os.path.join(folder, name) for name in names):
                    raise GdspipeError(
                        f"{root} is {kind} table, whose files may hold rows that were deleted, replaced or never "
                        f"committed.\n{_NAME_IT if kind in ('a Delta Lake', 'an Iceberg') else _EXPORT_IT}"
                    )
        for path in (os.path.join(output, METADATA_DIR, PARTITIONS) for output in subsets):
            self.folder_types |= json.loads(store.read(path)) if store.exists(path) else {}
        return {output: found for output, found in subsets.items() if sum("=" not in name for name in found) > 1}

    def _markers_in(self, folder: str) -> set[str]:
        if folder not in self._markers:
            self._markers[folder] = store.visible_among(folder, _MARKERS)
        return self._markers[folder]

    def _outputs(self, above: list[str]) -> Iterable[str]:
        """The gdspipe output that a folder of parts is, or is a subset of. Refuses any job's unfinished one."""
        hive_levels = next(place for place, folder in enumerate(above) if "=" not in os.path.basename(folder))
        for place, folder in enumerate(above[: hive_levels + 2]):
            markers = self._markers_in(folder)
            ours = METADATA_DIR in markers
            if "_SUCCESS" not in markers and (ours or ("_temporary" in markers and place <= hive_levels)):
                raise unfinished(folder, ours=ours)
            if ours:
                refuse_damaged(folder)
                yield store.resolve(folder)

    def _table_at(self, folder: str) -> tuple[str | None, set[str]]:
        """The kind of table whose root this is, and the files that are known to hold exactly its rows."""
        markers = self._markers_in(folder)
        if "_delta_log" in markers:
            return "a Delta Lake", _appended_files(folder)
        if ".hoodie" in markers:
            return "a Hudi", set()
        if "_orc_acid_version" in markers or _HIVE_FOLDER.fullmatch(os.path.basename(folder)):
            return "a Hive transactional", set()
        if "metadata" in markers and any(store.matches(folder, "metadata/*.metadata.json*")):
            return "an Iceberg", set()
        return None, set()


def unfinished(folder: str, *, ours: bool) -> GdspipeError:
    return GdspipeError(
        f"{folder} is the output of a {'run' if ours else 'job'} that failed or is still going: it has "
        f"{METADATA_DIR if ours else '_temporary'} but no _SUCCESS, so some of its rows are missing.\n"
        "Finish that first."
    )


def refuse_share(path: str) -> None:
    """A host's folder of parts has only its share of the rows, and may have parts that no longer count."""
    for owner in (above / OWNER for above in store.as_path(path).parents if is_hosted_part(path)):
        if store.exists(owner):
            raise GdspipeError(
                f"{owner.parent} holds only this host's share of the output {os.fsdecode(store.read(owner)).strip()}.\n"
                f"Name that folder instead. If it is lost, delete {owner} to read these files as they are."
            )


def _appended_files(table: str) -> set[str]:
    """The files of a Delta table that has only ever been added to. Any other table gives an empty set."""
    log = os.path.join(table, "_delta_log")
    commits, files = sorted(store.matches(log, "[0-9]*.json")), set()
    if commits != [f"{log}/{version:020}.json" for version in range(len(commits))]:
        return set()
    try:
        for line in (line for path in commits for line in store.read(path).splitlines() if line.strip()):
            action = json.loads(line)
            if "remove" in action or b"columnMapping" in line or action.get("add", {}).get("deletionVector"):
                return set()
            files |= {os.path.join(table, unquote(action["add"]["path"]))} if "add" in action else set()
    except (ValueError, KeyError, TypeError, AttributeError):
        return set()
    return files if all(map(store.is_file, files)) else set()
