"""Types that cuDF lacks keep their values, and send no other column to the host. Each job has work for every lane."""

import datetime as dt
import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import Pipeline, ops
from tests.support import cli, job_notices, write_files

ROWS, FILES = 600, 16
RNG = np.random.default_rng(0)
NULLS = RNG.random(ROWS) < 0.1
KEPT = "id % 3 <> 0"


def some(values, dtype):
    return pa.array([None if null else value for value, null in zip(values, NULLS, strict=True)], dtype)


def vectors(dtype):
    items = pa.array(RNG.standard_normal(8 * ROWS).astype(dtype), mask=RNG.random(8 * ROWS) < 0.02)
    return pa.FixedSizeListArray.from_arrays(items, 8)


TIMES = RNG.integers(-62_135_596_800_000_000, 253_402_300_799_999_999, ROWS).tolist()  # the years 1 to 9999
TAGS = [{f"k{key}": None if key == 2 else f"v{n}" for key in range(n % 4)} for n in range(ROWS)]
NESTED = pa.struct({"m": pa.map_(pa.int64(), pa.list_(pa.int32()))})
ON_GPU = {
    "vector": vectors(np.float32),
    "tags": some(TAGS, pa.map_(pa.string(), pa.string())),
    "nested": some([{"m": {n: [n] * (n % 3)}} for n in range(ROWS)], NESTED),
}
HALVES = {"half": pa.array(RNG.standard_normal(ROWS).astype(np.float16), mask=NULLS), "halves": vectors(np.float16)}
ON_HOST = {
    "clock": some([dt.time(n % 24, n % 60) for n in range(ROWS)], pa.time64("us")),
    "uuid": some([uuid.UUID(int=n).bytes for n in range(ROWS)], pa.binary(16)).cast(pa.uuid()),
}


def parquet(table, **how):
    pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=250, **how)
    return sink.getvalue().to_pybytes()


def table_of(columns):
    return pa.table({"id": range(ROWS), **columns, "text": [f"t{n}" for n in range(ROWS)]})


def copies(data, suffix="parquet"):
    return {f"{n:02}.{suffix}": data for n in range(FILES)}


def kept(table):
    return pa.concat_tables([table.filter(np.arange(ROWS) % 3 != 0)] * FILES)


def reasons(report):
    return " ".join(report.off_fast_path)


@pytest.mark.parametrize("shard_size", [1, "1GiB"], ids=["a shard a group", "one pack"])
def test_fixed_size_lists_and_maps(rows_of, shard_size):
    table = table_of(ON_GPU)
    found, report = rows_of(copies(parquet(table)), filter=KEPT, shard_size=shard_size)
    assert found.equals(kept(table))
    assert job_notices(report) == []


def test_other_readers_see_a_map_as_a_map(ingest, tmp_path):
    ingest(write_files(tmp_path / "in", {"a.parquet": table_of(ON_GPU)}), tmp_path / "out")
    (part,) = (tmp_path / "out").glob("*.parquet")
    assert "(Map)" in str(pq.read_metadata(part).schema)


def test_float16_is_decoded_and_computed_with(rows_of):
    table = table_of(HALVES)
    steps = [ops.Derive({"twice": "half * 2", "size": "length(halves)"})]
    found, report = rows_of(copies(parquet(table)), filter=KEPT, pipeline=Pipeline(steps), shard_size=1)
    assert found.select(table.column_names).equals(kept(table))
    assert found["twice"].to_pylist() == pc.multiply(kept(table)["half"].cast(pa.float32()), 2).to_pylist()
    assert set(found["size"].to_pylist()) == {8}
    assert "decoded" not in reasons(report) and not [notice for notice in job_notices(report) if "computed" in notice]


@pytest.mark.parametrize("how", [{}, {"use_dictionary": False, "write_page_index": True}], ids=["dictionary", "plain"])
def test_spark_timestamps_keep_their_far_dates(rows_of, how):
    stamp = pa.timestamp("us")
    columns = {"at": some(TIMES, stamp), "required": pa.array(TIMES, stamp), "tags": ON_GPU["tags"]}
    table = table_of(columns | {"visits": some([TIMES[: n % 3] for n in range(ROWS)], pa.list_(stamp))})
    required = pa.schema([f.with_nullable(f.name not in ("id", "required", "text")) for f in table.schema])
    data = parquet(table.cast(required), use_deprecated_int96_timestamps=True, store_schema=False, **how)
    for shard_size in (1, "1GiB"):
        found, report = rows_of(copies(data), filter=KEPT, shard_size=shard_size)
        assert found.equals(kept(table))
        assert job_notices(report) == []


