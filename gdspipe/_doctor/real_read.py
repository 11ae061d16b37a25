"""The closing test on a live GPU host: read a little of a real file, and see how it travelled."""

import contextlib
import dataclasses
import importlib.util
import itertools
import json
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gdspipe import _children
from gdspipe._doctor.model import Case, Finding, blocker, info, undecided
from gdspipe._doctor.settings import kvikio_size
from gdspipe._messages import show_size
from gdspipe._model import JsonObject
from gdspipe._proof import Evidence, fallback_cause, io_path
from gdspipe._proof.settings import users_variables

_ID = "real-read"
_TIMEOUT_SECONDS = 60
_MOST_BYTES = 16 << 20
_MOST_ENTRIES = 2000


def _entries(folder: str) -> Iterator[str]:
    """Everything under a folder, the shallowest first, without listing more of a huge one than is asked for."""
    folders = [folder]
    for current in folders:
        with contextlib.suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and not os.path.ismount(entry):
                    folders.append(entry.path)
                yield entry.path


def sample_file(path: str) -> str | None:
    """The file to try: the path itself, or the largest of the first few under it on the same filesystem."""
    if not os.path.isdir(path):
        return path if os.path.isfile(path) else None
    sizes, device = {}, os.stat(path).st_dev
    for entry in itertools.islice(_entries(path), _MOST_ENTRIES):
        with contextlib.suppress(OSError):
            status = os.lstat(entry)
            if stat.S_ISREG(status.st_mode) and status.st_dev == device and os.access(entry, os.R_OK):
                sizes[entry] = status.st_size
                if status.st_size >= _MOST_BYTES:
                    break
    return max(sizes, key=sizes.__getitem__, default=None)


def scratch_base(examined: Sequence[str]) -> str:
    """A place for temporary folders outside the paths under examination, unless those cover every such place."""
    bases = [os.path.realpath(base) for base in (tempfile.gettempdir(), "/dev/shm", "/var/tmp")]
    outside = (base for base in bases if not any(Path(base).is_relative_to(path) for path in examined))
    return next((base for base in outside if os.access(base, os.W_OK)), bases[0])


def real_read(case: Case, base: str, timeout: float = _TIMEOUT_SECONDS) -> Finding:
    if not importlib.util.find_spec("kvikio"):
        fix = "Install the GPU libraries (cu12 for CUDA 12):\n  pip install 'gdspipe[cu13]'"
        return undecided(_ID, "No real read was tried, because KvikIO is not installed.", fix)
    size = min(os.path.getsize(case.sample), _MOST_BYTES) // 4096 * 4096 if case.sample else 0
    least = max(4096, kvikio_size(case, "KVIKIO_GDS_THRESHOLD"))
    if not case.sample or size <= least:  # the unaligned read is a little shorter
        rule = f"KvikIO reads anything under {show_size(least)} through host memory"
        return undecided(_ID, f"No real read was tried: {rule}, and no larger file was found.", "Name a larger file.")
    variables = users_variables()
    nearest = case.gpus[0].uuid if len(case.gpus) < len(case.host.gpus) else ""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES", nearest or None)) is not None:
        variables["CUDA_VISIBLE_DEVICES"] = visible
    with tempfile.TemporaryDirectory(prefix="gdspipe-doctor-", dir=base) as folder:
        command = _children.module("gdspipe._doctor.probe", case.sample, str(size), folder)
        failure = run_briefly(command, variables, Path(folder, "output"), timeout)
        if failure:
            fix = "Check that nvidia-smi works, and that the CUDA libraries match the driver."
            return undecided(_ID, f"A real read of {case.sample} {failure}", fix)
        results = json.loads(Path(folder, "result.json").read_text())
    return judge_both(f"{show_size(size)} of {case.sample}", results)


def judge_both(what: str, results: JsonObject) -> Finding:
    """Text is read in whole pages and Parquet is not, so only both reads together prove a job's."""
    findings = []
    for kind, read in (("aligned", f"A real read of {what}"), ("unaligned", "One at an odd offset, as for Parquet,")):
        result = results[kind]
        evidence = Evidence(**result["evidence"] | {"causes": tuple(result["evidence"]["causes"])})
        findings.append(judge(read, evidence, result["refusal"], result["intact"]))
    aligned, unaligned = findings
    worse = aligned if aligned.severity == "blocker" or unaligned.severity == "info" else unaligned
    worse = unaligned if unaligned.is_corruption else worse
    return dataclasses.replace(worse, evidence=f"{aligned.evidence} {unaligned.evidence}")


def run_briefly(command: list[str], variables: dict[str, str], output: Path, timeout: float) -> str | None:
    """How a command failed, or None."""
    child = _children.start(command, variables, output)
    try:
        status = child.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"did not end within {timeout:g} s."
    finally:
        _children.stop(child)
    return f"failed with status {status}: {_children.last_line(output)}" if status else None


def judge(read: str, evidence: Evidence, refusal: str, intact: bool) -> Finding:
    """The finding for a read that ran. It is "info" only when the read was proved direct."""
    cause = fallback_cause(evidence) or "Clear the other findings."
    if refusal:
        return blocker(_ID, f"{read} was refused: {refusal}", cause)
    if not intact:
        fix = "Unless the file was being written, use --io compat until you know why; suspect the IOMMU and ACS first."
        return Finding(_ID, "blocker", f"{read} gave OTHER BYTES than a plain read.", fix, is_corruption=True)
    path = io_path(evidence)
    counts = f"KvikIO handed {show_size(evidence.cufile_bytes)} to cuFile"
    if evidence.direct_reads is not None:
        counts += f", which counted {evidence.direct_reads} direct and {evidence.posix_reads} POSIX reads"
        counts += f", {evidence.unaligned_reads} of them unaligned" if evidence.unaligned_reads else ""
    if evidence.nvidia_fs_mib is not None:
        counts += f"; nvidia-fs moved {evidence.nvidia_fs_mib} MiB on this host"
    if path == "gds":
        return info(_ID, f"{read} was direct: {counts}.")
    if path == "unverified" and not evidence.causes:
        fix = "For proof, use libcufile 1.15 or later:\n  pip install 'gdspipe[cu13]'"
        return undecided(_ID, f"{read} is unverified: {counts}.", fix)
    return blocker(_ID, f"{read} went through host memory: {counts}.", cause)
