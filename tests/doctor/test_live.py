import contextlib
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gdspipe._doctor import Diagnosis, examine
from gdspipe._doctor.examine import weigh
from gdspipe._doctor.model import blocker
from gdspipe._doctor.real_read import judge, judge_both, run_briefly, sample_file, scratch_base
from gdspipe._proof import Evidence
from gdspipe._topology import Sysroot
from tests.support import cli


def findings(path, severity="blocker"):
    return {
        finding.id: finding for finding in examine([str(path)], Sysroot())[0].findings if finding.severity == severity
    }


@contextlib.contextmanager
def mounted(image, point, options):
    done = subprocess.run(["mount", "-o", options, image, point], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"needs the privilege to mount a loop device: {done.stderr.strip()}")
    try:
        yield
    finally:
        subprocess.run(["umount", point], check=True)


@pytest.mark.skipif(not shutil.which("mkfs.ext4") or not shutil.which("chattr"), reason="needs e2fsprogs")
def test_a_real_ext4_is_named_until_it_has_data_ordered(tmp_path):
    image, point = tmp_path / "image", tmp_path / "my disk"
    point.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "16M"], check=True, capture_output=True)
    with mounted(image, point, "loop"):
        assert "data=ordered /dev/loop" in findings(point)["ext4-journal-mode"].fix
    with mounted(image, point, "loop,data=ordered"):
        (point / "file").write_bytes(b"x")
        subprocess.run(["chattr", "+i", point / "file"], check=True)
        blockers = findings(point)
        assert "ext4-journal-mode" not in blockers
        assert "immutable" in blockers["inode-flags"].evidence


@pytest.mark.parametrize(
    ("variable", "value", "severity", "name"),
    [
        ("KVIKIO_COMPAT_MODE", "yes", "blocker", "kvikio-compat-mode"),
        ("KVIKIO_COMPAT_MODE", "maybe", "blocker", "kvikio-compat-mode"),
        ("CUFILE_FORCE_COMPAT_MODE", "true", "blocker", "cufile-forced-compat"),
        ("KVIKIO_GDS_THRESHOLD", "99999999", "warning", "kvikio-threshold"),
        ("KVIKIO_TASK_SIZE", "1000000", "warning", "kvikio-alignment"),
        ("CUFILE_ALLOW_COMPAT_MODE", "false", "warning", "ignored-variable"),
        ("CUFILE_ENV_PATH_JSON", "/no/cufile.json", "warning", "cufile-json-missing"),
    ],
)
def test_the_environment_is_checked(tmp_path, monkeypatch, variable, value, severity, name):
    monkeypatch.setenv(variable, value)
    assert variable in findings(tmp_path, severity)[name].evidence


def test_the_sample_is_a_regular_file_and_scratch_is_elsewhere(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert sample_file(str(tmp_path)) is sample_file(str(tmp_path / "pipe")) is None
    (tmp_path / "deep").mkdir()
    (tmp_path / "small").write_bytes(b"x")
    (tmp_path / "deep/large").write_bytes(b"xx")
    assert sample_file(str(tmp_path)) == str(tmp_path / "deep/large")
    usual = os.path.realpath(tempfile.gettempdir())
    assert not Path(scratch_base([usual])).is_relative_to(usual)


def test_a_child_that_hangs_or_dies_is_reported(tmp_path):
    def failure(script, timeout):
        return run_briefly([sys.executable, "-c", script], dict(os.environ), tmp_path / "output", timeout)

    assert failure("import time; time.sleep(600)", 0.2) == "did not end within 0.2 s."
    assert failure("raise OSError('no device')", 60) == "failed with status 1: OSError: no device"


@pytest.mark.parametrize(
    ("evidence", "refusal", "intact", "alone", "against_a_rule"),
    [
        (Evidence(0, 4096, 1, 1, 0), "", True, "direct", "direct"),
        (Evidence(0, 4096, 1, 1, 0), "", False, "compat", "compat"),
        (Evidence(0, 4096, 1, 0, 1), "", True, "compat", "compat"),
        (Evidence(0, 4096), "", True, "unknown", "compat"),
        (Evidence(0, 4096, causes=("file-fell-back",)), "", True, "compat", "compat"),
        (Evidence(), "not registered", False, "compat", "compat"),
    ],
)
def test_only_a_proved_and_intact_read_is_direct(evidence, refusal, intact, alone, against_a_rule):
    read = judge("A read", evidence, refusal, intact)
    assert Diagnosis("", "", tuple(weigh([], read))).verdict == alone
    assert Diagnosis("", "", tuple(weigh([blocker("rule", "", "")], read))).verdict == against_a_rule


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("mode", "words"),
    [("ON", "handed 0 bytes to cuFile"), ("AUTO", "through host memory"), ("OFF", "counted 0 direct|was refused")],
)
def test_a_real_read_of_tmpfs_is_never_direct(tmp_path, mode, words):
    """Under OFF, a recent cuFile takes the file and KvikIO labels it GDS; an older one refuses it."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "file").write_bytes(os.urandom(9 << 20))
        variables = os.environ | {"KVIKIO_COMPAT_MODE": mode, "PYTHONPATH": os.pathsep.join(sys.path)}
        done = cli("doctor", folder, "--json", env=variables, cwd=tmp_path)
        assert os.listdir(folder) == ["file"]
    (read,) = [finding for finding in json.loads(done.stdout)["paths"][0]["findings"] if finding["id"] == "real-read"]
    assert (done.returncode, read["severity"]) == (1, "blocker"), read
    assert re.search(words, read["evidence"]), read
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("posix_reads", "verdict"), [(0, "direct"), (4, "compat")])
def test_a_read_at_an_odd_offset_must_be_direct_too(posix_reads, verdict):
    def result(**counts):
        return {"evidence": dataclasses.asdict(Evidence(cufile_bytes=4096, **counts)), "refusal": "", "intact": True}

    unaligned = result(direct_reads=4 - posix_reads, posix_reads=posix_reads, unaligned_reads=4)
    read = judge_both("a file", {"aligned": result(direct_reads=4, posix_reads=0), "unaligned": unaligned})
    assert Diagnosis("", "", tuple(weigh([], read))).verdict == verdict
    assert "4 of them unaligned" in read.evidence
