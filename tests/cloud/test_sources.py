"""Reading from a bucket or the web gives the rows that reading the same files from a drive gives."""

import functools
import gzip
import http.server
import io
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline, UsageError, ops
from gdspipe._store import cache, cache_index
from tests.cloud import servers
from tests.support import job_notices, read_output, write_files

ROWS = pa.table({"n": range(30_000), "s": [f"s{n % 977}" for n in range(30_000)]})
CSV = "n,s\n" + "".join(f"{n},s{n % 977}\n" for n in range(30_000))


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def arrow(table, new):
    with new(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 1000)
    return file.getvalue()


FILES = {
    "a.parquet": parquet(ROWS, row_group_size=2000, write_page_index=True),
    "a.orc": ROWS,
    "a.csv": CSV,
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.jsonl": "\n".join(map(json.dumps, ROWS.to_pylist())),
    "file.arrow": arrow(ROWS, pa.ipc.new_file),
    "stream.arrow": arrow(ROWS, pa.ipc.new_stream),
}


@pytest.fixture(scope="module")
def wide():
    numbers = np.random.default_rng(1).integers(0, 2**62, (40, 40_000))
    table = pa.table({"n": range(40_000)} | {f"c{n}": numbers[n] for n in range(1, 40)})
    return table, parquet(table, row_group_size=10_000, use_dictionary=False, write_page_index=True)


def fill_holes_with_junk(folder):
    (home,) = folder.iterdir()
    db = sqlite3.connect(home / "index.db")
    for copy in home.glob("*.copy"):
        content, junk = copy.read_bytes(), bytearray(b'9,"' * copy.stat().st_size)[: copy.stat().st_size]
        for start, stop in db.execute("SELECT start, stop FROM extents WHERE copy = ? AND ready", [copy.name]):
            junk[start:stop] = content[start:stop]
        copy.write_bytes(junk)
    db.close()


@pytest.mark.parametrize("name", FILES)
def test_each_format_is_downloaded_once_and_then_read_from_the_cache(ingest, bucket, tmp_path, name):
    bucket.put({f"in/{name}": FILES[name]})
    options, size = {"cache_dir": tmp_path / "cache", "shard_size": "100kB"}, len(bucket.get(f"in/{name}"))
    first = ingest(f"{bucket.url}/in", tmp_path / "first", **options)
    second = ingest(f"{bucket.url}/in/{name}", tmp_path / "second", **options | {"shard_size": "70kB"})
    assert read_output(tmp_path / "first") == read_output(tmp_path / "second") == ROWS
    assert (0.95 * size < first.bytes_downloaded <= size, second.bytes_downloaded) == (True, 0)
    local = ingest(write_files(tmp_path / "in", {name: FILES[name]}), **options)
    assert (first.bytes_by_path.keys(), first.off_fast_path.keys()) == (
        local.bytes_by_path.keys(),
        local.off_fast_path.keys(),
    )


def test_only_the_needed_columns_and_row_groups_are_downloaded_whatever_is_in_the_holes(ingest, bucket, tmp_path, wide):
    bucket.put({"wide.parquet": wide[1]})
    run = functools.partial(
        ingest, f"{bucket.url}/wide.parquet", tmp_path / "out", cache_dir=tmp_path / "cache", overwrite=True
    )
    assert run(columns="c7", filter="n >= 30000").bytes_downloaded < 2 * 2 * 8 * 10_000
    fill_holes_with_junk(tmp_path / "cache")
    report = run(columns="c7,c20")
    assert read_output(tmp_path / "out") == wide[0].select(["c7", "c20"])
    assert 7 * 8 * 10_000 <= report.bytes_downloaded < 1.05 * 7 * 8 * 10_000
    assert not job_notices(report)


def test_text_is_read_right_from_a_copy_with_junk_in_its_holes(ingest, bucket, tmp_path):
    bucket.put({"a.csv": "n\n" + "".join(f"{n}\n" for n in range(400_000)) + "x,y\n"})
    with pytest.raises(UsageError):  # It inspects the file's ends, and reads no more.
        ingest(f"{bucket.url}/a.csv", columns="absent", cache_dir=tmp_path / "cache")
    fill_holes_with_junk(tmp_path / "cache")
    ingest(
        f"{bucket.url}/a.csv", tmp_path / "out", cache_dir=tmp_path / "cache", shard_size="300kB", on_error="quarantine"
    )
    assert read_output(tmp_path / "out")["n"].to_pylist() == list(range(400_000))


