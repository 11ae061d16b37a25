"""A SIMULATION of shard placement. It drives gdspipe's real policy, but reads nothing and measures no hardware.

    python benchmarks/placement.py [--sysroot DIR...]

It simulates each captured host, then 128 invented hosts: two sockets, four PCIe switches, and on each switch two
GPUs and two drives. The model's assumptions:

- A GPU has 4 independent lanes of 5 GB/s. Shards hold 128 to 256 MiB, and their times vary by another 10%.
- A shard takes 1.0, 1.1, 1.2 or --far-cost times as long from the same switch, root complex, NUMA node or neither.
- Drives and links never saturate, and dispatch takes no time. Data is local to its host, with no replicas.
- Round-robin deals a host's shards to its GPUs in turn, before the job starts.
- The ideal time is a lower bound, with shards infinitely divisible and every GPU busy to the end.

Layouts:

  even        Each GPU's share of the data is on the drives that are nearest to it, if it has any.
  per drive   Every drive holds as much as any other, whichever GPUs are near it.
  one socket  All data is on the drives of one socket.
  slow GPU    As even, but one GPU of the cluster takes five times as long.
"""

import argparse
import heapq
import itertools
import random
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from gdspipe._placement import Assignment, Placer, Reader, Route
from gdspipe._topology import Sysroot, read_host, tier

LANES = 4
LANE_BYTES_PER_SECOND = 5e9
SLOWDOWN = 5.0
LAYOUTS = ("even", "per drive", "one socket", "slow GPU")


@dataclass(frozen=True)
class Machine:
    name: str
    sockets: dict[str, int | None]  # By GPU.
    routes: tuple[Route, ...]


@dataclass(frozen=True)
class Shard:
    route: Route
    size: int
    seconds: float  # On one lane, at no distance.


@dataclass(frozen=True)
class Job:
    readers: list[Reader]
    shards: list[Shard]
    slow: Reader | None
    costs: dict[str, float]

    def slowness(self, reader: Reader, route: Route) -> float:
        return self.costs[tier(dict(route.distances)[reader.gpu])] * (SLOWDOWN if reader == self.slow else 1)


@dataclass(frozen=True)
class Outcome:
    seconds: float
    nearest_bytes: int
    policy_seconds: float = 0.0


def captured(sysroot: Path) -> Machine:
    """A host with those of its drives whose distances are known, less the system's."""
    host = read_host(Sysroot(sysroot))
    drives = {storage.drive: storage for storage in map(host.locate, host.mounts) if storage.distances}
    if len(drives) > 1:
        drives.pop(host.locate("/").drive, None)
    if not drives:
        raise SystemExit(f"{sysroot} shows no drive at a known distance from a GPU.")
    routes = tuple(Route(host.name, name, tuple(storage.distances.items())) for name, storage in drives.items())
    return Machine(sysroot.name, {gpu.pci: gpu.numa_node for gpu in host.gpus}, routes)


