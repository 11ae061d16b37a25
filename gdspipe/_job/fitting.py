"""Fit a pipeline on the cluster, once for an output folder."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from gdspipe import _pipeline
from gdspipe._compute import Compute
from gdspipe._errors import UsageError
from gdspipe._job import tasks
from gdspipe._job.options import Options
from gdspipe._output.folder import Folder
from gdspipe._output.journal import Journal
from gdspipe._output.journal_file import writing
from gdspipe._pipeline import Fit, Pipeline, Program, SourceFacts
from gdspipe._runtime.dispatch import Call, Item, anywhere, call_all
from gdspipe._runtime.session import Session
from gdspipe._runtime.worker import Setup


class _Runner:
    """See `gdspipe._pipeline.Runner`."""

    def __init__(
        self, session: Session, setup: Setup, scratch: str, visit_all: Callable[[tasks.Visit], list[Any]]
    ) -> None:
        self._session, self._setup, self._visit_all, self.scratch = session, setup, visit_all, scratch
        greetings = session.greetings.values()
        self.memory_budget = min(greeting.task_memory for greeting in greetings)
        self.vocabulary_budget = min(greeting.total_memory for greeting in greetings) // 2
        self.learned = False

    def over_shards(self, fn: tasks.Visit) -> list[Any]:
        self.learned = True
        return self._visit_all(fn)

    def each(self, fns: Sequence[Callable[[Compute], Any]]) -> list[Any]:
        item = anywhere(self._session, "the merging of fitted statistics")
        work: list[tuple[Item, Call]] = [
            (item, (tasks.run_function, (self._setup, cloudpickle.dumps(fn)))) for fn in fns
        ]
        return call_all(self._session, "gdspipe-merge", work)


def stored_fit(options: Options, journal: Journal, path: Path) -> Fit | None:
    """The fit that a resumed folder holds at `path`, with the tables that the user chose if they have changed."""
    if not options.pipeline or journal.learned is None:
        return None
    return _pipeline.resumed_fit(path, options.pipeline, options.tables)


def fitted_program(
    session: Session,
    setup: Setup,
    pipeline: Pipeline,
    program: Program,
    facts: SourceFacts,
    resumed: Fit | None,
    folder: Folder | None,
    spare: Path,
    visit_all: Callable[[tasks.Visit], list[Any]],
) -> Program:
    """With no output folder the fit goes in `spare`, which only workers on this host can see."""

    def restore(folder: Folder, fit: Fit | None) -> Program:
        with writing(folder.path):
            current = fit.shared(folder.staging).current if fit else {}
        return _pipeline.restore(folder.fitted, program.source, pipeline, current)

    if folder and folder.journal.learned is not None:
        return restore(folder, resumed or program.fit)
    if not folder and program.fit:
        return program
    home = folder.staging if folder else spare
    with writing(folder.path if folder else spare):
        stored, scratch = (Path(tempfile.mkdtemp(dir=home)) for _ in range(2))
        for made in (stored, scratch):
            shutil.copymode(home, made)
    if not folder and not all(call_all(session, "gdspipe-list", _each_host(session, stored))):
        raise UsageError("Fitting on several hosts needs a folder that they share.\nGive --out, or use --fitted.")
    runner = _Runner(session, setup, str(scratch), visit_all)
    try:
        fitted = _pipeline.fit(program, runner, stored, facts)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if not folder:
        return fitted
    folder.keep_fit(stored, learned=runner.learned)
    return restore(folder, program.fit)


def _each_host(session: Session, path: Path) -> list[tuple[Item, Call]]:
    item = anywhere(session, str(path))
    return [(Item(1, (route,), item.paths), (Path.is_dir, (path,))) for route in item.routes]
