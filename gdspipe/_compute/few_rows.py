"""Primitives for a few rows of many columns, as in a request to a server.

A call of NumPy takes a few microseconds however short its arrays are, so the columns are stacked and share each call.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from gdspipe._compute.formula import Formula, run_formula
from gdspipe._compute.hashing import hash_keys
from gdspipe._compute.host_index import HostIndex
from gdspipe._compute.kernels import shape_of

MOST_ROWS = 16
K = TypeVar("K", bound=Hashable)


def formulas(given: Sequence[Formula], columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray] | None:
    """None if there is something to tally, since the stacked columns cannot tell whose it is."""
    results: dict[int, pa.ChunkedArray] = {}
    tally, rows = np.zeros(2, np.int64), len(columns[0])
    for alike in places_by_kind(map(shape_of, given)).values():
        formula, stacked = _stacked([given[place] for place in alike], rows), _joined([columns[p] for p in alike])
        valid = stacked.is_valid().to_numpy(zero_copy_only=False)
        values = np.frombuffer(stacked.buffers()[1], formula.source, len(stacked))
        result = pa.array(run_formula(formula, values, valid, tally), mask=None if formula.fills else ~valid)
        results |= dict(zip(alike, _parted(result, [rows] * len(alike)), strict=True))
    return None if tally.any() else [results[place] for place in range(len(given))]


def encode(indexes: Sequence[HostIndex], keys: Sequence[pa.ChunkedArray], tallies: np.ndarray) -> list[pa.ChunkedArray]:
    ids: list[list[int]] = [[] for _ in keys]
    for alike in places_by_kind(column.type.id for column in keys).values():
        stacked = _joined([keys[place] for place in alike])
        owners = (place for place in alike for _ in range(len(keys[place])))
        hashes = hash_keys(pa.chunked_array([stacked])).tolist()
        for place, key, hashed in zip(owners, stacked.to_pylist(), hashes, strict=True):
            ids[place].append(0 if key is None else indexes[place].find_one(key, hashed) + 2)
    tallies += [(own.count(0), own.count(1)) for own in ids]
    return list(_parted(pa.array([id for own in ids for id in own], pa.int32()), list(map(len, ids))))


def places_by_kind(kinds: Iterable[K]) -> dict[K, list[int]]:
    """The positions of the columns that can be handled together."""
    places: dict[K, list[int]] = defaultdict(list)
    for place, kind in enumerate(kinds):
        places[kind].append(place)
    return places


def _stacked(alike: Sequence[Formula], rows: int) -> Formula:
    """One formula whose constants have a value for each stacked row."""
    terms = []
    for place, term in enumerate(alike[0].terms):
        constants = np.array([formula.terms[place].constants for formula in alike], term.dtype).repeat(rows, 0).T
        terms.append(replace(term, constants=tuple(constants)))
    return Formula(alike[0].source, tuple(terms))


def _joined(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    return pa.concat_arrays([chunk for column in columns for chunk in column.chunks] or [pa.nulls(0, columns[0].type)])


def _parted(stacked: pa.Array, sizes: Sequence[int]) -> Iterator[pa.ChunkedArray]:
    whole, start = pa.chunked_array([stacked]), 0
    for size in sizes:
        yield whole.slice(start, size)
        start += size
