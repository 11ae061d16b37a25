"""Progress, reports and plans in a terminal."""

import io
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table

from gdspipe._messages import counted, listed, printable, show_duration, show_moment, show_rate, show_size
from gdspipe._model import JsonObject
from gdspipe._report.watch import Progress, Watcher

_LOG_SECONDS = 10


def speaker(console: Console) -> Callable[[str], None]:
    """Prints a line that may hold users' text."""
    return lambda text: console.print(printable(text), soft_wrap=True)


def as_text(show: Callable[[Console, Any], None], document: JsonObject) -> str:
    """What a function would print on a wide terminal, without its styles."""
    plain: Any = dict.fromkeys(("markup", "emoji", "highlight", "force_terminal", "force_jupyter"), False)
    show(Console(file=(text := io.StringIO()), width=120, **plain), document)
    return text.getvalue()


class TerminalWatcher(Watcher):
    """A live bar on a terminal, and a line now and then in a log."""

    def __init__(self, console: Console) -> None:
        self._console, self._say = console, speaker(console)
        text = rich.progress.TextColumn("{task.description}", markup=False)
        self._bar = rich.progress.Progress(rich.progress.BarColumn(16), text, console=console, transient=True)
        self._task = self._bar.add_task("", total=1)
        self._logged = time.monotonic()

    def __enter__(self) -> "TerminalWatcher":
        return self

    def __exit__(self, *failure: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def started(self, engine: str, why: str, workers: int, dashboard: str | None) -> None:
        self._say(f"{engine.upper()} engine, {counted(workers, 'worker')}{f': {why}' if why else ''}.")
        if dashboard:
            self._say(f"Dashboard: {dashboard}")
        if self._console.is_terminal:
            self._bar.start()

    def notice(self, text: str) -> None:
        self._say(f"Notice: {text}")

    def waits(self, what: str) -> None:
        self._say(f"Waiting for {what}.")

    def progress(self, progress: Progress) -> None:
        text = progress.line
        self._bar.update(self._task, completed=progress.fraction, description=text)
        is_due = time.monotonic() - self._logged > _LOG_SECONDS
        if is_due and not (self._console.is_terminal or progress.waiting_for):
            self._logged = time.monotonic()
            self._say(text)


class QuietWatcher(TerminalWatcher):
    """For a command that is over in a moment: it shows only notices and waits."""

    def started(self, engine: str, why: str, workers: int, dashboard: str | None) -> None:
        pass


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """A heading that starts with > is of numbers. One that is users' text must start with that or with <."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        title = heading[1:] if heading[0] in "<>" else heading
        grid.add_column(title, justify="right" if heading[0] == ">" else "left", overflow="fold")
    for row in rows:
        grid.add_row(*("-" if cell is None else printable(cell).replace("\n", "\\n") for cell in row))
    return grid


def _fixed(number: float | None) -> str | None:
    return f"{number:.2f}" if number else None


def _throughput(entry: JsonObject) -> tuple[str, str | None]:
    return show_size(entry["bytes_read"]), show_rate(entry["gb_per_second"] * 1e9) if entry["bytes_read"] else None


def print_report(console: Console, report: JsonObject) -> None:
    say = speaker(console)
    size, seconds = report["bytes_read"], report["seconds"]
    workers = (
        (w["name"], w["host"], w["gpu"], w["shards"], *_throughput(w), _fixed(w["cpu_seconds_per_gb"]), w["io_path"])
        for w in report["workers"]
    )
    console.print(table(("Worker", "Host", "GPU", ">Shards", ">Bytes", ">Rate", ">CPU s/GB", "I/O path"), workers))
    console.print()
    if len(report["drives"]) > 1:
        drives = ((d["host"], d["drive"], *_throughput(d), listed(d["bytes_by_path"])) for d in report["drives"])
        console.print(table(("Host", "Drive", ">Bytes", ">Rate", "I/O path"), drives))
        console.print()
    if set(report["share_by_distance"]) - {"unknown"}:
        shares = ", ".join(f"{share:.0%} {name}" for name, share in report["share_by_distance"].items())
        say(f"Distance from drive to GPU: {shares}. The nearest GPU read {report['share_nearest']:.0%}.")
    if set(report["bytes_by_path"]) - {"host"}:
        rates = report["gb_per_second_by_path"]
        paths = (
            f"{name} {show_size(n)} at {show_rate(rates[name] * 1e9)}" for name, n in report["bytes_by_path"].items()
        )
        say(f"I/O paths: {', '.join(paths)}.")
    if "subsets" in report:
        say(f"Subsets: {', '.join(f'{name} {rows:,}' for name, rows in report['subsets'].items())}.")
    if "rows_by_host" in report:
        hosts = listed((f"{name} {rows:,}" for name, rows in report["rows_by_host"].items()), 8)
        say(f"Rows on each host: {hosts}. This run moved {show_size(report['bytes_moved'])} to even them out.")
    for key, what in (("unseen", "Rare or unseen values"), ("unmatched", "Rows that a join did not match")):
        if missed := sorted(((share, name) for name, share in report.get(key, {}).items() if share), reverse=True):
            say(f"{what}: {listed((f'{name} {share:.1%}' for share, name in missed), 8)}.")
    if exchanged := report.get("bytes_exchanged"):
        say(f"Exchange: {show_size(exchanged)} of rows, {show_size(report['bytes_spilled'])} of them through files.")
    for root, snapshot in report.get("snapshots", {}).items():
        say(f"Table: {root}, at snapshot {snapshot}.")
    if downloaded := report.get("bytes_downloaded"):
        say(f"Downloaded: {show_size(downloaded)}.")
    reused = f" ({report['shards_reused']:,} kept from before)" if report["shards_reused"] else ""
    added = f", after steps added {report['rows_added']:,}" if report.get("rows_added") else ""
    say(
        f"{counted(report['rows_read'], 'row')} read from {counted(report['files'], 'file')} in "
        f"{counted(report['shards'], 'shard')}{reused}:\n  {report['rows_written']:,} written, "
        f"{report['rows_filtered']:,} filtered, {report['rows_rejected']:,} rejected{added}."
    )
    if size:
        say(
            f"{show_size(size)} read ({show_size(report['bytes_decoded'])} decoded) in {show_duration(seconds)}: "
            f"{show_rate(report['gb_per_second'] * 1e9)}. Bottleneck: {report['bottleneck']}."
        )


def print_history(console: Console, runs: Sequence[JsonObject]) -> None:
    def cells(number: int, run: JsonObject) -> tuple[Any, ...]:
        report = run["report"] or {}
        took = show_duration(report["seconds"]) if report else None
        size, rows = show_size(report["bytes_read"]) if report else None, report.get("rows_written")
        paths = listed(report.get("bytes_by_path", ())) or None
        started = run["started"] and show_moment(run["started"])
        return number, started, run["status"], took, size, None if rows is None else f"{rows:,}", paths

    headings = (">Run", "Started", "Status", ">Time", ">Read", ">Rows", "I/O path")
    console.print(table(headings, (cells(*each) for each in enumerate(runs, 1))))
    for number, run in enumerate(runs, 1):
        if run["status"] == "failed":
            speaker(console)(f"\nRun {number}, on {run['host']}: {run['error']}")


def print_plan(console: Console, plan: JsonObject) -> None:
    say = speaker(console)
    reused = f", of which {plan['shards_reused']:,} are finished" if plan["shards_reused"] else ""
    say(f"{counted(plan['files'], 'file')}, {show_size(plan['bytes'])}, in {counted(plan['shards'], 'shard')}{reused}.")
    for found in plan["formats"]:
        details = [found["format"], found.get("compression"), found.get("encoding")]
        if "delimiter" in found:
            details += [f"separator {found['delimiter']!r}", "header" if found["header"] else "no header"]
            details += [f"quoting {found['quoting']}"] * (found["quoting"] != "double")
        details.append(found.get("decoded_on_host") and f"decoded on the host: {found['decoded_on_host']}")
        say(f"  {counted(found['files'], 'file')}: {', '.join(filter(None, details))}; such as {found['example']}")
    console.print()
    console.print(table(("Column", "Type"), (column.values() for column in plan["schema"])))
    console.print()
    for step in [f"filter {plan['filter']}"] * bool(plan["filter"]) + plan["steps"]:
        say(f"Step: {step}")
    if plan["output_schema"] != plan["schema"]:
        console.print()
        console.print(table(("Output column", "Type"), (column.values() for column in plan["output_schema"])))
        console.print()
    for drive in plan["drives"]:
        nearest = f"nearest to worker {listed(drive['nearest_workers'], 8)} (same {drive['distance']})"
        spread = f"spread evenly: {drive['why_unknown'] or 'the CPU engine has no distances'}"
        where = spread if drive["distance"] == "unknown" else nearest.replace("same other", "other")
        say(f"{drive['drive']} on {drive['host']} holds {show_size(drive['bytes'])}, {where}.")
