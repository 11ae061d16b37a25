"""Clean data stays on each engine's fast path, and the GPU agrees with the CPU on whatever is not clean."""

import datetime
import decimal
import json
import math
import random
import resource
import struct

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe._report.tally import Tally
from tests.support import read_output, write_files

WORDS = ["", "a", "x y", 'say "hi"', "a,b", "two\nlines", "cr\r\nlf", "é", "日本語", "🙂", "back\\slash", "NA", " pad "]


def random_float(rng):
    value = rng.choice([round(rng.uniform(-1e4, 1e4), 2), rng.random(), struct.unpack("d", rng.randbytes(8))[0]])
    return value if math.isfinite(value) else 0.5


def random_time(rng):
    return datetime.datetime(1, 1, 2) + datetime.timedelta(microseconds=rng.randrange(315 * 10**15))


MAKERS = {
    "int": lambda rng: rng.choice([rng.randrange(-99, 99), rng.randrange(-(2**63), 2**63), -(2**63), 2**63 - 1]),
    "big": lambda rng: rng.choice([2**64 - 1, rng.randrange(2**64)]),
    "float": random_float,
    "flag": lambda rng: rng.random() < 0.5,
    "day": lambda rng: random_time(rng).date(),
    "text": lambda rng: rng.choice(WORDS) + rng.choice(WORDS),
}
TIMES = {
    "naive": random_time,
    "zoned": lambda rng: random_time(rng).replace(tzinfo=datetime.timezone(datetime.timedelta(minutes=-210))),
}


def random_rows(count, makers, seed):
    rng = random.Random(seed)
    return [
        {"id": n} | {k: make(rng) if rng.random() < 0.9 else None for k, make in makers.items()} for n in range(count)
    ]


def csv_field(value):
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"' if not value or set(value) & set(',"\r\n') else value
    return "" if value is None else value.isoformat() if isinstance(value, datetime.date) else repr(value)


def assert_same(got, want):
    """Equal, but for the last place of a float."""
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_same(got[key], want[key])
    elif isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, float):
        assert got == want or abs(got - want) <= math.ulp(want) or (math.isnan(got) and math.isnan(want))
    else:
        assert got == want


@pytest.mark.parametrize(("line_end", "times"), [("\n", "naive"), ("\r\n", "zoned"), ("\r", "naive")])
def test_clean_csv(rows_of, line_end, times):
    rows = random_rows(6000, MAKERS | {"at": TIMES[times]}, 1)
    lines = [",".join(rows[0]), *(",".join(map(csv_field, row.values())) for row in rows)]
    table, report = rows_of({"a.csv": line_end.join(lines)})
    assert_same(table.to_pylist(), rows)
    assert report["off_fast_path"] == {}


@pytest.mark.parametrize("escape", [True, False])
def test_clean_nested_json(rows_of, escape):
    def some(rng, make):
        return [make(rng) if rng.random() < 0.9 else None for _ in range(rng.randrange(4))]

    nested = {
        "tags": lambda rng: some(rng, MAKERS["text"]),
        "grid": lambda rng: some(rng, lambda rng: some(rng, random_float)),
        "meta": lambda rng: {"n": MAKERS["int"](rng), "in": some(rng, lambda rng: {"ok": rng.random() < 0.5})},
    }
    rows = random_rows(4000, MAKERS | nested | {"at": TIMES["zoned" if escape else "naive"]}, 2)
    rng = random.Random(3)
    records = [dict(rng.sample(list(row.items()), len(row))) if row["id"] else row for row in rows]
    lines = (json.dumps(record, default=lambda value: value.isoformat(), ensure_ascii=escape) for record in records)
    files = {"a.jsonl": "\n".join(lines)}
    table, report = rows_of(files, shard_size="400kB")
    assert_same(table.to_pylist(), rows)
    assert report["off_fast_path"] == {}
    assert rows_of(files, columns="id,meta")[0].to_pylist() == [{"id": r["id"], "meta": r["meta"]} for r in rows]


def test_zoned_and_naive_times_keep_their_kinds_in_one_part(ingest, tmp_path):
    source = write_files(tmp_path / "in", {"a.csv": "a,b\n2024-01-01 10:00,2024-01-01 10:00Z\n"})
    ingest(source, tmp_path / "out")
    (part,) = (tmp_path / "out").glob("*.parquet")
    kinds = [json.loads(column.logical_type.to_json()) for column in pq.read_metadata(part).schema]
    assert [kind["isAdjustedToUTC"] for kind in kinds] == [False, True]


def test_two_decimal_floats_are_exact(rows_of):
    texts = [f"{n / 100:.2f}" for n in range(-5000, 200_000, 7)]
    assert rows_of({"a.csv": "x\n" + "\n".join(texts)})[0]["x"].to_pylist() == list(map(float, texts))


