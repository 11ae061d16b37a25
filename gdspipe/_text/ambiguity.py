"""Where text can be read in two ways: which one the other columns point to, and what the user is told."""

from typing import NamedTuple

from gdspipe._model import FOLDERS, ReadOptions
from gdspipe._text import values
from gdspipe._text.shapes import Shape, Shapes


class Ambiguity(NamedTuple):
    fact: str  # follows a column's name
    way_out: str


_POINT = Ambiguity("has only numbers such as 1.234, and the point is taken as the decimal mark", "--decimal says which")
_BY_SPELLING = {
    "digits": Ambiguity(
        "holds whole numbers too large for 64 bits, so it stays text", "--type 'NAME=decimal(38, 0)' parses them"
    ),
    "long decimal": Ambiguity(
        "has more digits than float64 keeps, so it is decimal(38, 18)", "--type NAME=float64 rounds them, and is faster"
    ),
    "long number": Ambiguity(
        "has numbers that float64 would change, so it stays text", "--type NAME=float64 rounds them"
    ),
    "amount": Ambiguity(
        "has numbers with a currency sign or unit, so it stays text",
        "a --pipeline step parses them, as in derive: {NAME: \"regexp_replace(NAME, '[^0-9.-]', '', 'g')::DOUBLE\"}",
    ),
    "1.234": Ambiguity(
        "has numbers such as 1.234 beside ones with commas, so it stays text", "--decimal says which mark it is"
    ),
    "1,234": Ambiguity(
        "has numbers such as 1,234, so it stays text", "--decimal says whether the comma is the decimal mark"
    ),
    "1,234.5": Ambiguity("has numbers with commas or thousands marks, so it stays text", "--decimal parses them"),
    "float,": Ambiguity("is read with a decimal comma", "--decimal . keeps it as text"),
    "either order": Ambiguity(
        "has dates that may be day first or month first, so it stays text", "--date-format says which"
    ),
    "like a date": Ambiguity(
        "looks like dates whose spelling leaves doubt, so it stays text", "--date-format parses them"
    ),
}


def settle_decimal_mark(family: str, found: Shapes, options: ReadOptions) -> Shapes:
    """A comma is a decimal mark only where it separates nothing and no column has decimal points.

    The point in 1.234 is a decimal one, unless other numbers have commas and none has a point that must be.
    """
    if options.decimal:
        return dict(found)
    chosen = {values.first(shape) for shape in found.values() if isinstance(shape, frozenset)}
    points = chosen & {"float", "long decimal", "long number"}
    commas = family not in ("csv,", FOLDERS) and not points
    thousands = not points and chosen & {"float,", "1,234", "1,234.5"}
    ruled_out = (set() if thousands else {"1.234"}) | (set() if commas else {"float,"})
    return {name: shape - ruled_out if isinstance(shape, frozenset) else shape for name, shape in found.items()}


def ambiguity_of(settled: Shape, found: Shape, family: str, options: ReadOptions) -> Ambiguity | None:
    if not isinstance(settled, frozenset):
        return None
    name = values.first(settled)
    if (family, name, values.first(found)) == ("csv;", "float", "1.234"):
        return _POINT
    return None if options.decimal and name == "float," else _BY_SPELLING.get(name)
