"""Parsers for each source of evidence, and the verdict that they support. Nothing here needs a GPU."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gdspipe._model import JsonObject
from gdspipe._proof.causes import ASK_DOCTOR, CAUSES

IoPath = Literal["gds", "compat", "mixed", "unverified"]

FIRST_WITH_COUNTERS = 1150  # libcufile 1.15, as cuFileGetVersion spells it
_FIRST_WITH_VECTOR_COUNTERS = 1190  # these grew the level-1 block, and moved everything after it
_READ_BYTES_AT = 96
_GPUS, _GPU_SIZE = 16, 248
_GPU_READS = struct.Struct("=56x4Q")  # by P2PDMA, by nvidia-fs, by POSIX; and those that were not aligned
_UNTOUCHED = b"\xa5"


@dataclass(frozen=True)
class CufileCounts:
    read_bytes: int
    direct_reads: int  # nvidia-fs and P2PDMA together, since cuFile may count one as the other
    posix_reads: int
    unaligned_reads: int


@dataclass(frozen=True)
class Evidence:
    """One process's counters at a moment; subtract an earlier one for an interval."""

    posix_bytes: int = 0  # read by KvikIO itself, through host memory
    cufile_bytes: int = 0  # handed to cuFile. KvikIO labels these GDS, but cuFile may still fall back
    read_seconds: float = 0.0  # time with a KvikIO operation in flight, its writes included
    direct_reads: int | None = None  # cuFile's own counts, of requests; None when it keeps none
    posix_reads: int | None = None
    nvidia_fs_mib: int | None = None  # for the whole host, so it supports a verdict but never makes one
    causes: tuple[str, ...] = ()  # keys of CAUSES seen so far
    unaligned_reads: int | None = None  # cuFile's count too; these may be direct, and are slower

    def __sub__(self, earlier: "Evidence") -> "Evidence":
        def rise(now: int | None, then: int | None) -> int | None:
            # A counter that has fallen was reset by another program, so its rise is unknown.
            return None if now is None or then is None or now < then else now - then

        return replace(
            self,
            posix_bytes=max(0, self.posix_bytes - earlier.posix_bytes),
            cufile_bytes=max(0, self.cufile_bytes - earlier.cufile_bytes),
            read_seconds=max(0.0, self.read_seconds - earlier.read_seconds),
            direct_reads=rise(self.direct_reads, earlier.direct_reads),
            posix_reads=rise(self.posix_reads, earlier.posix_reads),
            unaligned_reads=rise(self.unaligned_reads, earlier.unaligned_reads),
            nvidia_fs_mib=rise(self.nvidia_fs_mib, earlier.nvidia_fs_mib),
        )


def _gpus_at(version: int) -> int:
    return 1144 if version >= _FIRST_WITH_VECTOR_COUNTERS else 1032


def level3_buffer(version: int) -> bytearray:
    """Room for cuFileGetStatsL3, with a marked tail that absorbs and reveals a layout grown since this was written."""
    return bytearray(_gpus_at(version) + _GPUS * _GPU_SIZE) + _UNTOUCHED * 65536


def parse_level3(buffer: bytes | bytearray, version: int) -> CufileCounts | None:
    """The counts in a filled `level3_buffer`, or None unless it has the layout that this version should."""
    start = _gpus_at(version)
    end = start + _GPUS * _GPU_SIZE
    if version < FIRST_WITH_COUNTERS or len(buffer) < end or buffer.count(_UNTOUCHED, end) != len(buffer) - end:
        return None
    (gpus,) = struct.unpack_from("=I", buffer, start - 8)
    if gpus > _GPUS:
        return None
    records = [_GPU_READS.unpack_from(buffer, start + gpu * _GPU_SIZE) for gpu in range(max(1, gpus))]
    p2pdma, nvidia_fs, posix, unaligned = map(sum, zip(*records, strict=True))
    return CufileCounts(struct.unpack_from("=Q", buffer, _READ_BYTES_AT)[0], p2pdma + nvidia_fs, posix, unaligned)


