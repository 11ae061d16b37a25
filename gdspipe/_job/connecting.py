"""Get workers that suit a run: those of the user's cluster, or a local one of the right size."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence

from gdspipe._datasets import hosted
from gdspipe._datasets.files import root_of
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job.observer import Observer
from gdspipe._plan.options import Options
from gdspipe._runtime import cluster
from gdspipe._runtime.cluster import Client
from gdspipe._runtime.session import Session
from gdspipe._runtime.worker import Setup, why_no_gpu
from gdspipe._store import store

_SMALL_BYTES, _SMALL_FILES = 128 << 20, 2000


@contextlib.contextmanager
def open_session(
    options: Options, client: Client | None, staging: str | None, observer: Observer, *, dry: bool = False
) -> Iterator[Session]:
    """Unless it is `dry`, the run is on the dashboard from before its workers are there."""
    engine, why, is_given = options.engine, "", client is not None
    is_local = not (is_given or options.scheduler or options.scheduler_file)
    if not isinstance(client, Client | None):
        raise UsageError(f"client= takes a distributed.Client, not {client!r}. An address goes in scheduler=.")
    if client and (options.scheduler or options.scheduler_file):
        raise UsageError("Give a client or a scheduler, not both.")
    with contextlib.ExitStack() as stack:
        if is_local:
            engine, why = _local_engine(options)
            sizes = list(itertools.islice(_local_sizes(options.sources), _SMALL_FILES))
            small = len(sizes) < _SMALL_FILES and (dry or sum(sizes) < _SMALL_BYTES)
            client = stack.enter_context(cluster.start_local(engine, options.workers, small=small))
        client = client or stack.enter_context(cluster.connect(options.scheduler, options.scheduler_file))
        session = Session(client, Setup(engine, options.io, options.gpu_memory, staging))
        session.check_scheduler()
        if not dry:
            stack.enter_context(observer.published(client, closes_client=not is_given, closes_scheduler=is_local))
        stack.callback(session.close)
        observer.workers, session.tick = session, observer.tick
        session.start(options.workers or 1)
        dashboard = None if dry or is_given else cluster.dashboard_address(client)
        observer.watcher.started(session.setup.engine, why or session.why_engine, len(session.members), dashboard)
        observer.begin(session)
        session.send_notices_to(observer.notice)
        yield session


def show_refusal(options: Options, client: Client | None, observer: Observer, refusal: GdspipeError) -> None:
    """List a run that its output folder has turned away on its cluster's dashboard, if that can be reached."""
    is_given = client is not None
    if isinstance(client, Client | None) and (is_given or options.scheduler or options.scheduler_file):
        with contextlib.suppress(GdspipeError), contextlib.ExitStack() as stack:
            if not is_given:
                client = stack.enter_context(cluster.connect(options.scheduler, options.scheduler_file))
            Session(client, Setup(options.engine)).check_scheduler()
            with observer.published(client, closes_client=not is_given):
                raise refusal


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
        if store.is_url(source):
            yield _SMALL_BYTES
            continue
        root = root_of(source)
        if not store.is_file(root) and (out := hosted.output_around(root)):
            yield from (part.size for _, part in hosted.parts_below(out, root))
        for match in [root] if root == source or "**" in source else store.matches(root, os.path.relpath(source, root)):
            for path in store.visible_files(match) if store.is_folder(match) else [match]:
                with contextlib.suppress(OSError):
                    yield store.status(path).st_size
