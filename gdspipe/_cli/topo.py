"""`gdspipe topo`, and the choice of hosts that it shares with `doctor`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gdspipe._cli._common import console, notice, output_options, print_json, scheduler_options, stacked
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._model import JsonObject

if TYPE_CHECKING:
    from gdspipe._topology import Sysroot

Result = TypeVar("Result")

host_options = stacked(
    click.option(
        "--sysroot",
        metavar="FILE|DIR",
        type=click.Path(exists=True, resolve_path=True, path_type=Path),
        help="Describe the host of a `doctor --capture` file, or of a copy of its sys, proc, etc and run.",
    ),
    scheduler_options,
)


async def _in_thread(ask: Callable[[Sequence[str], Sysroot], Any], paths: Sequence[str]) -> Any:
    """A slow answer must not stop a worker's heartbeat, or a job running there would count it as lost."""
    import asyncio

    from gdspipe._topology import Sysroot

    return await asyncio.to_thread(ask, paths, Sysroot())


def ask_hosts(
    ask: Callable[[Sequence[str], Sysroot], Result],
    paths: Sequence[str],
    sysroot: Path | None,
    scheduler: str | None,
    scheduler_file: str | None,
) -> list[tuple[str | None, Result]]:
    """The answer of each host of a cluster, by name; or of this host or a capture, under None."""
    from gdspipe._topology import Sysroot
    from gdspipe._topology.capture import open_sysroot

    if scheduler or scheduler_file:
        if sysroot:
            raise UsageError("--sysroot describes one captured host, so it cannot go with a scheduler.")
        from gdspipe._runtime.cluster import connect, on_hosts, silence_dask

        silence_dask()
        with connect(scheduler, scheduler_file) as client:
            answers: JsonObject = on_hosts(client, _in_thread, ask, paths)
        return list(answers.items())
    root = open_sysroot(sysroot) if sysroot else Sysroot()
    for path in paths:
        if sysroot and not path.startswith("/"):
            raise UsageError(f"With --sysroot, a path is an absolute one of that host, not {path!r}.")
        if not sysroot and not os.path.exists(path):
            raise GdspipeError(f"There is no {path} on this host, or you may not look there.")
    return [(None, ask(paths, root))]


@click.command("topo")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@host_options
@output_options
def command(paths: tuple[str, ...], as_json: bool, **hosts: Any) -> None:
    """Show GPUs, drives, NICs and NUMA nodes, and the GPUs nearest each PATH."""
    from gdspipe._messages import listed
    from gdspipe._topology import survey
    from gdspipe._topology.view import host_json, host_tree, path_json, paths_table

    surveys = ask_hosts(survey, paths, **hosts)
    for path in paths:
        absent = [host.name for _, (host, located) in surveys if path not in located]
        if len(absent) == len(surveys):
            raise GdspipeError(f"No host of the cluster has {path}.")
        if absent:
            notice(f"{path} is not on {listed(absent)}.")
    if as_json:
        found = ((name, path, storage) for name, (_, located) in surveys for path, storage in located.items())
        entries = [({"host": name} if name else {}) | path_json(path, storage) for name, path, storage in found]
        print_json({"paths": entries, "hosts": [host_json(host) for _, (host, _) in surveys]})
        return
    out = console()
    for _, (host, located) in surveys:
        out.print(host_tree(host), "")
        if located:
            out.print(paths_table(located.items()), "")
