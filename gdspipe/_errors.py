"""Failures that users can act on. Each message names the place, the cause and the way out."""


class GdspipeError(Exception):
    """The data or the run failed. The command line exits with status 1."""


class UsageError(GdspipeError):
    """An option, expression or pipeline file is wrong. The command line exits with status 2."""


class DataError(GdspipeError):
    """A fault of the data itself, the only kind that `--on-error quarantine` may set aside."""
