"""The promises that the output folder and the journal rest on."""

import os
import random
import resource
import zlib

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


@pytest.mark.parametrize("sizes", [[], [5, 70_000], [3 << 20], [7, 5 << 20, 1 << 20, (1 << 20) + 1, 9, 2 << 20]])
def test_the_checksum_is_that_of_the_file_whatever_the_sizes_of_its_writes(tmp_path, sizes):
    noise, buffer = random.Random(0), bytearray(5 << 20)
    with store.create(tmp_path / "part") as file:
        for size in sizes:
            buffer[:size] = noise.randbytes(size)  # cuDF passes every piece in the same memory, too.
            file.write(memoryview(buffer)[:size])
        checksum = store.checksum_so_far(file)
    content = (tmp_path / "part").read_bytes()
    assert (len(content), checksum) == (sum(sizes), f"{zlib.crc32(content):08x}")


def test_a_write_that_is_cut_short_counts_only_the_bytes_that_were_stored(tmp_path):
    data, limits = random.Random(0).randbytes(6 << 20), resource.getrlimit(resource.RLIMIT_FSIZE)
    with store.create(tmp_path / "part") as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
        try:
            with pytest.raises(OSError, match="File too large"):
                file.write(data)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        file.write(data[os.path.getsize(file.name) :])
        assert store.checksum_so_far(file) == f"{zlib.crc32(data):08x}"
    assert (tmp_path / "part").read_bytes() == data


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