def invented(name: str) -> Machine:
    def distance(drive: int, gpu: int) -> float:
        return 2.0 if drive // 2 == gpu // 2 else 30.0 if drive // 4 == gpu // 4 else 51.0

    routes = (
        Route(name, f"nvme{drive}", tuple((f"gpu{gpu}", distance(drive, gpu)) for gpu in range(8)))
        for drive in range(8)
    )
    return Machine(name, {f"gpu{gpu}": gpu // 4 for gpu in range(8)}, tuple(routes))


def nearest_gpus(route: Route) -> list[str]:
    least = min(distance for _, distance in route.distances)
    return [gpu for gpu, distance in route.distances if distance == least]


def weights(machine: Machine, layout: str) -> list[float]:
    """How much of the host's data each drive holds."""
    near = [nearest_gpus(route) for route in machine.routes]
    if layout == "per drive":
        return [1.0] * len(near)
    shares = [sum(1 / sum(gpu in others for others in near) for gpu in gpus) for gpus in near]
    if layout == "one socket":
        sockets = [{machine.sockets[gpu] for gpu in gpus} for gpus in near]
        home = min(sockets, key=len)
        return [share * (socket == home) for share, socket in zip(shares, sockets, strict=True)]
    return shares


def make_job(machines: list[Machine], layout: str, shards_per_gpu: int, far_cost: float) -> Job:
    rng = random.Random(0)
    readers, shards = [], []
    for machine in machines:
        host = machine.routes[0].host
        readers += [Reader(f"{host}/{gpu}", host, gpu, LANES) for gpu in machine.sockets]
        shares = weights(machine, layout)
        for route, share in zip(machine.routes, shares, strict=True):
            for _ in range(round(shards_per_gpu * len(machine.sockets) * share / sum(shares))):
                size = rng.randint(128 << 20, 256 << 20)
                shards.append(Shard(route, size, size / LANE_BYTES_PER_SECOND * rng.uniform(0.9, 1.1)))
    costs = {"switch": 1.0, "root complex": 1.1, "numa node": 1.2, "unknown": 1.2, "other socket": far_cost}
    return Job(readers, shards, readers[0] if layout == "slow GPU" else None, costs)


def by_host(job: Job) -> list[tuple[list[Reader], list[Shard]]]:
    hosts = defaultdict(lambda: ([], []))
    for reader in job.readers:
        hosts[reader.host][0].append(reader)
    for shard in job.shards:
        hosts[shard.route.host][1].append(shard)
    return list(hosts.values())


def ideal_seconds(job: Job) -> float:
    """Price a GPU's time by its best speed. No schedule buys a shard for less than its cheapest GPU asks."""
    seconds = []
    for readers, shards in by_host(job):
        routes = {shard.route for shard in shards}
        price = {reader: 1 / min(job.slowness(reader, route) for route in routes) for reader in readers}
        cheapest = {route: min(price[reader] * job.slowness(reader, route) for reader in readers) for route in routes}
        seconds.append(sum(shard.seconds * cheapest[shard.route] for shard in shards) / (LANES * sum(price.values())))
    return max(seconds)


def round_robin(job: Job) -> Outcome:
    end, nearest = 0.0, 0
    for readers, shards in by_host(job):
        lanes = [[0.0] * LANES for _ in readers]
        for shard, (reader, free_at) in zip(shards, itertools.cycle(zip(readers, lanes, strict=True))):
            heapq.heapreplace(free_at, free_at[0] + shard.seconds * job.slowness(reader, shard.route))
            nearest += shard.size * (reader.gpu in nearest_gpus(shard.route))
        end = max(end, *map(max, lanes))
    return Outcome(end, nearest)


def placed(job: Job, affinity: str) -> Outcome:
    """Call the policy as the dispatcher does, at worst: once after every single shard."""
    began = time.process_time()
    placer = Placer(affinity)
    placer.set_readers(job.readers)
    for number, shard in enumerate(job.shards):
        placer.add(number, shard.size, (shard.route,))
    running: list[tuple[float, int, float, Assignment]] = []
    now, nearest = 0.0, 0
    while len(placer) or running:
        for made in placer.assign():
            shard = job.shards[made.shard]
            seconds = shard.seconds * job.slowness(made.reader, made.route)
            heapq.heappush(running, (now + seconds, made.shard, seconds, made))
            nearest += shard.size * (made.reader.gpu in nearest_gpus(made.route))
        now, _, seconds, ended = heapq.heappop(running)
        placer.release(ended, seconds)
    return Outcome(now, nearest, time.process_time() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sysroot", type=Path, nargs="+", default=[], metavar="DIR", help="captured hosts")
    parser.add_argument("--hosts", type=int, default=128, help="size of the invented cluster")
    parser.add_argument("--shards-per-gpu", type=int, default=100)
    parser.add_argument("--far-cost", type=float, default=1.6, help="time of a shard from the other socket")
    options = parser.parse_args()
    clusters = {machine.name: [machine] for machine in map(captured, options.sysroot)}
    clusters[f"{options.hosts} hosts"] = [invented(f"node{number}") for number in range(options.hosts)]

    print("SIMULATION (see --help). Each cell: time / ideal time, and share of bytes read at the nearest distance.")
    policies = ("round-robin", "off", "strict", "balanced")
    print(f"{'cluster':<14}{'GPUs':>5}{'with a drive':>14}  {'layout':<11}" + "".join(f"{one:>14}" for one in policies))
    for name, machines in clusters.items():
        served = sum(len({gpu for route in machine.routes for gpu in nearest_gpus(route)}) for machine in machines)
        for layout in LAYOUTS:
            job = make_job(machines, layout, options.shards_per_gpu, options.far_cost)
            ideal, total = ideal_seconds(job), sum(shard.size for shard in job.shards)
            outcomes = [round_robin(job), *(placed(job, affinity) for affinity in policies[1:])]
            cells = "".join(f"{one.seconds / ideal:>7.3f}{one.nearest_bytes / total:>7.1%}" for one in outcomes)
            print(f"{name:<14}{len(job.readers):>5}{served:>14}  {layout:<11}{cells}", flush=True)
    cost = outcomes[-1].policy_seconds / len(job.shards) * 1e6
    print(f"Measured: the last run took {cost:.0f} microseconds of CPU a shard, over {len(job.shards):,} shards.")


if __name__ == "__main__":
    main()
