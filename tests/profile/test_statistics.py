import json
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from gdspipe import GdspipeError, UsageError
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.hashing import mix
from gdspipe._frame import Frame
from gdspipe._profile.columns import ColumnProfile
from gdspipe._stats.distinct import estimate, registers_of
from gdspipe._stats.summary import Summaries, summarize
from tests.profile.tables import events, of_every_type
from tests.support import write_files


def by_name(found):
    return {column["name"]: column for column in found.columns}


@pytest.mark.parametrize("order", ["id", "fare", "user"])
def test_each_statistic_agrees_with_plain_python_however_the_rows_are_sorted(profile, tmp_path, order):
    table = events(60_000, 1).drop_columns("at")
    files = {f"{n:02}.parquet": table.sort_by(order).slice(6000 * n, 6000) for n in range(10)}
    found = profile(write_files(tmp_path, files), shard_size=1)
    assert (found.rows, list(by_name(found))) == (60_000, table.column_names)
    for name, column in by_name(found).items():
        values = sorted(table[name].drop_null().to_pylist())
        counts = Counter(values)
        assert (column["nulls"], column["min"], column["max"]) == (60_000 - len(values), values[0], values[-1])
        assert column["distinct"] == pytest.approx(len(counts), rel=0.02 if len(counts) > 2048 else 0)
        assert all(0 <= counts[value] - count <= column["top_error"] < 60 for value, count in column["top"])
        if counts.most_common(1)[0][1] > 100:
            assert column["top"] == [list(pair) for pair in sorted(counts.items(), key=lambda pair: -pair[1])[:10]]
        if type(values[0]) in (int, float):
            floats, middle = np.array(values, float), len(values) // 2
            assert (column["mean"], column["std"]) == pytest.approx((floats.mean(), floats.std(ddof=1)), rel=1e-6)
            assert column["median"] in counts and values[middle - 120] <= column["median"] <= values[middle + 120]
            bins = column["histogram"]
            inside = sum(bins["low"] <= value <= bins["high"] for value in values)
            assert sum(bins["counts"]) == pytest.approx(inside, rel=0.002) and inside > 0.98 * len(values)
        else:
            assert column["mean"] is column["std"] is column["median"] is None


def test_every_type_has_what_applies_to_it_and_is_valid_json(profile, tmp_path):
    table, shown = of_every_type()
    table = table.append_column("nothing", pa.nulls(4, pa.int32())).append_column("nan", [[np.nan, -0.0, 0.0, None]])
    found = by_name(profile(write_files(tmp_path / "in", {"a.parquet": table}), html=tmp_path / "page.html"))
    json.dumps(found, allow_nan=False)
    for name, (low, high) in shown.items():
        expected = (
            [1, None, None, None, None] if isinstance(low, list | dict) else [1, 2, low, high, [[high, 2], [low, 1]]]
        )
        assert [found[name][key] for key in ("nulls", "distinct", "min", "max", "top")] == expected, name
    assert [found[name]["median"] for name in ("int64", "price", "clock", "text")] == [2**63 - 1, 9.5, "00:00:01", None]
    assert [found[name]["mean"] for name in ("price", "infinite", "day")] == [pytest.approx(6.3), None, None]
    assert [found["nothing"][key] for key in ("nulls", "distinct", "min", "top")] == [4, 0, None, []]
    assert [found["nan"][key] for key in ("nulls", "nans", "distinct", "top")] == [1, 1, 1, [[0.0, 2]]]


def test_many_values_of_the_types_that_the_host_finishes(profile, tmp_path):
    numbers = pa.array(np.arange(9000, dtype=np.int32))
    table = pa.table({"price": numbers.cast(pa.decimal128(12, 2)), "clock": numbers.cast(pa.time32("ms"))})
    table = table.append_column("bytes", [[b"\xff" + n.to_bytes(2) for n in range(9000)]])
    found = by_name(profile(write_files(tmp_path, {"a.parquet": table, "b.parquet": table}), shard_size=1))
    assert [each["distinct"] for each in found.values()] == pytest.approx([9000] * 3, rel=0.02)
    assert [each["max"] for each in found.values()] == [8999, "00:00:08.999000", "ff2327"]


def test_it_reads_as_ingest_does_when_a_type_widens_late_and_rows_are_bad_or_filtered(profile, tmp_path):
    text = "n,code\n" + "".join(f"{n},{n % 3 if n != 50_000 else '007'}\n" for n in range(100_000)) + "1,2,3\n"
    source = write_files(tmp_path, {"a.csv": text})
    with pytest.raises(GdspipeError, match="3 fields"):
        profile(source)
    found = profile(source, on_error="quarantine", filter="n >= 10", columns="code", shard_size="100kB")
    assert (found.rows, found.columns[0]["top"][-1], found.columns[0]["distinct"]) == (99_990, ["007", 1], 4)
    assert any("1 bad row" in notice for notice in found.notices)
    assert profile(source, on_error="quarantine", filter="n < 0").columns[0]["distinct"] == 0
    with pytest.raises(UsageError, match="takes no overwrite"):
        profile(source, overwrite=True)


@pytest.mark.parametrize("count", [0, 1, 3000, 60_000, 170_000, 400_000, 5_000_000])
def test_the_distinct_estimate_has_no_weak_range(count):
    assert estimate(registers_of(CpuCompute(), mix(np.arange(1, count + 1, dtype=np.uint64)))) == pytest.approx(
        count, rel=0.012
    )


def test_neither_the_summary_nor_its_error_grows_with_the_batches_or_the_length_of_text():
    found, chance = Summaries(2), np.random.default_rng(0)
    for batch in range(150):
        texts = pa.array([f"{batch:03}{n:02}" * 2000 for n in range(50)] + [None] * 4950)
        table = pa.table({"x": 5000 * batch + chance.permutation(5000), "text": texts})
        found.add(list(summarize(CpuCompute(), Frame.from_arrow(table))))
    total = found.total()
    assert len(pickle.dumps(total)) < 800_000
    column = ColumnProfile("x", pa.int64(), total[0])
    assert [column.quantile(share) for share in (0.1, 0.5)] == pytest.approx([75_000, 375_000], abs=750)
