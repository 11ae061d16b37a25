"""How far a GPU is from a device. Only the order of the numbers means anything."""

import math
from collections.abc import Iterable, Mapping

from gdspipe._topology.model import Disk, Place

_SWITCH = 10.0  # at most: within a switch the distance is the number of bridges crossed
_ROOT_COMPLEX = 20.0
_NUMA_NODE = 30.0  # another node adds the firmware's distance between the two, which is above 10
_UNPLACED = 40.0001  # between this node and another, and no mean of whole steps
_USUAL_REMOTE = 21

NodeDistances = Mapping[tuple[int, int], int]


def tier(distance: float | None) -> str:
    """The name of a distance. A mean over members takes the name of the next step out."""
    if distance is None or math.isclose(distance, _UNPLACED):
        return "unknown"
    steps = ((_SWITCH, "switch"), (_ROOT_COMPLEX, "root complex"), (_NUMA_NODE, "numa node"))
    return next((name for most, name in steps if distance <= most), "other socket")


def between(gpu: Place, device: Place, nodes: NodeDistances) -> float:
    # NUMA comes first because some hypervisors show both sockets' devices on one root bus.
    if gpu.numa_node is not None and device.numa_node is not None and gpu.numa_node != device.numa_node:
        return _NUMA_NODE + max(11, nodes.get((gpu.numa_node, device.numa_node), _USUAL_REMOTE))
    ours, theirs = gpu.chain[:-1], device.chain[:-1]
    shared = sum(one == other for one, other in zip(ours, theirs, strict=False))
    if shared > 1:
        return min(_SWITCH, len(ours) + len(theirs) - 2 * shared)
    if shared:
        return _ROOT_COMPLEX
    return _UNPLACED if gpu.numa_node is None or device.numa_node is None else _NUMA_NODE


def mean(distances: Iterable[float | None]) -> float | None:
    """The mean of those that are known, rounded so that equal mixes tie."""
    known = [distance for distance in distances if distance is not None]
    return round(math.fsum(known) / len(known), 6) if known else None


def to_places(gpu: Place, places: Iterable[Place], nodes: NodeDistances) -> float | None:
    return mean(between(gpu, place, nodes) for place in places if place.known)


def to_disk(gpu: Place, disk: Disk, nodes: NodeDistances) -> float | None:
    """A volume is as near as its members on average, and a namespace as near as the paths its reads take."""
    if disk.members:
        return mean(to_disk(gpu, member, nodes) for member in disk.members)
    if not disk.controllers:
        return to_places(gpu, [disk.place], nodes)
    paths = [to_places(gpu, controller.places, nodes) for controller in disk.controllers]
    if disk.policy == "numa":  # the kernel takes the path nearest the reading thread, which is pinned beside its GPU
        return min((path for path in paths if path is not None), default=None)
    return mean(paths)
