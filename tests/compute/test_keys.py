"""Hashing, counting and looking up."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from gdspipe._compute import few_rows, host_index
from gdspipe._compute.cpu import CpuCompute
from tests.compute.lane import download, gpu_streams, int32s, reference_hash, upload

RANDOM = random.Random(0)
KEYS = {
    "short": pa.array([None, "", "a", "a\0", "é", *(f"{RANDOM.getrandbits(32):08x}" for _ in range(600))]),
    "binary": pa.array([None, b"", *(RANDOM.randbytes(size) for size in range(1, 300))]),
    "signed": pa.array([None, 0, -1, -(2**63), 2**63 - 1, *range(2, 600)]),
    "unsigned": pa.array([None, 0, 2**64 - 1, 2**63, *range(2, 600)], pa.uint64()),
    "double": pa.array([None, 0.0, -1.5, float("inf"), *(n / 7 for n in range(1, 600))]),
}


@pytest.fixture(params=KEYS)
def keys(request):
    return KEYS[request.param]


def test_version_1_of_the_hash_never_changes():
    assert reference_hash(0) == 0xE220A8397B1DCDAF  # The first output of SplitMix64 from the seed 0.
    assert [reference_hash(value) for value in ("", "68fd1e64", "more than one word")] == [
        0x8209B480FAED1B10,
        0x21F0FE35562833C5,
        0x0F6691306555ED2E,
    ]


def test_hash(compute, keys):
    chunked = pa.chunked_array([keys[3:], keys[:3]])
    assert compute.hash(upload(compute, chunked)).tolist() == [reference_hash(key) for key in chunked.to_pylist()]


@pytest.mark.parametrize("values", [[], [None, None], ["", ""]])
def test_hash_of_no_text(compute, values):
    assert compute.hash(upload(compute, pa.array(values, pa.string()))).tolist() == list(map(reference_hash, values))


def test_bucket(compute, keys):
    buckets = download(compute, compute.buckets([upload(compute, keys)], [1000])[0], pa.int32(), len(keys))
    assert buckets.to_pylist() == [reference_hash(key) % 1000 for key in keys.to_pylist()]


def test_similar_keys_spread_evenly(compute):
    keys = upload(compute, [f"user-0000{n:06}" for n in range(64_000)])
    counts = np.bincount(int32s(compute, compute.buckets([keys], [64])[0]), minlength=64)
    assert ((counts - 1000) ** 2 / 1000).sum() < 110  # Chi-squared with 63 degrees of freedom.


def encoded(compute, index, keys):
    tally = compute.xp.zeros((1, 2), np.int64)
    return int32s(compute, compute.encode([index], [upload(compute, keys)], tally)[0]).tolist(), tally.tolist()[0]


@pytest.mark.parametrize("size", [0, 5, 250])
def test_encode(compute, keys, size):
    known = keys[1 : size + 1]
    ids, tally = encoded(compute, compute.index(upload(compute, known)), keys)
    assert ids == [0, *range(2, size + 2), *[1] * (len(keys) - size - 1)]
    assert tally == [1, len(keys) - size - 1]


@pytest.mark.parametrize("repeats", [1, 20])
def test_equal_hashes_do_not_make_equal_keys(monkeypatch, repeats):
    for module in (host_index, few_rows):
        monkeypatch.setattr(module, "hash_keys", lambda keys: np.full(len(keys), 7, np.uint64))
    compute = CpuCompute()
    index = compute.index(upload(compute, [str(n) for n in range(100)]))
    assert encoded(compute, index, ["99", "x", "0"] * repeats)[0] == [101, 1, 2] * repeats


def test_count(compute, keys):
    drawn = keys.take(np.random.default_rng(0).integers(0, 40, 500))
    expected = Counter(drawn.drop_null().to_pylist())
    counts = compute.count(compute.from_host(pa.table({"value": drawn})))
    for times, frame in enumerate([counts, compute.count(compute.concat([counts, counts]))], 1):
        table = compute.to_host(compute.sort(frame, [("count", "descending"), ("value", "ascending")]))
        ranked = sorted(expected.items(), key=lambda pair: (-pair[1], pair[0]))
        assert table.to_pylist() == [{"value": value, "count": times * count} for value, count in ranked]


def test_count_of_nulls_is_empty(compute):
    assert compute.count(compute.from_host(pa.table({"value": pa.nulls(3, pa.string())}))).num_rows == 0


@pytest.mark.gpu
def test_lanes_share_an_index():
    from gdspipe._compute.gpu import GpuCompute

    words, lanes = pa.array([f"w{n}" for n in range(200_000)]), [gpu_streams(lane) for lane in range(5)]
    with lanes[0][0]:
        builder = GpuCompute(lanes[0][1])
        index = builder.index(upload(builder, words))

    def use(lane):
        with lanes[lane][0]:
            return encoded(GpuCompute(lanes[lane][1]), index, words[lane:])[0] == list(range(lane + 2, len(words) + 2))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(1, 5)))
