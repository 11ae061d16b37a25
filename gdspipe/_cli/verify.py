"""`gdspipe verify`."""

import contextlib
from collections.abc import Iterator

import click

from gdspipe._cli._common import console, notice, output_options, print_json, scheduler_options
from gdspipe._messages import counted, listed, printable, show_size
from gdspipe._model import METADATA_DIR, JsonObject


@click.command("verify")
@click.argument("folder", metavar="DIR")
@scheduler_options
@click.option("--workers", type=click.IntRange(1), default=1, metavar="N", help="How many workers to wait for.")
@output_options
def command(folder: str, scheduler: str | None, scheduler_file: str | None, workers: int, as_json: bool) -> int:
    """Check every part and the fit of an output folder against their stored checksums.

    Exits with 1 unless it is complete and intact. Repeating the ingest command then rebuilds the damaged parts.
    Parts on other hosts' drives are checked there, through their scheduler.
    """
    from rich.progress import Progress

    from gdspipe._job.verify import verify
    from gdspipe._runtime import cluster
    from gdspipe._runtime.session import Session
    from gdspipe._runtime.worker import Setup
    from gdspipe._runtime.workers import InProcess, Workers
    from gdspipe._store import store

    cluster.silence_dask()
    out, errors = store.folder(folder), console(stderr=True)
    with contextlib.ExitStack() as stack:
        readers: Workers = InProcess()
        if scheduler or scheduler_file:
            readers = session = Session(stack.enter_context(cluster.connect(scheduler, scheduler_file)), Setup("cpu"))
            stack.callback(session.close)
            session.check_scheduler()
            session.start(workers)
        bar = stack.enter_context(Progress(console=errors, transient=True, disable=not errors.is_terminal))
        task = bar.add_task("Verifying", total=None)
        found = verify(out, readers, lambda done, total: bar.update(task, completed=done, total=total))
    for text in found["notices"]:
        notice(text)
    strays = [name for name in found["foreign"] if name.endswith(".parquet")]
    if as_json:
        print_json(found)
    for line in _lines(found, strays):
        click.echo(printable(line), err=as_json)
    return int(bool(found["damaged"] or strays or not found["complete"]))


def _lines(found: JsonObject, strays: list[str]) -> Iterator[str]:
    yield from (f"Damaged: {name}: {reason.rstrip('.')}." for name, reason in found["reasons"].items())
    fit = " and the fit" if found["fit"] else ""
    verdict = f"{counted(len(found['damaged']), 'file')} damaged" if found["damaged"] else "no damage found"
    yield f"Checked {counted(found['parts'], 'part')} ({show_size(found['bytes'])}){fit}: {verdict}."
    if unsummed := found["parts_without_checksum"]:
        yield (
            f"An earlier gdspipe wrote {unsummed:,} of the parts with no checksum. Their sizes and numbers of rows "
            "were checked by decoding them, which can miss a changed value."
        )
    if found["fit"] == "readable":
        yield "The fit has no checksums. It was only read, which can miss a changed value."
    if strays:
        yield f"These are not gdspipe's, and readers will take them for part of the data: {listed(strays)}."
    if not found["complete"]:
        yield "The output is unfinished: it has no _SUCCESS. `gdspipe report --history` says how its runs ended."
    if any(name.startswith((f"{METADATA_DIR}/fitted", f"{METADATA_DIR}/journal")) for name in found["damaged"]):
        yield f"Restore what is damaged in {METADATA_DIR}, or ingest again into another --out."
    elif found["damaged"] or not found["complete"]:
        yield "Repeat the ingest command to mend it."
