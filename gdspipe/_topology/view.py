"""A host as a tree in the terminal, and as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from gdspipe._messages import counted, listed, printable
from gdspipe._model import JsonObject
from gdspipe._topology.distance import tier
from gdspipe._topology.host import Host, Storage
from gdspipe._topology.model import Place

Leaf = tuple[Place, Tree]


def _label(kind: str, style: str, name: str, *notes: str) -> Tree:
    detail = "".join(f"  {note}" for note in notes if note)
    return Tree(Text.assemble((f"{kind} ", style), (printable(name), "bold"), printable(detail)))


def _spans(cpus: Iterable[int]) -> str:
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _leaves(host: Host) -> Iterator[Leaf]:
    """Every GPU, drive and NIC. What is reached over a network hangs from the NIC that carries it."""
    uses: dict[str, list[str]] = defaultdict(list)  # by controller or plain disk
    plain, carried = {}, defaultdict(list)
    for point in host.mounts:
        storage = host.locate(point)
        for nic in storage.nics:
            carried[nic.name].append(_label(storage.mount.fstype, "magenta", storage.drive, point))
        for disk in storage.disk.stack() if storage.disk else ():
            for user in [controller.name for controller in disk.controllers] or [disk.name]:
                uses[user].append(point if storage.drive == disk.name else f"{point} ({storage.drive})")
            if disk.kind == "other" and disk.place.known:
                plain[disk.name] = disk.place
    for gpu in host.gpus:
        yield gpu.place, _label("GPU", "green", gpu.pci, gpu.model)
    for name, place in plain.items():
        yield place, _label("disk", "cyan", name, listed(uses[name], 3))
    for controller in host.controllers:
        local = controller.transport == "pcie"
        notes = (controller.address if local else controller.transport, "" if controller.live else controller.state)
        kind = "NVMe" if local else "NVMe-oF"
        label = _label(kind, "cyan", controller.name, *notes, listed(uses[controller.name], 3))
        for name in controller.nics:
            carried[name].append(label)
        if not controller.nics:
            yield controller.places[0], label
    for nic in host.network.nics:
        label = _label("NIC", "magenta", nic.name, *nic.place.chain[-1:], nic.rdma)
        label.children += carried[nic.name]
        yield nic.place, label


def _grow(tree: Tree, leaves: list[Leaf], depth: int) -> None:
    """Add the leaves by their bridge at `depth`, showing only the switches at which their ways part."""
    for hop, group in groupby(leaves, lambda leaf: leaf[0].chain[:-1][depth : depth + 1]):
        below = list(group)
        if not hop or len(below) == 1:
            tree.children += [label for _, label in below]
            continue
        parting = len({place.chain[:-1][depth + 1 : depth + 2] for place, _ in below}) > 1
        _grow(tree.add(Text(f"switch {hop[0]}", "blue")) if parting else tree, below, depth + 1)


def host_tree(host: Host) -> Tree:
    tree = Tree(Text.assemble((printable(host.name), "bold"), f"  {counted(len(host.gpus), 'GPU')}"), guide_style="dim")
    leaves = sorted(_leaves(host), key=lambda leaf: leaf[0].chain)
    known = sorted({place.numa_node for place, _ in leaves if place.numa_node is not None})
    for node in [*known, None]:
        if not (here := [leaf for leaf in leaves if leaf[0].numa_node == node]):
            continue
        cores = "" if node is None else _spans(host.nodes.get(node, ()))
        title = "NUMA node unknown" if node is None else f"NUMA node {node}"
        branch = tree.add(Text.assemble((title, "bold yellow"), cores and f"  CPUs {cores}"))
        for bus, group in groupby(here, lambda leaf: leaf[0].chain[:1]):
            _grow(branch.add(Text(f"root complex {bus[0]}", "dim")) if bus else branch, list(group), 1)
    return tree


def paths_table(located: Iterable[tuple[str, Storage]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("Path", "Storage", "Nearest GPUs", "Distance"):
        table.add_column(heading, overflow="fold")
    for path, storage in located:
        if storage.why_unknown:
            nearest = "any: spread evenly" if storage.nearest_gpus else "none"
            distance = f"unknown: {storage.why_unknown}"
        else:
            nearest, distance = "\n".join(storage.nearest_gpus), tier(min(storage.distances.values()))
        cells = (path, storage.description, nearest, distance)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table


def host_json(host: Host) -> JsonObject:
    def device(name: str, place: Place) -> JsonObject:
        return {"name": name, "pci": place.chain[-1] if place.chain else None, "numa_node": place.numa_node}

    return {
        "name": host.name,
        "gpus": [{"pci": g.pci, "uuid": g.uuid or None, "model": g.model, "numa_node": g.numa_node} for g in host.gpus],
        "nvme": [device(c.name, c.places[0]) | {"transport": c.transport} for c in host.controllers],
        "nics": [device(nic.name, nic.place) for nic in host.network.nics],
    }


def path_json(path: str, storage: Storage) -> JsonObject:
    return {
        "path": path,
        "nearest_gpus": list(storage.nearest_gpus),
        "drive": storage.drive,
        "distance": tier(min(storage.distances.values(), default=None)),
        "why_unknown": storage.why_unknown,
    }
