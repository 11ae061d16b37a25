"""Sizes, counts and names as people type and read them."""

import datetime
import difflib
import fnmatch
import html
import re
from collections.abc import Collection, Iterable

from gdspipe._errors import UsageError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: str | int, option: str) -> int:
    """Bytes in `256MiB`, `1.5GB` or `64B`."""
    match = _SIZE.fullmatch(str(size))
    if match:
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if value := int(float(number) * (1024 if binary else 1000) ** power):
            return value
    raise UsageError(f"{option} takes a size above zero, such as 256MiB or 64B, not {size!r}.")


def show_size(size: float) -> str:
    """A size in decimal units, as throughput is given."""
    from rich.filesize import decimal  # `gdspipe --help` does not wait for rich to load

    return decimal(round(size))


def show_rate(bytes_per_second: float) -> str:
    """Three digits, in the unit that suits them."""
    value, units = float(f"{bytes_per_second:.3g}"), ["B", "kB", "MB", "GB"]
    while value >= 1000 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.{0 if value >= 100 or units[0] == 'B' else 1 if value >= 10 else 2}f} {units[0]}/s"


def show_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 59.5 else show_clock(seconds)


def show_clock(seconds: float) -> str:
    """Hours, minutes and seconds."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def show_moment(timestamp: str) -> str:
    return f"{datetime.datetime.fromisoformat(timestamp):%Y-%m-%d %H:%M:%S %Z}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def expand(patterns: Iterable[str], known: Collection[str], owner: str = "") -> list[str]:
    """The columns that names and globs stand for, once each. A name that looks like a glob stands for itself."""
    found: list[str] = []
    for pattern in patterns:
        matches = [pattern] if pattern in known else [name for name in known if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            problem = "No column matches" if set(pattern) & set("*?[") else "There is no column"
            raise UsageError(f"{owner and f'{owner}: '}{problem} {pattern!r}. {suggestion(pattern, known)}")
        found += matches
    return list(dict.fromkeys(found))


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that follows "There is no NAME.": the likeliest known name, or what there is."""
    folded = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(name.lower(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {listed(map(repr, known), 12)}."


def printable(text: object) -> str:
    """Text with its control characters escaped, so that a file or column name cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in str(text))


def preformatted(text: str) -> str:
    """Text as HTML for a notebook, which would otherwise typeset whatever stands between two dollar signs."""
    return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(printable(text))}</pre>'
