"""Failures that users can act on. Each message names the place, the cause and the way out."""

import contextlib
from collections.abc import Iterator


class GdspipeError(Exception):
    """The data or the run failed. The command line exits with status 1."""


class UsageError(GdspipeError):
    """An option, expression or pipeline file is wrong. The command line exits with status 2."""


class DataError(GdspipeError):
    """A fault of the data itself, the only kind that `--on-error quarantine` may set aside."""


@contextlib.contextmanager
def plain_os_errors() -> Iterator[None]:
    """A path that the system refuses is the user's to mend, wherever we meet it."""
    try:
        yield
    except OSError as error:
        if not (error.filename and error.strerror):
            raise
        raise GdspipeError(f"{error.filename}: {error.strerror}.\nCheck that path, and who may use it.") from error


def describe_failure(error: BaseException) -> tuple[str, str]:
    """Whether a run that raised this has `failed` or was `interrupted`, and the message to keep."""
    cause: BaseException | None = error
    while cause:  # Libraries turn a KeyboardInterrupt into other errors.
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            return "interrupted", "Interrupted."
        cause = cause.__context__
    return "failed", str(error) if isinstance(error, GdspipeError) else f"{type(error).__name__}: {error}"


def bad_file(path: str, fault: str) -> str:
    return f"{path}: {fault}.\nMend it or leave it out, or set it aside with --on-error quarantine."


def unreadable(path: str, error: OSError) -> GdspipeError:
    cause = error.strerror or error
    advice = (
        "Repeat the command once that is mended." if "://" in str(path) else "Check that the workers' user may read it."
    )
    return GdspipeError(f"{path}: cannot be read: {cause}.\n{advice}")
