"""`gdspipe doctor`."""

from pathlib import Path
from typing import Any

import click

from gdspipe._cli._common import console, notice, output_options, print_json
from gdspipe._cli.topo import ask_hosts, host_options
from gdspipe._errors import GdspipeError, UsageError


@click.command("doctor")
@click.argument("paths", metavar="PATH...", nargs=-1)
@host_options
@click.option(
    "--explain",
    "saved",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Explain a saved `gdscheck -p` output or cufile.log, in place of a PATH.",
)
@click.option(
    "--capture",
    "archive",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a .tar.gz of what was read, without secrets, for --sysroot on another host.",
)
@output_options
def command(paths: tuple[str, ...], saved: Path | None, archive: Path | None, as_json: bool, **hosts: Any) -> int:
    """Say whether reads of each PATH will be direct and, if not, why and what to do.

    Needs no root and changes nothing. Exits with 1 unless every verdict is direct.
    """
    from gdspipe._doctor import examine, explain
    from gdspipe._doctor.view import show_diagnoses, show_findings

    if saved:
        if paths or archive or any(hosts.values()):
            raise UsageError("--explain reads only its file: give no PATH, --capture, --sysroot or scheduler with it.")
        findings = explain(saved)
        if as_json:
            print_json({"findings": [finding.to_json() for finding in findings]})
        else:
            show_findings(console(), findings)
        return int(any(finding.severity == "blocker" for finding in findings))
    if not paths:
        raise UsageError("Name the file or folder that will be read: gdspipe doctor PATH")
    answers = _captured(archive, paths, hosts) if archive else ask_hosts(examine, paths, **hosts)
    diagnoses = [(host, diagnosis) for host, found in answers for diagnosis in found]
    if as_json:
        entries = [({"host": host} if host else {}) | diagnosis.to_json() for host, diagnosis in diagnoses]
        print_json({"paths": entries})
    else:
        show_diagnoses(console(), diagnoses)
    return int(any(diagnosis.verdict != "direct" for _, diagnosis in diagnoses))


def _captured(archive: Path, paths: tuple[str, ...], hosts: dict[str, Any]) -> list[tuple[str | None, Any]]:
    from gdspipe._doctor.capturing import capture
    from gdspipe._store import store
    from gdspipe._topology.capture import open_sysroot

    if hosts["scheduler"] or hosts["scheduler_file"]:
        raise UsageError("--capture describes one host, so run it there, without a scheduler.")
    if archive.exists():
        try:
            open_sysroot(archive)
        except GdspipeError:
            raise UsageError(f"{archive} exists, and is no earlier capture.\nName a new file.") from None
    ((_, (diagnoses, packed)),) = ask_hosts(capture, paths, **hosts)
    with store.writing(archive):
        store.replace(archive, packed)
    notice(f"Wrote {archive}. It names this host, its addresses and its mount points; `tar xzf` shows all of it.")
    return [(None, diagnoses)]
