import json
import shlex
import shutil

import pytest

from gdspipe._doctor import examine
from gdspipe._topology import Sysroot
from tests.topology.machine import Machine, gdspipe

REGISTRY = 'RegistryDwords: "RMForceStaticBar1=1;RmForceDisableIomapWC=1;"'
P2PDMA = {
    "properties": {"use_pci_p2pdma": True},
    "block": {name: {"use_pci_p2pdma": True} for name in ("nvme", "raid")},
}


def sound(folder, **options):
    box = Machine(folder, **options)
    box.mount("/data", "xfs", box.nvme("nvme0", box.NEAR))
    return box


@pytest.fixture
def box(tmp_path):
    return sound(tmp_path)


def configure(box, settings):
    box.write("etc", **{"cufile.json": settings if isinstance(settings, str) else json.dumps(settings)})


def remount(box, fstype, source="nvme0n1", options="rw"):
    box.mount("/data", fstype, source, options, parent=2)


def hooks(box, *names):
    box.write("proc/driver/nvidia-fs", modules="\n".join(f"{name}: (null)" for name in (*names, "wekafsio")))


def found(box, severity="blocker", path="/data"):
    (diagnosis,) = examine([path], Sysroot(box.root))
    return {finding.id: finding for finding in diagnosis.findings if finding.severity == severity}


def verdict(box):
    return examine(["/data"], Sysroot(box.root))[0].verdict


def use_p2pdma(box):
    shutil.rmtree(box.root / "proc/driver/nvidia-fs")
    box.write("proc", kallsyms="0 d p2pdma_pgmap_ops")
    box.write("proc/driver/nvidia", params=REGISTRY)
    configure(box, P2PDMA)
    return box


def bar1(box, size):
    regions = f"0x0 0xffffff 0x0\n0x0 {max(size - 1, 0):#x} 0x0\n0x0 0x0 0x0"
    box.write(f"sys/bus/pci/devices/{box.GPUS[0]}", resource=regions)


def test_a_sound_host_is_direct_whatever_this_process_has_set(box, capsys, monkeypatch):
    monkeypatch.setenv("KVIKIO_COMPAT_MODE", "ON")
    box.mount("/other", "zfs", "tank")
    status, document = gdspipe(capsys, "doctor", "/data", "--sysroot", box.root)
    assert (status, document["paths"][0]["verdict"], found(box, "warning")) == (0, "direct", {})
    status, document = gdspipe(capsys, "doctor", "/data", "/other", "--sysroot", box.root)
    assert (status, [entry["verdict"] for entry in document["paths"]]) == (1, ["direct", "compat"])
    assert list(document["paths"][1]["findings"][0]) == ["id", "severity", "evidence", "fix"]