def test_globs_hive_folders_odd_names_markers_and_over_a_page_of_keys(on_cpu, bucket, tmp_path):
    files = {"in/day=a%2Fb/x y#[1].csv": "n\n1\n", "in/day=c/é+%41.csv": "n\n2\n", "in/day=c/_tmp/z.csv": "n\n9\n"}
    bucket.put(files | {"in/README.md": "about", "in/day=c_$folder$": "", "in2/other.csv": "n\n9\n"})
    bucket.client.put_object(Bucket=bucket.name, Key="in/day=c/")
    for number in range(1010):
        bucket.client.put_object(Bucket=bucket.name, Key=f"in/_logs/{number}")
    expected = [{"n": 1, "day": "a/b"}, {"n": 2, "day": "c"}]
    for place, (pattern, rows) in enumerate(
        {"in/": expected, "in/**/*.csv": expected, "i?/day=c/*": expected[1:]}.items()
    ):
        on_cpu(f"{bucket.url}/{pattern}", tmp_path / str(place))
        assert read_output(tmp_path / str(place)).to_pylist() == rows
    for source, words in (
        (f"{bucket.url}/i", "no such file"),
        (f"{bucket.url}/*.orc", "no file matches"),
        (f"{bucket.url}x/in", "no such"),
    ):
        with pytest.raises(GdspipeError, match=words):
            on_cpu(source)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_rerun_follows_new_changed_and_renamed_objects_and_the_cache_is_never_stale(on_cpu, bucket, tmp_path, suffix):
    def file(number):
        return pa.table({"n": [number]}) if suffix == "parquet" else f"n\n{number}\n"

    run = functools.partial(on_cpu, f"{bucket.url}/in", tmp_path / "out", cache_dir=tmp_path / "cache", shard_size=4)
    bucket.put({f"in/a.{suffix}": file(1), f"in/b.{suffix}": file(2)})
    run()
    assert run().bytes_downloaded == 0
    bucket.put({f"in/a.{suffix}": file(7), f"in/c.{suffix}": file(3), f"in/moved.{suffix}": file(2)})
    bucket.delete(f"in/b.{suffix}")
    assert run().shards_reused == 1
    assert read_output(tmp_path / "out")["n"].to_pylist() == [7, 2, 3]


def test_an_object_that_changes_during_a_run_is_never_half_read(on_cpu, bucket, proxy, tmp_path):
    bucket.put({"a.csv": CSV})
    reads = []

    def fault(method, path):
        if method == "GET" and path.endswith("a.csv") and reads.append(path) is None and len(reads) == 3:
            bucket.put({"a.csv": CSV.replace("s1", "t1")})

    proxy.fault = fault
    with pytest.raises(GdspipeError, match=r"a\.csv: cannot be read: it has changed since it was listed"):
        on_cpu(f"{bucket.url}/a.csv", tmp_path / "out", shard_size="50kB", on_error="quarantine")
    on_cpu(f"{bucket.url}/a.csv", tmp_path / "out", shard_size="50kB", on_error="quarantine")
    assert read_output(tmp_path / "out")["s"].to_pylist() == [s.replace("s1", "t1") for s in ROWS["s"].to_pylist()]


@pytest.mark.parametrize("has_dir", [True, False])
def test_the_cache_stays_within_its_size_even_for_one_larger_file(on_cpu, bucket, tmp_path, monkeypatch, wide, has_dir):
    bucket.put({"in/wide.parquet": parquet(wide[0], row_group_size=500)})
    (home := tmp_path / "drive").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    sizes, mark = [], cache_index.Index.mark

    def measuring(index, *args, **how):
        sizes.append(sum(path.stat().st_blocks * 512 for path in Path(index.folder).glob("*.copy")))
        mark(index, *args, **how)

    monkeypatch.setattr(cache_index.Index, "mark", measuring)
    options = {"cache_dir": home if has_dir else None, "cache_size": "4MB"}
    first = on_cpu(f"{bucket.url}/in", tmp_path / "out", **options)
    assert read_output(tmp_path / "out") == wide[0]
    assert 2e6 < max(sizes) < 4.2e6 < first.bytes_downloaded / 3
    assert (on_cpu(f"{bucket.url}/in", **options).bytes_downloaded < first.bytes_downloaded - 1e6) == has_dir
    assert bool(list(home.iterdir())) == has_dir


def test_a_cache_that_was_deleted_cut_short_or_left_unsynced_by_a_power_cut_is_filled_again(on_cpu, bucket, tmp_path):
    def lose_power(copy):
        cache._pool("sync", 1).submit(int).result()
        copy.write_bytes(bytes(copy.stat().st_size))
        with sqlite3.connect(copy.with_name("index.db")) as db:
            db.execute("UPDATE extents SET boot = 'before'")
        cache._indexes.clear()

    bucket.put({"a.csv": CSV})
    run = functools.partial(
        on_cpu, f"{bucket.url}/a.csv", tmp_path / "out", cache_dir=tmp_path / "cache", overwrite=True
    )
    run()
    for harm in (
        Path.unlink,
        lambda copy: os.truncate(copy, 1000),
        lambda copy: shutil.rmtree(copy.parent),
        lose_power,
    ):
        harm(*tmp_path.glob("cache/*/*.copy"))
        assert run().bytes_downloaded == len(CSV)
        assert read_output(tmp_path / "out") == ROWS
    assert not next(tmp_path.glob("cache/*")).stat().st_mode & 0o077


