"""`gdspipe.Profile`, and how it and the first rows look in a terminal, a notebook and a page."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from gdspipe._messages import counted, listed
from gdspipe._model import JsonObject
from gdspipe._profile.values import percent, rounded, shortened
from gdspipe._report.html import templates
from gdspipe._report.report import Document
from gdspipe._report.terminal import as_text, speaker, table

_FEW_VALUES = 6  # A column with no more is drawn value by value.
_WIDE = 1 << 16


class Profile(Document):
    """What `gdspipe profile --json` prints, as a dict whose keys are attributes too. `print` shows it as a table.

    `against`, `drifted` and `drift` are there only if it was compared with other data.
    """

    version: int
    sources: list[str]
    rows: int
    columns: list[JsonObject]
    notices: list[str]
    against: list[str]
    drifted: list[str]
    drift: dict[str, str]

    def __str__(self) -> str:
        return as_text(print_profile, self)

    def _repr_html_(self) -> str:
        return _rendered("profile_cell.html", self)


def profile_page(profile: Profile) -> str:
    """One file that loads nothing and runs no script."""
    return _rendered("profile.html", profile)


def _rendered(name: str, profile: Profile) -> str:
    helpers = {"rounded": rounded, "shortened": shortened, "percent": percent, "few": _FEW_VALUES}
    return templates().get_template(name).render(profile=profile, drift=profile.get("drift", {}), **helpers)


def _print_blocks(console: Console, headings: Sequence[str], rows: Sequence[Sequence[Any]], *, keys: int) -> None:
    """A table that is too wide goes on below, where its first `keys` columns are repeated."""

    def part(places: Sequence[int]) -> Any:
        return table([headings[n] for n in places], ([row[n] for n in places] for row in rows))

    roomy = console.options.update_width(_WIDE)
    widths = [console.measure(part([place]), options=roomy).maximum + 3 for place in range(len(headings))]
    blocks = [list(range(keys))]
    for place in range(keys, len(headings)):
        if len(blocks[-1]) > keys and sum(widths[n] for n in (*blocks[-1], place)) - 3 > console.width:
            blocks.append(list(range(keys)))
        blocks[-1].append(place)
    for block in blocks:
        console.print(part(block))
        console.print()


def print_profile(console: Console, profile: Profile) -> None:
    def cells(column: JsonObject) -> list[str]:
        missing, distinct, top = column["nulls"] + (column["nans"] or 0), column["distinct"], column["top"]
        found = [shortened(column["name"]), shortened(column["type"], 24), percent(missing, profile.rows)]
        found += ["-" if distinct is None else f"{'~' * bool(column['top_error'])}{distinct:,}"]
        found += [rounded(column[key], 20) for key in ("min", "median", "max", "mean", "std")]
        return [*found, f"{rounded(top[0][0], 20)} ({percent(top[0][1], profile.rows)})" if top else "-"]

    headings = "Column", "Type", ">Missing", ">Distinct", ">Min", ">Median", ">Max", ">Mean", ">Std", "Most frequent"
    _print_blocks(console, headings, list(map(cells, profile.columns)), keys=1)
    say = speaker(console)
    say(f"{counted(profile.rows, 'row')} and {counted(len(profile.columns), 'column')}.")
    if "drift" in profile:
        say(f"Against {listed(profile.against, 3)} (there), {counted(len(profile.drift), 'column')} drifted.")
        for name, why in profile.drift.items():
            say(f"  {shortened(name)}: {why}.")


def print_rows(console: Console, types: JsonObject, rows: Sequence[JsonObject]) -> None:
    """`types` has the name of each column's type."""
    sides = {
        name: ">" if dtype.startswith(("int", "uint", "float", "double", "decimal")) else "<"
        for name, dtype in types.items()
    }
    headings = [f"{sides[name]}{shortened(name)}\n{shortened(dtype, 24)}" for name, dtype in types.items()]
    _print_blocks(console, headings, [list(map(shortened, row.values())) for row in rows], keys=0)
    speaker(console)(f"{counted(len(rows), 'row')} shown, with {counted(len(types), 'column')}.")