def parse_nvidia_fs(stats: str) -> int | None:
    """MiB read, from /proc/driver/nvidia-fs/stats. None while its I/O statistics are off, which is not zero."""
    match = re.search(r"^Reads\s*:.*\breadMiB=([0-9]+)", stats, re.MULTILINE)
    return int(match[1]) if match else None


def parse_log(log: str) -> dict[str, str]:
    """The causes in a cufile.log, the most specific first, each with the first line that shows it."""
    found = {}
    for cause in CAUSES.values():
        if starts := [start for fragment in cause.fragments if (start := log.find(fragment)) >= 0]:
            end = log.find("\n", min(starts))
            found[cause.id] = log[log.rfind("\n", 0, min(starts)) + 1 : end if end >= 0 else None].strip()
    return found


def _cufile_path(evidence: Evidence) -> IoPath:
    if evidence.posix_reads:
        return "mixed" if evidence.direct_reads else "unverified" if evidence.direct_reads is None else "compat"
    if evidence.direct_reads and evidence.posix_reads == 0:
        return "gds"
    return "compat" if "no-direct-driver" in evidence.causes else "unverified"


def bytes_by_path(evidence: Evidence, metadata_bytes: int = 0) -> dict[str, int]:
    """Bytes for each path that carried any.

    Footers and reads below KvikIO's threshold always go through host memory. Up to `metadata_bytes` of those are left
    out, unless everything went that way. cuFile counts requests, not bytes, so what it read both ways stays "mixed".
    """
    paths: dict[str, int] = {_cufile_path(evidence): evidence.cufile_bytes}
    allowance = metadata_bytes if evidence.cufile_bytes and "compat" not in paths else 0
    paths["compat"] = paths.get("compat", 0) + max(0, evidence.posix_bytes - allowance)
    return {path: size for path, size in paths.items() if size}


def io_path(evidence: Evidence, metadata_bytes: int = 0) -> IoPath:
    """The path of a process's reads: "gds" only when cuFile counted direct reads and nothing fell back."""
    paths = bytes_by_path(evidence, metadata_bytes)
    if len(paths) > 1:
        return "mixed"
    return _cufile_path(evidence) if evidence.cufile_bytes else "compat"


def fallback_cause(evidence: Evidence, metadata_bytes: int = 0) -> str | None:
    """Why reads were not direct, or why cuFile refused them, and the fix. None when nothing shows a fallback."""
    path = io_path(evidence, metadata_bytes)
    if path == "gds":
        return None
    if cause := next((cause for cause in CAUSES.values() if cause.id in evidence.causes), None):
        return f"Reads are not direct: {cause.meaning}. Fix: {cause.fix}"
    if evidence.posix_reads:
        total = evidence.posix_reads + (evidence.direct_reads or 0)
        return f"cuFile did {evidence.posix_reads:,} of {total:,} reads through host memory. {ASK_DOCTOR}"
    if path != "unverified" and evidence.posix_bytes > metadata_bytes:
        return f"KvikIO read through host memory, as it does when O_DIRECT or cuFile refuses a file. {ASK_DOCTOR}"
    return None


def describe(intervals: Sequence[Evidence]) -> JsonObject:
    """The counters behind a verdict, as reports give them. A count is None unless every interval has it."""

    def total(name: str) -> int | None:
        counts = [getattr(one, name) for one in intervals]
        return None if None in counts else sum(counts)

    return {
        "kvikio_posix_bytes": total("posix_bytes"),
        "kvikio_gds_bytes": total("cufile_bytes"),
        "cufile_direct_reads": total("direct_reads"),
        "cufile_posix_reads": total("posix_reads"),
        "cufile_unaligned_reads": total("unaligned_reads"),
        "nvidia_fs_mib": total("nvidia_fs_mib"),
        "causes": [cause for cause in CAUSES if any(cause in one.causes for one in intervals)],
    }
