"""Processes that touch cuFile for us, since it can hang or crash, and takes its settings only once."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path


def start(
    command: Sequence[str], variables: Mapping[str, str], log: Path, *, piped: bool = False
) -> subprocess.Popen[bytes]:
    """What is not piped goes to `log`. The child finds this gdspipe, installed or not."""
    search = os.pathsep.join(filter(None, (str(Path(__file__).parents[1]), variables.get("PYTHONPATH"))))
    with log.open("wb") as sink:
        stdin, stdout = (subprocess.PIPE, subprocess.PIPE) if piped else (subprocess.DEVNULL, sink)
        environment = {**variables, "PYTHONPATH": search}
        return subprocess.Popen(command, env=environment, stdin=stdin, stdout=stdout, stderr=sink)


def module(name: str, *arguments: str) -> list[str]:
    """A command that imports nothing from the working folder."""
    return [sys.executable, "-BPm", name, *arguments]


def stop(child: subprocess.Popen[bytes]) -> None:
    """One that is stuck in a driver may outlive even SIGKILL, so this wait ends too."""
    child.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(5)


def last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]
