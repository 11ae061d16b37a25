"""Tell the errors of KvikIO and cuFile from the other errors that cuDF raises."""

import contextlib
import re
from collections.abc import Iterator


class IoFailure(Exception):
    """KvikIO or cuFile refused a file."""


@contextlib.contextmanager
def naming_io_failures(path: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if re.search("(?i)cufile|kvikio", str(error)):
            raise IoFailure(path, str(error)) from error
        raise
