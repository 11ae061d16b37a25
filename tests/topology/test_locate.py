import pickle
import random
import subprocess
import sys

import pytest

from gdspipe._topology import Sysroot, read_host, tier
from gdspipe._topology.view import host_tree
from tests.topology.machine import Machine

FIRST, SECOND = Machine.GPUS


@pytest.fixture
def box(tmp_path):
    return Machine(tmp_path)


def test_gpus_have_their_identity_and_cores(box):
    host = read_host(Sysroot(box.root))
    assert host.name == "box"
    assert [(gpu.pci, gpu.uuid[:12], gpu.numa_node, gpu.cpus) for gpu in host.gpus] == [
        (FIRST, "GPU-13131313", 0, {0, 1, 2, 3, 8}),
        (SECOND, "GPU-93939393", 1, {4, 5, 6, 7}),
    ]


def test_without_a_driver_gpus_come_from_the_bus(tmp_path):
    box = Machine(tmp_path, gpus=False)
    for chain, vendor, kind in [
        ("10:01.0", 0x10DE, 0x30200),
        ("10:02.0", 0x10DE, 0x40300),
        ("10:03.0", 0x1A03, 0x30000),
    ]:
        box.write(box.pci(chain), vendor=hex(vendor), **{"class": hex(kind)})
    assert [gpu.pci for gpu in read_host(Sysroot(tmp_path)).gpus] == ["0000:10:01.0"]


def test_each_step_out_is_farther(box):
    nested = box.gpu("10:01.0/11:00.0/12:02.0/15:00.0/16:00.0/17:00.0")
    same_bus, same_node = box.gpu("10:02.0/18:00.0"), box.gpu("20:01.0/21:00.0")
    box.mount("/data", "xfs", box.nvme("nvme0", box.NEAR))
    distances = box.locate("/data").distances
    ranked = [distances[pci] for pci in (FIRST, nested, same_bus, same_node, SECOND)]
    assert ranked == sorted(set(ranked))
    assert list(map(tier, ranked)) == ["switch", "switch", "root complex", "numa node", "other socket"]


def test_a_drive_behind_vmd_is_on_the_outer_root_complex(box):
    folder = f"{box.pci('10:00.5')}/pci10000:e0/10000:e0:06.0/10000:e1:00.0/nvme/nvme0"
    box.link("sys/class/nvme/nvme0", box.write(folder, transport="pcie"))
    box.mount("/data", "xfs", box.block(f"{folder}/nvme0n1"))
    assert list(map(tier, box.locate("/data").distances.values())) == ["root complex", "other socket"]


def test_volumes_are_as_near_as_their_working_members(box):
    near, far = box.nvme("nvme0", box.NEAR), box.nvme("nvme1", box.FAR)
    spare = box.nvme("nvme2", "90:02.0/95:00.0")
    even = box.volume("md0", [near, box.partition(far), spare], level="raid1")
    box.write(f"{box.blocks[even][0]}/md/dev-{spare}", state="spare")
    assert box.nearest(even) == (FIRST, SECOND)
    lopsided = box.volume("md1", [near, far, spare], level="raid0")
    assert box.nearest(box.volume("dm-0", [lopsided], uuid="LVM-x")) == (SECOND,)


@pytest.mark.parametrize(
    ("states", "live", "nearest"),
    [
        (("optimized", "optimized"), "live", (FIRST, SECOND)),
        (("optimized", "optimized"), "connecting", (SECOND,)),
        (("optimized", "non-optimized"), "live", (FIRST,)),
        (("inaccessible", "non-optimized"), "live", (SECOND,)),
        ((None, "optimized"), "live", (SECOND,)),  # in the subsystem, but not attached to this namespace
    ],
)
def test_a_multipath_head_is_as_near_as_the_paths_in_use(box, states, live, nearest):
    controllers = box.controller("nvme4", box.NEAR, state=live), box.controller("nvme5", box.FAR)
    assert box.nearest(box.partition(box.head(0, dict(zip(controllers, states, strict=True))))) == nearest


