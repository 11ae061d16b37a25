"""What a worker does on its host's own drives: choose one, write parts to it, and delete those that no longer count.

A hosted part is written under a name that no other attempt has, and keeps it. It counts once the journal names it.
"""

import contextlib
import functools
import itertools
import os
import secrets
import socket
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gdspipe._datasets.hosted import OWNER
from gdspipe._model import StrPath, is_hosted_part
from gdspipe._store import store
from gdspipe._topology import Host, Storage, read_host

_turns = itertools.count(os.getpid())  # Workers start apart, so that they do not all begin on one drive.


@dataclass(frozen=True)
class Drives:
    """Where one run writes its parts, on every host."""

    folders: tuple[str, ...]  # the output's own folder in each --parts-dir
    out: Path
    staging: Path  # It exists until this run ends, or another takes over.
    gpu: Callable[[], str | None]  # It gives the address of the GPU of the worker that calls it.

    def prepare(self) -> list[str]:
        """Make this host's folders. Returns notices."""
        used, host, notices = _usable(self.folders, self.out, self.staging), socket.gethostname(), []
        for folder in self.folders:
            given = os.path.dirname(folder)
            if folder not in used:
                notices.append(f"{given} is on the system disk of {host}, so its parts go to its other drives.")
            elif used[folder].shared_id:
                notices.append(f"{given} is on {used[folder].description}, so parts cross the network when read.")
        return notices

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A new file for the part of this name, on the nearest drive. Drives that are equally near take turns."""
        near = nearest(_usable(self.folders, self.out, self.staging), self.gpu())
        folder = Path(near[next(_turns) % len(near)])
        # Readers take columns from the `key=value` folders that lead straight up from a part.
        above = itertools.takewhile(lambda each: "=" in each, reversed(self.out.parts))
        path = Path(folder, *reversed(list(above)), f"{name.removesuffix('.parquet')}_{secrets.token_hex(8)}.parquet")
        with _writing(folder):
            store.make_folder(path.parent)
            try:
                with store.create(path) as file:
                    yield file
            except BaseException:
                store.delete(path)
                raise
            for parent in path.relative_to(folder.parent).parents:
                store.sync(folder.parent / parent)

    def sweep(self, folders: Sequence[str], keep: Collection[str]) -> None:
        """Delete the parts in these folders but for those to `keep`, and any folder that is no longer used."""
        found = {folder: list(store.visible_files(folder)) for folder in folders}
        # Only this check, after the listing, keeps a late task of a killed run from deleting the next run's parts.
        if not store.exists(self.staging):
            return
        for folder, paths in found.items():
            stale = {path for path in paths if is_hosted_part(path) and path not in keep}
            with _writing(folder):
                for path in stale:
                    store.delete(path)
                    for parent in Path(path).relative_to(folder).parents[:-1]:
                        store.delete_if_empty(folder / parent)
                if folder not in self.folders and store.is_folder(folder) and store.children(folder).keys() == {OWNER}:
                    store.delete_folder(folder)


def nearest(storages: Mapping[str, Storage], gpu: str | None) -> list[str]:
    """The folders nearest to a GPU. One at an unknown distance is not known to be farther."""
    distances = {folder: storage.distances.get(gpu or "") for folder, storage in storages.items()}
    least = min((distance for distance in distances.values() if distance is not None), default=None)
    return [folder for folder, distance in distances.items() if distance in (least, None)]


def on_data_drives(host: Host, folders: Sequence[str]) -> dict[str, Storage]:
    """Hosts differ. The path of a drive that one lacks leads to its system disk, which is left alone."""
    storages = {folder: host.locate(store.resolve(folder)) for folder in folders}
    return {folder: storage for folder, storage in storages.items() if storage.mount.point != "/"} or storages


@functools.lru_cache(4)
def _usable(folders: tuple[str, ...], out: Path, run: Path) -> dict[str, Storage]:
    """This host's folders, which are made and marked once for each `run`."""
    for folder in folders:
        store.is_folder(folder)  # An automounted drive shows only once something has looked inside it.
    storages = on_data_drives(read_host(), folders)
    for folder in storages:
        with _writing(folder):
            store.make_folder(folder)
            with contextlib.suppress(FileExistsError), store.create(os.path.join(folder, OWNER)) as file:
                file.write(os.fsencode(out) + b"\n")
    return storages


def _writing(folder: StrPath) -> contextlib.AbstractContextManager[None]:
    return store.writing(f"{os.path.dirname(folder)} on {socket.gethostname()}")
