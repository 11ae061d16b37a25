"""Make source files of the parts that manifests list."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gdspipe._datasets.files import Entry, HostedEntry, name_below
from gdspipe._errors import GdspipeError
from gdspipe._formats.hive import partition_of
from gdspipe._job.hosted.locating import locate
from gdspipe._messages import counted, listed
from gdspipe._runtime.workers import Workers


class HostedFile(NamedTuple):
    host: str
    entry: Entry
    name: str
    listed_path: str  # the path that it would have in a plain output


def hosted_files(workers: Workers, entries: Iterable[tuple[HostedEntry, str]]) -> Iterator[HostedFile]:
    """Each entry comes with the root of its SOURCE. Every part must be there, and is given once, in order."""
    first: dict[str, tuple[HostedEntry, str]] = {}
    for entry, root in sorted(entries, key=lambda pair: pair[0].source):
        first.setdefault(entry.part.path, (entry, root))
    found = locate(workers, ((entry.part.host, path, entry.part.size) for path, (entry, _) in first.items()))
    if missing := [pair for path, pair in first.items() if path not in found]:
        raise _missing(missing, workers.hosts)
    for path, (entry, root) in first.items():
        listed_name, there = name_below(root, entry.path), found[path]
        name = os.sep.join(path.split(os.sep)[-1 - listed_name.count(os.sep) :])
        if partition_of(path, name) != partition_of(entry.path, listed_name):
            raise GdspipeError(
                f"{entry.path} lies on {there.host} as {path}, so its key=value folders would be lost.\n"
                "Name each output that was written with --parts-dir as a SOURCE of its own."
            )
        stamps = there.mtime_ns, there.ctime_ns, there.inode
        yield HostedFile(
            there.host, Entry(entry.source, path, there.real, entry.part.size, *stamps, None), name, entry.path
        )


def _missing(missing: Sequence[tuple[HostedEntry, str]], present: Sequence[str]) -> GdspipeError:
    parts, root = [entry.part for entry, _ in missing], missing[0][1]
    rebuild = "repeat the ingest that wrote it, to rebuild them"
    if away := sorted({part.host for part in parts} - {*present, ""}):
        return GdspipeError(
            f"{root} has parts on the drives of {listed(away)}, where this cluster has no worker.\n"
            f"Start workers there (--workers waits for them). If a host is lost, {rebuild}."
        )
    hosts = listed(sorted({part.host for part in parts}))
    return GdspipeError(
        f"{root} has lost {counted(len(parts), 'part')} on {hosts}, such as {parts[0].path}.\n"
        f"Mount that drive, or {rebuild}."
    )
