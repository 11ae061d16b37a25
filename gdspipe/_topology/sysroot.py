"""Reading /sys and /proc, live or captured, where any file may be absent, unreadable or strange."""

import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_MOST_LINKS = 40  # as the kernel allows


def natural(name: str) -> list[str | int]:
    """A sort key that puts nvme2 before nvme10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


class Sysroot:
    """One host's files, named by their absolute paths on that host. No method raises."""

    def __init__(self, folder: Path | None = None) -> None:
        """`folder` holds a copy of a host's /sys, /proc, /etc and /run. None is this host."""
        self._prefix, self.name = str(folder or ""), folder.resolve().name if folder else ""
        self.live = self.has_facts = folder is None

    def fact(self, name: str, probe: Callable[[], T], default: T) -> T:
        """Something that no file shows, so that only the host itself can be asked. It must be plain JSON."""
        return probe() if self.live else default

    def link(self, path: str) -> str | None:
        """The target, if a path whose folder has no links is a link."""
        try:
            return os.readlink(f"{self._prefix}{path}")
        except (OSError, ValueError):
            return None

    def resolve(self, path: str) -> str:
        """The path without links. Absolute links in a capture stay inside it, so they never describe this host."""
        done, links = "/", 0
        waiting = path.split("/")[::-1]
        while waiting:
            step = posixpath.normpath(posixpath.join(done, waiting.pop()))
            if (target := self.link(step)) is None:
                done = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                return step
            done = "/" if target.startswith("/") else done
            waiting += target.split("/")[::-1]
        return done

    def _here(self, path: str) -> str:
        return path if self.live else f"{self._prefix}{self.resolve(path)}"

    def exists(self, path: str) -> bool:
        return os.path.exists(self._here(path))

    def content(self, path: str) -> str | None:
        try:
            return os.fsdecode(Path(self._here(path)).read_bytes())
        except (OSError, ValueError):
            return None

    def read(self, path: str) -> str | None:
        return text.strip() if (text := self.content(path)) else text

    def text(self, path: str) -> str:
        return self.read(path) or ""

    def number(self, path: str) -> int | None:
        try:
            return int(self.text(path), 0)
        except ValueError:
            return None

    def real_path(self, path: str) -> str:
        """A user's path as `Host.locate` takes it. Looking inside it first wakes an automount."""
        if not self.live:
            return self.resolve(path)
        os.path.exists(f"{path}/.")
        return os.path.realpath(path)

    def names(self, path: str) -> list[str]:
        """What a folder holds."""
        try:
            return sorted(os.listdir(self._here(path)), key=natural)
        except (OSError, ValueError):
            return []
