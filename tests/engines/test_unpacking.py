"""Text that is unpacked on spare cores gives what one thread gives."""

import gzip
import random
import threading
import zlib

import pyarrow as pa
import pytest

from gdspipe import GdspipeError
from gdspipe._errors import DataError
from gdspipe._formats.text import open_inflated
from gdspipe._text import gzip_streams
from tests import local
from tests.support import write_files


def numbers(start, stop):
    noise = random.Random(start)
    return b"n,noise\n" + b"".join(b"%d,x%x\n" % (n, noise.getrandbits(96)) for n in range(start, stop))


@pytest.fixture(params=[1, 3, 8])
def threads(request, monkeypatch):
    monkeypatch.setattr("gdspipe._job.run.threads_a_shard", lambda workers, shards: request.param)
    monkeypatch.setattr("gdspipe._engines.unpacking._CHUNK_BYTES", 20_000)
    monkeypatch.setattr(gzip_streams, "_LEAST_BYTES", 1)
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


def inflate(path, threads):
    """The text, and whether the parallel reader read all of it."""
    with path.open("rb") as file, gzip_streams.open_gzip(file, threads) as stream:
        return b"".join(iter(lambda: stream.read(300_000), b"")), getattr(stream, "_is_parallel", False)


@pytest.mark.parametrize("data", [PACKED, PACKED + MORE, PACKED + gzip.compress(b"")], ids=range(3))
def test_a_whole_stream_is_read_only_once(tmp_path, monkeypatch, data):
    monkeypatch.setattr(gzip_streams, "_LEAST_BYTES", 1)
    assert inflate(write_files(tmp_path, {"a": data}) / "a", 6) == (gzip.decompress(data), True)


def test_no_stream_that_is_cut_short_passes_for_whole(tmp_path, monkeypatch):
    """Left to itself, rapidgzip accepts many of these."""
    monkeypatch.setattr(gzip_streams, "_LEAST_BYTES", 1)
    rng, text, packer = random.Random(0), numbers(0, 150_000), zlib.compressobj(1, wbits=31)
    flushed = packer.compress(text) + packer.flush(zlib.Z_SYNC_FLUSH)
    whole = flushed + packer.flush()
    cuts = [whole[: -rng.randrange(1, len(whole) // 2)] for _ in range(12)] + [whole[:-n] for n in range(1, 20, 2)]
    for data in (*cuts, flushed, flushed + bytes(4096), PACKED + flushed, cuts[0] + bytes(4096)):
        write_files(tmp_path, {"a": data})
        with pytest.raises(DataError), open_inflated(tmp_path / "a", "gzip", threads=6) as read:
            list(iter(lambda: read(300_000), b""))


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
