"""An output that depends on all the rows is built again when its sources change, and is whole meanwhile."""

import itertools
import random
import shutil

import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError, Pipeline, ops

LATEST = {"pipeline": Pipeline([ops.Dedup("n")]), "shard_size": 300}


def test_a_rebuild_equals_a_first_run_and_nothing_else_is_read_again(data):
    data.put("b.csv", [3, 4, 3])
    data.run(**LATEST)
    assert data.run(**LATEST).bytes_read == 0
    data.put("a.csv", [4, 1])
    report = data.run(**LATEST)
    assert (data.numbers(), report.rows_read, report.rows_filtered, report.shards_reused) == ([4, 1, 3], 5, 2, 0)
    data.put("b.csv", [7, 1])
    data.run(**LATEST)
    assert data.numbers() == [4, 1, 7]
    data.parts()[0].unlink()
    data.run(**LATEST)
    assert data.numbers() == [4, 1, 7]


def test_a_deleted_files_rows_stay_and_are_never_given_up_silently(data):
    data.put("a.csv", [1, 2])
    data.put("b.csv", [2, 3])
    data.run(**LATEST)
    data.remove("a.csv")
    assert data.run(**LATEST).rows_written == 3
    data.put("c.csv", [4])
    with pytest.raises(GdspipeError, match=r"(?s)these are gone: \S+a\.csv.*--overwrite"):
        data.run(**LATEST)
    assert data.numbers() == [1, 2, 3]
    data.run(overwrite=True, **LATEST)
    assert data.numbers() == [2, 3, 4]


def test_a_failed_rebuild_leaves_the_old_output(data):
    data.put("a.csv", [1, 1, 2])
    data.run(**LATEST)
    data.put("b.csv", range(100), tail="oops\n")
    with pytest.raises(GdspipeError, match=r"b\.csv"):
        data.run(**LATEST)
    assert data.numbers() == [1, 2]
    assert data.run(on_error="quarantine", **LATEST).rows_rejected == len(data.rejects()) == 1
    assert data.numbers() == [1, 2, 0, *range(3, 100)]


def test_a_type_that_widens_late_starts_the_exchange_again(data):
    data.put("a.csv", [n % 50 for n in range(150_000)], tail="0.5,s\n" + "1,s\n" * 150_000)
    data.run(pipeline=Pipeline([ops.Dedup("n")]), shard_size="500kB")
    assert data.numbers() == [*range(50), 0.5]


@pytest.mark.parametrize("options", [LATEST, {"rows_per_file": 7, "shard_size": 300}], ids=["dedup", "rows per file"])
@pytest.mark.parametrize("change", ["first run", "new file", "changed file", "lost part"])
def test_a_run_cut_short_at_any_record_ends_right_even_if_the_sources_change_again(data, options, change):
    noise = random.Random(0)
    for records in itertools.count(1):
        for folder in (data.source, data.out):
            shutil.rmtree(folder, ignore_errors=True)
        files, old = {"a.csv": [*range(40)], "b.csv": [*range(30, 50)]}, None

        def expected(files=files):
            numbers = [n for name in sorted(files) for n in files[name]]
            return sorted(set(numbers) if options is LATEST else numbers)

        for name, numbers in files.items():
            data.put(name, numbers)
        if change != "first run":
            data.run(**options)
            old = expected()
        if change == "lost part":
            data.parts()[-1].unlink()
        elif change != "first run":
            files[name := "c.csv" if change == "new file" else "b.csv"] = [*range(45, 60)]
            data.put(name, files[name])
        finished = data.cut_short(records, tidy=noise.random() < 0.5, **options)
        if (data.out / "_SUCCESS").exists():
            assert sorted(data.numbers()) in ([expected()] if change == "lost part" else [old, expected()])
        if again := noise.choice([None, "a.csv", "d.csv"]):
            files[again] = [*range(100, 141)]
            data.put(again, files[again])
        report = data.run(**options)
        assert sorted(data.numbers()) == expected() and report.rows_written == pq.read_table(data.out).num_rows
        if finished:
            break
    assert records > 3


def test_a_group_that_was_fitted_on_keeps_its_fold_when_an_earlier_file_adds_to_it(data):
    pipeline = Pipeline([ops.Group("s", {"y": "max(n)"}), ops.TargetEncode("s", "y", smoothing=0)])
    data.put("b.csv", range(100))
    data.run(pipeline=pipeline)
    before = pq.read_table(data.out)
    data.put("a.csv", range(100))
    data.run(pipeline=pipeline)
    assert pq.read_table(data.out) == before and before["s_te"] != before["y"].cast("double")
