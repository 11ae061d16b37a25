"""NUMA nodes, the PCI tree and the GPUs in it."""

import contextlib
import re

from gdspipe._topology.model import Gpu, Place
from gdspipe._topology.sysroot import Sysroot

_ROOT_BUS = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}")
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_UUID = re.compile(r"GPU-[0-9a-f-]{36}")
_NODES = "/sys/devices/system/node"
_NVIDIA = 0x10DE
_DISPLAY_CLASS = 0x03


def read_nodes(root: Sysroot) -> dict[int, frozenset[int]]:
    """The cores of each NUMA node."""
    nodes = {}
    for name in root.names(_NODES):
        if match := re.fullmatch(r"node([0-9]+)", name):
            spans = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", root.text(f"{_NODES}/{name}/cpulist"))
            ranges = (range(int(low), int(high or low) + 1) for low, high in spans)
            nodes[int(match[1])] = frozenset(cpu for cpus in ranges for cpu in cpus)
    return nodes


def read_node_distances(root: Sysroot, nodes: list[int]) -> dict[tuple[int, int], int]:
    """The firmware's distances, which tell a node of the same socket from one of another."""
    rows = {node: re.findall("[0-9]+", root.text(f"{_NODES}/node{node}/distance")) for node in nodes}
    return {(node, other): int(far) for node in nodes for other, far in zip(nodes, rows[node], strict=False)}


def read_numa_node(root: Sysroot, folder: str) -> int | None:
    node = root.number(f"{folder}/numa_node")
    return node if node is not None and node >= 0 else None


def read_place(root: Sysroot, device: str) -> Place:
    """Where any sysfs device is, from the PCI functions above it."""
    parts = root.resolve(device).split("/")
    functions = [index for index, part in enumerate(parts) if PCI_ADDRESS.fullmatch(part)]
    bus = next((part for part in parts if _ROOT_BUS.fullmatch(part)), None)  # the first: Intel VMD nests another
    if not functions:
        return Place()
    nodes = (read_numa_node(root, "/".join(parts[: index + 1])) for index in reversed(functions))
    chain = (bus, *(parts[index] for index in functions)) if bus else ()
    return Place(chain, next((node for node in nodes if node is not None), None))


def read_gpus(root: Sysroot, nodes: dict[int, frozenset[int]]) -> tuple[Gpu, ...]:
    """The GPUs that the driver lists, which in a container are only those it was given; else those on the bus."""
    found = _from_driver(root)
    if root.exists("/dev/nvidiactl") and not (found and all(uuid for uuid, _ in found.values())):
        found = root.fact("nvml_gpus", _from_nvml, {}) or found
    gpus = []
    for pci, (uuid, model) in sorted((found or _from_bus(root)).items()):
        folder = f"/sys/bus/pci/devices/{pci}"
        place = read_place(root, folder)
        cpus = frozenset() if place.numa_node is None else nodes.get(place.numa_node, frozenset())
        gpus.append(Gpu(pci, uuid, model, place, cpus))
    return tuple(gpus)


def _from_driver(root: Sysroot) -> dict[str, tuple[str, str]]:
    found = {}
    for name in root.names("/proc/driver/nvidia/gpus"):
        lines = root.text(f"/proc/driver/nvidia/gpus/{name}/information").splitlines()
        facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if PCI_ADDRESS.fullmatch(name.lower()) and facts.get("GPU Excluded") != "Yes":
            uuid = facts.get("GPU UUID", "")  # question marks until the GPU is first used
            found[name.lower()] = (uuid if _UUID.fullmatch(uuid) else "", facts.get("Model", "NVIDIA GPU"))
    return found


def _from_nvml() -> dict[str, tuple[str, str]]:
    """Sandboxes hide /proc/driver but still answer NVML."""
    import pynvml

    found = {}
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                bus = pynvml.nvmlDeviceGetPciInfo(handle)
                pci = f"{bus.domain:04x}:{bus.bus:02x}:{bus.device:02x}.0"
                found[pci] = (pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))
        finally:
            pynvml.nvmlShutdown()
    return found


def _from_bus(root: Sysroot) -> dict[str, tuple[str, str]]:
    found = {}
    for name in root.names("/sys/bus/pci/devices"):
        folder = f"/sys/bus/pci/devices/{name}"
        if root.number(f"{folder}/vendor") != _NVIDIA or (root.number(f"{folder}/class") or 0) >> 16 != _DISPLAY_CLASS:
            continue
        if not root.resolve(f"{folder}/driver").endswith("/vfio-pci"):  # that one belongs to a guest
            found[name] = ("", "NVIDIA GPU")
    return found
