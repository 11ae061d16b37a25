"""Primitives that take many columns at once give each column its own result, with every lane calling them."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from gdspipe._compute.formula import Formula, Term
from gdspipe._frame import Frame
from tests.compute.lane import download, gpu_streams, int32s, reference_hash, same, upload

DOUBLE = np.dtype("f8")
TYPES = [np.dtype(name) for name in ("i1", "u2", "i4", "i8", "u8", "f4", "f8")] * 2


@pytest.fixture
def on_every_lane(compute):
    """Run a check with eight seeds at once, each on a stream of its own."""

    def run(check):
        def on_lane(seed):
            rng = np.random.default_rng(seed)
            rows = [1, 2, 255, 257, 4096, 4097, 9000, 20_000][seed]
            if compute.engine == "cpu":
                return check(compute, rng, rows)
            current, stream = gpu_streams(seed)
            with current:
                return check(type(compute)(stream), rng, rows)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(on_lane, range(8)))

    return run


def numbers(rng, dtype, rows):
    low = 0 if dtype.kind == "u" else -100
    return pa.array(rng.integers(low, 100, rows).astype(dtype), mask=rng.random(rows) < rng.choice([0, 0.3, 1]))


def test_formulas(on_every_lane):
    def check(compute, rng, rows):
        arrays, tallies = [numbers(rng, dtype, rows) for dtype in TYPES], compute.xp.zeros((len(TYPES), 2), np.int64)
        lows = [n if dtype.kind == "u" else -n for n, dtype in enumerate(TYPES)]
        formulas = [
            Formula(
                dtype, (Term("at_least", dtype, (low,)), Term("standardize", DOUBLE, (n, 4)), Term("log1p", DOUBLE))
            )
            for n, (dtype, low) in enumerate(zip(TYPES, lows, strict=True))
        ]
        results = compute.formulas(formulas, [upload(compute, array) for array in arrays], tallies)
        for n, (array, result, tally) in enumerate(zip(arrays, results, tallies.tolist(), strict=True)):
            scaled = [None if x is None else (max(x, lows[n]) - n) / 4 for x in array.to_pylist()]
            assert tally == [sum(x is not None and x <= -1 for x in scaled), 0]
            with np.errstate(all="ignore"):
                expected = [None if x is None else float(np.log1p(x)) for x in scaled]
            assert same(download(compute, result, pa.float64(), rows).to_pylist(), expected, 1e-12)

    on_every_lane(check)


def test_moments(on_every_lane):
    def check(compute, rng, rows):
        arrays = [numbers(rng, dtype, rows) for dtype in TYPES]
        arrays += [
            pa.array(np.full(rows, 0.1)),
            pa.array(np.where(rng.random(rows) < 0.5, np.nan, 1e9 + rng.random(rows))),
        ]
        results = compute.moments([upload(compute, array) for array in arrays], [array.type for array in arrays])
        for array, found in zip(arrays, results, strict=True):
            values = [x for x in array.drop_null().to_pylist() if x == x]
            exact = (statistics.mean(values), statistics.pvariance(values) * len(values)) if values else (0, 0)
            assert found == (len(values), pytest.approx(exact[0], 1e-12, 1e-12), pytest.approx(exact[1], 1e-5, 0))

    on_every_lane(check)


def test_ids_of_columns_whose_lengths_differ(on_every_lane):
    def check(compute, rng, rows):
        keys = [numbers(rng, np.dtype("i8"), size) for size in (rows, 0, rows // 3, 1)]
        keys += [each.cast(pa.string()) for each in keys]
        known = [pa.array(rng.permutation(50)).cast(each.type) for each in keys]
        columns, tallies = [upload(compute, each) for each in keys], compute.xp.zeros((len(keys), 2), np.int64)
        ids = compute.encode([compute.index(upload(compute, each)) for each in known], columns, tallies)
        buckets = compute.buckets(columns, range(7, 7 + len(keys)))
        for n, values in enumerate(each.to_pylist() for each in keys):
            places = {None: 0} | {value: place for place, value in enumerate(known[n].to_pylist(), 2)}
            expected = [places.get(value, 1) for value in values]
            assert int32s(compute, ids[n]).tolist() == expected
            assert tallies[n].tolist() == [expected.count(0), expected.count(1)]
            assert int32s(compute, buckets[n]).tolist() == [reference_hash(value) % (7 + n) for value in values]

    on_every_lane(check)


def test_a_slice_is_read_from_its_own_first_row(compute):
    frame = Frame.from_arrow(pa.table({"x": pa.array(range(1000), mask=np.arange(1000) % 7 == 0)}))
    groups = upload(compute, pa.array(np.arange(1000) // 300, pa.int32()))
    last = compute.shuffle(compute.from_host(frame.to_arrow()), 0, groups, 4)[-1]
    values = [x for x in range(900, 1000) if x % 7]
    assert compute.moments(last.columns, [pa.int64()])[0][:2] == (len(values), pytest.approx(statistics.mean(values)))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_between_and_sequence(compute, dtype):
    inside = compute.between(compute.xp.asarray(np.arange(-300, 300, dtype=dtype)), -2, 2**63 - 1)
    assert download(compute, inside, pa.bool_(), 600).to_pylist() == [x >= -2 for x in range(-300, 300)]
    assert download(compute, compute.sequence(2**62, 300), pa.uint64(), 300).to_pylist() == [*range(2**62, 2**62 + 300)]
