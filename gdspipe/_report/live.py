"""The dashboard's page, drawn on the scheduler as HTML and SVG."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gdspipe._model import JsonObject
from gdspipe._report import charts
from gdspipe._report.html import draw, templates
from gdspipe._report.watch import Progress


def live_page(runs: Sequence[JsonObject], chosen: str | None, pages: Sequence[str]) -> str:
    """Lists the runs, which come newest first, and shows the chosen one, or those that are going, or the newest."""
    shown = [run for run in runs if run["id"] == chosen] or [run for run in runs if not run["has_ended"]] or runs[:1]
    return templates().get_template("live.html").render(runs=runs, shown=list(map(_view, shown)), pages=pages)


def _view(run: JsonObject) -> tuple[JsonObject, Progress, JsonObject]:
    run = run if run["has_ended"] else _with_unfinished_work(run)
    end = max(run["now"], run["reading_since"] + 1e-3)
    begin = max(run["reading_since"], end - charts.LIVE_SECONDS)
    spans = [span for span in run["spans"] if span["stop"] > begin]
    return run, Progress(**run["progress"]), draw(run, spans, begin, end)


def _with_unfinished_work(run: JsonObject) -> JsonObject:
    """A report counts a shard once it has ended, and gives average rates. This page needs those of the moment."""
    tasks, spans = (
        run["unfinished"]["tasks"],
        [s for s in run["spans"] if s["stop"] > run["now"] - charts.RECENT_SECONDS],
    )

    def current(entry: JsonObject, own_tasks: Iterable[JsonObject], own_spans: Iterable[charts.Span]) -> JsonObject:
        size = entry["bytes_read"] + sum(task["bytes_read"] for task in own_tasks)
        rate = charts.recent_rate(own_spans, run["now"], run["reading_since"])
        return entry | {"bytes_read": size, "gb_per_second": rate / 1e9}

    tasks_of, spans_of, workers = _by("worker", tasks), _by("worker", spans), []
    shards = {(host, name): count for host, name, count in run["unfinished"]["shards"]}
    for worker in run["workers"]:
        key = worker["host"], worker["name"]
        counts = {"shards": shards.get(key, 0), "open_shards": len(tasks_of[key])}
        workers.append(current(worker, tasks_of[key], spans_of[key]) | counts)
    tasks_of, spans_of = _by("drive", tasks), _by("drive", spans)
    drives = {key: {"host": key[0], "drive": key[1], "bytes_read": 0, "bytes_by_path": {}} for key in tasks_of}
    drives |= {(drive["host"], drive["drive"]): drive for drive in run["drives"]}
    return current(run, tasks, spans) | {
        "workers": workers,
        "drives": [current(drives[key], tasks_of[key], spans_of[key]) for key in sorted(drives)],
    }


def _by(kind: str, entries: Iterable[JsonObject]) -> dict[tuple[str, str], list[JsonObject]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry["host"], entry[kind]].append(entry)
    return groups
