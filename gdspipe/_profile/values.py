"""Values of any Arrow type, as JSON and as short text."""

import contextlib
import decimal
import json
import math
from typing import Any

import pyarrow as pa

from gdspipe._messages import printable

_MOST_LETTERS = 40


def json_value(scalar: pa.Scalar) -> Any:
    """What JSON has no exact form for is text: times, NaN, infinities, long decimals, and binary in hexadecimal."""
    dtype = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_struct(dtype):
        return {field.name: json_value(scalar[place]) for place, field in enumerate(dtype)}
    if pa.types.is_map(dtype):
        return [list(json_value(pair).values()) for pair in scalar.values]
    if pa.types.is_nested(dtype):
        return list(map(json_value, scalar.values))
    if isinstance(dtype, pa.BaseExtensionType) and dtype != pa.uuid():
        return json_value(scalar.value)
    if pa.types.is_temporal(dtype):
        with contextlib.suppress(OverflowError, ValueError):  # Python has fewer years and digits than Arrow.
            return value.isoformat() if hasattr(value := scalar.as_py(), "isoformat") else str(value)
        return scalar.cast(pa.string()).as_py()
    value = scalar.as_py()
    if isinstance(value, decimal.Decimal):
        return float(value) if decimal.Decimal(repr(float(value))) == value else f"{value:f}"
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    return value if isinstance(value, int | str) else value.hex() if isinstance(value, bytes) else str(value)


def shortened(value: Any, most: int = _MOST_LETTERS) -> str:
    """A JSON value on one short line."""
    text = value[: most + 1] if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)[: most + 1]
    text = printable(text).replace("\n", "\\n")
    return text if len(text) <= most else f"{text[: most - 1]}…"


def rounded(value: Any, most: int = _MOST_LETTERS) -> str:
    """As `shortened`, but a statistic's fraction is rounded, and one that a column lacks is a dash."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return "-" if value is None else shortened(value, most)


def percent(part: float, whole: float) -> str:
    """It says 0% only for none, and 100% only for all."""
    share = part / (whole or 1)
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