def test_downloads_of_killed_runs_are_cleared_and_those_of_live_ones_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_files(tmp_path, {f"gdspipe-downloads-{run}/a.copy": "a" for run in ("killed", "busy")})
    for run in ("starting", "killed at its start"):
        (tmp_path / f"gdspipe-downloads-{run}").mkdir()
    for name in ("killed/a.copy", "killed", "killed at its start", "busy"):
        os.utime(tmp_path / f"gdspipe-downloads-{name}", (0, 0))
    ours = cache.cache_of(None, None)
    cache.limit_of(ours)
    cache.end_run(ours)
    assert sorted(os.listdir(tmp_path)) == ["gdspipe-downloads-busy", "gdspipe-downloads-starting"]


@pytest.mark.parametrize("has_dir", [True, False])
def test_a_fit_and_its_write_download_each_byte_once(on_cpu, bucket, proxy, tmp_path, monkeypatch, has_dir):
    monkeypatch.setattr("gdspipe._job.run._MOST_KEPT_ON_HOST", 0)
    bucket.put({f"in/{n}.csv": CSV for n in range(3)})
    pipeline = Pipeline([ops.Categorify("s"), ops.Normalize("n")], split={"fractions": {"train": 0.9, "valid": 0.1}})
    cache_dir = tmp_path / "cache" if has_dir else None
    report = on_cpu(f"{bucket.url}/in", tmp_path / "out", pipeline=pipeline, shard_size="100kB", cache_dir=cache_dir)
    assert report.bytes_read > 2 * report.bytes_downloaded == 6 * len(CSV)
    assert proxy.sent < report.bytes_downloaded + 20_000


def test_read_gives_a_frame(cpu_client, bucket):
    bucket.put({"in/a.csv": CSV})
    assert cpu_client.compute(gdspipe.read(f"{bucket.url}/in", cpu_client)["n"].sum()).result() == sum(range(30_000))


def test_a_signed_link_is_read_and_its_query_is_stored_nowhere(on_cpu, bucket, tmp_path, caplog):
    def link(seconds, key="a.csv"):
        return bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": key}, seconds)

    caplog.set_level("WARNING")
    bucket.put({"a.csv": CSV})
    report = on_cpu(link(600), tmp_path / "out", cache_dir=tmp_path / "cache", shard_size="100kB")
    assert read_output(tmp_path / "out") == ROWS
    assert on_cpu(link(700), tmp_path / "out").shards_reused == report.shards
    with pytest.raises(GdspipeError, match=r"gone\.csv: cannot be listed: there is no such object") as error:
        on_cpu(link(600, "gone.csv"), tmp_path / "out", new_source="more")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).decode(errors="replace")
    for text in (stored, repr(report), error.getrepr(chain=True, style="native"), caplog.text):
        assert "Signature=" not in str(text) and servers.KEY not in str(text)


def test_a_web_server_without_ranges_or_etags_is_read_whole(on_cpu, tmp_path):
    files = write_files(tmp_path / "www", {"a.parquet": FILES["a.parquet"], "empty.csv": ""})
    with servers.serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=files)) as web:
        url = f"http://me:{servers.SECRET}@127.0.0.1:{web.server_port}"
        report = on_cpu([f"{url}/a.parquet", f"{url}/empty.csv"], tmp_path / "out", shard_size="50kB")
        assert (read_output(tmp_path / "out"), report.bytes_downloaded) == (ROWS, len(FILES["a.parquet"]))
        assert servers.SECRET not in repr(report)
        with pytest.raises(UsageError, match="differ only in their queries"):
            on_cpu([f"{url}/a.parquet?part=1", f"{url}/a.parquet?part=2"])


def test_credentials_may_come_from_a_profile(on_cpu, bucket, tmp_path, monkeypatch):
    bucket.put({"a.csv": "n\n1\n"})
    keys = f"aws_access_key_id = {servers.KEY}\naws_secret_access_key = {servers.SECRET}"
    config = write_files(tmp_path, {"config": f"[profile lake]\n{keys}\n"})
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert on_cpu(f"{bucket.url}/a.csv").rows_read == 1


@pytest.mark.parametrize("url", ["s3://id:hunter2@lake/a", "az://lake/a?sv=1&sig=hunter2", "ftp://me:hunter2@lake/a"])
def test_a_url_that_cannot_be_read_is_refused_without_being_repeated(url):
    with pytest.raises(UsageError) as error:
        gdspipe.ingest(url)
    assert "hunter2" not in str(error.value)


def test_a_missing_extra_is_named(on_cpu, tmp_path, monkeypatch):
    write_files(tmp_path, {"delta/_delta_log/0.json": "", "iceberg/metadata/v1.metadata.json": ""})
    for source, module in {
        "s3://lake/a": "obstore",
        tmp_path / "delta": "deltalake",
        tmp_path / "iceberg": "pyiceberg.manifest",
    }.items():
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(GdspipeError, match=rf"pip install 'gdspipe\[{getattr(source, 'name', 'cloud')}\]'"):
            on_cpu(source)
