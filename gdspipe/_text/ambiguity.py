"""Where text can be read in two ways: which one the other columns point to, and what the user is told."""

from gdspipe._model import FOLDERS, ReadOptions
from gdspipe._text import values
from gdspipe._text.shapes import Shape, Shapes

# Each notice follows a column's name, and ends with the way out.
_TEXT, _FLOAT = "so it stays text", "--type NAME=float64 rounds them"
_POINT = "has only numbers such as 1.234, and the point is taken as the decimal mark (--decimal says which)"
_STRIP = "derive: {NAME: \"regexp_replace(NAME, '[^0-9.-]', '', 'g')::DOUBLE\"}"
_BY_SPELLING = {
    "digits": f"holds whole numbers too large for 64 bits, {_TEXT} (--type 'NAME=decimal(38, 0)' parses them)",
    "long decimal": f"has more digits than float64 keeps, so it is decimal(38, 18) ({_FLOAT}, and is faster)",
    "long number": f"has numbers that float64 would change, {_TEXT} ({_FLOAT})",
    "amount": f"has numbers with a currency sign or unit, {_TEXT} (a --pipeline step parses them, as in {_STRIP})",
    "1.234": f"has numbers such as 1.234 beside ones with commas, {_TEXT} (--decimal says which mark it is)",
    "1,234": f"has numbers such as 1,234, {_TEXT} (--decimal says whether the comma is the decimal mark)",
    "1,234.5": f"has numbers with commas or thousands marks, {_TEXT} (--decimal parses them)",
    "float,": "is read with a decimal comma (--decimal . keeps it as text)",
    "either order": f"has dates that may be day first or month first, {_TEXT} (--date-format says which)",
    "like a date": f"looks like dates whose spelling leaves doubt, {_TEXT} (--date-format parses them)",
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


def ambiguity_of(settled: Shape, found: Shape, family: str, options: ReadOptions) -> str | None:
    if not isinstance(settled, frozenset):
        return None
    name = values.first(settled)
    if (family, name, values.first(found)) == ("csv;", "float", "1.234"):
        return _POINT
    return None if options.decimal and name == "float," else _BY_SPELLING.get(name)
