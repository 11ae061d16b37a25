"""The parts of a host, as plain values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """Where a device is plugged in. Either half may be unknown."""

    chain: tuple[str, ...] = ()  # the root bus ("pci0000:16"), each bridge, then the device's own address
    numa_node: int | None = None

    @property
    def known(self) -> bool:
        return bool(self.chain) or self.numa_node is not None


@dataclass(frozen=True)
class Gpu:
    pci: str  # "0000:17:00.0"
    uuid: str  # "GPU-...", or empty when the driver does not say
    model: str
    place: Place
    cpus: frozenset[int]  # the cores of its NUMA node; empty when that is unknown

    @property
    def numa_node(self) -> int | None:
        return self.place.numa_node


@dataclass(frozen=True)
class Nic:
    """A network interface that is hardware, not a bond, VLAN or bridge."""

    name: str
    place: Place
    rdma: str = ""  # its RDMA device, such as mlx5_0


@dataclass(frozen=True)
class Controller:
    """An NVMe controller: one way to a namespace."""

    name: str
    transport: str  # pcie, rdma, tcp, fc or loop
    state: str
    address: str
    places: tuple[Place, ...]  # its PCI function, or the adapters that carry it
    nics: tuple[str, ...] = ()

    @property
    def live(self) -> bool:
        return self.state in ("live", "")


@dataclass(frozen=True)
class Disk:
    """A block device, with what it is built on."""

    name: str
    kind: str  # nvme, partition, md, dm or other
    members: tuple["Disk", ...] = ()  # a partition's disk, or a volume's working members
    controllers: tuple[Controller, ...] = ()  # those that reads of a namespace go through
    place: Place = Place()
    level: str = ""  # of md, such as raid0; of dm, the owner: LVM, CRYPT, mpath
    alias: str = ""  # the name in /dev/mapper
    identity: str = ""  # the same on every host that sees the device
    policy: str = ""  # how a native multipath head chooses among its paths; empty for any other disk
    protected: bool = False  # formatted with protection information

    @property
    def label(self) -> str:
        """What a report calls the drive: partitions of one disk share its bandwidth, so they share its name."""
        return self.members[0].label if self.kind == "partition" and self.members else self.alias or self.name

    def stack(self) -> list["Disk"]:
        """This device and everything under it, each once."""
        return list(dict.fromkeys([self, *(lower for member in self.members for lower in member.stack())]))


@dataclass(frozen=True)
class Mount:
    """One line of mountinfo."""

    point: str
    fstype: str
    source: str
    options: tuple[str, ...] = ()  # the mount's own, then the filesystem's
    root: str = "/"  # the folder of the filesystem that shows at `point`
    device: str = ""  # "major:minor"

    def option(self, name: str) -> str | None:
        """The value of `name=value`, empty for a bare flag, or None."""
        pairs = (option.partition("=") for option in self.options)
        return next((value for key, _, value in pairs if key == name), None)
