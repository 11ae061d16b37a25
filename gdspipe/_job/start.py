"""Start a run: lock its output folder, get workers that suit it, and make and record its first plan."""

import contextlib
import gc
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence

from gdspipe._datasets import hosted
from gdspipe._datasets.files import root_of
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job.history import add_history
from gdspipe._job.observer import Observer
from gdspipe._job.pipelines import read_join_tables, resumed_fit
from gdspipe._job.resuming import choose_journal
from gdspipe._job.run import Run
from gdspipe._job.survey import list_files
from gdspipe._journal import Journal
from gdspipe._messages import listed
from gdspipe._output.folder import Folder
from gdspipe._pipeline.storage import Fit
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._report.watch import Watcher
from gdspipe._runtime import cluster
from gdspipe._runtime.cluster import Client
from gdspipe._runtime.session import Session
from gdspipe._runtime.worker import Setup, why_no_gpu
from gdspipe._store import store
from gdspipe._store.log import local_lock_notice
from gdspipe._topology import mount_of

_SMALL_BYTES, _SMALL_FILES = 128 << 20, 2000
_OBJECTS_A_COLLECTION = 100_000


@contextlib.contextmanager
def started(
    options: Options, client: Client | None, watcher: Watcher, *, keeps_rows: bool
) -> Iterator[tuple[Run, Plan, Session]]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(Folder(options.out).opened()) if options.out else None
        resumed = folder if folder and not choose_journal(folder, options) else None
        session = stack.enter_context(open_session(options, client, str(folder.staging) if folder else None, watcher))
        observer = Observer(options, session, watcher)
        session.send_notices_to(observer.notice)
        stack.enter_context(observer.published(session.client))
        if folder and (notice := local_lock_notice(folder.path, mount_of(str(folder.path)).options)):
            observer.notice(notice)
        run = Run(options, session, observer, folder)
        damaged = run.damaged() if resumed else {}
        stack.enter_context(run.cleanup)
        with _seldom_collecting():
            journal = resumed.journal if resumed else Journal()
            fit = resumed_fit(options, journal, resumed.fitted) if resumed else None
            plan = first_plan(run, journal, damaged, fit, keeps_rows=keeps_rows)
            if options.history:
                add_history(run)
            if run.keeper:
                run.keeper.prepare(observer.notice)
            if folder and not resumed:
                folder.start_afresh()
            elif folder and not folder.is_overwriting and folder.unfinished_overwrite().options is not None:
                observer.notice("A run with --overwrite did not finish. It is dropped, and the earlier output goes on.")
                folder.abandon_overwrite()
            if parts := [damaged[shard] for shard in plan.update.forget]:
                observer.notice(f"Parts were lost, removed or changed, and are written again: {listed(parts, 3)}.")
            run.begin(plan)
        yield run, plan, session


def first_plan(run: Run, journal: Journal, damaged: Mapping[int, str], fit: Fit | None, *, keeps_rows: bool) -> Plan:
    survey, pipeline = list_files(run.workers, run.options), run.options.pipeline
    if keeps_rows and survey.split_outputs:
        raise GdspipeError(
            f"{survey.split_outputs[0]} was split into subsets, and reading several at once would mix them."
            "\nName one subset's folder as SOURCE. Fit on the first, and give the others that fit with --fitted."
        )
    planner = run.compare(survey, journal, damaged, fit)
    return run.first_plan(read_join_tables(pipeline) if pipeline and not planner.fit else {})


@contextlib.contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Planning makes a dozen objects a file and no cycles, and every few thousand files Python would walk them all."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _OBJECTS_A_COLLECTION))  # Zero means that collection is off.
    try:
        yield
    finally:
        if before[0] != _OBJECTS_A_COLLECTION:  # Otherwise another thread's run has set it, and will put it back.
            gc.set_threshold(*before)


@contextlib.contextmanager
def open_session(
    options: Options, client: Client | None, staging: str | None, watcher: Watcher, *, dry: bool = False
) -> Iterator[Session]:
    engine, why, remote = options.engine, "", bool(client or options.scheduler or options.scheduler_file)
    knows_dashboard = client is not None
    if not isinstance(client, Client | None):
        raise UsageError(f"client= takes a distributed.Client, not {client!r}. An address goes in scheduler=.")
    if client and (options.scheduler or options.scheduler_file):
        raise UsageError("Give a client or a scheduler, not both.")
    with contextlib.ExitStack() as stack:
        if remote:
            client = client or stack.enter_context(cluster.connect(options.scheduler, options.scheduler_file))
        else:
            engine, why = _local_engine(options)
            sizes = list(itertools.islice(_local_sizes(options.sources), _SMALL_FILES))
            small = len(sizes) < _SMALL_FILES and (dry or sum(sizes) < _SMALL_BYTES)
            client = stack.enter_context(cluster.start_local(engine, options.workers, small=small))
        session = Session(client, Setup(engine, options.io, options.gpu_memory, staging))
        stack.callback(session.close)
        session.start(options.workers or 1)
        dashboard = None if dry or knows_dashboard else cluster.dashboard_address(client)
        watcher.started(session.setup.engine, why or session.why_engine, len(session.members), dashboard)
        yield session


def _local_engine(options: Options) -> tuple[str, str]:
    if options.engine == "cpu":
        return "cpu", ""
    reason = why_no_gpu()
    if reason and (options.engine == "gpu" or options.io == "gds"):
        asked = "--io gds" if options.io == "gds" else "--engine gpu"
        raise GdspipeError(f"{asked} needs the GPU engine, which cannot run: {reason}.\nMend that, or drop {asked}.")
    return ("cpu", reason) if reason else ("gpu", "a GPU and RAPIDS are here" if options.engine == "auto" else "")


def _local_sizes(sources: Sequence[str]) -> Iterator[int]:
    """Estimate the sizes of the files. The real listing needs the cluster, whose kind depends on these."""
    for source in sources:
        root = root_of(source)
        if out := hosted.output_around(root):
            yield from (part.size for _, part in hosted.parts_below(out, root))
        for match in [root] if root == source or "**" in source else store.matches(root, os.path.relpath(source, root)):
            for path in store.visible_files(match) if store.is_folder(match) else [match]:
                with contextlib.suppress(OSError):
                    yield store.status(path).st_size
