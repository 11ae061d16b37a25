"""A capture: what was read of one host, as a .tar.gz that is laid out like that host's files."""

import gzip
import io
import json
import os
import posixpath
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._model import JsonObject
from gdspipe._topology.mounts import ancestors
from gdspipe._topology.sysroot import Sysroot, T, natural

_MANIFEST, _VERSION = "/gdspipe-capture.json", 1
_MOST_BYTES = 256 << 20  # unpacked; a real capture has a few megabytes


class Capture(Sysroot):
    """It is held in memory and never unpacked, so no name or link in it can reach this host's files."""

    def __init__(self, name: str, facts: JsonObject, *, has_facts: bool) -> None:
        self.name, self.facts, self.live, self.has_facts = name, facts, False, has_facts
        self.files: dict[str, str] = {}
        self.links: dict[str, str] = {}
        self._children: dict[str, set[str]] = defaultdict(set)

    def add(self, path: str) -> None:
        """What is neither in `files` nor in `links` is stored as a folder."""
        for each in ancestors(path):
            folder, name = posixpath.split(each)
            self._children[folder].update([name] if name else [])

    def fact(self, name: str, probe: Callable[[], T], default: T) -> T:
        return self.facts.get(name, default)

    def link(self, path: str) -> str | None:
        return self.links.get(path)

    def exists(self, path: str) -> bool:
        folder, name = posixpath.split(self.resolve(path))
        return not name or name in self._children.get(folder, ())

    def content(self, path: str) -> str | None:
        return self.files.get(self.resolve(path))

    def names(self, path: str) -> list[str]:
        return sorted(self._children.get(self.resolve(path), ()), key=natural)

    def packed(self) -> bytes:
        manifest = {"version": _VERSION, "name": self.name, "has_facts": self.has_facts, "facts": self.facts}
        files = self.files | {_MANIFEST: json.dumps(manifest, indent=1)}
        paths = {posixpath.join(folder, name) for folder, names in self._children.items() for name in names}
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
            for path in sorted(paths | {_MANIFEST}):
                member, data = tarfile.TarInfo(path[1:]), os.fsencode(files.get(path, ""))
                member.size, member.linkname, member.mode = len(data), self.links.get(path, ""), 0o755
                member.type = (
                    tarfile.REGTYPE if path in files else tarfile.SYMTYPE if member.linkname else tarfile.DIRTYPE
                )
                archive.addfile(member, io.BytesIO(data))
        return buffer.getvalue()


class Recorder(Sysroot):
    """Answers as another `Sysroot` does, and keeps each answer. `redact` takes the secrets out of a file's text."""

    def __init__(self, source: Sysroot, redact: Callable[[str, str], str]) -> None:
        self._source, self._redact = source, redact
        self.name, self.live, self.has_facts = source.name, source.live, source.has_facts
        self.capture = Capture(source.name, {}, has_facts=source.has_facts)

    def fact(self, name: str, probe: Callable[[], T], default: T) -> T:
        self.capture.facts[name] = found = self._source.fact(name, probe, default)
        return found

    def link(self, path: str) -> str | None:
        if (target := self._source.link(path)) is not None:
            self.capture.links[path] = target
            self.capture.add(path)
        return target

    def exists(self, path: str) -> bool:
        if found := self._source.exists(path):
            self.capture.add(self.resolve(path))
        return found

    def content(self, path: str) -> str | None:
        if self.exists(path) and (text := self._source.content(path)) is not None:
            self.capture.files[self.resolve(path)] = self._redact(path, text)
            return text
        return None

    def names(self, path: str) -> list[str]:
        names, folder = self._source.names(path) if self.exists(path) else [], self.resolve(path)
        for name in names:
            self.capture.add(posixpath.join(folder, name))
        return names

    def real_path(self, path: str) -> str:
        self.resolve(path)
        return self._source.real_path(path)


def open_sysroot(path: Path) -> Sysroot:
    """What `--sysroot` names: a capture, or a folder."""
    if path.is_dir():
        if not (path / "sys").is_dir():
            raise UsageError(f"{path} is no capture of a host: it has no sys folder.")
        return Sysroot(path)
    try:
        return _unpacked(path)
    except (OSError, EOFError, zlib.error, tarfile.TarError, ValueError, KeyError, TypeError) as error:
        raise GdspipeError(
            f"{path} is damaged, or is no capture of a host ({error}).\n"
            "Copy it again, or make another with `gdspipe doctor PATH --capture FILE`."
        ) from None


def _unpacked(file: Path) -> Capture:
    with gzip.open(file) as stream:
        if len(data := stream.read(_MOST_BYTES)) == _MOST_BYTES:  # Otherwise gzip has reached and checked its checksum.
            raise ValueError("it is far too large")
    capture = Capture("", {}, has_facts=False)
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            capture.add(path := posixpath.normpath(f"/{member.name.lstrip('/')}"))
            if member.issym():
                capture.links[path] = member.linkname
            elif member.type == tarfile.REGTYPE:
                capture.files[path] = os.fsdecode(data[member.offset_data : member.offset_data + member.size])
    manifest = json.loads(capture.files[_MANIFEST])
    if manifest["version"] != _VERSION:
        raise GdspipeError(f"{file} was made by a newer gdspipe.\nUpgrade.")
    capture.name, capture.has_facts, capture.facts = manifest["name"], manifest["has_facts"], dict(manifest["facts"])
    return capture
