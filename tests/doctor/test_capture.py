import gzip
import io
import random
import tarfile

import pytest

from tests.doctor.test_checks import configure, sound
from tests.topology.machine import Machine, gdspipe

SECRET = "hunter2"


@pytest.fixture
def box(tmp_path):
    box = sound(tmp_path / "box")
    drives = [box.nvme("nvme1", box.FAR), box.nvme("nvme2", "20:01.0/21:00.0")]
    box.mount("/raid", "ext4", box.volume("md0", drives, level="raid0"), "rw,stripe=256")
    box.interface("ib0", "a0:01.0/a1:00.0")
    box.route("10.0.0.0/24", "ib0")
    box.mount("/nfs", "nfs4", "filer:/export", "rw,vers=4.1,proto=tcp,addr=10.0.0.9")
    return box


def captured(capsys, file, *args):
    answer = gdspipe(capsys, "doctor", *args, "--capture", file)
    return answer, gzip.decompress(file.read_bytes())


def test_a_capture_replays_as_its_host_does_for_every_mount(box, tmp_path, capsys):
    answer, _ = captured(capsys, file := tmp_path / "box.tar.gz", "/data", "--sysroot", box.root)
    assert answer == gdspipe(capsys, "doctor", "/data", "--sysroot", box.root)
    for command in ("doctor", "topo"):
        ask = command, "/data", "/raid/a", "/nfs", "--sysroot"
        assert gdspipe(capsys, *ask, file) == gdspipe(capsys, *ask, box.root)


def test_this_host_replays_with_its_environment_and_without_its_files(tmp_path, capsys, monkeypatch):
    (data := tmp_path / "data").mkdir()
    (data / "a.csv").write_text(f"password\n{SECRET}\n" * 5000)
    with monkeypatch.context() as patch:
        patch.setenv("KVIKIO_COMPAT_MODE", "ON")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        answer, content = captured(capsys, file := tmp_path / "host.tar.gz", data)
    assert SECRET.encode() not in content
    assert "KVIKIO_COMPAT_MODE=ON" in str(answer)
    assert gdspipe(capsys, "doctor", data, "--sysroot", file) == answer
    assert gdspipe(capsys, "topo", data, "--sysroot", file) == gdspipe(capsys, "topo", data)


@pytest.mark.parametrize("ending", ["}", ", }"])
def test_secrets_stay_behind(box, tmp_path, capsys, ending):
    box.mount("/smb", "cifs", f"//me:{SECRET}@filer/share", f"rw,username=me,password={SECRET},addr=10.0.0.9")
    box.mount("/s3", "fuse.rclone", f":s3,secret_access_key={SECRET}:bucket")
    box.mount("/ceph", "ceph", "10.0.0.9:/", f"rw,secret={SECRET}")
    box.write("proc", cmdline=f"iommu=pt rd.iscsi.password={SECRET}", kallsyms=f"{SECRET} d p2pdma_pgmap_ops")
    box.write("sys/class/iommu/dmar0")
    box.write("sys/class/nvme/nvme0", dhchap_secret=SECRET)
    configure(box, f'{{ // {SECRET}\n"token": "{SECRET}", "properties": {{"rdma_dc_key": "{SECRET}"}}{ending}')
    (_, original), content = captured(capsys, file := tmp_path / "box.tar.gz", "/data", "--sysroot", box.root)
    assert SECRET.encode() not in content
    _, replayed = gdspipe(capsys, "doctor", "/data", "--sysroot", file)
    ids = [[(each["id"], each["severity"]) for each in one["paths"][0]["findings"]] for one in (original, replayed)]
    assert ids[0] == ids[1] and ("iommu", "info") in ids[0]


def test_a_damaged_archive_is_refused_and_no_other_file_is_replaced(box, tmp_path, capsys):
    captured(capsys, file := tmp_path / "box.tar.gz", "/data", "--sysroot", box.root)
    whole, chance = file.read_bytes(), random.Random(1)
    flipped = (whole[:n] + bytes([whole[n] ^ 4]) + whole[n + 1 :] for n in chance.sample(range(10, len(whole)), 20))
    with tarfile.open(fileobj=(other := io.BytesIO()), mode="w:gz") as archive:
        archive.add(box.root / "proc", "proc")
    for content in (*flipped, whole[:-1], whole[: len(whole) // 2], b"", other.getvalue(), b"my notes"):
        file.write_bytes(content)
        status, said = gdspipe(capsys, "doctor", "/data", "--sysroot", file)
        assert status == 1 and "is damaged, or is no capture" in said
    assert gdspipe(capsys, "doctor", "/data", "--sysroot", box.root, "--capture", file)[0] == 2
    assert file.read_bytes() == b"my notes"


def test_the_finding_that_no_other_fix_gets_past_comes_first(tmp_path, capsys):
    for number, (options, first) in enumerate(
        (({"gpus": False}, "no-gpu"), ({"model": "GeForce RTX 4090"}, "gpu-class"))
    ):
        box = Machine(tmp_path / str(number), **options)
        box.mount("/data", "ext4", box.nvme("nvme0", box.NEAR))
        ids = [
            each["id"] for each in gdspipe(capsys, "doctor", "/data", "--sysroot", box.root)[1]["paths"][0]["findings"]
        ]
        assert ids[0] == first and "ext4-journal-mode" in ids
