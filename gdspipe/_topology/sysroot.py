"""Reading /sys and /proc, live or captured, where any file may be absent, unreadable or strange."""

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

_MOST_LINKS = 40  # as the kernel allows


def natural(name: str) -> list[str | int]:
    """A sort key that puts nvme2 before nvme10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


@dataclass(frozen=True)
class Sysroot:
    """One host's files, named by their absolute paths on that host. No method raises."""

    folder: Path | None = None  # None is the live host

    @property
    def live(self) -> bool:
        return self.folder is None

    def resolve(self, path: str) -> str:
        """The path without links. Absolute links in a capture stay inside it, so they never describe this host."""
        done, links = "/", 0
        waiting = path.split("/")[::-1]
        while waiting:
            step = posixpath.normpath(posixpath.join(done, waiting.pop()))
            try:
                target = os.readlink(f"{self.folder or ''}{step}")
            except (OSError, ValueError):
                done = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                return step
            done = "/" if target.startswith("/") else done
            waiting += target.split("/")[::-1]
        return done

    def _here(self, path: str) -> str:
        return path if self.live else f"{self.folder}{self.resolve(path)}"

    def exists(self, path: str) -> bool:
        return os.path.exists(self._here(path))

    def read(self, path: str, *, strip: bool = True) -> str | None:
        try:
            text = os.fsdecode(Path(self._here(path)).read_bytes())
        except (OSError, ValueError):
            return None
        return text.strip() if strip else text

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
