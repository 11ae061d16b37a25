"""What workers measure as they read, for the report to add up."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gdspipe._proof.counters import Evidence

SMALL_READ = 16 << 10  # KvikIO's threshold for cuFile
_FOOTER_BYTES = 64 << 10  # cuDF's first read of a file


def metadata_allowance(footer_bytes: int, group_bytes: Iterable[int], leaves: int) -> int:
    """The most that one call of cuDF reads of a file in requests that are never direct.

    It reads the whole footer and every page index, whichever row groups and leaf columns it decodes.
    """
    return _FOOTER_BYTES + footer_bytes + sum(min(size, SMALL_READ * leaves) for size in group_bytes)


@dataclass
class Usage:
    """What one attempt at a shard did."""

    bytes_read: int = 0
    decoded_bytes: int = 0
    host_read_bytes: int = 0  # not through KvikIO
    metadata_bytes: int = 0  # an allowance for KvikIO's small reads, which are never direct
    exchanged_bytes: int = 0  # decoded, as it put them into an exchange
    spilled_bytes: int = 0  # those of them that went to files
    off_fast_path: Counter[str] = field(default_factory=Counter)  # bytes that left the fast path, by reason
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by stage


class SoFar(NamedTuple):
    """How far an attempt at a shard has come."""

    rows: int = 0
    bytes_read: int = 0
    share: float = 0.0  # of its work, from 0 to 1


@dataclass(frozen=True)
class Meter:
    """A process's running totals."""

    process: str
    clock: float
    cpu_seconds: float
    evidence: Evidence | None
