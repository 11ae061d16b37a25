"""Builds the small part of /sys and /proc that a test is about."""

import json
import os
from ipaddress import IPv4Network

from gdspipe._cli import run
from gdspipe._topology import Sysroot, read_host

VIRTUAL = "sys/devices/virtual"


def gdspipe(capsys, *args):
    """Run a command in this process with --json; returns its status and its document, or its error."""
    status = run([*map(str, args), "--json"])
    out, err = capsys.readouterr()
    return status, err if "error" in (document := json.loads(out)) else document


class Machine:
    """Two sockets with a GPU behind a switch on each, sound drivers, and nothing mounted but a tmpfs root."""

    NEAR = "10:01.0/11:00.0/12:01.0/14:00.0"  # a free slot beside the first GPU
    FAR = "90:01.0/91:00.0/92:01.0/94:00.0"  # and one beside the second
    GPUS = ("0000:13:00.0", "0000:93:00.0")

    def __init__(self, root, *, model="NVIDIA H100 PCIe", gpus=True):
        self.root, self.model, self.blocks, self.mounts, self.routes = root, model, {}, [], ["Iface\tDestination"]
        for node, (cpus, distances) in enumerate([("0-3,8", "10 21"), ("4-7", "21 10")]):
            self.write(f"sys/devices/system/node/node{node}", cpulist=cpus, distance=distances)
        if gpus:
            self.gpu("10:01.0/11:00.0/12:00.0/13:00.0")
            self.gpu("90:01.0/91:00.0/92:00.0/93:00.0")
        self.write("proc/sys/kernel", osrelease="6.8.0-1-generic", hostname="box")
        self.write("proc/driver/nvidia", version="NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.1.2 ")
        self.write("proc/driver/nvidia-fs", version="version: 2.25", modules="nvme: (null)\nwekafsio: 1", bridges="")
        self.write("run/udev/data")
        self.mount("/", "tmpfs", parent=0)

    def write(self, folder, **files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self.root / folder / name).write_text(f"{text}\n")
        return folder

    def link(self, path, target):
        link = self.root / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(self.root / target, link.parent))

    def pci(self, chain, node=None):
        """A device at the end of a chain of bridges. Buses from 80 up are on node 1 unless `node` says otherwise."""
        hops = [f"0000:{hop}" for hop in chain.split("/")]
        folder = "/".join([f"sys/devices/pci0000:{chain[:2]}", *hops])
        self.link(f"sys/bus/pci/devices/{hops[-1]}", folder)
        return self.write(folder, numa_node=int(chain >= "80") if node is None else node)

    def gpu(self, chain, node=None):
        pci = self.pci(chain, node).rpartition("/")[2]
        uuid = f"GPU-{pci[5:7] * 4}-0000-0000-0000-000000000000"
        self.write(f"proc/driver/nvidia/gpus/{pci}", information=f"Model: \t\t {self.model}\nGPU UUID: \t {uuid}")
        return pci

    def block(self, folder, **files):
        name, number = folder.rpartition("/")[2], f"259:{len(self.blocks)}"
        self.blocks[name] = self.write(folder, dev=number, **files), number
        self.link(f"sys/class/block/{name}", folder)
        self.link(f"sys/dev/block/{number}", folder)
        self.write("run/udev/data", **{f"b{number}": "V:1"})
        return name

    def controller(self, name, chain=None, node=None, **files):
        folder = f"{self.pci(chain, node)}/nvme/{name}" if chain else f"{VIRTUAL}/nvme-fabrics/ctl/{name}"
        self.link(f"sys/class/nvme/{name}", folder)
        return self.write(folder, **{"transport": "pcie", "state": "live"} | files)

    def nvme(self, name, chain=None, node=None, **files):
        return self.block(f"{self.controller(name, chain, node, **files)}/{name}n1")

    def head(self, index, paths, policy="numa"):
        """A multipath namespace; `paths` gives the ANA state for each controller's folder."""
        subsystem = self.write(f"{VIRTUAL}/nvme-subsystem/nvme-subsys{index}", iopolicy=policy)
        for folder, state in paths.items():
            name = folder.rpartition("/")[2]
            self.link(f"{subsystem}/{name}", folder)
            if state:
                self.write(f"{folder}/nvme{index}c{name[4:]}n1", ana_state=state)
        return self.block(f"{subsystem}/nvme{index}n1")

    def partition(self, disk):
        return self.block(f"{self.blocks[disk][0]}/{disk}p1", partition=1)

    def volume(self, name, members, **files):
        folder = f"{VIRTUAL}/block/{name}"
        self.write(f"{folder}/{name[:2]}", **files)
        for member in members:
            self.link(f"{folder}/slaves/{member}", self.blocks[member][0])
        return self.block(folder)

    def interface(self, name, chain=None, lowers=(), **files):
        folder = self.write(f"{self.pci(chain) if chain else VIRTUAL}/net/{name}", **files)
        self.link(f"sys/class/net/{name}", folder)
        for lower in lowers:
            self.link(f"{folder}/lower_{lower}", f"sys/class/net/{lower}")

    def route(self, subnet, interface, *, gateway=False, metric=0):
        network = IPv4Network(subnet)
        target, mask = (address.packed[::-1].hex() for address in (network[0], network.netmask))
        self.routes.append(f"{interface}\t{target}\t0\t{3 if gateway else 1:04}\t0\t0\t{metric}\t{mask}\t0\t0\t0")
        self.write("proc/net", route="\n".join(self.routes))

    def mount(self, point, fstype, source="none", options="rw", *, root="/", parent=1, numbered=True):
        """Returns the mount's number, for use as a later one's parent."""
        number = len(self.mounts) + 1
        device = self.blocks[source][1] if source in self.blocks and numbered else f"0:{number}"
        source = f"/dev/{source}" if source in self.blocks else source
        point = point.replace("\\", "\\134").replace(" ", "\\040")
        self.mounts.append(f"{number} {parent} {device} {root} {point} rw shared:1 - {fstype} {source} {options}")
        self.write("proc/self", mountinfo="\n".join(self.mounts))
        return number

    def locate(self, path):
        return read_host(Sysroot(self.root)).locate(path)

    def nearest(self, disk):
        self.mount(f"/{disk}", "xfs", disk)
        return self.locate(f"/{disk}/file").nearest_gpus
