"""A host, and the storage under each of its paths."""

import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gdspipe._topology.disks import Disks
from gdspipe._topology.distance import NodeDistances, tier, to_disk, to_places
from gdspipe._topology.model import Controller, Disk, Gpu, Mount, Nic
from gdspipe._topology.mounts import ancestors, is_remote, server_address, shared_id, visible_mounts
from gdspipe._topology.network import Network, read_network
from gdspipe._topology.pci import read_gpus, read_node_distances, read_nodes
from gdspipe._topology.sysroot import Sysroot

_NO_MOUNT = Mount("", "unknown", "unknown")


@dataclass(frozen=True)
class Storage:
    """What holds the files of one mount."""

    mount: Mount
    drive: str  # "nvme0n1", "md0", "server:/export", "tmpfs"
    disk: Disk | None
    nics: tuple[Nic, ...]  # those that carry a network filesystem
    shared_id: str | None  # equal on two hosts only when they see the same files here
    distances: Mapping[str, float] = field(hash=False)  # by GPU address, lower is nearer; every GPU, or empty
    nearest_gpus: tuple[str, ...]  # every GPU tied for nearest, which is all of them when distances are unknown
    why_unknown: str | None

    @property
    def description(self) -> str:
        return self.drive if self.drive == self.mount.fstype else f"{self.mount.fstype} on {self.drive}"


@dataclass(frozen=True)
class Host:
    name: str
    gpus: tuple[Gpu, ...]
    nodes: Mapping[int, frozenset[int]] = field(hash=False)  # the cores of each NUMA node
    node_distances: NodeDistances = field(hash=False)
    controllers: tuple[Controller, ...]
    network: Network = field(hash=False)
    mounts: Mapping[str, Mount] = field(hash=False)  # by mount point, without those that are covered
    disks: Mapping[str, Disk] = field(hash=False)  # by mount point
    _located: dict[str, Storage] = field(default_factory=dict, init=False, repr=False, compare=False)

    def locate(self, path: str) -> Storage:
        """The storage under an absolute path whose links are already resolved."""
        point = next((above for above in ancestors(path) if above in self.mounts), "")
        if point not in self._located:
            self._located[point] = self._storage(self.mounts.get(point, _NO_MOUNT))
        return self._located[point]

    def cores_for(self, pci: str) -> int | None:
        """A GPU's share of the cores of its NUMA node, or of the host if that is unknown."""
        near = next((gpu.cpus for gpu in self.gpus if gpu.pci == pci), frozenset())
        cores, sharers = near or frozenset().union(*self.nodes.values()), [gpu.cpus for gpu in self.gpus].count(near)
        return len(cores) // max(1, sharers) or None

    @property
    def data_drives(self) -> int:
        """How many NVMe drives or arrays are mounted, beside the system's own."""
        labels = {disk.label for disk in self.disks.values() if any(each.kind == "nvme" for each in disk.stack())}
        return len(labels - {self.locate("/").drive})

    def _storage(self, mount: Mount) -> Storage:
        disk, remote = self.disks.get(mount.point), is_remote(mount)
        nics = self.network.carrying(server_address(mount)) if remote else ()
        drive = disk.label if disk else mount.source if remote or mount.fstype == "zfs" else mount.fstype
        distances = {}
        for gpu in self.gpus:
            if disk:
                distance = to_disk(gpu.place, disk, self.node_distances)
            else:
                distance = to_places(gpu.place, (nic.place for nic in nics), self.node_distances)
            if distance is not None:
                distances[gpu.pci] = distance
        if why_unknown := self._why_unknown(mount, drive, distances):
            distances = {}
        least = min(distances.values(), default=None)
        nearest = tuple(gpu.pci for gpu in self.gpus if distances.get(gpu.pci) == least)
        return Storage(mount, drive, disk, nics, shared_id(mount, disk), distances, nearest, why_unknown)

    def _why_unknown(self, mount: Mount, drive: str, distances: dict[str, float]) -> str | None:
        if not self.gpus:
            return "this host shows no NVIDIA GPU"
        if mount is _NO_MOUNT:
            return "/proc/self/mountinfo shows no mount for the path"
        if not distances:
            if mount.point in self.disks:
                return f"/sys does not show the hardware under {drive}"
            if is_remote(mount):
                return f"no NIC is known to carry {drive}"
            return f"/sys shows no drive under this {mount.fstype} mount"
        if all(tier(distance) == "unknown" for distance in distances.values()):
            return f"{drive} shares no root complex with a GPU, and NUMA nodes are not reported"
        # A real GPU is always behind a root port.
        flat = all(len(gpu.place.chain) <= 2 and gpu.numa_node is None for gpu in self.gpus)
        if flat and len(set(distances.values())) == 1:
            return "the PCI tree is flat, as in a virtual machine"
        return None


def read_host(root: Sysroot | None = None) -> Host:
    """Describe this host, or the one captured in `root`. What cannot be read is unknown, never an error.

    An automounted filesystem shows only once something has looked inside it.
    """
    root = root or Sysroot()
    name = root.fact("hostname", socket.gethostname, "")
    name = name or root.text("/proc/sys/kernel/hostname") or root.text("/etc/hostname") or root.name
    nodes, network = read_nodes(root), read_network(root)
    mounts = visible_mounts(root.text("/proc/self/mountinfo") or root.text("/proc/1/mountinfo"))
    disks = Disks(root, network)
    return Host(
        name=name,
        gpus=read_gpus(root, nodes),
        nodes=nodes,
        node_distances=read_node_distances(root, list(nodes)),
        controllers=tuple(disks.controllers.values()),
        network=network,
        mounts=mounts,
        disks={point: disk for point, mount in mounts.items() if (disk := disks.under(mount))},
    )


def mount_of(path: str) -> Mount:
    """The mount that holds a path on this host. Much quicker than `read_host`."""
    mounts = visible_mounts(Sysroot().text("/proc/self/mountinfo"))
    return next((mounts[above] for above in ancestors(os.path.realpath(path)) if above in mounts), _NO_MOUNT)


def survey(paths: Sequence[str], root: Sysroot) -> tuple[Host, dict[str, Storage]]:
    """The host, and the storage under each of a user's paths that it has. A capture is taken to have them all."""
    real = {path: root.real_path(path) for path in paths}
    host = read_host(root)
    return host, {path: host.locate(real[path]) for path in real if not root.live or root.exists(real[path])}
