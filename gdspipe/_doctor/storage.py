"""Checks of the filesystem and of the devices under it."""

import errno
import fcntl
import os
import struct
from shlex import quote

from gdspipe._doctor.model import Case, Findings, blocker, info, undecided, warning
from gdspipe._messages import listed
from gdspipe._proof.settings import setting
from gdspipe._topology import tier

_LOCAL = ("ext4", "xfs")
_RDMA_CLIENTS = ("lustre", "beegfs", "scatefs", "gpfs", "wekafs")
_DIRECT = (*_LOCAL, *_RDMA_CLIENTS, "nfs", "nfs4", "virtiofs")
_ELSEWHERE = "Put the files on an NVMe drive or md RAID0, with XFS, or with ext4 mounted data=ordered."
_DM_OWNERS = {"LVM": "LVM", "CRYPT": "dm-crypt, LUKS encryption", "mpath": "dm-multipath"}
_FS_IOC_GETFLAGS = 0x80086601
_INODE_FLAGS = {0x4: "compressed", 0x10: "immutable", 0x20: "append-only", 0x800: "encrypted"}


def filesystem(case: Case) -> Findings:
    mount = case.storage.mount
    if not mount.point:
        evidence = "/proc/self/mountinfo shows no mount for this path."
        yield undecided("mount-unknown", evidence, "Mount /proc, or capture that file.")
    elif mount.fstype == "autofs":
        evidence = f"The automount at {mount.point} is not mounted."
        yield undecided("mount-unknown", evidence, f"Mount it:\n  ls {quote(mount.point)}")
    elif mount.fstype == "overlay":
        fix = "Give the container a folder of an NVMe drive with XFS or ext4:\n  docker run -v /mnt/nvme:/data ..."
        yield blocker("filesystem", f"{mount.point} is an overlay filesystem, which has no direct path.", fix)
    elif mount.fstype not in _DIRECT:
        yield blocker("filesystem", f"{mount.point} is {mount.fstype}, which has no direct path.", _ELSEWHERE)


def ext4_journal_mode(case: Case) -> Findings:
    mount, disk = case.storage.mount, case.storage.disk
    if mount.fstype != "ext4" or mount.option("data") == "ordered":
        return
    mode = f"data={mount.option('data')}" if mount.option("data") else "no data= option"
    evidence = f"{mount.point} is ext4 with {mode}. cuFile needs to see data=ordered, even where that is the default."
    device, point = quote(mount.source), quote(mount.point)
    if mount.root != "/":
        fix = f"This is a bind mount. Where {device} itself is mounted, unmount it and mount it with -o data=ordered."
    elif mount.point == "/":
        fix = "Add rootflags=data=ordered to the kernel's command line and data=ordered to /etc/fstab, then reboot."
    else:
        kept = [each for each in mount.options if not each.startswith("data=") and each not in ("rw", "relatime")]
        options = quote(",".join([*kept, "data=ordered"]))
        fix = (
            "Mount it afresh, since a remount cannot change this, and add data=ordered to its line in /etc/fstab:\n"
            f"  sudo umount {point} && sudo mount -o {options} {device} {point}"
        )
    if disk and case.system.root.read(f"/sys/fs/ext4/{disk.name}/journal_task") == "<none>":
        fix += f"\nIt has no journal. Add one first, while it is unmounted:\n  sudo tune2fs -O has_journal {device}"
    yield blocker("ext4-journal-mode", evidence, fix)


def block_device(case: Case) -> Findings:
    mount = case.storage.mount
    if mount.fstype in _LOCAL and not case.disks:
        evidence = f"/sys does not show {mount.source} ({mount.device}), the device of {mount.point}."
        yield undecided("device-unknown", evidence, "Run doctor on the host itself, or with its /sys mounted.")
    if others := [disk.name for disk in case.disks if disk.kind == "other" and not disk.members]:
        evidence = f"{mount.point} is on {listed(others)}: not NVMe, but a SATA, SCSI or virtual disk."
        yield blocker("block-device", evidence, _ELSEWHERE)


def device_mapper(case: Case) -> Findings:
    for disk in case.disks:
        if disk.kind == "dm":
            owner = _DM_OWNERS.get(disk.level, disk.level or "no known owner")
            evidence = f"{disk.label} ({disk.name}) is a device-mapper volume ({owner}), which cuFile does not support."
            yield blocker("device-mapper", evidence, _ELSEWHERE)


def raid_level(case: Case) -> Findings:
    for disk in case.disks:
        if disk.kind == "md" and disk.level != "raid0":
            evidence = f"{disk.name} is md {disk.level or 'of unknown level'}; only RAID0 is known to be read directly."
            yield blocker("raid-level", evidence, _ELSEWHERE)


def protection_information(case: Case) -> Findings:
    for disk in case.disks:
        if disk.protected and disk.kind == "nvme":
            device = quote(f"/dev/{disk.name}")
            yield blocker(
                "protection-information",
                f"{disk.name} is formatted with protection information (integrity/device_is_integrity_capable is 1).",
                "Use another drive, or reformat this one, which DESTROYS ITS DATA. "
                "For N, pick a format with a metadata size of 0 from the first command:\n"
                f"  sudo nvme id-ns -H {device}\n  sudo nvme format {device} --lbaf=N --pi=0",
            )


