"""`plan`: all that `ingest` works out before it reads, with nothing written."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from gdspipe._job.fitting import stored_fit
from gdspipe._job.options import Options
from gdspipe._job.planner import Planner
from gdspipe._job.resuming import starts_afresh
from gdspipe._job.start import open_session
from gdspipe._job.survey import Survey, list_files
from gdspipe._model import Layout
from gdspipe._output.journal import Journal
from gdspipe._output.journal_file import JournalFile
from gdspipe._placement import Route
from gdspipe._report.watch import Watcher
from gdspipe._runtime.session import Session
from gdspipe._stored import BOOKS
from gdspipe._topology import tier


def plan(options: Options, watcher: Watcher) -> dict[str, Any]:
    journal = JournalFile(options.out / BOOKS, options.out).journal if options.out else Journal()
    journal = Journal() if starts_afresh(journal, options) else journal
    journal.persist = lambda record: None
    fit = stored_fit(options, journal, options.out / BOOKS / "fitted") if options.out else None
    notices: list[str] = []
    with open_session(options, None, None, watcher, dry=True) as session:
        session.tell(notices.append)
        survey = list_files(session, options, notices.append)
        planner = Planner(session, options, survey, journal, fit, notices.append)
        planner.study({})
        planner.record(None)
    catalog, binding, shards = planner.catalog, planner.binding, journal.live
    notices += planner.guesses()
    if session.setup.engine == "gpu" and binding.why_not_on_gpu:
        notices.append(f"All of this job is decoded on the host: {binding.why_not_on_gpu}.")
    for text in notices:
        watcher.notice(text)

    ids = {piece.file for shard in shards for piece in shard.pieces}
    kinds: dict[tuple[tuple[str, Any], ...], list[int]] = defaultdict(list)
    described = {layout: tuple(_detected(layout).items()) for layout in catalog.layouts}
    on_route: Counter[Route] = Counter()
    for id, contents in catalog.contents.items():
        if id in ids and contents.layout:
            kinds[described[contents.layout]].append(id)
            on_route.update(dict.fromkeys(planner.routes[id], catalog.files[id].size))
    return {
        "engine": session.setup.engine,
        "files": len(ids),
        "bytes": sum(shard.stored_bytes for shard in shards),
        "shards": len(shards),
        "shards_reused": len(shards) - len(journal.pending),
        "formats": [
            dict(kind) | {"files": len(found), "example": catalog.files[found[0]].path} for kind, found in kinds.items()
        ],
        "schema": [{"name": field.name, "type": str(field.type)} for field in binding.reading.schema],
        "filter": options.filter and options.filter.text,
        "steps": binding.program.describe() if binding.program else [],
        "output_schema": [{"name": field.name, "type": str(field.type)} for field in binding.schema],
        "drives": [_drive(route, size, survey, session) for route, size in on_route.items()],
        "notices": notices,
    }


def _detected(layout: Layout) -> dict[str, Any]:
    found: dict[str, Any] = {"format": layout.format}
    if layout.schema is None:
        found |= {"compression": layout.compression, "encoding": layout.encoding}
    if dialect := layout.dialect:
        found |= {
            "delimiter": layout.separator or dialect.delimiter,
            "header": dialect.header is not None,
            "quoting": dialect.quoting,
        }
    return found | ({"decoded_on_host": layout.host_only} if layout.host_only else {})


def _drive(route: Route, size: int, survey: Survey, session: Session) -> dict[str, Any]:
    distances = dict(route.distances)
    local = [member for member in session.members.values() if member.reader.host == route.host]
    away = {member.greeting.name: distances.get(member.reader.gpu or "") for member in local}
    least = min((distance for distance in away.values() if distance is not None), default=None)
    return {
        "host": route.host,
        "drive": route.drive,
        "bytes": size,
        "nearest_gpus": list(survey.storages[route].nearest_gpus),
        "nearest_workers": [name for name, distance in away.items() if distance == least],
        "distance": tier(least),
        "why_unknown": survey.storages[route].why_unknown,
    }
