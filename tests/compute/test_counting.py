"""The counter of keys, and the other primitives that rest on the hash, against plain Python."""

import bisect
import random
from collections import Counter, defaultdict

import pyarrow as pa
import pytest

from tests.compute.lane import GOLDEN, mix, upload

MAKERS = {
    "hot": (pa.string(), lambda rng: rng.choice(["", "a", "a\0", "b"])),
    "long": (pa.string(), lambda rng: "x" * rng.randrange(70) + str(rng.randrange(300))),
    "bytes": (pa.binary(), lambda rng: rng.randbytes(rng.randrange(3))),
    "same bytes as the numbers": (pa.binary(), lambda rng: rng.randrange(50).to_bytes(8, "little")),
    "numbers": (pa.int64(), lambda rng: rng.choice([rng.randrange(50), rng.randrange(-(2**63), 2**63)])),
    "floats": (pa.float64(), lambda rng: rng.randrange(1, 999) / 7),
    "empty text": (pa.string(), lambda rng: ""),
    "nulls": (pa.string(), lambda rng: None),
}


@pytest.mark.parametrize("memory", [1, 1 << 30])
@pytest.mark.parametrize("seed", range(2))
def test_counts_are_exact_as_the_table_grows(compute, seed, memory):
    rng, counter, expected = random.Random(seed), compute.counter(memory), defaultdict(Counter)
    for _ in range(4):
        batches = []
        for name, (dtype, make) in rng.sample(list(MAKERS.items()), 6):
            values = [None if rng.random() < 0.1 else make(rng) for _ in range(rng.randrange(1, 6000))]
            expected[name].update(value for value in values if value is not None)
            batches.append((name, compute.countable(compute.from_host(pa.table({"value": pa.array(values, dtype)})))))
        counter.add(compute, [(name, frame) for name, frame in batches if frame.num_rows])
    assert counter.is_full == (memory == 1)
    found = {name: compute.to_host(counter.take(compute, name)).to_pydict() for name in counter.names}
    pairs = {name: sorted(zip(each["value"], each["count"], strict=True)) for name, each in found.items()}
    assert pairs == {name: sorted(counts.items()) for name, counts in expected.items() if counts}


def test_draw(compute):
    numbers, state, limits = [0, 2**64 - 1, *range(2**62, 2**62 + 999)], 2**63 + 7, [2**62, 2**63 + 1]
    drawn = compute.draw(upload(compute, pa.array(numbers, pa.uint64())), state, limits)
    assert drawn.tolist() == [bisect.bisect_right(limits, mix(number * GOLDEN + state)) for number in numbers]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_shuffle_orders_each_group_by_the_hash_of_the_row(compute, count):
    rows, seed = 3000, 2**64 - count
    groups = random.Random(count).choices(range(count), k=rows)
    column = upload(compute, pa.array(groups, pa.int32())) if count > 1 else None
    frames = compute.shuffle(compute.from_host(pa.table({"row": range(rows)})), seed, column, count)
    order = sorted(range(rows), key=lambda row: mix(row * GOLDEN + seed))
    found = [compute.to_host(frame)["row"].to_pylist() for frame in frames]
    assert found == [[row for row in order if groups[row] == group] for group in range(count)]