BLOCKERS = [
    ("filesystem", "btrfs", lambda box: remount(box, "btrfs")),
    ("filesystem", "overlay", lambda box: remount(box, "overlay", "overlay")),
    ("ext4-journal-mode", "no data=", lambda box: remount(box, "ext4")),
    ("ext4-journal-mode", "data=writeback", lambda box: remount(box, "ext4", options="rw,data=writeback")),
    ("block-device", "sda", lambda box: remount(box, "xfs", box.block(f"{box.pci('10:17.0')}/block/sda"))),
    ("device-mapper", "dm-crypt", lambda box: remount(box, "xfs", box.volume("dm-0", ["nvme0n1"], uuid="CRYPT-LUKS2"))),
    ("raid-level", "raid10", lambda box: remount(box, "xfs", box.volume("md0", ["nvme0n1"], level="raid10"))),
    (
        "protection-information",
        "nvme0n1",
        lambda box: box.write("sys/class/block/nvme0n1/integrity", device_is_integrity_capable=1),
    ),
    (
        "fabrics-transport",
        "over fc",
        lambda box: (hooks(box, "nvme_rdma"), remount(box, "xfs", box.nvme("nvme1", transport="fc"))),
    ),
    ("driver-unpatched", "lacks nvme,", hooks),
    ("driver-unpatched", "lacks nvme_rdma", lambda box: remount(box, "xfs", box.nvme("nvme1", transport="rdma"))),
    ("driver-unpatched", "lacks rpcrdma", lambda box: remount(box, "nfs", "filer:/x", "rw,proto=rdma")),
    ("nfs-transport", "tcp", lambda box: (hooks(box, "rpcrdma"), remount(box, "nfs4", "filer:/x", "rw,proto=tcp"))),
    ("lustre-transport", "tcp", lambda box: (hooks(box, "lnet"), remount(box, "lustre", "10.0.0.1@tcp:/x"))),
    ("no-rdma", "beegfs", lambda box: (hooks(box, "beegfs"), remount(box, "beegfs", "beegfs_nodev"))),
    ("no-direct-driver", "not loaded", lambda box: shutil.rmtree(box.root / "proc/driver/nvidia-fs")),
    ("no-udev", "/run/udev is missing", lambda box: shutil.rmtree(box.root / "run/udev")),
    ("no-udev", "b259:0", lambda box: (box.root / "run/udev/data/b259:0").unlink()),
    ("wsl", "WSL", lambda box: box.write("proc/sys/kernel", osrelease="6.6.87.2-microsoft-standard-WSL2")),
    ("bar1", "no BAR1", lambda box: bar1(box, 0)),
    ("no-gpu", "GPU", lambda box: shutil.rmtree(box.root / "proc/driver/nvidia/gpus")),
    ("cufile-json-invalid", "line 3", lambda box: configure(box, '\n{ // a remark\n"a" 1}')),
    ("cufile-forced-compat", "vanilla", lambda box: configure(box, {"properties": {"vanilla_posix_io_mode": True}})),
    ("cufile-denylist", "/dev/nvme0n1", lambda box: configure(box, {"denylist": {"devices": ["/dev/nvme0n1"]}})),
    ("cufile-denylist", "/data/", lambda box: configure(box, {"denylist": {"mounts": ["/dat", "/data/"]}})),
    (
        "cufile-posix-threshold",
        "none larger",
        lambda box: (
            hooks(box, "lnet"),
            remount(box, "lustre", "10.0.0.1@o2ib:/x"),
            configure(box, {"fs": {"lustre": {"posix_gds_min_kb": 4096}}}),
        ),
    ),
]


@pytest.mark.parametrize(("name", "words", "damage"), BLOCKERS)
def test_each_fault_is_the_one_blocker(box, name, words, damage):
    damage(box)
    blockers = found(box)
    assert list(blockers) == [name]
    assert words in blockers[name].evidence
    assert blockers[name].fix


@pytest.mark.parametrize(
    ("name", "outcome", "change"),
    [
        ("iommu", "direct", lambda box: box.write("sys/class/iommu/dmar0")),
        ("acs", "direct", lambda box: box.write("proc/driver/nvidia-fs", bridges="0000:12:01.0")),
        ("bar1", "direct", lambda box: bar1(box, 256 << 20)),
        ("closed-driver", "direct", lambda box: box.write("proc/driver/nvidia", version="x86_64 Kernel Module  550.1")),
        ("distance", "direct", lambda box: remount(box, "xfs", box.nvme("nvme1", "f0:01.0/f1:00.0", node=2))),
        ("device-unknown", "unknown", lambda box: remount(box, "xfs", "/dev/hidden")),
        ("mount-unknown", "unknown", lambda box: remount(box, "autofs", "systemd-1")),
        ("controller-down", "unknown", lambda box: box.write("sys/class/nvme/nvme0", state="resetting")),
    ],
)
def test_warnings_are_no_proof_of_fallback(box, name, outcome, change):
    change(box)
    assert (list(found(box, "warning")), verdict(box)) == ([name], outcome)


@pytest.mark.parametrize(
    ("model", "fit"),
    [("NVIDIA GeForce RTX 5090", False), ("Tesla K80", False), ("Tesla T4", True), ("NVIDIA RTX A4000", True)],
)
def test_gpu_class(tmp_path, model, fit):
    assert list(found(sound(tmp_path, model=model))) == ([] if fit else ["gpu-class"])


