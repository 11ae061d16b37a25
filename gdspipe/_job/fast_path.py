"""What a plan means for the GPU engine."""

from gdspipe._errors import GdspipeError
from gdspipe._job.observer import Observer
from gdspipe._plan.planner import Plan
from gdspipe._text.stream import is_sequential


def check_fast_path(plan: Plan, io: str, observer: Observer) -> None:
    """Say what the plan leaves to the host. With `--io gds`, fail now if the host must read."""
    whole_job = plan.binding.why_not_on_gpu
    if whole_job:
        observer.notice(f"All of this job is decoded on the host: {whole_job}.")
    for text in () if whole_job else plan.binding.host_steps:
        observer.notice(f"Off the fast path: {text}.")
    for layout, path in plan.catalog.stored_layouts.items() if io == "gds" else ():
        packed = "it is compressed, transcoded or a JSON array" if is_sequential(layout) else None
        columns = (f"its column {name!r} {why}" for name, why in plan.binding.host_columns(layout).items())
        if reason := packed or whole_job or next(columns, None):
            raise GdspipeError(f"--io gds: {path} must pass through the host: {reason}.\nUse --io auto.")
