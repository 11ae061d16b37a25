"""Keep the parts on the hosts' drives in step with the journal."""

import hashlib
import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gdspipe._datasets import hosted
from gdspipe._datasets.findings import read_findings
from gdspipe._datasets.hosted import HostedPart
from gdspipe._errors import GdspipeError
from gdspipe._formats.parquet.host import write_parquet
from gdspipe._job.hosted.locating import damaged_hosted
from gdspipe._journal import Output
from gdspipe._model import DRIVES, MANIFEST, JsonObject
from gdspipe._output.drives import Drives
from gdspipe._output.files import read_intact, written
from gdspipe._output.folder import Folder
from gdspipe._plan.options import Options
from gdspipe._runtime import worker
from gdspipe._runtime.workers import Call, Item, Workers, call_all, on_host
from gdspipe._store import store


class Keeper:
    """For a run without `--parts-dir`, it only sweeps up after earlier runs that had one."""

    def __init__(self, options: Options, workers: Workers, folder: Folder) -> None:
        self._workers, self._folder, self.codec = workers, folder, options.compression
        self._started_with = Counter(member.reader.host for member in workers.members.values())
        id, self._earlier = _read_record(folder)
        # A copy of the output folder has its id but not its path, so neither deletes the other's new parts.
        key = hashlib.sha256(id.encode() + os.fsencode(store.resolve(folder.path))).hexdigest()[:16]
        label = re.sub(r"[\W_]+", "-", os.path.basename(store.resolve(folder.path))[:40]).strip("-")
        self._id, self._name = id, f"{label or 'out'}-{key}"
        folders = tuple(os.path.join(each, self._name) for each in options.parts_dirs)
        self._drives = Drives(folders, folder.path, folder.staging, worker.gpu_address)

    @property
    def drives(self) -> Drives | None:
        """None if this run writes its parts to the output folder."""
        return self._drives if self._drives.folders else None

    @property
    def workers_by_host(self) -> Counter[str]:
        """A worker that is restarting counts, and so does one that has joined a known host."""
        now = Counter(member.reader.host for member in self._workers.members.values())
        return Counter({host: max(1, now[host], self._started_with[host]) for host in self._workers.hosts})

    def prepare(self, notice: Callable[..., None]) -> None:
        """Make the folders on every host, and record them before any part is written there."""
        if drives := self.drives:
            work: list[tuple[Item, Call]] = [
                (on_host(h, drives.folders), (drives.prepare, ())) for h in self._workers.hosts
            ]
            for notices in call_all(self._workers, "gdspipe-prepare", work):
                notice(*notices)
            self._folder.put({DRIVES: {"version": 1, "id": self._id, "folders": self._every_folder()}})

    def _every_folder(self) -> list[str]:
        return sorted({*self._earlier, *self._drives.folders})

    def damaged(self) -> dict[int, str]:
        """Committed shards that have lost a part, each with one such part. Records any that is on another host."""
        return damaged_hosted(self._workers, self._folder.journal, read_findings(self._folder.path))

    def rewritten(self, part: Output, mask: np.ndarray) -> Output:
        """A new part on the same host, of the rows that the mask picks."""
        work: tuple[Item, Call] = on_host(part.host, [part.staged]), (rewrite, (self._drives, part, [mask], self.codec))
        return call_all(self._workers, "gdspipe-trim", [work])[0][0]

    def sweep(self) -> None:
        """Delete what neither a journal nor the manifest names. A host that is away is swept by a later run."""
        if not (folders := [each for each in self._every_folder() if os.path.basename(each) == self._name]):
            return
        keep = {part.staged for journal in self._folder.journals for _, part in journal.hosted(journal.shards)}
        try:
            keep.update(part.path for part in hosted.read_manifest(self._folder.path))
        except GdspipeError:  # This run writes it again, and sweeps then.
            return
        addresses = {member.reader.host: address for address, member in self._workers.members.items()}
        self._workers.call_each(
            "gdspipe-sweep", dict.fromkeys(addresses.values(), (self._drives.sweep, (folders, keep)))
        )

    def parts(self) -> list[tuple[int, Output]]:
        """Those of the dataset as it will be, each with its shard."""
        return self._folder.journal.hosted(shard.id for shard in self._folder.journal.live)

    def rows_by_host(self) -> dict[str, int]:
        rows = dict.fromkeys(self._workers.hosts, 0)
        for _, part in self.parts():
            rows[part.host] += part.rows
        return rows

    def documents(self) -> dict[str, JsonObject]:
        """The manifest, once the folder is finished."""
        if not self.drives:
            return {}
        parts = [HostedPart(part.name, part.host, part.staged, part.size, part.rows) for _, part in self.parts()]
        empty = (name for name in self._folder.journal.empty if name.endswith(".parquet"))
        parts += [HostedPart(name, "", "", store.status(self._folder.path / name).st_size, 0) for name in empty]
        return {MANIFEST: hosted.manifest(parts)}


def _read_record(folder: Folder) -> tuple[str, list[str]]:
    """The output's id, and every folder that its runs have written parts to. Both outlive an overwrite."""
    if not store.exists(path := folder.metadata_dir / DRIVES):
        return uuid.uuid4().hex, []
    try:
        record = json.loads(store.read(path))
        return str(record["id"]), list(record["folders"])
    except (ValueError, KeyError, TypeError) as error:
        way_out = "Restore it, or delete it: the parts written so far are then never deleted by gdspipe."
        raise GdspipeError(f"{path} cannot be read: {error}.\n{way_out}") from None


def rewrite(drives: Drives, part: Output, selections: Sequence[np.ndarray | slice], codec: str) -> list[Output]:
    """On a part's host, write each selection of its rows as a new part."""
    table, pieces = read_intact(part, part.staged), []
    for selection in selections:
        rows = table[selection] if isinstance(selection, slice) else table.filter(selection)
        with drives.create(part.name) as new:
            write_parquet(rows, new, codec)
            pieces.append(written(replace(part, rows=len(rows)), new))
    return pieces
