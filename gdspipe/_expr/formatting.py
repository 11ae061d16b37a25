"""`strftime` and `strptime`. pyarrow computes them on either engine."""

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._errors import UsageError
from gdspipe._expr.nodes import Fault, Node, Refusal, fixed, host
from gdspipe._expr.strings import TEXT, text_of
from gdspipe._expr.times import TIMESTAMP, as_timestamp
from gdspipe._text import dates, values

_FIRST, _LAST = (pa.scalar(seconds, pa.timestamp("s")) for seconds in (-62_135_596_800, 253_402_300_800))
_WRITTEN = [f"%{letter}" for letter in "YymdjHIMSfpbBaAw%"]


def strftime(node: Node, form: Node) -> Node:
    parts = dates.format_parts(fixed(form, str, "The format"))
    if unknown := next((part for part in parts if part[0] == "%" and part not in _WRITTEN), None):
        raise Refusal(f"{unknown} is not supported in strftime, which takes {' '.join(_WRITTEN)}.")
    return host(_written, TEXT, as_timestamp(node), constants=(tuple(parts),))


def _written(times: pa.ChunkedArray, parts: tuple[str, ...]) -> pa.ChunkedArray:
    """Arrow's %S has the fraction too, and it has no %f."""
    times = times.cast(TIMESTAMP)
    seconds = pc.floor_temporal(times, unit="second").cast(pa.timestamp("s"))
    if pc.any(pc.or_(pc.less(seconds, _FIRST), pc.greater_equal(seconds, _LAST))).as_py():
        raise Fault("strftime takes the years 1 to 9999.")

    def written(part: str) -> pa.ChunkedArray | str:
        if part == "%f":
            return pc.utf8_lpad(pc.subtract(times, seconds).cast(pa.int64()).cast(TEXT), 6, "0")
        return pc.strftime(seconds, part, locale="C") if part[0] == "%" else part

    return pc.binary_join_element_wise(pc.if_else(times.is_valid(), "", None), *map(written, parts), "")


def strptime(node: Node, form: Node) -> Node:
    """It reads what `--date-format` does."""
    text = fixed(form, str, "The format")
    try:
        dtype = dates.format_type(text)
    except UsageError as error:
        raise Refusal(str(error).replace("--date-format", "The format", 1)) from None
    dtype = dtype if pa.types.is_timestamp(dtype) else TIMESTAMP
    return host(_parsed, dtype, text_of(node), constants=(text, dtype))


def _parsed(texts: pa.ChunkedArray, form: str, dtype: pa.DataType) -> pa.Array:
    given, parse = pc.ascii_trim(texts, " ").combine_chunks(), values.spelling("--date-format", form).parse
    assert parse
    times = parse(given, dtype)
    if times.null_count > given.null_count:
        raise Fault(
            f"{given.filter(times.is_null()).drop_null()[0].as_py()[:80]!r} is not a time in the format {form!r}."
        )
    return times
