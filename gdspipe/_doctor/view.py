"""Findings in the terminal."""

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from gdspipe._doctor.model import Diagnosis, Finding
from gdspipe._messages import printable

_STYLES = {"blocker": "bold red", "warning": "yellow", "info": "dim"}
_VERDICTS = {"direct": "bold green", "compat": "bold red", "unknown": "bold yellow"}
_INDENT = " " * 11


def show_diagnoses(console: Console, diagnoses: Iterable[tuple[str | None, Diagnosis]]) -> None:
    """Most findings are the host's and hold for every path, so each is spelled out once and then only named."""
    seen: set[Finding] = set()
    for host, diagnosis in diagnoses:
        name = printable(f"{host}:{diagnosis.path}" if host else diagnosis.path)
        verdict = (diagnosis.verdict, _VERDICTS[diagnosis.verdict])
        console.print(Text.assemble((name, "bold"), "  ", verdict, (printable(f"  {diagnosis.where}"), "dim")))
        show_findings(console, (finding for finding in diagnosis.findings if finding not in seen))
        for finding in diagnosis.findings:
            if finding in seen and finding.severity != "info":
                console.print(_heading(finding).append(", as above"))
        seen.update(diagnosis.findings)
        console.print()


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    width = max(40, min(console.width, 120))
    for finding in findings:
        console.print(_heading(finding))
        for line in printable(f"{finding.evidence}\n{finding.fix and 'Fix: '}{finding.fix}").strip().split("\n"):
            if line.startswith("  "):  # a command: left whole, so that it can be pasted
                console.print(_INDENT + line, style="cyan", soft_wrap=True)
            else:
                lines = textwrap.wrap(line, width - len(_INDENT), break_long_words=False, break_on_hyphens=False)
                console.print(textwrap.indent("\n".join(lines), _INDENT), soft_wrap=True)


def _heading(finding: Finding) -> Text:
    return Text.assemble((f"  {finding.severity:9}", _STYLES[finding.severity]), (finding.id, "bold"))
