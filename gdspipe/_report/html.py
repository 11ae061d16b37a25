"""The offline report, and the templates and charts that it shares with the dashboard's page."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from gdspipe._errors import UsageError
from gdspipe._messages import counted, listed, printable, show_clock, show_duration, show_moment, show_rate, show_size
from gdspipe._model import JsonObject
from gdspipe._report import charts
from gdspipe._store import store

_MEANINGS = {
    "gds": "proved direct",
    "compat": "through host memory to the GPU",
    "mixed": "more than one way",
    "unverified": "handed to cuFile, with no counters",
    "host": "CPU engine",
}


@functools.cache
def templates() -> jinja2.Environment:
    def as_text(value: Any) -> Any:  # a file's name need not be UTF-8
        return printable(value) if isinstance(value, str) and not isinstance(value, markupsafe.Markup) else value

    loader = jinja2.PackageLoader("gdspipe._report")
    found = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, finalize=as_text)
    found.filters |= {"size": show_size, "counted": counted, "listed": listed, "number": "{:,}".format}
    found.filters |= {"rate": lambda gb: show_rate(gb * 1e9), "duration": show_duration, "moment": show_moment}
    found.filters |= {"fixed": lambda value: "-" if value is None else f"{value:,.2f}"}
    return found


def draw(run: JsonObject, spans: Sequence[charts.Span], begin: float, end: float) -> JsonObject:
    """A run's throughput: in all, stacked by I/O path, and for each worker and drive on one scale."""
    by_worker, by_drive = defaultdict(list), defaultdict(list)
    for span in spans:
        by_worker[span["host"], span["worker"]].append(span)
        by_drive[span["host"], span["drive"]].append(span)
    own = [by_worker[worker["host"], worker["name"]] for worker in run["workers"]]
    workers = [charts.rates(spans, begin, end) for spans in own]
    drives = [charts.rates(by_drive[drive["host"], drive["drive"]], begin, end) for drive in run["drives"]]
    layers, total = {}, charts.rates((), begin, end)
    for path in _MEANINGS:
        pairs = zip(run["workers"], workers, strict=True)
        if some := [rates for worker, rates in pairs if worker["io_path"] == path and worker["bytes_read"]]:
            layers[path] = total = total + sum(some)
    top = charts.ceiling(total.max())

    label = show_clock if end >= 60 else show_duration

    def areas(every: list[Any]) -> list[str]:
        most = max((rates.max() for rates in every), default=0) or 1
        return [charts.area(rates, most) for rates in every]

    return {
        "top": top,
        "ticks": [label(begin + (end - begin) * step / 4) for step in range(5)],
        # The layers are cumulative, so the tallest is drawn first, where it hides no other.
        "layers": [(path, charts.area(rates, top)) for path, rates in reversed(layers.items())],
        "legend": {path: _MEANINGS[path] for path in layers},
        "workers": areas(workers),
        "drives": areas(drives),
        "spans": own,
    }


def report_page(
    name: str, report: JsonObject, spans: Sequence[charts.Span], hosts: Sequence[Any], later: str | None = None
) -> str:
    """One file that loads nothing and runs no script. `later` tells of a later run that did not end well."""
    end = max(report["seconds"], 1e-3)
    drawn = draw(report, spans, 0, end)
    timeline = [charts.bars(own, end) for own in drawn["spans"]]
    template = templates().get_template("report.html")
    return template.render(name=name, run=report, drawn=drawn, timeline=timeline, hosts=hosts, later=later)


def check_page_file(path: Path) -> None:
    """A slip after --html must not replace a data file."""
    if store.is_file(path) and store.read_ranges(path, (0, 15))[0].lower() not in (b"", b"<!doctype html>"):
        raise UsageError(f"{path} exists, and is not a page.\nChoose another --html.")
