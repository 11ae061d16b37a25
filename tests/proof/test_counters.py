"""The verdict, on constructed counters: none of these was recorded on a host with GPUDirect Storage."""

import pickle
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdspipe._proof import Evidence, bytes_by_path, fallback_cause, io_path
from gdspipe._proof.counters import CufileCounts, level3_buffer, parse_level3, parse_log, parse_nvidia_fs


def filled(version, level1_size, gpus):
    """A buffer laid out field by field, as cufile.h declares it; each GPU is (p2p, nvfs, posix) reads."""
    level1 = struct.pack("=13Q", *[7] * 12, 4096).ljust(level1_size, b"\x07")
    records = [struct.pack("=16s9Q", b"uuid", 9, 9, 9, 9, sum(reads), *reads, 2).ljust(248, b"\x09") for reads in gpus]
    content = level1 + b"\x01" * 512 + struct.pack("=I4x", len(gpus)) + b"".join(records).ljust(16 * 248, b"\0")
    buffer = level3_buffer(version)
    buffer[: len(content)] = content
    return buffer


@pytest.mark.parametrize(("version", "level1_size"), [(1150, 512), (1180, 512), (1190, 624), (1200, 624)])
def test_both_layouts_are_read(version, level1_size):
    buffer = filled(version, level1_size, [(1, 20, 300), (4000, 0, 5)])
    assert parse_level3(buffer, version) == CufileCounts(4096, direct_reads=4021, posix_reads=305, unaligned_reads=4)


@pytest.mark.parametrize(("version", "level1_size"), [(1140, 512), (1150, 624), (1200, 512), (1300, 632)])
def test_a_layout_that_is_not_the_expected_one_counts_nothing(version, level1_size):
    assert parse_level3(filled(version, level1_size, [(1, 2, 3)]), version) is None


def test_disabled_nvidia_fs_statistics_are_unknown_not_zero():
    assert parse_nvidia_fs("IO stats: Disabled\nReads\t\t: err=0 io_state_err=0\nSparse Reads : n=0") is None
    assert parse_nvidia_fs("Reads\t: n=9 ok=9 err=0 readMiB=36 io_state_err=0\nReads\t: Bandwidth(MiB/s)=5") == 36


def test_the_log_gives_the_cause_before_its_consequence():
    log = "NOTICE a:1 running in compatible mode\n ERROR b:2 udev property not found: ID_FS_USAGE vda"
    assert list(parse_log(log).items()) == [
        ("no-udev", "ERROR b:2 udev property not found: ID_FS_USAGE vda"),
        ("no-direct-driver", "NOTICE a:1 running in compatible mode"),
    ]


@pytest.mark.parametrize(
    ("evidence", "path", "sizes", "cause"),
    [
        (Evidence(64, 1000, 1, 9, 0), "gds", {"gds": 1000}, None),
        (Evidence(500, 1000, 1, 9, 0), "mixed", {"gds": 1000, "compat": 400}, "KvikIO read through host memory"),
        (Evidence(0, 1000, 1, 8, 1), "mixed", {"mixed": 1000}, "1 of 9 reads"),
        (Evidence(64, 1000, 1, 0, 138), "compat", {"compat": 1064}, "138 of 138 reads"),  # KvikIO says GDS
        (Evidence(64, 1000), "unverified", {"unverified": 1000}, None),
        (Evidence(0, 1000, 1, 0, 0), "unverified", {"unverified": 1000}, None),
        (Evidence(0, 1000, nvidia_fs_mib=5), "unverified", {"unverified": 1000}, None),  # maybe another process's
        (Evidence(0, 1000, causes=("no-direct-driver",)), "compat", {"compat": 1000}, "modprobe nvidia_fs"),
        (Evidence(50, causes=("no-udev",)), "compat", {"compat": 50}, "/run/udev"),
        (Evidence(50), "compat", {"compat": 50}, None),
        (Evidence(causes=("file-fell-back", "ext4-journal-mode")), "compat", {}, "data=ordered"),  # a refused open
    ],
)
def test_verdicts(evidence, path, sizes, cause):
    assert io_path(evidence, metadata_bytes=100) == path
    assert bytes_by_path(evidence, 100) == sizes
    said = fallback_cause(evidence, 100)
    assert said is None if cause is None else cause in said


counts = st.integers(0, 3)


@given(st.builds(Evidence, counts, counts, st.just(0.0), *[st.none() | counts] * 3), counts)
def test_unproven_bytes_are_never_direct(evidence, allowance):
    sizes = bytes_by_path(evidence, allowance)
    if "gds" in sizes or io_path(evidence, allowance) == "gds":
        assert evidence.direct_reads > 0
        assert evidence.posix_reads == 0
        assert sizes["gds"] == evidence.cufile_bytes
    assert 0 <= evidence.posix_bytes + evidence.cufile_bytes - sum(sizes.values()) <= allowance


def test_an_interval_is_a_difference_unless_a_counter_was_reset():
    later = pickle.loads(pickle.dumps(Evidence(10, 50, 3.0, 7, 2, 1, ("no-udev",))))
    assert later - Evidence(4, 20, 1.0, 3, 2, 90) == Evidence(6, 30, 2.0, 4, 0, None, ("no-udev",))
    assert io_path(later - Evidence(10, 20, 1.0, 3, 5)) == "unverified"
