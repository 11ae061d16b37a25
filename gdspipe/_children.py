"""Processes that touch cuFile for us, since it can hang or crash, and takes its settings only once."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def start(command: Sequence[str], variables: Mapping[str, str], log: Path, **pipes: Any) -> subprocess.Popen[bytes]:
    """What is not piped goes to `log`. The child finds this gdspipe, installed or not."""
    search = os.pathsep.join(filter(None, (str(Path(__file__).parents[1]), variables.get("PYTHONPATH"))))
    with log.open("wb") as sink:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink} | pipes
        return subprocess.Popen(command, env={**variables, "PYTHONPATH": search}, **streams)


def module(name: str, *arguments: str) -> list[str]:
    """A command that imports nothing from the working folder."""
    return [sys.executable, "-BPm", name, *arguments]


def stop(child: subprocess.Popen[bytes]) -> None:
    """One that is stuck in a driver may outlive even SIGKILL, so this wait ends too."""
    child.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(5)


def last_words(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]