def columnar_table(rows):
    numbers = np.arange(rows)
    nulls = numbers % 7 == 0
    return pa.table(
        {
            "id": numbers,
            "small": pa.array(numbers % 100, pa.int8(), mask=nulls),
            "ratio": pa.array(numbers / 3, pa.float32(), mask=nulls),
            "text": pa.array([f"é{n % 50}" for n in numbers], mask=nulls),
            "bytes": pa.array([bytes([n % 256, 255]) for n in numbers], mask=nulls),
            "day": pa.array(numbers.astype("int32"), pa.date32(), mask=nulls),
            "price": pa.array([decimal.Decimal(int(n)) / 100 for n in numbers], pa.decimal128(9, 2), mask=nulls),
            "items": pa.array([[int(n)] * (n % 3) for n in numbers], mask=nulls),
            "pair": pa.array([{"a": int(n), "b": str(n)} for n in numbers], mask=nulls),
        }
    )


@pytest.mark.parametrize("codec", ["snappy", "zstd", "lz4", "gzip", "none"])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_parquet_in_and_out(ingest, tmp_path, codec, zone):
    table = columnar_table(3000).append_column("at", pa.array(range(3000), pa.timestamp("us", zone)))
    pq.write_table(table, tmp_path / "a.parquet", compression=codec, row_group_size=700)
    report = ingest(tmp_path / "a.parquet", tmp_path / "out", compression=codec, shard_size="40kB")
    assert read_output(tmp_path / "out").equals(table)
    assert not [reason for reason in report["off_fast_path"] if not (codec == "gzip" and "encoded" in reason)]


def test_orc(rows_of):
    table = columnar_table(3000)
    got, report = rows_of({"a.orc": table})
    assert got.equals(table)
    assert report["off_fast_path"] == {}


def test_small_files_within_a_low_limit_of_open_files(rows_of, client):
    def limit(soft):
        before, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return before

    rows_of({"a.parquet": pa.table({"n": [0]})})  # a worker raises its limit when it starts
    before = max(client.run(limit, 700).values())
    try:
        table, report = rows_of({f"{n:04}.parquet": pa.table({"n": [n]}) for n in range(1000)})
    finally:
        client.run(limit, before)
    assert (table["n"].to_pylist(), report["off_fast_path"]) == (list(range(1000)), {})


def test_a_pack_of_small_files(rows_of):
    table = columnar_table(1500)
    files = {f"k={n % 3}/{n:03}.parquet": table.slice(5 * n, n % 6) for n in range(300)}
    got, report = rows_of(files, columns="id,pair,k")
    want = [
        {"id": r["id"], "pair": r["pair"], "k": int(name[2])} for name in sorted(files) for r in files[name].to_pylist()
    ]
    assert got.to_pylist() == want
    assert (report["shards"], report["off_fast_path"]) == (1, {})


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_data_larger_than_the_gpu_budget(gpu_client, tmp_path, name):
    rows = 24_000_000
    table = pa.table({"a": np.arange(rows), "b": np.arange(rows) % 1000, "c": np.arange(rows) * 3})
    if name == "a.csv":
        pyarrow.csv.write_csv(table, tmp_path / name)
    else:
        pq.write_table(table, tmp_path / name, row_group_size=rows)
    gdspipe.ingest(tmp_path / name, tmp_path / "out", gpu_client, gpu_memory="192MiB")
    assert read_output(tmp_path / "out").equals(table)


ODD_VALUES = [
    *(
        "",
        " ",
        "NA",
        "N/A",
        "NULL",
        "\\N",
        "-",
        "+",
        ".",
        "0",
        "-0",
        "00",
        "007",
        "+5",
        "+1234567",
        " 12 ",
        "1 2",
        "0x1F",
    ),
    *("127", "128", "-129", "256", "3.0", "3.", ".5", "1e3", "1E-400", "1e999", "1e", "1.2.3", "nan", "-inf", "Inf"),
    *("9223372036854775808", "18446744073709551616", "0.1234567890123456789012345", "4.9e-324", "3.5e38", "1_0"),
    *("true", "False", "TRUE", "yes", "1", "2024-02-29", "2023-02-29", "2024-13-45", "0000-01-01", "1900-02-29"),
    *("2024-01-01 10:00", "2024-01-01T10:00:05.5", "2024-01-01T24:00:00", "2024-01-01T10:00:00.1234567", "31/01/2024"),
    *("2024-01-01T10:00:00Z", "2024-01-01 10:00:00 +0530", "2024-01-01T10:00-08", "2024-01-01 10:00:00 UTC", "?", "é"),
]
TYPES = ["int8", "uint8", "int64", "uint64", "float32", "float64", "bool", "date", "timestamp", "timestamp[ns]"]
TYPES += ["timestamp[ms]", "timestamp[us, UTC]", "decimal(9, 2)", "string", "binary"]
DAMAGE = [b'"', b'""', b",", b"\n", b"\r", b" ", b"\xff", b"\xed\xa0\x80", b"\\", b"\\ud83d", b"{", b"]", b"\0", b"\t"]


