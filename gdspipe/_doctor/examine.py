"""Runs every check on each path of one host."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gdspipe._doctor import machine, routes, settings, storage
from gdspipe._doctor.model import Case, Diagnosis, Finding, by_severity, undecided
from gdspipe._doctor.real_read import real_read, sample_file, scratch_base
from gdspipe._doctor.system import System
from gdspipe._topology import Sysroot, read_host

_CHECKS = (*storage.CHECKS, *routes.CHECKS, *machine.CHECKS, *settings.CHECKS)


def examine(paths: Sequence[str], sysroot: Path | None = None) -> list[Diagnosis]:
    root = Sysroot(sysroot)
    real_paths = [root.real_path(path) for path in paths]
    host, system = read_host(sysroot), System(root)
    diagnoses = []
    for path, real in zip(paths, real_paths, strict=True):
        if root.live and not root.exists(real):
            missing = undecided("path-missing", f"{host.name} has no {real}.", "Mount it there, or name another path.")
            diagnoses.append(Diagnosis(path, "absent", (missing,)))
            continue
        case = Case(host, system, host.locate(real), sample_file(real) if root.live else None)
        findings = [finding for check in _CHECKS for finding in check(case)]
        if root.live and host.gpus:
            findings = weigh(findings, real_read(case, scratch_base(real_paths)))
        diagnoses.append(Diagnosis(path, case.storage.description, by_severity(findings)))
    return diagnoses


def weigh(findings: list[Finding], read: Finding) -> list[Finding]:
    """A read proved direct outranks the rules, which a newer cuFile may have outgrown."""
    if read.severity == "info":
        findings = [
            replace(finding, severity="warning", undecided=False) if finding.severity != "info" else finding
            for finding in findings
        ]
    return [*findings, read]