def test_every_blocker_is_listed(tmp_path):
    box = sound(tmp_path, model="NVIDIA TITAN V")
    remount(box, "ext4", box.volume("dm-0", [box.volume("md0", ["nvme0n1"], level="raid5")], uuid="LVM-x"))
    hooks(box)
    assert set(found(box)) == {"ext4-journal-mode", "device-mapper", "raid-level", "driver-unpatched", "gpu-class"}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("p2pdma-kernel", lambda box: box.write("proc", kallsyms="0 T _text")),
        ("p2pdma-kernel", lambda box: box.write("proc/sys/kernel", osrelease="5.15.0-1-generic")),
        ("p2pdma-multipath", lambda box: box.write("sys/module/nvme_core/parameters", multipath="Y")),
        ("p2pdma-driver", lambda box: box.write("proc/driver/nvidia", version="UNIX x86_64 Kernel Module  580.1")),
        ("p2pdma-registry", lambda box: box.write("proc/driver/nvidia", params='RegistryDwords: ""')),
        ("p2pdma-raid", lambda box: remount(box, "xfs", box.volume("md0", ["nvme0n1"], level="raid0"))),
        ("p2pdma-setting", lambda box: configure(box, P2PDMA | {"block": {"nvme": {"use_pci_p2pdma": False}}})),
    ],
)
def test_p2pdma_needs_every_prerequisite_unless_nvidia_fs_serves(box, name, damage):
    assert verdict(use_p2pdma(box)) == "direct"
    damage(box)
    assert list(found(box)) == ["no-direct-driver", name]
    box.write("proc/driver/nvidia-fs", version="version: 2.25", modules="nvme: (null)")
    assert verdict(box) == "direct"


def test_p2pdma_depends_on_the_gpu(tmp_path):
    assert "ForceP2P=0" in found(use_p2pdma(sound(tmp_path / "a", model="NVIDIA L4")))["p2pdma-registry"].evidence
    assert "p2pdma-gpu" in found(use_p2pdma(sound(tmp_path / "b", model="Tesla V100-SXM2-32GB")))


def test_grace_needs_no_registry_words_and_allows_raid0_and_multipath(tmp_path):
    box = use_p2pdma(sound(tmp_path, model="NVIDIA GH200 480GB"))
    box.write("proc/driver/nvidia", params="", version="NVIDIA UNIX Open Kernel Module for aarch64  580.1")
    box.write("sys/module/nvme_core/parameters", multipath="Y")
    remount(box, "xfs", box.volume("md0", ["nvme0n1"], level="raid0"))
    assert verdict(box) == "direct"


def test_a_key_that_only_newer_libraries_need_leaves_a_capture_undecided(box):
    configure(use_p2pdma(box), {"properties": {"use_pci_p2pdma": True}})
    assert verdict(box) == "unknown"


def test_a_fix_is_quoted_for_the_shell(box):
    point = "/it's $(here); now"
    box.mount(point, "ext4", "nvme0n1", "rw,noatime,data=journal")
    command = found(box, path=point)["ext4-journal-mode"].fix.splitlines()[1]
    remounting = ["sudo", "mount", "-o", "noatime,data=ordered", "/dev/nvme0n1", point]
    assert shlex.split(command) == ["sudo", "umount", point, "&&", *remounting]


def test_comments_are_not_settings_and_the_suggested_file_is_clean(box):
    configure(
        box,
        """{"properties": {
            // "vanilla_posix_io_mode": true,
            "force_compat_mode": true, "max_io_threads": 8, "io_batchsize": 64},
            "fs": {"nfs": {"mount_table": {"/mnt/a.b": {"rdma_dev_addr_list": []}}}}}""",
    )
    assert "force_compat_mode" in found(box)["cufile-forced-compat"].evidence
    assert found(box, "warning")["cufile-unknown-key"].fix == "Did you mean execution.max_io_threads?"
    suggested = found(box, "info")["cufile-suggested"].fix.partition("\n")[2]
    assert json.loads(suggested) == {
        "properties": {"io_batchsize": 64},
        "fs": {"nfs": {"mount_table": {"/mnt/a.b": {"rdma_dev_addr_list": []}}}},
    }
