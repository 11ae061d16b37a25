import os
import sys
from typing import Any

import click

from gdspipe._cli._common import debug_option

option = click.option
_FILE = click.Path(exists=True, dir_okay=False)


@click.command("worker")
@click.argument("scheduler", required=False)
@option("--scheduler-file", metavar="FILE", help="Join the scheduler that this file describes, once it exists.")
@option("--engine", type=click.Choice(["auto", "gpu", "cpu"]), default="auto", help="auto takes GPUs if it can.")
@option("--workers", type=click.IntRange(1), metavar="N", help="How many to start. [default: every GPU, else by cores]")
@option("--io", type=click.Choice(["auto", "gds", "compat"]), default="auto", help="What cuFile starts with.")
@option("--host", metavar="ADDRESS", help="Listen here. [default: the address that reaches the scheduler]")
@option("--interface", metavar="NAME", help="Listen on this network interface, such as ib0.")
@option("--protocol", metavar="tcp|tls|ucx", help="[default: the scheduler's]")
@option("--tls-ca-file", type=_FILE, help="The certificate authority, in PEM.")
@option("--tls-cert", type=_FILE, help="These workers' certificate, in PEM.")
@option("--tls-key", type=_FILE, help="Its private key, in PEM.")
@debug_option
def command(**given: Any) -> None:
    """Start this host's workers, tuned and pinned, for a stock `dask scheduler`."""
    if "--debug" not in sys.argv:  # Dask reads this as it is imported, here and in each worker.
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "warning")
    from gdspipe._runtime.launch import serve

    serve(say=lambda text: click.echo(text, err=True), **given)
