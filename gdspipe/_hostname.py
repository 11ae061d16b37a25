"""What counts as one host: processes that see the same files."""

import contextlib
import os
import socket
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

Identity = tuple[str, str]


def identify() -> Identity:
    """This host's name, and what tells it from a machine or container that has the same name."""
    marks = ""
    with contextlib.suppress(OSError):
        marks = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/mnt")
    return socket.gethostname(), marks


def host_names(workers: Mapping[str, Identity]) -> dict[str, str]:
    """A host name for each worker address. Namesakes get `#2` and so on, in the order given."""
    namesakes: dict[str, list[str]] = defaultdict(list)
    names = {}
    for address, (name, marks) in workers.items():
        if marks not in namesakes[name]:
            namesakes[name].append(marks)
        place = namesakes[name].index(marks)
        names[address] = f"{name}#{place + 1}" if place else name
    return names
