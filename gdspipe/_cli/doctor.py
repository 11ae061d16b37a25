"""`gdspipe doctor`."""

from pathlib import Path
from typing import Any

import click

from gdspipe._cli._common import console, output_options, print_json
from gdspipe._cli.topo import ask_hosts, host_options
from gdspipe._errors import UsageError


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
@output_options
def command(paths: tuple[str, ...], saved: Path | None, as_json: bool, **hosts: Any) -> int:
    """Say whether reads of each PATH will be direct and, if not, why and what to do.

    Needs no root and changes nothing. Exits with 1 unless every verdict is direct.
    """
    from gdspipe._doctor import examine, explain
    from gdspipe._doctor.view import show_diagnoses, show_findings

    if saved:
        if paths or any(hosts.values()):
            raise UsageError("--explain reads only its file: give no PATH, --sysroot or scheduler with it.")
        findings = explain(saved)
        if as_json:
            print_json({"findings": [finding.to_json() for finding in findings]})
        else:
            show_findings(console(), findings)
        return int(any(finding.severity == "blocker" for finding in findings))
    if not paths:
        raise UsageError("Name the file or folder that will be read: gdspipe doctor PATH")
    diagnoses = [(host, diagnosis) for host, found in ask_hosts(examine, paths, **hosts) for diagnosis in found]
    if as_json:
        entries = [({"host": host} if host else {}) | diagnosis.to_json() for host, diagnosis in diagnoses]
        print_json({"paths": entries})
    else:
        show_diagnoses(console(), diagnoses)
    return int(any(diagnosis.verdict != "direct" for _, diagnosis in diagnoses))