@pytest.mark.parametrize(
    ("address", "node", "nearest"),
    [
        ("traddr=10.1.0.9,host_iface=far", -1, (SECOND,)),
        ("traddr=10.1.0.9,host_traddr=10.2.0.1", -1, (SECOND,)),
        ("traddr=10.2.0.9,trsvcid=4420,src_addr=10.1.0.1", -1, (FIRST,)),
        ("traddr=10.1.5.9", -1, (SECOND,)),  # the longer prefix
        ("traddr=172.16.0.9", -1, (FIRST,)),  # the default route with the lower metric
        ("traddr=10.3.0.9", -1, (FIRST, SECOND)),  # a VLAN on a bond of both
        ("traddr=10.4.0.9,host_traddr=10.4.0.2", 1, (SECOND,)),  # two rails on one subnet
        ("traddr=fd00::9", -1, (SECOND,)),
        ("traddr=127.0.0.1", 1, (SECOND,)),  # no NIC, so only the controller's node is left
    ],
)
def test_a_fabrics_namespace_is_as_near_as_its_nic(box, address, node, nearest):
    box.interface("near", box.NEAR)
    box.interface("far", box.FAR)
    box.interface("bond0", lowers=["near", "far"])
    box.interface("bond0.7", lowers=["bond0"])
    box.route("0.0.0.0/0", "far", gateway=True, metric=200)
    box.route("0.0.0.0/0", "near", gateway=True, metric=100)
    box.route("10.1.5.0/24", "far", gateway=True)
    for second, interface in [(1, "near"), (2, "far"), (3, "bond0.7"), (4, "near"), (4, "far")]:
        box.route(f"10.{second}.0.0/16", interface)
    box.write(
        "proc/net", ipv6_route=f"fd{'0' * 30} 40 {'0' * 32} 00 {'0' * 32} 00000100 00000001 00000000 00000001 far"
    )
    assert box.nearest(box.nvme("nvme0", transport="tcp", address=address, numa_node=node)) == nearest


def test_a_bond_uses_only_its_active_member(box):
    box.interface("near", box.NEAR)
    box.interface("far", box.FAR)
    box.interface("bond0", lowers=["near", "far"])
    box.write("sys/class/net/bond0/bonding", active_slave="far")
    box.route("10.0.0.0/8", "bond0")
    box.mount("/nfs", "nfs4", "filer:/x", "rw,addr=10.0.0.9")
    assert box.locate("/nfs/a").nearest_gpus == (SECOND,)


def test_the_visible_mount_wins(box):
    near, far = box.nvme("nvme0", box.NEAR), box.nvme("nvme1", box.FAR)
    under = box.mount("/a", "xfs", near)
    box.mount("/a/covered", "tmpfs", parent=under)
    box.mount("/a", "xfs", far, parent=under)
    box.mount("/b/covered", "tmpfs")
    box.mount("/b", "xfs", near, root="/sets")
    box.mount("/a b\\040", "btrfs", near, numbered=False)
    paths = ["/a", "/a/covered/x", "/ab", "/b/covered", "/a b\\040/x"]
    assert [box.locate(path).drive for path in paths] == [far, far, "tmpfs", near, near]


def test_unknown_topology_is_an_even_spread_with_a_reason(tmp_path):
    box = Machine(tmp_path, gpus=False)
    gpus = box.gpu("00:04.0", node=-1), box.gpu("00:05.0", node=-1)
    box.mount("/flat", "xfs", box.nvme("nvme0", "00:06.0", node=-1))
    box.mount("/apart", "xfs", box.nvme("nvme1", "40:06.0", node=-1))
    for path, reason in [("/flat", "virtual machine"), ("/apart", "NUMA"), ("/tmp", "tmpfs")]:
        storage = box.locate(path)
        assert (storage.distances, storage.nearest_gpus) == ({}, gpus)
        assert reason in storage.why_unknown
    assert read_host(Sysroot(tmp_path)).gpus[0].cpus == frozenset()


def shared_id(folder, point, *mount, **details):
    box = Machine(folder, gpus=False)
    box.mount(point, *mount, **details)
    return box.locate("/data/x/file").shared_id


