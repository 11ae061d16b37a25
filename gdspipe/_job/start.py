"""Start a run: lock its output folder, get workers that suit it, and make and record its first plan."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._job.connecting import open_session, show_refusal
from gdspipe._job.downloads import downloading
from gdspipe._job.history import add_history
from gdspipe._job.observer import Observer
from gdspipe._job.pipelines import read_join_tables, resumed_fit
from gdspipe._job.resuming import choose_journal, continue_rebuilding
from gdspipe._job.run import Run
from gdspipe._job.survey import Survey, list_files
from gdspipe._journal import Journal
from gdspipe._messages import listed
from gdspipe._output.folder import Folder
from gdspipe._pipeline.storage import Fit
from gdspipe._plan.evolution import why_rebuild
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._report import history
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import Client
from gdspipe._runtime.session import Session
from gdspipe._runtime.tuning import seldom_collecting
from gdspipe._store import cache, store
from gdspipe._store.log import local_lock_notice
from gdspipe._topology import mount_of


@contextlib.contextmanager
def started(
    options: Options, client: Client | None, watcher: Watcher, *, keeps_rows: bool, is_brief: bool = False
) -> Iterator[tuple[Run, Plan, Session]]:
    """A run that `is_brief` gets a small cluster, and is not on the dashboard."""
    with contextlib.ExitStack() as stack:
        observer = Observer(options, watcher)
        stack.callback(cache.end_run, options.cache)  # A local cluster's temporary cache is on this host.
        try:
            folder = stack.enter_context(_opened(options.out, options.sources, observer)) if options.out else None
            resumed = folder if folder and not choose_journal(folder, options) else None
        except GdspipeError as refusal:
            show_refusal(options, client, observer, refusal)
            raise
        staging = str(folder.staging) if folder else None
        session = stack.enter_context(open_session(options, client, staging, observer, dry=is_brief))
        stack.enter_context(downloading(session, options))
        if (
            folder
            and not store.is_url(folder.path)
            and (notice := local_lock_notice(folder.path, mount_of(str(folder.path)).options))
        ):
            observer.notice(notice)
        run = Run(options, session, observer, folder)
        stack.enter_context(run.cleanup)
        with seldom_collecting():
            survey = list_files(session, options)
            if resumed and (notice := why_rebuild(resumed.journal, survey.snapshot.tables, options)):
                observer.notice(notice)
                resumed = resumed if continue_rebuilding(resumed, survey.snapshot.tables, options) else None
            journal, damaged = (resumed.journal, run.damaged()) if resumed else (Journal(), {})
            fit = resumed_fit(options, journal, resumed.fitted) if resumed else None
            plan = first_plan(run, survey, journal, damaged, fit, keeps_rows=keeps_rows)
            if options.history:
                add_history(run)
            if run.keeper:
                run.keeper.prepare(observer.notice)
            if folder and not resumed:
                folder.start_afresh()
            elif folder and not folder.is_overwriting and folder.unfinished_overwrite().options is not None:
                observer.notice("A run with --overwrite did not finish. It is dropped, and the earlier output goes on.")
                folder.abandon_overwrite()
            observer.notice(*mending_notices(plan, damaged))
            run.begin(plan)
        yield run, plan, session


@contextlib.contextmanager
def _opened(out: Path, sources: Sequence[str], observer: Observer) -> Iterator[Folder]:
    """The output folder, whose history gets this run however it ends."""
    with (
        Folder(out).opened(lambda: history.current_run(out), observer.watcher.waits) as folder,
        history.recorded(out, sources) as record,
    ):
        try:
            yield folder
        finally:
            record["report"] = observer.report or observer.tally.summary() | {"notices": list(observer.notices)}


def mending_notices(plan: Plan, damaged: Mapping[int, str]) -> Iterator[str]:
    if parts := [damaged[shard] for shard in plan.update.forget if shard in damaged]:
        yield f"Parts were lost, removed or changed, and are written again: {listed(parts, 3)}."


def first_plan(
    run: Run, survey: Survey, journal: Journal, damaged: Mapping[int, str], fit: Fit | None, *, keeps_rows: bool
) -> Plan:
    pipeline = run.options.pipeline
    if keeps_rows and survey.split_outputs:
        raise GdspipeError(
            f"{survey.split_outputs[0]} was split into subsets, and reading several at once would mix them."
            "\nName one subset's folder as SOURCE. Fit on the first, and give the others that fit with --fitted."
        )
    planner = run.compare(survey, journal, damaged, fit)
    return run.first_plan(read_join_tables(pipeline) if pipeline and not planner.fit else {})
