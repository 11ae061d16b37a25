import datetime
import json
import random

import pyarrow as pa
import pytest

from gdspipe import GdspipeError, UsageError
from tests.support import read_output
from tests.tables.writers import Iceberg, with_ids

pytest.importorskip("pyiceberg")
DAYS = datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)


def columns(**kinds):
    return [{"name": name, "id": id, "type": kind, "required": False} for name, (id, kind) in kinds.items()]


@pytest.mark.parametrize("seed", range(3))
def test_a_history_of_writes_and_every_kind_of_delete_is_mirrored_step_by_step(mirror, tmp_path, seed):
    """`live` is a plain model: by file, its rows by position."""
    table = Iceberg(tmp_path / "t", columns(n=(1, "long"), k=(2, "long"), s=(3, "string"), day=(4, "date")))
    chance, live, days, has_vector, count = random.Random(seed), {}, {}, set(), 0
    for step, kind in enumerate(
        ["write", *chance.sample(["positions", "vector", "equality", "global", "drop"] * 2, 10)]
    ):
        day, files, removed = chance.choice(DAYS), [], []
        target = chance.choice(sorted(live)) if live else None
        if kind in ("equality", "global"):
            keys = [(chance.choice([None, 1, 2]), chance.choice([None, "a", "b"])) for _ in range(2)]
            pairs = {"k": pa.array([k for k, _ in keys], pa.int32()), "s": pa.array([s for _, s in keys], pa.string())}
            files.append(table.equality(f"e{step}", pairs, [2, 3], day=day, spec=int(kind == "global")))
            for rows in live.values():
                for place, row in list(rows.items()):
                    if (row["k"], row["s"]) in keys and (kind == "global" or row["day"] == day):
                        del rows[place]
        elif kind == "drop":
            removed.append(target)
            del live[target]
        elif kind != "write":
            for place in chance.sample(range(20), 4):
                live[target].pop(place, None)
            gone, own_day = sorted({*range(20)} - live[target].keys()), days[target]
            if kind == "vector" or target in has_vector:
                has_vector.add(target)
                files.append(table.vector(f"v{step}", target, gone, day=own_day))
            else:
                files.append(table.positions(f"p{step}", [("other", 1), *((target, n) for n in gone)], day=own_day))
        new = [
            {"n": count + n, "k": chance.choice([None, 1, 2]), "s": chance.choice([None, "a", "b"])} for n in range(20)
        ]
        files.append(table.file(f"d{step}", with_ids(pa.Table.from_pylist(new), [1, 2, 3]), day=day, row_group_size=7))
        live[f"d{step}"], days[f"d{step}"], count = (
            {n: row | {"day": day} for n, row in enumerate(new)},
            day,
            count + 20,
        )
        table.commit(*files, remove=removed)
        expected = sorted((row for rows in live.values() for row in rows.values()), key=lambda row: row["n"])
        assert mirror(table.root, shard_size=[500, 5000, None][seed]) == expected
    assert mirror(table.root, "narrow", columns="n", filter="n % 20 > 7") == [
        {"n": r["n"]} for r in expected if r["n"] % 20 > 7
    ]


@pytest.mark.parametrize("place", ["drive", "bucket"])
def test_columns_go_by_id_and_an_old_snapshot_has_its_own_schema(mirror, tmp_path, place, request):
    table = Iceberg(tmp_path / "t", columns(n=(1, "long"), old=(2, "int"), gone=(3, "string")))
    first = table.commit(
        table.file("a", with_ids({"n": [1, 2], "old": pa.array([5, 6], pa.int32()), "gone": ["x", "y"]}, [1, 2, 3]))
    )
    table.commit(table.equality("e", {"gone": ["y"]}, [3]))
    now = columns(gone=(4, "string"), n=(1, "long"), new=(2, "long"), since=(5, "date"))
    table.evolve([*now[:3], now[3] | {"initial-default": "2024-01-01"}])
    source = request.getfixturevalue("bucket").upload(table.root, "t") if place == "bucket" else table.root
    assert mirror(source) == [{"gone": None, "n": 1, "new": 5, "since": DAYS[0]}]
    assert read_output(tmp_path / "out").schema.field("new").type == pa.int64()
    assert any("highest-numbered" in notice for notice in mirror.report.notices)
    mirror(f"{source}/metadata/{table.metadata_file.name}")
    assert mirror.report.bytes_read == 0
    assert mirror(source, snapshot=first) == [{"n": 1, "old": 5, "gone": "x"}, {"n": 2, "old": 6, "gone": "y"}]
    with pytest.raises(GdspipeError, match=r"(?s)no snapshot 7.*1002, 1001"):
        mirror(source, snapshot=7)


def test_files_without_ids_need_a_name_mapping(mirror, tmp_path):
    mapping = {"schema.name-mapping.default": json.dumps([{"field-id": 1, "names": ["n", "was"]}])}
    for name, properties in (("mapped", mapping), ("bare", None)):
        table = Iceberg(tmp_path / name, columns(n=(1, "long")), properties)
        table.commit(table.file("a", pa.table({"was": [1]})))
    assert mirror(tmp_path / "mapped") == [{"n": 1}]
    with pytest.raises(GdspipeError, match="no name mapping"):
        mirror(tmp_path / "bare", "other")


def test_bounds_keep_a_file_from_being_opened_even_if_its_column_has_been_widened(mirror, tmp_path):
    table = Iceberg(tmp_path / "t", columns(n=(1, "long")))
    for name, n in (("a", -5), ("b", 9)):
        bound = [{"key": 1, "value": n.to_bytes(4, "little", signed=True)}]
        table.commit(
            table.file(name, with_ids({"n": pa.array([n], pa.int32())}, [1]), lower_bounds=bound, upper_bounds=bound)
        )
    (table.root / "data/b").unlink()
    assert mirror(table.root, filter="n < 0") == [{"n": -5}]


def test_what_cannot_be_read_or_is_ambiguous_is_refused_by_name(mirror, tmp_path):
    table, rows = Iceberg(tmp_path / "t", columns(n=(1, "long"), shape=(2, "geometry"))), with_ids({"n": [1]}, [1])
    with pytest.raises(GdspipeError, match="'shape' is geometry"):
        mirror(table.root)
    assert mirror(table.root, columns="n") == []
    table.commit(table.file("a", rows, file_format="AVRO"))
    with pytest.raises(GdspipeError, match="uses AVRO files"):
        mirror(table.root, columns="n")
    table.commit(table.file("b", rows, file_path="s3://another/b"), remove=["a"])
    with pytest.raises(GdspipeError, match="lies outside"):
        mirror(table.root, columns="n")
    table.metadata_file.with_name(f"{table.metadata_file.name[:5]}-rival.metadata.json").write_text("{")
    with pytest.raises(UsageError, match="several metadata files"):
        mirror(table.root, columns="n")
    with pytest.raises(GdspipeError, match=r"metadata of the table .* cannot be read"):
        mirror(next(table.root.glob("metadata/*rival*")), columns="n")