def test_shared_ids_agree_only_when_the_path_is_the_same_file(tmp_path):
    ours = shared_id(tmp_path / "0", "/data", "nfs4", "filer:/a", "rw,clientaddr=10.0.0.1,addr=10.0.0.8")
    assert ours
    assert ours == shared_id(tmp_path / "1", "/data", "nfs4", "filer:/a", "ro,clientaddr=10.0.0.2,addr=10.0.0.9")
    assert ours != shared_id(tmp_path / "2", "/data", "nfs4", "filer:/b")
    assert ours != shared_id(tmp_path / "3", "/data", "nfs4", "filer:/a", root="/host3")
    assert ours != shared_id(tmp_path / "4", "/data/x", "nfs4", "filer:/a")


@pytest.mark.parametrize(
    "mount", [("xfs", "/dev/sda"), ("nfs", "me:/a", "rw,addr=127.0.0.1"), ("fuse.s3fs", "s3fs"), ("gfs2", "/dev/sda")]
)
def test_what_may_differ_between_hosts_is_not_shared(tmp_path, mount):
    assert shared_id(tmp_path, "/data", *mount) is None


def test_a_cluster_filesystem_is_known_by_its_disk_not_its_device_name(tmp_path):
    ids = []
    for index, (name, wwid) in enumerate([("sdb", "naa.1"), ("sdc", "naa.1"), ("sdb", "naa.2")]):
        box = Machine(tmp_path / str(index), gpus=False)
        box.mount("/data", "gfs2", box.block(f"{box.pci(box.NEAR)}/block/{name}", wwid=wwid))
        ids.append(box.locate("/data").shared_id)
    assert ids[0] == ids[1] != ids[2]


def test_absolute_links_stay_inside_a_capture(box):
    (box.root / "proc/self").rename(box.root / "proc/77")
    (box.root / "proc/self").symlink_to("/proc/77")
    assert list(read_host(Sysroot(box.root)).mounts) == ["/"]


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_capture_never_raises(box, seed):
    box.interface("eth0", box.FAR, lowers=["eth0"])
    box.route("10.0.0.0/8", "eth0")
    remote = box.nvme("nvme1", transport="rdma", address="traddr=10.0.0.9")
    box.mount("/data", "xfs", box.volume("md0", [box.partition(box.nvme("nvme0", box.NEAR)), remote], level="raid0"))
    box.link("sys/devices/virtual/block/md0/slaves/md0", "sys/devices/virtual/block/md0")
    chance = random.Random(seed)
    for file in chance.sample(sorted(path for path in box.root.rglob("*") if path.is_symlink() or path.is_file()), 12):
        file.unlink()
        if chance.random() < 0.3:
            file.symlink_to(file.name)
        else:
            file.write_bytes(chance.choice([b"", b"-7", b"\xff\x00 - a b", b"x\n1 2 3 4 5 6 7 8 9 0"]))
    host = read_host(Sysroot(box.root))
    storage = host.locate("/data")
    assert bool(storage.distances) != bool(storage.why_unknown)
    assert host_tree(host).children


def test_the_live_host_survives_pickling():
    host = read_host()
    assert host.locate("/proc/self").drive == "proc"
    assert pickle.loads(pickle.dumps(host)) == host


def test_it_imports_nothing_heavy():
    script = "import sys, gdspipe._topology as t; t.read_host(); print({'dask', 'pyarrow', 'cupy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_gpus_share_the_cores_of_their_node(box):
    third = box.gpu("10:02.0/18:00.0")
    assert [read_host(Sysroot(box.root)).cores_for(pci) for pci in (FIRST, third, SECOND)] == [2, 2, 4]


def test_an_array_or_a_partitioned_disk_is_one_data_drive(box):
    disks = [box.nvme(f"nvme{n}", f"10:0{n + 2}.0/2{n}:00.0") for n in range(4)]
    box.mount("/", "ext4", disks[0])
    assert read_host(Sysroot(box.root)).data_drives == 0
    box.mount("/a", "xfs", disks[1], parent=2)
    box.mount("/b", "xfs", box.partition(disks[1]), parent=2)
    box.mount("/c", "xfs", box.volume("md0", disks[2:], level="raid0"), parent=2)
    assert read_host(Sysroot(box.root)).data_drives == 2
