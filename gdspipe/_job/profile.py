"""`profile`: a run whose one pass summarizes every column, and the files that are made from that."""

import dataclasses
import functools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from gdspipe._engines.lane import Lane
from gdspipe._errors import UsageError
from gdspipe._formats.reading import Findings
from gdspipe._job.commit import Committer, Receipt, transform
from gdspipe._job.keywords import Sources
from gdspipe._job.options import source_paths
from gdspipe._job.run import Run
from gdspipe._job.start import started
from gdspipe._job.tasks import Rows
from gdspipe._model import JsonObject, Shard, StrPath
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._profile.columns import ColumnProfile
from gdspipe._profile.drift import drifted
from gdspipe._profile.suggestion import suggested
from gdspipe._profile.view import Profile, profile_page
from gdspipe._report.html import check_page_file
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import Client
from gdspipe._stats.summary import Summaries, Summary, summarize
from gdspipe._store import store


@dataclass(frozen=True)
class Summarized(Receipt):
    summaries: list[Summary] = field(default_factory=list)


@dataclass(frozen=True)
class SummarySink:
    columns: int

    def consume(self, lane: Lane, shard: Shard, reader: Rows) -> Receipt:
        found = Summaries(self.columns)
        commit = transform(lane, shard, reader, None, lambda _, rows: found.add([*summarize(lane.compute, rows)]), 0)
        return Summarized(commit, reader.left_out, summaries=found.total())


def profile(
    options: Options,
    client: Client | None,
    watcher: Watcher,
    *,
    against: Sources | None,
    html: StrPath | None,
    suggest: StrPath | None,
) -> Profile:
    others = None if against is None else source_paths(against)
    if others == ():
        raise UsageError("against= takes at least one SOURCE.")
    page, file = _local_file(html, "--html"), _local_file(suggest, "--suggest")
    if page:
        check_page_file(page)
    if file and (file == page or (store.exists(file) and store.status(file).st_size)):
        raise UsageError(f"{file} exists, and may have your changes.\nDelete it, or give --suggest another name.")
    options = replace(options, is_profile=True)
    with started(options, client, watcher, keeps_rows=False) as (run, plan, session):
        columns = run.execute(plan, functools.partial(_summarized, run))
        result = Profile(version=1, sources=list(map(str, options.sources)), rows=columns[0].summary.rows)
        result |= {"columns": [column.describe() for column in columns], "notices": list(run.observer.notices)}
        if others:
            second = replace(options, sources=others, snapshot=None, scheduler=None, scheduler_file=None)
            second = replace(second, engine=session.setup.engine)
            with started(second, session.client, watcher, keeps_rows=False) as (run, plan, _):
                drift = drifted(columns, run.execute(plan, functools.partial(_summarized, run)))
            result |= {"against": list(map(str, others)), "drifted": list(drift), "drift": drift}
            result["notices"] = list(dict.fromkeys([*result.notices, *run.observer.notices]))
    if page:
        store.replace(page, profile_page(result).encode())
    if file:
        store.replace(file, suggested(columns, _source_section(options)).encode())
    return result


def _local_file(given: StrPath | None, option: str) -> Path | None:
    if given is None:
        return None
    path = store.absolute(given)
    is_other = store.is_url(path) or (store.exists(path) and not store.is_file(path))
    if is_other or not store.is_folder(os.path.dirname(path)):
        raise UsageError(f"{option} takes a file in a folder that exists on this host, not {path}.")
    return Path(store.resolve(path))


def _summarized(run: Run, plan: Plan, program: object) -> list[ColumnProfile] | Findings:
    schema, committer = plan.binding.schema, Committer(run)
    found = Summaries(len(schema))

    def take(shard: Shard, receipt: Receipt, address: str) -> None:
        assert isinstance(receipt, Summarized)
        found.add(receipt.summaries.copy())
        receipt.summaries.clear()  # Receipts are kept until the run ends.

    if findings := committer.over(plan, "profile", SummarySink(len(schema)), run.journal.live, take):
        return findings
    run.observer.notice(*committer.final_notices(plan, committer.totals(plan), None))
    return list(map(ColumnProfile, schema.names, schema.types, found.total()))


def _source_section(options: Options) -> JsonObject:
    """The reader options, as a pipeline file spells them."""
    given = dataclasses.asdict(options.read) | {"types": dict(options.read.types), "columns": options.columns}
    given |= {"filter": options.filter and options.filter.text}
    chosen = {name: value for name, value in given.items() if value not in (None, (), {})}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in chosen.items()}
