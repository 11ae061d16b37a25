"""`--history`: past rows for the windows of a pipeline that is scoring. They are read by a run of their own."""

from dataclasses import replace

from gdspipe._errors import UsageError
from gdspipe._formats.reading import Findings
from gdspipe._job.across.scatter import Scattered, ScatterSink
from gdspipe._job.run import Run
from gdspipe._job.survey import list_files
from gdspipe._journal import Journal
from gdspipe._messages import listed
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.scoring import HISTORY
from gdspipe._plan.planner import Plan
from gdspipe._store import store


def add_history(scoring: Run) -> None:
    """Plan the history now, so that a mistake in it is found before anything is written."""
    given = scoring.options
    assert given.pipeline
    options = replace(
        given, sources=given.history, history=(), out=None, pipeline=given.pipeline.for_scoring(is_history=True)
    )
    options = replace(
        options, snapshot=None, filter=None, columns=None, parts_dirs=(), partition_by=(), rows_per_file=None
    )
    run = Run(options, scoring.workers, scoring.observer)
    scoring.cleanup.enter_context(run.cleanup)
    run.compare(list_files(run.workers, options), Journal(), {}, None)
    scored = {(store.resolve(file.path), copy.host) for file in scoring.snapshot.files for copy in file.copies}
    if both := [f.path for f in run.snapshot.files if any((store.resolve(f.path), c.host) in scored for c in f.copies)]:
        raise UsageError(
            f"{listed(both, 3)} is in both SOURCE and --history, so its rows would count twice.\n"
            "Leave it out of --history: the rows to score are in each other's windows already."
        )
    plans = [run.first_plan({})]
    run.begin(plans[0])

    def scatter(sink: ScatterSink) -> list[Scattered]:
        def finish(plan: Plan, program: Program | None) -> list[Scattered] | Findings:
            assert sink.leg
            plans.append(plan)
            leg = replace(sink.leg, program=replace(sink.leg.program, fills=True), unsplit_subset=HISTORY)
            return run.over(plan, "read", replace(sink, leg=leg, staging=None), run.journal.live)

        run.passes_after = max(0, scoring.observer.pace.passes_left - 1)
        scattered = run.execute(plans[-1], finish)
        if rejected := sum(sum(each.commit.rejected) for each in scattered):
            scoring.observer.notice(f"Bad rows of --history were left out: {rejected:,}.")
        return scattered

    scoring.history = scatter
