"""`plan`: all that `ingest` works out before it reads, with nothing written."""

from collections import Counter, defaultdict
from typing import Any

from gdspipe import _formats
from gdspipe._datasets.findings import read_findings
from gdspipe._job.connecting import open_session
from gdspipe._job.downloads import downloading
from gdspipe._job.hosted.locating import damaged_hosted
from gdspipe._job.observer import Observer
from gdspipe._job.pipelines import resumed_fit
from gdspipe._job.resuming import starts_afresh
from gdspipe._job.run import Run
from gdspipe._job.start import first_plan, mending_notices
from gdspipe._job.survey import Survey, list_files
from gdspipe._journal import Journal
from gdspipe._model import METADATA_DIR, JsonObject
from gdspipe._output.folder import damaged_parts
from gdspipe._output.journal_file import JournalFile
from gdspipe._placement import Route
from gdspipe._plan.evolution import why_rebuild
from gdspipe._plan.options import Options
from gdspipe._report.watch import Watcher
from gdspipe._runtime.session import Session
from gdspipe._topology import tier


def dry_run(options: Options, watcher: Watcher) -> JsonObject:
    file = JournalFile(options.out / METADATA_DIR, options.out) if options.out else None
    journal = file.journal if file and not starts_afresh(file.journal, options) else Journal()
    journal.persist = lambda record: None
    fit = resumed_fit(options, journal, options.out / METADATA_DIR / "fitted") if options.out else None
    observer, damaged = Observer(options, watcher), dict[int, str]()
    with open_session(options, None, None, observer, dry=True) as session:
        if file and options.out and journal is file.journal:
            damaged = damaged_parts(options.out, file) | damaged_hosted(session, journal, read_findings(options.out))
            damaged = {shard: path for shard, path in damaged.items() if shard not in journal.retiring}
        run = Run(options, session, observer)
        with downloading(session, options):
            survey = list_files(session, options)
            if notice := why_rebuild(journal, survey.snapshot.tables, options):
                observer.notice(notice)
                journal, damaged = Journal(), {}
            run.begin(plan := first_plan(run, survey, journal, damaged, fit, keeps_rows=False))
    observer.notice(*mending_notices(plan, damaged))
    catalog, binding, shards = plan.catalog, plan.binding, journal.live
    observer.notice(*plan.guesses())
    if session.setup.engine == "gpu" and binding.why_not_on_gpu:
        observer.notice(f"All of this job is decoded on the host: {binding.why_not_on_gpu}.")

    ids = {piece.file for shard in shards for piece in shard.pieces}
    kinds: dict[tuple[tuple[str, Any], ...], list[int]] = defaultdict(list)
    described = {
        layout: tuple(_formats.describe(layout, binding.host_columns(layout)).items())
        for layout in catalog.stored_layouts
    }
    on_route: Counter[Route] = Counter()
    for id, contents in catalog.contents.items():
        if id in ids and contents.layout:
            kinds[described[contents.layout]].append(id)
            on_route.update(dict.fromkeys(plan.routes[id], catalog.files[id].size))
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
        "steps": list(binding.program.lines) if binding.program else [],
        "output_schema": [{"name": field.name, "type": str(field.type)} for field in binding.schema],
        "drives": [_drive(route, size, run.survey, session) for route, size in on_route.items()],
        "notices": list(observer.notices),
    }


def _drive(route: Route, size: int, survey: Survey, session: Session) -> JsonObject:
    distances = dict(route.distances)
    local = [member for member in session.members.values() if member.reader.host == route.host]
    away = {member.info.name: distances.get(member.reader.gpu or "") for member in local}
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
