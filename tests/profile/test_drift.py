import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.profile.tables import events
from tests.support import write_files


@pytest.mark.parametrize("rows", [8, 60, 500, 4000, 30_000])
def test_two_halves_of_the_same_data_have_not_drifted(on_cpu, tmp_path, rows):
    for seed in range(3):
        write_files(tmp_path, {"a.parquet": events(rows, seed), "b.parquet": events(rows * (1 + seed), 9 + seed, rows)})
        assert on_cpu(tmp_path / "a.parquet", against=tmp_path / "b.parquet").drift == {}


def test_each_kind_of_change_is_named_and_nothing_else(profile, tmp_path):
    before, now, chance = events(20_000, 1), events(20_000, 2, 20_000), np.random.default_rng(3)
    sessions = chance.integers(0, 3000, 20_000)
    changes = {
        "fare": (pc.multiply(now["fare"], 1.4), "of its values are at most"),
        "far": (pc.if_else(chance.random(20_000) < 0.03, np.nan, now["far"]), "of it is missing here, and 0% there"),
        "city": (pc.if_else(chance.random(20_000) < 0.03, "Bern", now["city"]), "Bern is 3."),
        "shop": (chance.choice([f"shop {n}" for n in range(220)], 20_000), "of its values here"),
        "seats": (pc.if_else(chance.random(20_000) < 0.02, -1, now["seats"]), "-1 is "),
        "label": (now["label"].cast(pa.string()), "it is string here, and int64 there"),
        "session": ([f"new{n}" for n in sessions], "of its values here"),
        "extra": (sessions, "it is here, but not there"),
    }
    before = before.append_column("session", [[f"old{n}" for n in sessions]]).append_column("gone", [sessions])
    now = pa.table(
        dict(zip(now.column_names, now.columns, strict=True)) | {name: new for name, (new, _) in changes.items()}
    )
    write_files(tmp_path, {"now.parquet": now, "before.parquet": before})
    found = profile(tmp_path / "now.parquet", against=tmp_path / "before.parquet")
    assert set(found.drifted) == {*changes, "gone"}
    assert not {name: found.drift[name] for name, (_, words) in changes.items() if words not in found.drift[name]}


def test_the_same_rows_in_other_types_have_not_drifted(on_cpu, tmp_path):
    values = np.arange(3000) % 3
    one = pa.table({"whole": values, "tenth": values / 10, "empty": pa.nulls(3000, pa.string())})
    other = one.cast(pa.schema({"whole": pa.float64(), "tenth": pa.float32(), "empty": pa.int64()}))
    write_files(tmp_path, {"a.parquet": one, "b.parquet": other})
    assert on_cpu(tmp_path / "a.parquet", against=[tmp_path / "b.parquet"]).drifted == []
