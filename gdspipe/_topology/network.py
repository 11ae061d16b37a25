"""From an IP address to the NICs that carry its traffic, through routes, VLANs and bonds."""

import contextlib
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from gdspipe._topology.model import Nic
from gdspipe._topology.pci import read_place
from gdspipe._topology.sysroot import Sysroot

Address = IPv4Address | IPv6Address

_GATEWAY, _REJECT = 0x2, 0x200  # route flags


def parse_address(text: str | None) -> Address | None:
    try:
        return ip_address((text or "").strip("[]").partition("%")[0])
    except ValueError:
        return None


@dataclass(frozen=True)
class _Route:
    network: IPv4Network | IPv6Network
    interface: str
    metric: int
    flags: int


@dataclass(frozen=True)
class Network:
    carriers: dict[str, tuple[Nic, ...]]  # for every interface, the hardware under it
    routes: tuple[_Route, ...]
    owners: dict[Address, str]  # the interface of each local address, where that can be known

    @property
    def nics(self) -> tuple[Nic, ...]:
        return tuple(dict.fromkeys(nic for nics in self.carriers.values() for nic in nics))

    def carrying(
        self, remote: str | None, *, local: str | None = None, interface: str = "", numa_node: int | None = None
    ) -> tuple[Nic, ...]:
        """The NICs of a connection: its named interface, else its local address's, else the route's."""
        source, target = parse_address(local), parse_address(remote)
        if source in self.owners and not interface:
            interface = self.owners[source]
        if interface in self.carriers:
            return self.carriers[interface]
        names = self._routed(source, on_link=True) or self._routed(target, on_link=False)
        nics = tuple(dict.fromkeys(nic for name in names for nic in self.carriers.get(name, ())))
        if len(names) > 1:  # several rails on one subnet, which only the connection's own node tells apart
            return tuple(nic for nic in nics if nic.place.numa_node == numa_node) or nics
        return nics

    def _routed(self, address: Address | None, *, on_link: bool) -> list[str]:
        """The interfaces of the best routes to an address."""
        if address is None or address.is_loopback:
            return []
        ranked: dict[tuple[int, int], list[str]] = {}
        for route in self.routes:
            if address in route.network and not route.flags & (_REJECT | (_GATEWAY if on_link else 0)):
                # A metric chooses where packets go, but says nothing of which interface owns an address.
                rank = -route.network.prefixlen, 0 if on_link else route.metric
                ranked.setdefault(rank, []).append(route.interface)
        return ranked[min(ranked)] if ranked else []


def read_network(root: Sysroot) -> Network:
    carriers = {name: _hardware(root, name, ()) for name in root.names("/sys/class/net")}
    return Network(carriers, tuple(_read_routes(root)), _read_owners(root))


def _hardware(root: Sysroot, name: str, above: tuple[str, ...]) -> tuple[Nic, ...]:
    folder = f"/sys/class/net/{name}"
    lowers = [entry.removeprefix("lower_") for entry in root.names(folder) if entry.startswith("lower_")]
    if not lowers:
        place = read_place(root, folder)
        return (Nic(name, place, " ".join(root.names(f"{folder}/device/infiniband"))),) if place.known else ()
    if active := root.text(f"{folder}/bonding/active_slave"):
        lowers = [active]
    lowers = [lower for lower in lowers if root.text(f"/sys/class/net/{lower}/operstate") != "down"] or lowers
    return tuple(nic for lower in lowers if lower not in above for nic in _hardware(root, lower, (*above, name)))


def _read_routes(root: Sysroot) -> list[_Route]:
    routes = []
    for line in root.text("/proc/net/route").splitlines()[1:]:
        with contextlib.suppress(ValueError):
            name, target, _, flags, _, _, metric, mask = line.split()[:8]
            network = IPv4Network((bytes.fromhex(target)[::-1], int(mask, 16).bit_count()), strict=False)
            routes.append(_Route(network, name, int(metric), int(flags, 16)))
    for line in root.text("/proc/net/ipv6_route").splitlines():
        with contextlib.suppress(ValueError):
            target, length, _, _, _, metric, _, _, flags, name = line.split()
            network6 = IPv6Network((int(target, 16), int(length, 16)), strict=False)
            routes.append(_Route(network6, name, int(metric, 16), int(flags, 16)))
    return routes


def _read_owners(root: Sysroot) -> dict[Address, str]:
    """No file lists IPv4 addresses by interface, so a copied folder has only its routes to go by."""
    owners: dict[Address, str] = {}
    for line in root.text("/proc/net/if_inet6").splitlines():
        with contextlib.suppress(ValueError):
            packed, *_, name = line.split()
            owners[IPv6Address(int(packed, 16))] = name
    addresses = root.fact("ipv4_addresses", _ipv4_addresses, dict[str, str]())
    return owners | {IPv4Address(address): name for address, name in addresses.items()}


def _ipv4_addresses() -> dict[str, str]:
    import psutil

    with contextlib.suppress(OSError):
        entries = ((name, entry) for name, own in psutil.net_if_addrs().items() for entry in own)
        return {entry.address: name.partition(":")[0] for name, entry in entries if entry.family == socket.AF_INET}
    return {}
