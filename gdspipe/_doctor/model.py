"""What a check is given, and what it finds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from gdspipe._doctor.system import System
from gdspipe._proof.causes import CAUSES
from gdspipe._topology import Disk, Gpu, Host, Storage

Severity = Literal["blocker", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("blocker", "warning", "info")
_FIRST = ("no-gpu", "wsl", "gpu-class", "no-cuda-driver", "filesystem", "block-device", "device-mapper", "raid-level")


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    evidence: str
    fix: str = ""  # sentences, with each command on an indented line of its own
    undecided: bool = False  # something that the verdict depends on could not be seen
    is_corruption: bool = False  # a read gave wrong bytes

    def to_json(self) -> dict[str, str]:
        return {"id": self.id, "severity": self.severity, "evidence": self.evidence, "fix": self.fix}


Findings = Iterator[Finding]


def blocker(id: str, evidence: str, fix: str) -> Finding:
    return Finding(id, "blocker", evidence, fix)


def warning(id: str, evidence: str, fix: str) -> Finding:
    return Finding(id, "warning", evidence, fix)


def undecided(id: str, evidence: str, fix: str) -> Finding:
    return Finding(id, "warning", evidence, fix, undecided=True)


def info(id: str, evidence: str, fix: str = "") -> Finding:
    return Finding(id, "info", evidence, fix)


def known_blocker(cause: str, evidence: str) -> Finding:
    """A blocker whose fix is the one that a run announces for the same cause."""
    return blocker(cause, evidence, CAUSES[cause].fix)


def by_importance(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Blockers, then what leaves the verdict open, then the rest. No other fix helps while one of `_FIRST` stands."""

    def rank(finding: Finding) -> tuple[int, bool, int]:
        place = _FIRST.index(finding.id) if finding.id in _FIRST else len(_FIRST)
        return SEVERITIES.index(finding.severity), not finding.undecided, -1 if finding.is_corruption else place

    return tuple(sorted(dict.fromkeys(findings), key=rank))


@dataclass(frozen=True)
class Case:
    """One path on one host."""

    host: Host
    system: System
    storage: Storage
    sample: str | None = None  # on a live host, a file at or under the path, on the same filesystem

    @property
    def disks(self) -> list[Disk]:
        return self.storage.disk.stack() if self.storage.disk else []

    @property
    def gpus(self) -> list[Gpu]:
        """Those that would read the path."""
        return [gpu for gpu in self.host.gpus if gpu.pci in self.storage.nearest_gpus]


@dataclass(frozen=True)
class Diagnosis:
    path: str
    where: str  # the filesystem and drive, in words
    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> str:
        if any(finding.severity == "blocker" for finding in self.findings):
            return "compat"
        return "unknown" if any(finding.undecided for finding in self.findings) else "direct"

    def to_json(self) -> dict[str, object]:
        return {"path": self.path, "verdict": self.verdict, "findings": [found.to_json() for found in self.findings]}
