"""However the rows are divided into batches and shards, a statistic is that of the whole."""

import random
import statistics
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pytest

from gdspipe._stats.counts import ValueCounts
from gdspipe._stats.moments import MeanAndStd
from tests.compute.lane import compute  # noqa: F401


def whole(statistic, compute, values, dtype, seed):  # noqa: F811
    cuts = sorted(random.Random(seed).sample(range(1, len(values)), 5))
    batches = [values[start:stop] for start, stop in pairwise([0, *cuts, len(values)])]
    seen = [
        statistic.observe(compute, [statistic], [compute.from_host(pa.table({"x": pa.array(b, dtype)}))])
        for b in batches
    ]
    states = [state for (state,) in seen if state is not None]
    if statistic.is_counted:
        counters = [compute.counter(1 << 20) for _ in states]
        for counter, state in zip(counters, states, strict=True):
            counter.add(compute, [("x", state)])
        states = [counter.take(compute, "x") for counter in counters if counter.names]
    return [statistic.reduce(compute, statistic.merge(compute, [statistic.merge(compute, states[:2]), *states[2:]]))]


@pytest.mark.parametrize("seed", range(5))
def test_moments(compute, seed):  # noqa: F811
    noise, statistic = random.Random(seed), MeanAndStd("x", "")
    values = [noise.choice([None, float("nan"), *[1e9 + noise.random()] * 6]) for _ in range(60)]
    numbers = [value for value in values if value is not None and value == value]
    expected = {
        "count": len(numbers),
        "mean": statistics.mean(numbers),
        "std": statistics.stdev(numbers),
    }
    found = statistic.summarize(whole(statistic, compute, values, pa.float64(), seed))
    assert found.pop("column") == "x" and found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_value_counts(compute, seed):  # noqa: F811
    noise, statistic = random.Random(seed), ValueCounts("x", "", pa.string(), 3, 6)
    values = [noise.choice([None, *"abcdefghijklmnop"]) for _ in range(60)]
    ranked = sorted(Counter(filter(None, values)).items(), key=lambda pair: (-pair[1], pair[0]))
    table = statistic.table(compute, whole(statistic, compute, values, pa.string(), seed), 1 << 20)
    assert list(zip(*table.to_pydict().values(), strict=True)) == [pair for pair in ranked if pair[1] >= 3][:6]