@pytest.mark.parametrize("shard_size", [1, "1GiB"], ids=["a shard a group", "one pack"])
def test_only_the_column_that_cudf_cannot_decode_is_read_on_the_host(rows_of, engine, shard_size):
    table = table_of(ON_HOST)
    found, report = rows_of(
        copies(parquet(table)), filter=f"{KEPT} OR (clock IS NULL AND id < 0)", shard_size=shard_size
    )
    assert found.equals(kept(table))
    decoded = [size for reason, size in report.off_fast_path.items() if "decoded on the host: column" in reason]
    assert len(decoded) == (engine == "gpu") and sum(decoded) < 0.6 * report.bytes_read


def test_orc_timestamps(rows_of, engine):
    table = table_of({"at": some([time // 1000 for time in TIMES], pa.timestamp("ns"))})
    found, report = rows_of(copies(table, "orc"), filter=KEPT, shard_size=1)
    assert found.equals(kept(table))
    assert ("column 'at' has ORC timestamps" in reasons(report)) == (engine == "gpu")


def test_a_column_that_is_not_read_costs_nothing(rows_of):
    table = table_of(ON_HOST | HALVES)
    found, report = rows_of({"a.parquet": table}, columns="id,text")
    assert (found, job_notices(report)) == (table.select(["id", "text"]), [])


def test_plan_names_only_the_columns_that_are_read(tmp_path):
    def on_host(columns):
        plan = cli("plan", tmp_path, "--columns", columns, "--engine", "cpu", "--json")
        return json.loads(plan.stdout)["formats"][0].get("decoded_on_host")

    write_files(tmp_path, {"a.parquet": table_of(ON_HOST | ON_GPU)})
    assert on_host("id,tags,vector") is None
    assert on_host("id,clock") == "column 'clock' is time64[us], which cuDF does not decode"


def test_embeddings_go_through_a_fit_a_split_and_a_shuffle(ingest, tmp_path):
    table, split = table_of(ON_GPU), {"fractions": {"a": 0.7, "b": 0.3}}
    pipeline = Pipeline([ops.Categorify("text")], split=split, shuffle=True)
    report = ingest(write_files(tmp_path / "in", {"a.parquet": table}), tmp_path / "out", pipeline=pipeline)
    found = pa.concat_tables(pq.read_table(tmp_path / "out" / name) for name in "ab").drop_columns("text")
    assert found.sort_by("id").equals(table.drop_columns("text"))
    assert job_notices(report) == []


@pytest.mark.parametrize("declared", [True, False])
def test_a_map_step_beside_a_map_column_takes_only_itself_to_the_host(rows_of, engine, declared):
    table = table_of({"tags": ON_GPU["tags"], "nested": ON_GPU["nested"]})
    step = ops.Map(lambda frame: frame.assign(id=frame["id"] * 2), schema=table.schema if declared else None)
    found, report = rows_of(copies(parquet(table)), filter=KEPT, pipeline=Pipeline([step, ops.Clip("id", min=0)]))
    assert found.equals(kept(table.set_column(0, "id", pc.multiply(table["id"], 2))))
    assert any("a Map is given pandas frames" in notice for notice in report.notices) == (engine == "gpu")
    assert not any("All of this job" in notice for notice in report.notices)


@pytest.mark.gpu
def test_long_values_are_written_in_small_row_groups(gpu_client, tmp_path):
    table = pa.table({"id": range(40_000), "text": [f"{n:05}" * 400 for n in range(40_000)]})
    pq.write_table(table, source := tmp_path / "in.parquet")
    gdspipe.ingest(source, tmp_path / "out", gpu_client)
    (part,) = map(pq.ParquetFile, (tmp_path / "out").glob("*.parquet"))
    assert part.read() == table
    assert 1 < part.num_row_groups <= 8