def messy_case(seed):
    """A file and its options: a few rows damaged at random among values of every doubtful kind."""
    rng = random.Random(seed)
    declared = {"v": TYPES[seed // 2 % len(TYPES)]} if seed % 5 else {}
    pool = rng.sample(ODD_VALUES, len(ODD_VALUES) if declared else 2)
    options = {"types": declared, "on_error": "quarantine", "encoding": "utf-8", "null": ["?"] * (seed % 3 == 0)}
    if seed % 2:
        values = [rng.choice([text, json.dumps(text)]) for text in pool * 2]
        extra = ',"l":[[1],[]]' * (seed % 4 == 1)
        lines = [f'{{"id":{n},"v":{v},"w":{json.dumps(rng.choice(WORDS))}{extra}}}' for n, v in enumerate(values)]
        name, head, options = "a.jsonl", b'{"id":0,"v":null,"w":"a"}\n', options | {"format": "jsonl"}
    else:
        values = [rng.choice([text, f'"{text}"']) for text in pool * 2]
        lines = [f"{n},{value},{csv_field(rng.choice(WORDS))}" for n, value in enumerate(values)]
        options |= {
            "delimiter": ",",
            "header": True,
            "quoting": "double",
            "short_rows": "pad" if seed % 7 == 0 else None,
        }
        name, head = "a.csv", b"id,v,w\n"
    records = [line.encode() for line in lines]
    for _ in range(rng.randrange(4)):
        row = rng.randrange(len(records))
        at = rng.randrange(len(records[row]))
        records[row] = records[row][:at] + rng.choice(DAMAGE) + records[row][at + rng.randrange(2) :]
    return {name: head + rng.choice([b"\n", b"\r\n", b"\n \n"]).join(records)}, options


def outcome(client, source, out, options):
    gdspipe.ingest(source, out, client, **options)
    rejects = [line for file in sorted(out.glob("_gdspipe/rejects/*")) for line in file.read_text().splitlines()]
    table = read_output(out)
    exact = [
        c.cast("int64") if pa.types.is_timestamp(c.type) else c.cast("int32") if c.type == "date32" else c
        for c in table
    ]
    return table.schema, pa.table(exact, table.column_names).to_pylist(), rejects


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(60))
def test_engines_agree_on_messy_text(gpu_client, cpu_client, tmp_path, seed):
    files, options = messy_case(seed)
    source = write_files(tmp_path / "in", files)
    schema, rows, rejects = outcome(gpu_client, source, tmp_path / "gpu", options | {"engine": "gpu"})
    want = outcome(cpu_client, source, tmp_path / "cpu", options | {"engine": "cpu"})
    assert (schema, rejects) == (want[0], want[2])
    assert_same(rows, want[1])


@pytest.mark.gpu
def test_a_few_bad_rows_leave_the_rest_on_the_gpu(gpu_client, tmp_path):
    lines = [f"{n},{n}" if n % 1000 else f"{n},{n},extra" for n in range(1, 50_000)]
    source = write_files(tmp_path / "in", {"a.csv": "a,b\n" + "\n".join(lines)})
    report = gdspipe.ingest(source, tmp_path / "out", gpu_client, on_error="quarantine")
    assert read_output(tmp_path / "out")["b"].to_pylist() == [n for n in range(1, 50_000) if n % 1000]
    assert (report["rows_rejected"], report["off_fast_path"]) == (49, {})


@pytest.mark.gpu
def test_gpu_workers_yield_their_cores_while_they_wait(gpu_client, tmp_path):
    def schedule():
        from cuda.bindings import runtime

        return runtime.cudaGetDeviceFlags()[1] & runtime.cudaDeviceScheduleMask, runtime.cudaDeviceScheduleYield

    gdspipe.ingest(write_files(tmp_path, {"a.csv": "n\n1\n"}), client=gpu_client)
    ((found, wanted),) = set(gpu_client.run(schedule).values())
    assert found == wanted


@pytest.mark.gpu
@pytest.mark.parametrize("shard_size", [None, "4MB"])
def test_a_narrow_read_of_a_wide_file_is_allowed_all_the_metadata_that_cudf_reads(
    gpu_client, tmp_path, monkeypatch, shard_size
):
    """Otherwise those bytes, which are never read directly, would make a healthy GDS host `mixed`."""
    columns = {"s": [str(n % 9) for n in range(100_000)]} | {f"c{n}": range(n, n + 100_000) for n in range(30)}
    pq.write_table(pa.table(columns), tmp_path / "a", 25_000, write_page_index=True, max_rows_per_page=100)
    allowed, add = [], Tally.add
    monkeypatch.setattr(Tally, "add", lambda *args: allowed.append(args[3].metadata_bytes) or add(*args))
    report = gdspipe.ingest(tmp_path / "a", client=gpu_client, columns="s,c1", shard_size=shard_size)
    evidence = report.workers[0]["evidence"]
    beyond_the_columns = evidence["kvikio_posix_bytes"] + evidence["kvikio_gds_bytes"] - report.bytes_read
    assert sum(allowed) / 2 < beyond_the_columns <= sum(allowed)
