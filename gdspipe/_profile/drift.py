"""Which columns differ between two datasets. A difference must be both large, and too large for chance."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gdspipe._profile.columns import ColumnProfile
from gdspipe._profile.values import percent, rounded, shortened
from gdspipe._stats.distinct import estimate

_SURE = 5  # standard errors, so that even thousands of columns and values seldom give a false alarm
_SURE_OF_RANKS = 2.7  # Kolmogorov's statistic for the same certainty
_LEAST_SHIFT = 0.05  # the share of the rows that must have moved
_LEAST_NULLS_EFFECT, _LEAST_VALUE_EFFECT = 0.1, 0.2  # Cohen's h; 0.2 is from 0% to 1%, or from 45% to 55%
_FREQUENT = 200  # values that are compared one by one


def drifted(ours: Sequence[ColumnProfile], theirs: Sequence[ColumnProfile]) -> dict[str, str]:
    """By column, what has changed. "There" is in `theirs`."""
    others, found = {column.name: column for column in theirs}, {}
    for column in ours:
        other = others.pop(column.name, None)
        found[column.name] = "; ".join(_differences(column, other)) if other else "it is here, but not there"
    found |= dict.fromkeys(others, "it is there, but not here")
    return {name: why for name, why in found.items() if why}


def _differences(a: ColumnProfile, b: ColumnProfile) -> Iterator[str]:
    rows = a.summary.rows, b.summary.rows
    if _effect((a.missing, b.missing), rows) > _LEAST_NULLS_EFFECT:
        yield f"{percent(a.missing, rows[0])} of it is missing here, and {percent(b.missing, rows[1])} there"
    if a.missing == rows[0] or b.missing == rows[1]:
        return
    if _family(a) != _family(b):
        yield f"it is {a.dtype} here, and {b.dtype} there"
    elif a.kind == "number" and not _is_running_number(a, b):
        is_whole = pa.types.is_integer(a.dtype) and pa.types.is_integer(b.dtype)  # They may be codes of categories.
        yield from filter(None, [_moved_numbers(a, b) or (is_whole and _moved_categories(a, b))])
    elif a.kind == "category":
        yield from filter(None, [_moved_categories(a, b) or _replaced_values(a, b)])


def _family(column: ColumnProfile) -> object:
    is_measure = column.kind == "time" or (column.kind == "number" and not pa.types.is_duration(column.dtype))
    return column.kind if is_measure else column.dtype


def _pairs(sizes: tuple[int, int]) -> float:
    """The size of one sample that has the noise of the difference between these two."""
    return sizes[0] * sizes[1] / sum(sizes) if all(sizes) else 0.0


def _effect(counts: tuple[int, int], sizes: tuple[int, int]) -> float:
    """How far two shares are apart, or 0 if chance can explain that."""
    first, second = (2 * math.asin(math.sqrt(count / (size or 1))) for count, size in zip(counts, sizes, strict=True))
    effect = abs(first - second)
    return effect if effect * math.sqrt(_pairs(sizes)) > _SURE and sum(counts) >= 20 <= sum(sizes) - sum(counts) else 0


def _is_running_number(a: ColumnProfile, b: ColumnProfile) -> bool:
    """Whether it is an id that goes on in one where it ends in the other."""
    is_apart = a.quantile(0.99) < b.quantile(0.01) or b.quantile(0.99) < a.quantile(0.01)
    return is_apart and all(pa.types.is_integer(each.dtype) and each.is_unique for each in (a, b))


def _moved_numbers(a: ColumnProfile, b: ColumnProfile) -> str | None:
    """The Kolmogorov-Smirnov test."""
    ranks = [each.ranks._replace(values=each.ranks.values.astype(np.float64)) for each in (a, b)]
    if pa.types.is_floating(a.dtype) and pa.types.is_floating(b.dtype) and a.dtype != b.dtype:
        ranks = [each._replace(values=each.values.astype(np.float32)) for each in ranks]  # One may be a rounded copy.
    limits = np.union1d(ranks[0].values, ranks[1].values)
    ours, theirs = (each.share_up_to(limits) for each in ranks)
    gap = abs(ours - theirs)[at := abs(ours - theirs).argmax()]
    if gap < max(_LEAST_SHIFT, _SURE_OF_RANKS / math.sqrt(_pairs((a.summary.values, b.summary.values)))):
        return None
    limit = rounded(float(limits[at]))
    return f"{percent(ours[at], 1)} of its values are at most {limit} here, and {percent(theirs[at], 1)} there"


def _moved_categories(a: ColumnProfile, b: ColumnProfile) -> str | None:
    """One value's share has changed much, or those of the frequent ones have between them."""
    sizes, doubts = (a.summary.values, b.summary.values), (a.summary.undercount, b.summary.undercount)
    ours, theirs = (dict(map(tuple, each.most_frequent(1 << 30))) for each in (a, b))
    counts = {}
    for value in dict.fromkeys([*list(ours)[:_FREQUENT], *list(theirs)[:_FREQUENT]]):
        here, there = ours.get(value, 0), theirs.get(value, 0)
        room = 2 * doubts[0], 2 * doubts[1]  # A count may be too low, so the two are brought as near as that allows.
        here = max(here, min(here + room[0], there * sizes[0] // sizes[1])) if room[0] else here
        counts[value] = here, max(there, min(there + room[1], here * sizes[1] // sizes[0])) if room[1] else there
    if not counts:
        return None
    here, there = (np.array(list(counts.values())) / sizes).T
    noise = np.sqrt((here + there) / 2 / _pairs(sizes))  # the standard error of each difference
    chance = (0.8 * noise.sum() + _SURE * 0.6 * np.linalg.norm(noise)) / 2  # their expected sum, and its own error
    value = max(counts, key=lambda value: _effect(counts[value], sizes))
    if _effect(counts[value], sizes) < _LEAST_VALUE_EFFECT:
        if abs(here - there).sum() / 2 < _LEAST_SHIFT + chance:
            return None
        value = list(counts)[abs(here - there).argmax()]
    shares = percent(ours.get(value, 0), sizes[0]), percent(theirs.get(value, 0), sizes[1])
    return f"{shortened(value)} is {shares[0]} of its values here, and {shares[1]} there"


def _replaced_values(a: ColumnProfile, b: ColumnProfile) -> str | None:
    """Values that repeat within each dataset, but are not shared between them."""
    fewer, more = sorted((a.distinct, b.distinct))
    if any(each.summary.values < 5 * each.distinct for each in (a, b)) or fewer < max(20, more / 10):
        return None
    shared = fewer + more - estimate(np.maximum(a.sketches.registers, b.sketches.registers))
    return "almost none of its values here occur there" if shared < fewer / 10 else None
