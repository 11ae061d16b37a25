import datetime
import decimal
import logging
import os
import signal
import time

import distributed
import pyarrow as pa
import pytest

import gdspipe
from gdspipe import ops
from gdspipe._runtime import partitions
from tests.support import read_output, write_files

BIG = 2**53 + 1


def as_arrow(partition):
    if hasattr(partition, "to_arrow"):
        return partition.to_arrow(preserve_index=False)
    return pa.Table.from_pandas(partition, preserve_index=False)


def gathered(client, frame):
    return client.compute(frame).result(timeout=60)


def rows(client, frame):
    return as_arrow(gathered(client, frame)).to_pylist()


@pytest.fixture
def read(client, engine, tmp_path):
    return lambda files, **options: gdspipe.read(write_files(tmp_path / "in", files), client, engine=engine, **options)


@pytest.fixture
def two_processes():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def numbered(count):
    return "n\n" + "".join(f"{n}\n" for n in range(count))


def test_rows_come_in_source_order_and_integers_stay_exact(read, client, engine):
    expected = [{"id": None if n % 7 == 0 else BIG + n, "name": f"n{n}"} for n in range(600)]
    lines = [f"{row['id'] or ''},{row['name']}\n" for row in expected]
    frame = read(
        {"a.csv": "id,name\n" + "".join(lines[:400]), "b.csv": "id,name\n" + "".join(lines[400:])}, shard_size="2kB"
    )
    assert frame.npartitions > 4
    assert type(frame._meta).__module__.startswith({"cpu": "pandas", "gpu": "cudf"}[engine])
    assert rows(client, frame) == expected
    assert gathered(client, frame["id"].max()) == BIG + 599


def test_every_type_keeps_its_values_and_matches_the_frames_description(read, client):
    table = pa.table(
        {
            "flag": [True, None],
            "small": pa.array([None, 3], pa.uint8()),
            "ratio": [0.5, 1.5],
            "text": ["a", None],
            "when": pa.array([datetime.datetime(2024, 1, 2, 3), None], pa.timestamp("us")),
            "zoned": pa.array([0, 86400_000], pa.timestamp("ms", "UTC")),
            "price": pa.array([decimal.Decimal("1.25"), None], pa.decimal128(20, 2)),
            "ids": [[BIG, None], None],
            "meta": [{"id": BIG, "share": 0.5}, {"id": None, "share": 1.5}],
        }
    )
    frame = read({"a.parquet": table})
    found = gathered(client, frame)
    assert list(found.dtypes.items()) == list(frame.dtypes.items())
    assert as_arrow(found).to_pylist() == table.to_pylist()


def test_a_late_value_widens_every_partition_and_quoted_line_ends_lose_no_row(read, client):
    values = [str(n) for n in range(60_000)] + ["007"] + ["1"] * 60_000
    quoted = ["x\n1\n2"] * 20_000
    files = {"a.csv": "v\n" + "\n".join(values), "b.csv": "v\n" + "\n".join(f'"{text}"' for text in quoted)}
    frame = read(files, shard_size="64kB")
    assert as_arrow(gathered(client, frame))["v"].to_pylist() == values + quoted
    assert not any(client.run(lambda: len(partitions._held)).values())


def test_columns_and_filter_apply_and_no_rows_is_an_empty_frame(read, client):
    files = {"a.parquet": pa.table({"a": [1, 2, 3], "b": ["x", "y", "z"]})}
    assert rows(client, read(files, columns="b", filter="a > 1")) == [{"b": "y"}, {"b": "z"}]
    nothing = gathered(client, read(files, filter="a > 9"))
    assert (len(nothing), list(nothing.columns)) == (0, ["a", "b"])


def test_bad_rows_fail_or_are_counted(read, client, caplog):
    caplog.set_level(logging.WARNING)
    files = {"a.csv": "a,b\n1,2\n3\n4,5\n6,7\n"}
    with pytest.raises(gdspipe.GdspipeError, match="line 3"):
        read(files)
    assert [row["a"] for row in rows(client, read(files, on_error="quarantine"))] == [1, 4, 6]
    assert "1 bad row" in caplog.text
    with pytest.raises(gdspipe.GdspipeError, match="max-rejects"):
        read(files, on_error="quarantine", max_rejects="1%")


