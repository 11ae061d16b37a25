"""Runs every check on each path of one host."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, replace

from gdspipe._doctor import machine, routes, settings, storage
from gdspipe._doctor.model import Case, Diagnosis, Finding, by_importance, undecided
from gdspipe._doctor.real_read import real_read, sample_file, scratch_base
from gdspipe._doctor.system import System
from gdspipe._model import JsonObject
from gdspipe._topology import Sysroot, read_host

CHECKS = (*storage.CHECKS, *routes.CHECKS, *machine.CHECKS, *settings.CHECKS)


def examine(paths: Sequence[str], root: Sysroot) -> list[Diagnosis]:
    real_paths = [root.real_path(path) for path in paths]
    host, system = read_host(root), System(root)
    diagnoses = []
    for path, real in zip(paths, real_paths, strict=True):
        if root.live and not root.exists(real):
            missing = undecided("path-missing", f"{host.name} has no {real}.", "Mount it there, or name another path.")
            diagnoses.append(Diagnosis(path, "absent", (missing,)))
            continue
        case = Case(host, system, host.locate(real))
        tried = root.fact(f"tried {real}", functools.partial(_try_a_file, case, real, real_paths), list[JsonObject]())
        findings = [*(finding for check in CHECKS for finding in check(case)), *(Finding(**each) for each in tried)]
        findings = weigh(findings[:-1], findings[-1]) if tried and host.gpus else findings
        diagnoses.append(Diagnosis(path, case.storage.description, by_importance(findings)))
    return diagnoses


def _try_a_file(case: Case, path: str, all_paths: Sequence[str]) -> list[JsonObject]:
    """The findings that need a real file. With a GPU, the last is that of a real read."""
    case = replace(case, sample=sample_file(path))
    findings = [finding for check in storage.FILE_CHECKS for finding in check(case)]
    return list(map(asdict, findings + ([real_read(case, scratch_base(all_paths))] if case.host.gpus else [])))


def weigh(findings: list[Finding], read: Finding) -> list[Finding]:
    """A read proved direct outranks the rules, which a newer cuFile may have outgrown."""
    if read.severity == "info":
        findings = [
            replace(finding, severity="warning", undecided=False) if finding.severity != "info" else finding
            for finding in findings
        ]
    return [*findings, read]
