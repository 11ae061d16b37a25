"""Write a commented pipeline that turns the columns into numbers for a model."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from gdspipe._compute.conversions import quoted
from gdspipe._compute.types import is_bytes, is_instant
from gdspipe._messages import listed
from gdspipe._model import JsonObject
from gdspipe._profile.columns import ColumnProfile
from gdspipe._profile.values import shortened

_LABEL = re.compile(r"(?i)label|target|y|click(ed)?|class")
_ID = re.compile(r"(?i:(.*[_ ])?(id|key|code))|.*[a-z]I[dD]")
_ROWS_FOR_A_SPLIT, _LEAST_VALUES = 1000, 20  # With fewer values, the first subset might get none to fit on.
_MANY_VALUES, _MOST_IDS, _LONG_TEXT_BYTES = 1000, 1_000_000, 80
_DROPPED = {
    "empty": "These have no values, or hardly any.",
    "constant": "These have one value, from which a model learns nothing.",
    "unique": "These look like ids of rows, since nearly every value occurs once.",
    "prose": "These are long texts. Remove this step to keep them for a tokenizer.",
}


def suggested(columns: Sequence[ColumnProfile], source: JsonObject) -> str:
    """`source` has the reader options that the columns were read with."""
    has_split = columns[0].summary.rows >= _ROWS_FOR_A_SPLIT
    label = next((each for each in columns if _LABEL.fullmatch(each.name) and each.summary.values), None)
    label = None if label and _role(label, has_split) == "empty" else label
    roles = defaultdict(list)
    for column in columns:
        roles["label" if column is label else _role(column, has_split)].append(column)
    if roles.keys() <= _DROPPED.keys():
        roles = defaultdict(list, other=list(columns))
    lines = ["# A pipeline to start from, suggested by `gdspipe profile`. Check each step, and then run:"]
    lines += ["#   gdspipe ingest SOURCE --pipeline THIS_FILE --out DIR"]
    if not label:
        lines += ["# No column is named like a label. Take yours out of these steps, so that it keeps its values."]
    lines += ["version: 1", *[f"source: {_flow(source)}"] * bool(source), "steps:"]
    for comment, name, options in _steps(roles, {column.name for column in columns}):
        lines += [f"  # {comment}"] * bool(comment) + [f"  - {name}: {_flow(options)}"]
    if roles["other"]:
        lines += [f"  # These stay as they are: {listed((shortened(each.name) for each in roles['other']), 20)}."]
    if has_split:
        lines += ["# Add `by: [COLUMN]` to keep related rows, such as one user's, in the same subset."]
        lines += ["split: {fractions: {train: 0.9, valid: 0.1}, seed: 7}"]
    return "\n".join([*lines, "shuffle: {seed: 7}", ""])


def _flow(data: Any) -> str:
    text = yaml.safe_dump(data, default_flow_style=True, sort_keys=False, allow_unicode=True, width=100)
    return text.strip().replace("\n", "\n    ")


def _role(column: ColumnProfile, has_split: bool) -> str:
    dtype, summary = column.dtype, column.summary
    if summary.rows - column.missing < (_LEAST_VALUES if has_split else 1):
        return "empty"
    if column.kind == "nested":
        return "other"
    if column.distinct == 1 and not column.missing and summary.rows > 1:
        return "constant"
    if is_bytes(dtype) and column.sketches.text_bytes > _LONG_TEXT_BYTES * summary.values and column.distinct > 100:
        return "prose"
    if is_bytes(dtype) or (pa.types.is_integer(dtype) and _ID.fullmatch(column.name)):
        return "unique" if column.is_unique and summary.values > 100 else "category"
    if pa.types.is_boolean(dtype) or is_instant(dtype):
        return "flag" if pa.types.is_boolean(dtype) else "instant"
    if column.kind != "number" or pa.types.is_duration(dtype) or pa.types.is_decimal256(dtype):
        return "other"
    finite = column.ranks.values[np.isfinite(column.ranks.values)]
    huge = [end for end in map(float, column.sketches.extremes.to_pylist()) if 1e100 < abs(end) < math.inf]
    return "number" if len(finite) and abs(finite.astype(float)).max() < 1e100 and not huge else "other"


def _names(columns: Sequence[ColumnProfile]) -> list[str]:
    return [column.name for column in columns]


def _steps(roles: dict[str, list[ColumnProfile]], taken: set[str]) -> Iterator[tuple[str, str, Any]]:
    """Each step, after its comment."""
    for role, why in _DROPPED.items():
        yield from [(why, "drop", _names(roles[role]))] * bool(roles[role])
    for label in roles["label"]:
        if label.missing:
            condition = f"{quoted(label.name)} IS NOT NULL"
            condition += f" AND NOT isnan({quoted(label.name)})" * (label.missing > label.summary.nulls)
            yield "A row with no label cannot be trained on.", "filter", {"where": condition}
        if is_bytes(label.dtype):
            yield "The label's classes are numbered from 2.", "categorify", {"columns": [label.name]}
    yield from _number_steps(roles["number"])
    if flags := roles["flag"]:
        yield "True becomes 1, and false or null 0.", "cast", {"columns": _names(flags), "to": "float32"}
        yield "", "fill_missing", {"columns": _names(flags), "value": 0}
    parts = {}
    for column in roles["instant"]:
        for part in ("month", "weekday", *["hour"] * pa.types.is_timestamp(column.dtype)):
            name = f"{column.name}_{part}"
            while name in taken:
                name += "_"
            parts[name] = f"{part}({quoted(column.name)})"
    if parts:
        yield "Each time gives way to its parts, which become ids below.", "derive", parts
        yield "", "drop", _names(roles["instant"])
    many = [column for column in roles["category"] if column.distinct > _MANY_VALUES]
    if few := [column.name for column in roles["category"] if column.distinct <= _MANY_VALUES] + list(parts):
        yield (
            "Each value gets an id, for an embedding. Null is 0, and a new value is 1.",
            "categorify",
            {"columns": few},
        )
    if many:
        options = {"columns": _names(many), "min_count": 2, "max_size": _MOST_IDS}
        yield "These have many values, so the rare ones share an id.", "categorify", options


def _number_steps(columns: Sequence[ColumnProfile]) -> Iterator[tuple[str, str, Any]]:
    if inexact := [each.name for each in columns if pa.types.is_decimal(each.dtype) or each.dtype == pa.float16()]:
        yield "A model computes with floats.", "cast", {"columns": inexact, "to": "float64"}
    skewed = []
    for column in columns:
        low, high = map(float, column.sketches.extremes.to_pylist())
        if not math.isfinite(high - low):
            low, *_, high = np.repeat(column.ranks.values[np.isfinite(column.ranks.values)], 2).tolist()
            yield "This has infinite values.", "clip", {"columns": [column.name], "min": low, "max": high}
        if low >= 0 and column.quantile(0.99) > 10 * max(1, column.quantile(0.5)):
            skewed.append(column.name)
    if gaps := [column.name for column in columns if column.missing]:
        yield "A tensor cannot hold nulls.", "fill_missing", {"columns": gaps, "strategy": "median"}
    if skewed:
        yield "These have long tails, which a logarithm shortens.", "log1p", {"columns": skewed}
    if names := _names(columns):
        yield "Numbers get a mean of 0 and a standard deviation of 1.", "normalize", {"columns": names}
        yield "", "cast", {"columns": names, "to": "float32"}
