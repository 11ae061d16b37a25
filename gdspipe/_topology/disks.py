"""Block devices: partitions, md and dm volumes, NVMe namespaces and their controllers."""

import posixpath
import re
from dataclasses import replace

from gdspipe._topology.model import Controller, Disk, Mount, Place
from gdspipe._topology.network import Network
from gdspipe._topology.pci import read_numa_node, read_place
from gdspipe._topology.sysroot import Sysroot

_NAMESPACE = re.compile(r"nvme[0-9]+n[0-9]+")
_HIDDEN_PATH = re.compile(r"(nvme[0-9]+)c[0-9]+(n[0-9]+)")
_BLOCK = "/sys/class/block"
_DEEPEST_STACK = 16  # only a damaged capture has more layers, in a circle


class Disks:
    """Finds the disk under each mount, reading every device once."""

    def __init__(self, root: Sysroot, network: Network) -> None:
        self._root = root
        self._known: dict[str, Disk] = {}
        self.controllers = {name: _read_controller(root, name, network) for name in root.names("/sys/class/nvme")}

    def under(self, mount: Mount) -> Disk | None:
        root = self._root
        if mount.device and root.exists(numbered := f"/sys/dev/block/{mount.device}"):
            return self._disk(root.resolve(numbered))
        if not mount.source.startswith("/dev/"):
            return None
        # btrfs and FUSE give their mounts a number of their own, so only the source names the device.
        name = posixpath.basename(root.resolve(mount.source))
        if mount.source.startswith("/dev/mapper/"):
            name = next((dm for dm in root.names(_BLOCK) if root.read(f"{_BLOCK}/{dm}/dm/name") == name), name)
        if not root.exists(f"{_BLOCK}/{name}"):
            return None
        pools = (root.names(f"/sys/fs/btrfs/{pool}/devices") for pool in root.names("/sys/fs/btrfs"))
        names = next((pool for pool in pools if name in pool), [name])
        disks = tuple(self._disk(root.resolve(f"{_BLOCK}/{member}")) for member in names)
        return disks[0] if len(disks) == 1 else Disk(name, "other", members=disks)

    def _disk(self, folder: str, depth: int = 0) -> Disk:
        if folder not in self._known:
            too_deep = depth > _DEEPEST_STACK
            self._known[folder] = Disk(posixpath.basename(folder), "other") if too_deep else self._read(folder, depth)
        return self._known[folder]

    def _read(self, folder: str, depth: int) -> Disk:
        root = self._root
        parent, name = posixpath.split(folder)
        if number := root.text(f"{folder}/partition"):
            whole = self._disk(parent, depth + 1)
            return Disk(name, "partition", (whole,), identity=whole.identity and f"{whole.identity}-part{number}")
        members = tuple(
            self._disk(root.resolve(f"{folder}/slaves/{member}"), depth + 1)
            for member in root.names(f"{folder}/slaves")
            if not re.search("spare|faulty|journal", root.text(f"{folder}/md/dev-{member}/state"))
        )
        if root.exists(f"{folder}/dm"):
            uuid = root.text(f"{folder}/dm/uuid")
            alias = root.text(f"{folder}/dm/name")
            return Disk(name, "dm", members, level=uuid.partition("-")[0], alias=alias, identity=uuid)
        if root.exists(f"{folder}/md"):
            return Disk(name, "md", members, level=root.text(f"{folder}/md/level"))
        disk = Disk(
            name,
            "other",
            members,
            place=read_place(root, folder),
            identity=root.text(f"{folder}/wwid") or root.text(f"{folder}/device/wwid"),
            protected=bool(root.number(f"{folder}/integrity/device_is_integrity_capable")),
        )
        if not _NAMESPACE.fullmatch(name):
            return disk
        if controller := self.controllers.get(posixpath.basename(parent)):
            return replace(disk, kind="nvme", controllers=(controller,))
        if "nvme-subsys" not in parent:
            return replace(disk, kind="nvme")
        policy = root.text(f"{parent}/iopolicy") or "numa"
        return replace(disk, kind="nvme", controllers=self._paths(parent, name), policy=policy)

    def _paths(self, subsystem: str, head: str) -> tuple[Controller, ...]:
        """The controllers that reads of a multipath head take: the live ones, and of those the optimized.

        Every kernel keeps a hidden nvmeXcYnZ inside each controller that reaches nvmeXnZ; few link it from the head.
        """
        root = self._root
        siblings = [self.controllers[name] for name in root.names(subsystem) if name in self.controllers]
        access = {
            controller: root.text(f"{subsystem}/{controller.name}/{entry}/ana_state") or "optimized"
            for controller in siblings
            for entry in root.names(f"{subsystem}/{controller.name}")
            if (path := _HIDDEN_PATH.fullmatch(entry)) and path[1] + path[2] == head
        } or dict.fromkeys(siblings, "optimized")
        for wanted in ("optimized", "non-optimized"):
            if usable := tuple(each for each, state in access.items() if each.live and state == wanted):
                return usable
        return tuple(access)


def _read_controller(root: Sysroot, name: str, network: Network) -> Controller:
    folder = f"/sys/class/nvme/{name}"
    transport, address = root.text(f"{folder}/transport") or "pcie", root.text(f"{folder}/address")
    fields = {key.strip(): value.strip() for key, _, value in (field.partition("=") for field in address.split(","))}
    node = read_numa_node(root, folder)
    places, nics = [read_place(root, folder)], []
    if transport in ("rdma", "tcp"):
        local = fields.get("host_traddr") or fields.get("src_addr")
        interface = fields.get("host_iface", "")
        found = network.carrying(fields.get("traddr"), local=local, interface=interface, numa_node=node)
        places, nics = [nic.place for nic in found], [nic.name for nic in found]
    elif transport == "fc":
        ports = (f"/sys/class/fc_host/{port}" for port in root.names("/sys/class/fc_host"))
        ours = fields.get("host_traddr", "").partition("pn-")[2]
        places = [read_place(root, port) for port in ports if root.read(f"{port}/port_name") == ours]
    known = tuple(place for place in places if place.known) or (Place(numa_node=node),)
    return Controller(name, transport, root.text(f"{folder}/state"), address, known, tuple(nics))
