"""Checks of the values that people give as options. Each returns the value in plain form."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import is_native
from gdspipe._errors import UsageError
from gdspipe._expr import parse
from gdspipe._expr.aggregates import parse_aggregate
from gdspipe._messages import suggestion
from gdspipe._model import JsonObject

_TYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
_TYPES += ["float32", "float64", "string", "date", "timestamp", "decimal(18, 2)"]


class WrongOption(UsageError):
    """A mistake that a pipeline file can trace to the line of `option`."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _wrong(option: str, wanted: str, value: Any) -> WrongOption:
    return WrongOption(f"{option} takes {wanted}, not {'nothing' if value is None else repr(value)}.", option)


def text(value: Any, option: str) -> str:
    if not isinstance(value, str) or not value:
        raise _wrong(option, "some text", value)
    return value


def choice(value: Any, option: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _wrong(option, f"{', '.join(choices[:-1])} or {choices[-1]}", value)
    return value


def flag(value: Any, option: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _wrong(option, "true or false", value)
    return bool(value)


def one_of(owner: str, **options: Any) -> None:
    if sum(value is not None for value in options.values()) != 1:
        raise UsageError(f"{owner} needs either {' or '.join(map(repr, options))}, and not both.")


def number(value: Any, option: str) -> int | float:
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not (is_number and -math.inf < value < math.inf):
        raise _wrong(option, "a finite number", value)
    return int(value) if isinstance(value, int | np.integer) else float(value)


def between(value: Any, option: str, least: float, most: float) -> float:
    if not least <= number(value, option) <= most:
        raise _wrong(option, f"a number from {least} to {most}" if most < math.inf else f"{least} or more", value)
    return float(value)


def whole(value: Any, option: str, least: int, most: int) -> int:
    given = number(value, option)
    if given != math.floor(given) or not least <= given <= most:
        raise _wrong(option, f"a whole number from {least} to {most:,}", value)
    return int(given)


def sequence(value: Any, option: str, example: str) -> list[Any]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable) or not (items := list(value)):
        raise _wrong(option, f"a list such as {example}", value)
    return items


def mapping(value: Any, option: str, example: str) -> JsonObject:
    if not isinstance(value, Mapping) or not value or not all(isinstance(key, str) and key for key in value):
        raise _wrong(option, f"a mapping such as {example}", value)
    return dict(value)


def names(value: Any, option: str) -> tuple[str, ...]:
    given = [value] if isinstance(value, str) else sequence(value, option, "[a, b], a name or a glob")
    return tuple(text(name, option) for name in given)


def keys(given: Iterable[str], known: Sequence[str], owner: str) -> None:
    for key in given:
        if key not in known:
            raise WrongOption(f"{owner} has no option {key!r}. {suggestion(key, known)}", key)


def expression(value: Any, option: str) -> str:
    if not isinstance(value, str | int | float):
        raise _wrong(option, "a SQL expression", value)
    try:
        return parse(str(value)).text
    except UsageError as error:
        raise WrongOption(str(error), option) from None


def aggregates(value: Any, functions: Sequence[str]) -> dict[str, str]:
    given = mapping(value, "aggregates", '{n: "count(*)", mean_price: "avg(price)"}')
    for name, sql in given.items():
        try:
            parse_aggregate(expression(sql, name), functions)
        except UsageError as error:
            raise WrongOption(str(error), name) from None
    return given


def data_type(value: Any) -> pa.DataType:
    """A type by Arrow's name for it, in which int8 has eight bits."""
    name = str(value).strip()
    with contextlib.suppress(ValueError):
        if match := re.fullmatch(r"decimal(?:128)?\((\d\d?), *(\d\d?)\)", name):
            return pa.decimal128(int(match[1]), int(match[2]))
        if match := re.fullmatch(r"timestamp(?:\[(\w+)(?:, *tz=(UTC))?\])?", name):
            return pa.timestamp(match[1] or "us", match[2])
        if is_native(dtype := pa.type_for_alias({"date": "date32"}.get(name, name))):
            return dtype
    raise WrongOption(f"There is no type {name!r} to cast to. {suggestion(name, _TYPES)}", "to")
