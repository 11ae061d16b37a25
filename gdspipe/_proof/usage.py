"""What workers measure as they read, for the report to add up."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gdspipe._proof.counters import Evidence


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


@dataclass(frozen=True)
class Meter:
    """A process's running totals."""

    process: str
    clock: float
    cpu_seconds: float
    evidence: Evidence | None
