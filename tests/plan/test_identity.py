"""A file is known by what it holds as well as by its name."""

import gzip
import os
import shutil

import pytest

from gdspipe import GdspipeError, UsageError
from gdspipe._formats import fingerprints
from gdspipe._job import identity

MANY = range(100_000, 125_000)  # 375 kB


@pytest.fixture(params=["small", "large"])
def rows(request, monkeypatch):
    """A large file has only its ends digested."""
    monkeypatch.setattr(identity, "_WHOLE_BYTES", 0)
    return list(range(100, 103) if request.param == "small" else MANY)


def pack(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


def unpack(path):
    path.write_bytes(gzip.decompress(path.with_name(f"{path.name}.gz").read_bytes()))


def edit_in_place(path, old, new):
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


SAME_DATA = {
    "renamed": lambda a: a.rename(a.with_name("z.csv")),
    "moved to a folder": lambda a: (a.with_name("old").mkdir(), a.rename(a.with_name("old") / "a.csv")),
    "copied with its time, and deleted": lambda a: (shutil.copy2(a, a.with_name("z.csv")), a.unlink()),
    "hard linked": lambda a: a.with_name("0.csv").hardlink_to(a),
    "touched": lambda a: a.touch(),
    "compressed": lambda a: (pack(a), a.unlink()),
    "compressed beside itself": pack,
}


@pytest.mark.parametrize("shard_size", [None, 100_000])
@pytest.mark.parametrize("change", SAME_DATA)
def test_the_same_data_gives_its_rows_once(data, rows, change, shard_size):
    data.put("kept.csv", [1])
    path = data.put("a.csv", rows)
    data.run(shard_size=shard_size)
    SAME_DATA[change](path)
    report = data.run(shard_size=shard_size)
    assert data.numbers() == [*rows, 1]
    assert len(rows) > 3 or not report.bytes_read


def test_an_unchanged_rerun_opens_no_file(data, rows, monkeypatch):
    pack(data.put("a.csv", rows))
    data.run()
    monkeypatch.setattr(fingerprints, "_take", lambda *arguments: pytest.fail("a file was opened"))
    assert data.run().bytes_read == 0
    assert data.numbers() == rows


@pytest.mark.parametrize("keep", [False, True])
def test_a_file_that_is_unpacked_later_is_the_same_data(data, rows, keep):
    pack(path := data.put("a.csv", rows))
    path.unlink()
    data.run()
    unpack(path)
    keep or data.remove("a.csv.gz")
    data.run()
    assert data.numbers() == rows


def test_a_file_and_a_compressed_namesake_that_differ_are_refused(data, rows):
    pack(data.put("a.csv", rows))
    data.put("a.csv", rows[:-1])
    with pytest.raises(GdspipeError, match="compressed copy, but differ"):
        data.run()


def test_plain_files_with_equal_bytes_are_two_files(data, rows):
    path = data.put("a.csv", rows)
    data.run()
    shutil.copy2(path, path.with_name("b.csv"))
    data.run()
    assert data.numbers() == rows * 2


@pytest.mark.parametrize("moved", [False, True])
def test_one_digit_corrected_under_the_old_size_and_time_is_taken(data, rows, moved):
    path, middle = data.put("a.csv", rows), rows[len(rows) // 2]
    data.run()
    if moved:
        data.source = shutil.copytree(data.source, data.source.with_name("other"))
    edit_in_place(data.source / path.name, f"\n{middle},", f"\n{middle + 500},")
    data.run(new_source="moved" if moved else None)
    assert data.numbers() == [n + 500 * (n == middle) for n in rows]


def test_rotated_logs_keep_every_row_once(data):
    log = data.put("log", range(1000))
    data.run()
    for day in (1, 2, 3):
        with log.open("a") as file:
            file.write(f"{-day},s\n")
        if day > 1:
            log.with_name("log.1").replace(log.with_name("log.2"))
        log.rename(log.with_name("log.1"))
        data.put("log", range(1000 * day, 1000 * day + 1000))
        data.run()
    assert sorted(data.numbers()) == [-3, -2, -1, *range(4000)]


def test_a_file_that_grew_and_was_renamed_replaces_its_rows(data):
    path = data.put("current.csv", range(500))
    data.run()
    with path.open("a") as file:
        file.write("500,s\n")
    path.rename(path.with_name("monday.csv"))
    data.run()
    assert data.numbers() == list(range(501))


def test_a_file_that_moves_between_hive_folders_takes_its_new_value(data):
    path = data.put("day=1/a.csv", [1])
    data.put("day=2/b.csv", [2])
    data.run()
    path.rename(data.source / "day=2/a.csv")
    data.run()
    assert [day for part in data.parts() for day in data.column(part, "day")] == [2, 2]


def reuse_name(data):
    data.run()
    data.put("day/a.csv", [7, 8, 9])


UNSURE = {
    "holds other rows": (reuse_name, [7, 8, 9]),
    "may be another form": (lambda data: data.put("day/a.parquet", [1, 2]), [1, 2]),
    "starts with the same rows": (lambda data: data.put("day/b.csv", [1, 2]), [1, 2]),
    "Every file that was read from .*day is gone": (lambda data: data.put("day/part-9.csv", [2, 1]), [2, 1]),
}


@pytest.mark.parametrize("answer", ["more", "moved"])
@pytest.mark.parametrize("question", UNSURE)
def test_the_user_says_what_takes_a_deleted_files_place(data, question, answer):
    data.put("day/a.csv", [1, 2])
    data.put("kept.csv", [0])
    data.run()
    data.remove("day/a.csv")
    change, rows = UNSURE[question]
    change(data)
    with pytest.raises(UsageError, match=question):
        data.run()
    assert data.numbers() == [1, 2, 0]
    if question.startswith("Every") and answer == "moved":  # no file is named as an old one, so only this replaces them
        data.run(overwrite=True)
    else:
        data.run(new_source=answer)
    data.run()
    assert data.numbers() == ([1, 2, 0, *rows] if answer == "more" else [*rows, 0])


def test_a_window_of_days_moves_on_without_a_question(data):
    for day in range(1, 6):
        data.put(f"day={day}/part-0.csv", [day])
        if day > 2:
            shutil.rmtree(data.source / f"day={day - 2}")
        data.run()
    assert data.numbers() == [1, 2, 3, 4, 5]