def test_a_pipeline_is_fitted_and_applied(read, client):
    frame = read({"a.csv": "c\nb\na\nb\nc\nb\na\n"}, pipeline=gdspipe.Pipeline([ops.Categorify("c")]))
    assert [row["c"] for row in rows(client, frame)] == [2, 3, 2, 4, 2, 3]


def test_a_split_gives_the_subsets_that_ingest_writes(read, ingest, client, tmp_path):
    pipeline = tmp_path / "split.yaml"
    pipeline.write_text("version: 1\nsteps: []\nsplit: {fractions: {train: 0.7, valid: 0.3}}\nshuffle: {seed: 1}\n")
    frames = read({"a.csv": numbered(500)}, pipeline=pipeline, shard_size="1kB")
    ingest(tmp_path / "in", tmp_path / "out", pipeline=pipeline, shard_size="1kB")
    assert list(frames) == ["train", "valid"]
    for name, frame in frames.items():
        found = [row["n"] for row in rows(client, frame)]
        assert found != sorted(found) == sorted(read_output(tmp_path / "out" / name)["n"].to_pylist())


def test_wrong_usage_is_named(cpu_client, tmp_path):
    with pytest.raises(gdspipe.UsageError, match="takes no out="):
        gdspipe.read(tmp_path, cpu_client, out=tmp_path / "out")
    with pytest.raises(gdspipe.UsageError, match="needs a cluster"):
        gdspipe.read(tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("value", [b"\xff", {"tag": "x"}])
def test_a_column_that_cudf_cannot_show_or_send_is_refused(gpu_client, tmp_path, value):
    write_files(tmp_path, {"a.parquet": pa.table({"raw": [value]})})
    with pytest.raises(gdspipe.UsageError, match="cannot hold column 'raw'"):
        gdspipe.read(tmp_path, gpu_client)


def test_a_worker_lost_while_reading_is_made_up_for_and_one_lost_later_is_an_error(two_processes, tmp_path):
    client, marker = two_processes, tmp_path / "died"

    def die_once_near_the_end(frame):
        if (frame["n"] == 1990).any() and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return frame.assign(pid=os.getpid())

    source = write_files(tmp_path / "in", {"a.csv": numbered(2000)})
    pipeline = gdspipe.Pipeline([ops.Map(die_once_near_the_end)])
    frame = gdspipe.read(source, client, pipeline, shard_size="1kB")
    found = gathered(client, frame)
    assert marker.exists()
    assert found["n"].tolist() == list(range(2000))

    pids = client.run(os.getpid)
    holders = {key: held for key, held in client.who_has().items() if str(key).startswith("gdspipe-partition")}
    assert len(holders) == frame.npartitions
    for key, held in holders.items():
        assert distributed.Future(key, client).result()["pid"].iloc[0] in {pids[address] for address in held}

    lost = set(next(iter(holders.values())))
    for address in lost:
        os.kill(pids[address], signal.SIGKILL)
    while lost & client.nthreads().keys():
        time.sleep(0.05)
    with pytest.raises(gdspipe.GdspipeError, match="lost with the worker"):
        gathered(client, frame)


def test_describe_works_on_integers_with_and_without_nulls(read, client):
    described = gathered(client, read({"a.csv": "id,x\n1,10\n2,\n3,30\n"}).describe())
    assert [float(described[name].loc[row]) for row in ("mean", "50%") for name in ("id", "x")] == [2, 20, 2, 20]


def test_every_worker_can_have_a_partition(tmp_path):
    source = write_files(tmp_path / "in", {"a.parquet": pa.table({"n": range(100)})})
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with (
        distributed.LocalCluster(n_workers=3, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        frame = gdspipe.read(source, client=client, engine="cpu")
        assert frame.npartitions == 3
        assert gathered(client, frame)["n"].tolist() == list(range(100))