def fabrics_transport(case: Case) -> Findings:
    for disk in case.disks:
        for controller in disk.controllers:
            if controller.transport not in ("pcie", "rdma"):
                yield blocker(
                    "fabrics-transport",
                    f"{disk.name} is NVMe over {controller.transport} ({controller.name}: {controller.address}). "
                    "Of the fabrics, only RDMA is read directly.",
                    "Export the namespace over RDMA, unmount it, and reconnect:\n"
                    f"  sudo nvme disconnect -d {quote(controller.name)}\n"
                    "  sudo nvme connect -t rdma -a TARGET_ADDRESS -s 4420 -n "
                    + quote(case.system.root.text(f"/sys/class/nvme/{controller.name}/subsysnqn") or "TARGET_NQN"),
                )


def controller_state(case: Case) -> Findings:
    for disk in case.disks:
        if disk.controllers and not any(controller.live for controller in disk.controllers):
            states = listed(f"{controller.name} is {controller.state}" for controller in disk.controllers)
            fix = "Restore a path to it. To list them:\n  nvme list-subsys"
            yield undecided("controller-down", f"No controller of {disk.name} is live: {states}.", fix)


def nfs_transport(case: Case) -> Findings:
    mount = case.storage.mount
    protocol = mount.option("proto") or ("tcp" if mount.option("rdma") is None else "rdma")
    if mount.fstype in ("nfs", "nfs4") and not protocol.startswith("rdma"):
        point = quote(mount.point)
        options = quote(f"vers={mount.option('vers') or 3},proto=rdma,port=20049")
        remount = f"sudo umount {point} && sudo mount -t nfs -o {options} {quote(mount.source)} {point}"
        evidence = f"{mount.point} is NFS over {protocol}; NFS is direct only over RDMA."
        yield blocker("nfs-transport", evidence, f"Enable RDMA on the server, then:\n  {remount}")


def cluster_transport(case: Case) -> Findings:
    mount, system = case.storage.mount, case.system
    if mount.fstype not in _RDMA_CLIENTS:
        return
    if mount.fstype == "lustre":
        if "@tcp" not in mount.source or "@o2ib" in mount.source:
            return
        # The source names only the management server's network, and on EFA the data takes another.
        finding = undecided if system.loaded("kefalnd") else blocker
        evidence = f"{mount.source} is Lustre over tcp; Lustre is direct only over RDMA."
        fix = "Give LNet an RDMA network, and mount by the servers' @o2ib addresses. To see its networks:"
        yield finding("lustre-transport", evidence, f"{fix}\n  sudo lnetctl net show")
    elif not system.root.names("/sys/class/infiniband"):
        evidence = f"{mount.fstype} is direct only over RDMA, and /sys/class/infiniband lists no adapter."
        yield blocker("no-rdma", evidence, "Fit an InfiniBand or RoCE adapter, and install DOCA or MLNX_OFED.")


def userspace_rdma(case: Case) -> Findings:
    """GPFS and Weka do their RDMA inside libcufile, which must be told the local addresses."""
    fstype, config = case.storage.mount.fstype, case.system.config
    if fstype not in ("gpfs", "wekafs"):
        return
    section = f"fs.{fstype.replace('wekafs', 'weka')}"
    keys = ("properties.rdma_dev_addr_list", f"{section}.rdma_dev_addr_list", f"{section}.mount_table")
    if not any(setting(config.settings, key) for key in keys):
        evidence = f"{config.path} names no RDMA address for {fstype}."
        yield undecided("rdma-addresses", evidence, f"List this host's RDMA addresses in {keys[0]}.")
    if not case.system.loaded("nvidia_peermem") and setting(config.settings, "properties.rdma_peer_type") != "dmabuf":
        evidence = "nvidia_peermem is not loaded, and properties.rdma_peer_type is not dmabuf."
        yield warning("rdma-peer-memory", evidence, "Set that key, or:\n  sudo modprobe nvidia_peermem")


def distance(case: Case) -> Findings:
    storage = case.storage
    if not case.host.gpus:
        return
    if storage.why_unknown:
        yield info("distance", f"No GPU is known to be nearest: {storage.why_unknown}. Reads are spread evenly.")
    elif tier(min(storage.distances.values())) == "other socket":
        evidence = f"Reads of {storage.drive} cross sockets to reach any GPU, so cuFile may stage them via another."
        yield warning("distance", evidence, "Keep each drive or array on one GPU's socket; `gdspipe topo` shows them.")


def direct_open(case: Case) -> Findings:
    if not case.sample:
        return
    try:
        os.close(os.open(case.sample, os.O_RDONLY | os.O_DIRECT))
    except OSError as error:
        if error.errno == errno.EINVAL:
            yield blocker("o-direct", f"{case.sample} cannot be opened with O_DIRECT.", _ELSEWHERE)
        else:
            evidence = f"{case.sample} cannot be opened: {error.strerror}."
            yield undecided("unreadable", evidence, "Run doctor as a user who may read the files.")


def inode_flags(case: Case) -> Findings:
    if not case.sample:
        return
    try:
        with open(case.sample, "rb") as file:
            (flags,) = struct.unpack_from("=I", fcntl.ioctl(file, _FS_IOC_GETFLAGS, bytes(8)))
    except OSError:  # a filesystem without flags
        return
    if names := [name for flag, name in _INODE_FLAGS.items() if flags & flag]:
        fix = "Copy the files to a folder without that attribute. If immutable or append-only:"
        fix += f"\n  sudo chattr -ia {quote(case.sample)}"
        yield blocker("inode-flags", f"{case.sample} is {' and '.join(names)}, so cuFile cannot read it directly.", fix)


CHECKS = [filesystem, ext4_journal_mode, block_device, device_mapper, raid_level, protection_information]
CHECKS += [fabrics_transport, controller_state, nfs_transport, cluster_transport, userspace_rdma]
CHECKS += [distance]
FILE_CHECKS = [direct_open, inode_flags]  # These open a file, so they need the host itself.
