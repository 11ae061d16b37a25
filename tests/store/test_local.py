"""The promises that the output folder and the journal rest on."""

import pytest

from gdspipe._store import store
from gdspipe._store.log import Log


def test_publishing_is_safe_to_repeat(tmp_path):
    with store.create(tmp_path / "staged") as file:
        file.write(b"rows")
    for _ in range(2):
        store.publish(tmp_path / "staged", tmp_path / "train" / "part")
    assert [(path.name, path.read_bytes()) for path in tmp_path.rglob("*") if path.is_file()] == [("part", b"rows")]


@pytest.mark.parametrize(("name", "error"), [("taken", FileExistsError), ("swept/part", FileNotFoundError)])
def test_creating_neither_replaces_a_file_nor_makes_a_folder(tmp_path, name, error):
    (tmp_path / "taken").write_text("kept")
    with pytest.raises(error), store.create(tmp_path / name):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_glob_takes_its_folder_as_it_is_written(tmp_path):
    (folder := tmp_path / "a[1]*").mkdir()
    (folder / "x.arrow").write_bytes(b"0123456789")
    assert list(store.matches(folder, "*.arrow")) == [str(folder / "x.arrow")]
    assert store.read_ranges(folder / "x.arrow", (0, 2), (8, 5)) == [b"01", b"89"]
    assert store.version(folder / "x.arrow" / "below") is None


@pytest.mark.parametrize("torn", [b"", b"half of a li", b"\0\0\0 hole\n"])
def test_a_log_goes_on_after_its_last_whole_line(tmp_path, torn):
    (tmp_path / "log").write_bytes(b"one\ntwo\n" + torn)
    log = Log(tmp_path / "log")
    assert list(log.read()) == [b"one\n", b"two\n"]
    log.append(b"3\n")
    log.close()
    assert (tmp_path / "log").read_bytes() == b"one\ntwo\n3\n"
