"""The `gdspipe` command. One module a subcommand: parse, call, print.

Those modules import only click until they run, which keeps `--help` quick.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback

import click
from click.shell_completion import CompletionItem

from gdspipe._cli._common import debug_option, print_json
from gdspipe._errors import GdspipeError, UsageError, plain_os_errors
from gdspipe._messages import printable
from gdspipe._version import VERSION

_interrupted = threading.Event()


class _Completed(click.types.StringParamType):
    """Text that a shell completes as `--help` describes it: as a path, or as one of some words."""

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        kind = (param.metavar or "").strip("[].")
        if kind in ("SOURCE", "PATH", "FILE", "DIR") or param.name == "path":
            return [CompletionItem(incomplete, type="dir" if kind == "DIR" else "file")]
        return [CompletionItem(word) for word in kind.split("|") if kind.islower() and word.startswith(incomplete)]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command = importlib.import_module(f"{__name__}.{cmd_name}").command
        for parameter in command.params:
            parameter.type = _Completed() if parameter.type is click.STRING else parameter.type
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(VERSION, prog_name="gdspipe")
@debug_option
def cli() -> None:
    """Get tabular data from NVMe onto GPUs, and prove how the bytes travelled."""


def run(args: list[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        with plain_os_errors():
            return cli.main(args, prog_name="gdspipe", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return _failed(args, error.format_message(), error.exit_code)
    except BrokenPipeError:
        return 1
    except (Exception, KeyboardInterrupt) as error:
        if _interrupted.is_set() or isinstance(error, click.Abort | KeyboardInterrupt):
            click.echo("Interrupted.", err=True)
            return _failed(args, "Interrupted.", 130)
        if "--debug" in args:
            traceback.print_exc()
        known = isinstance(error, GdspipeError)
        message = error if known else f"{type(error).__name__}: {error}\nRepeat with --debug to see where."
        click.echo(f"Error: {printable(message)}", err=True)
        return _failed(args, str(message), 2 if isinstance(error, UsageError) else 1)


def _failed(args: list[str], message: str, status: int) -> int:
    if "--json" in args:
        with contextlib.suppress(BrokenPipeError):
            print_json({"error": {"message": message}})
    return status


def _interrupt(*_: object) -> None:
    """Libraries turn a KeyboardInterrupt into other errors, or swallow it, so it is noted and comes again."""
    _interrupted.set()
    signal.signal(signal.SIGALRM, _interrupt)
    signal.alarm(3)
    raise KeyboardInterrupt


def _unless_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    if not isinstance(lost.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(lost)


def main() -> None:
    gc.set_threshold(300_000)  # Loading the modules makes about 240,000 objects, and collecting them frees nothing.
    sys.unraisablehook = _unless_interrupt
    for number in (signal.SIGINT, signal.SIGTERM):  # a batch system's polite stop is a Ctrl-C
        signal.signal(number, _interrupt)
    status = run(sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    if status:
        for child in multiprocessing.active_children():  # workers that were still starting
            child.kill()
        os._exit(status)  # a lane of an in-process worker may still be decoding, and Python would wait for it
    gc.freeze()  # Nor does collecting at exit.
