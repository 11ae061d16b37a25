"""Get a session on the user's cluster, or on a local one that suits the job."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence

import distributed

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job.options import Options
from gdspipe._report.watch import Watcher
from gdspipe._runtime import cluster
from gdspipe._runtime.session import Session
from gdspipe._runtime.worker import Setup, why_no_gpu
from gdspipe._sources.listing import root_of

_SMALL_BYTES, _SMALL_FILES = 128 << 20, 2000


@contextlib.contextmanager
def open_session(
    options: Options, client: distributed.Client | None, staging: str | None, watcher: Watcher, *, dry: bool = False
) -> Iterator[Session]:
    engine, why, remote = options.engine, "", bool(client or options.scheduler or options.scheduler_file)
    knows_dashboard = client is not None
    if not isinstance(client, distributed.Client | None):
        raise UsageError(f"client= takes a distributed.Client, not {client!r}. An address goes in scheduler=.")
    if client and (options.scheduler or options.scheduler_file):
        raise UsageError("Give a client or a scheduler, not both.")
    with contextlib.ExitStack() as stack:
        if remote:
            client = client or stack.enter_context(cluster.connect(options.scheduler, options.scheduler_file))
        else:
            engine, why = _local_engine(options)
            size, files = _local_size(options.sources)
            small = files < _SMALL_FILES and (dry or size < _SMALL_BYTES)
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
        raise GdspipeError(
            f"{asked} needs the GPU engine, which cannot run: {reason}.\nMend that, or leave {asked} out."
        )
    return ("cpu", reason) if reason else ("gpu", "a GPU and RAPIDS are here" if options.engine == "auto" else "")


def _local_size(sources: Sequence[str]) -> tuple[int, int]:
    """Bytes and files, counted only until it is plain that the job is not small."""
    size = files = 0
    for source in sources:
        root = root_of(source)
        named = [source] if root == source else [root] if "**" in source else glob.iglob(source)
        for match in named:
            inside = (os.path.join(parent, name) for parent, _, names in os.walk(match) for name in names)
            for path in inside if os.path.isdir(match) else [match]:
                with contextlib.suppress(OSError):
                    size, files = size + os.path.getsize(path), files + 1
                if files >= _SMALL_FILES:
                    return size, files
    return size, files
