"""Text that is unpacked on spare cores gives what one thread gives."""

import gzip
import random
import threading

import pyarrow as pa
import pytest

from gdspipe import GdspipeError
from gdspipe._text import packing
from tests import local
from tests.support import write_files


def numbers(start, stop):
    noise = random.Random(start)
    return b"n,noise\n" + b"".join(b"%d,x%x\n" % (n, noise.getrandbits(96)) for n in range(start, stop))


@pytest.fixture(params=[1, 3, 8])
def threads(request, monkeypatch):
    monkeypatch.setattr("gdspipe._job.run.threads_a_shard", lambda workers, shards: request.param)
    monkeypatch.setattr("gdspipe._engines.unpacking._CHUNK_BYTES", 20_000)
    monkeypatch.setattr(packing, "_LEAST_GZIP_BYTES", 0)
    yield request.param
    assert not [thread for thread in threading.enumerate() if thread.name == "gdspipe-unpack"]


PACKED = gzip.compress(numbers(0, 50_000), 1)
MORE = gzip.compress(numbers(50_000, 60_000).partition(b"\n")[2], 1)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place:][1:]


def test_the_files_of_a_pack_keep_their_order(tmp_path, threads):
    sizes, files, start = [9000, 3, 20_000, 9000, 0, 9000, 9000], {}, 0
    for place, size in enumerate(sizes):
        text, start = numbers(start, start + size), start + size
        forms = {".gz": gzip.compress(text, 1), ".zst": pa.compress(text, "zstd", asbytes=True), "": text}
        suffix = list(forms)[place % 3]
        files[f"{place}.csv{suffix}"] = forms[suffix]
    assert local.read(write_files(tmp_path, files), 50_000).table["n"].to_pylist() == list(range(start))


@pytest.mark.parametrize(
    ("data", "rows"), [(PACKED, 50_000), (PACKED + MORE, 60_000), (PACKED + bytes(512), 50_000)], ids=range(3)
)
def test_members_and_padding(tmp_path, threads, data, rows):
    assert local.read(write_files(tmp_path, {"a.csv.gz": data})).table["n"].to_pylist() == list(range(rows))


@pytest.mark.parametrize(
    "data",
    [PACKED[:-300_000], PACKED[:-8], PACKED + MORE[:5], PACKED + b"other bytes", flipped(PACKED, -6)],
    ids=["cut", "no checksum", "second member cut", "junk", "wrong checksum"],
)
def test_damage_is_named(tmp_path, threads, data):
    with pytest.raises(GdspipeError, match=r"a\.csv\.gz.* damaged or cut short"):
        local.read(write_files(tmp_path, {"a.csv.gz": data}), 50_000)


def test_a_bad_row_stops_the_threads_that_are_ahead(tmp_path, threads):
    bad = numbers(0, 60_000).replace(b"\n20000,", b"\n20000,,,")
    files = {"a.csv.gz": gzip.compress(bad, 1), "b.csv.gz": PACKED + MORE, "c.csv.gz": PACKED}
    with pytest.raises(GdspipeError, match="line 20002"):
        local.read(write_files(tmp_path, files), 50_000, shard_size="1GiB")


def test_a_cluster_unpacks_one_large_file(rows_of):
    text = numbers(0, 100_000)
    members = gzip.compress(text, 1) + gzip.compress(text.partition(b"\n")[2], 1) * 10
    assert len(members) > 16 << 20
    assert rows_of({"a.csv.gz": members})[0]["n"].to_pylist() == list(range(100_000)) * 11
