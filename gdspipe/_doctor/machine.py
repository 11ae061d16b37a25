"""Checks of the GPUs, the PCI bus and the surroundings of the process."""

import re

from gdspipe._doctor.model import Case, Findings, blocker, info, known_blocker, undecided, warning
from gdspipe._doctor.routes import on_grace
from gdspipe._doctor.system import show_version
from gdspipe._messages import listed
from gdspipe._proof.causes import CAUSES
from gdspipe._topology.pci import PCI_ADDRESS

_CONSUMER = re.compile(r"GeForce|TITAN|\bCMP\b|Tegra|Orin|\bGB10\b", re.IGNORECASE)
_BEFORE_PASCAL = re.compile(r"\b(Tesla|Quadro|GRID) [CKM][0-9]")
_SMALL_BAR1 = 256 << 20

GPU_CLASS_FIX = "Use a data-centre or workstation GPU, Pascal or later. gdspipe still runs here, through host memory."
IOMMU_FIX = "If reads fail or are slow, add intel_iommu=off or amd_iommu=off to the kernel's command line and reboot."


def gpu_present(case: Case) -> Findings:
    if not case.host.gpus:
        evidence = "Neither the NVIDIA driver nor the PCI bus shows an NVIDIA GPU."
        yield blocker("no-gpu", evidence, "Run on a GPU host, or start the container with --gpus all.")
    elif not case.system.driver and not any(gpu.uuid for gpu in case.host.gpus):
        evidence = "There is an NVIDIA GPU, but its driver is not loaded."
        yield blocker("no-cuda-driver", evidence, "Install it:\n  sudo apt install nvidia-open && sudo modprobe nvidia")


def gpu_class(case: Case) -> Findings:
    unfit = [gpu for gpu in case.host.gpus if _CONSUMER.search(gpu.model) or _BEFORE_PASCAL.search(gpu.model)]
    if unfit:
        evidence = (
            f"No GPUDirect Storage on {listed(f'{gpu.model} ({gpu.pci})' for gpu in unfit)}: "
            "it needs a data-centre or workstation model of compute capability 6 or more."
        )
        yield (blocker if set(unfit) >= set(case.gpus) else warning)("gpu-class", evidence, GPU_CLASS_FIX)


def bar1(case: Case) -> Findings:
    for gpu in case.gpus:
        regions = case.system.root.text(f"/sys/bus/pci/devices/{gpu.pci}/resource")
        spans = re.findall(r"^0x([0-9a-f]+) 0x([0-9a-f]+)", regions, re.MULTILINE)
        if not spans:
            continue
        # The window on GPU memory is the largest region: region 1 on most boards, 2 where the first is 64-bit.
        size = max((int(end, 16) - int(start, 16) + 1 for start, end in spans[1:6]), default=0)
        if size < 64 << 20:
            yield known_blocker("bar1", f"The firmware gave {gpu.pci} no BAR1 window.")
        elif size <= _SMALL_BAR1:
            evidence = f"BAR1 of {gpu.pci} is only {size >> 20} MiB, which cuFile's bounce buffers can exhaust."
            yield warning("bar1", evidence, f"{CAUSES['bar1'].fix} Or lower properties.max_device_cache_size_kb.")


def iommu(case: Case) -> Findings:
    root = case.system.root
    if not (units := root.names("/sys/class/iommu")) or on_grace(case):
        return
    modes = {root.text(f"/sys/bus/pci/devices/{gpu.pci}/iommu_group/type") for gpu in case.gpus}
    if modes == {"identity"} or {"iommu=pt", "iommu.passthrough=1"} & set(root.text("/proc/cmdline").split()):
        evidence = f"The IOMMU is on ({listed(units, 2)}) in pass-through mode, which mostly works."
        yield info("iommu", evidence, IOMMU_FIX)
    else:
        evidence = f"The IOMMU is on ({listed(units, 2)}) and translating, which can slow or break direct reads."
        yield warning("iommu", evidence, IOMMU_FIX)


def acs_warning(text: str) -> Findings:
    """For a text that lists the bridges with ACS."""
    if bridges := list(dict.fromkeys(PCI_ADDRESS.findall(text))):
        yield warning(
            "acs",
            f"ACS is enabled on {listed(bridges)}, which sends peer traffic the slow way, through the CPU's root port.",
            "If no virtual machine relies on that isolation, turn it off in the firmware, or until the next boot:\n"
            f"  for bridge in {' '.join(bridges)}; do sudo setpci -s $bridge ECAP_ACS+6.w=0; done",
        )


def acs(case: Case) -> Findings:
    bridges = case.system.root.read("/proc/driver/nvidia-fs/bridges")
    if bridges is not None:
        yield from acs_warning(bridges)
    elif case.host.gpus:
        fix = "Look for SrcValid+ in:\n  sudo lspci -vvv | grep ACSCtl"
        yield info("acs", "Whether PCIe ACS is on is unknown: without nvidia-fs, only root can see it.", fix)


def udev(case: Case) -> Findings:
    root, mount = case.system.root, case.storage.mount
    entry = f"/run/udev/data/b{mount.device}"
    if not root.has_facts and not root.exists("/run"):
        yield undecided("no-udev", "The capture has no /run, so udev cannot be checked.", "Capture /run/udev too.")
    elif not root.exists("/run/udev"):
        yield known_blocker("no-udev", "/run/udev is missing, as in most containers, so KvikIO never enters cuFile.")
    elif root.exists(f"/sys/dev/block/{mount.device}/dev") and not root.exists(entry):
        yield known_blocker("no-udev", f"udev has no record of {mount.source} ({entry}), so cuFile cannot identify it.")


def wsl(case: Case) -> Findings:
    if "icrosoft" in case.system.kernel:
        yield known_blocker("wsl", f"Kernel {case.system.kernel} is Microsoft's WSL, where KvikIO never enters cuFile.")


def counters(case: Case) -> Findings:
    if () < (version := case.system.libcufile) < (1, 15):
        evidence = f"libcufile {show_version(version)} keeps no counters, so its reads are reported as unverified."
        yield warning("no-counters", evidence, "Use libcufile 1.15 or later:\n  pip install 'gdspipe[cu13]'")


def versions(case: Case) -> Findings:
    system = case.system
    known = {
        "kernel": system.kernel,
        "NVIDIA driver": system.driver,
        "nvidia-fs": system.nvidia_fs,
        "OFED": system.ofed,
        "libcufile": show_version(system.libcufile),
        "KvikIO": show_version(system.kvikio),
    }
    if text := ", ".join(f"{name} {version}" for name, version in known.items() if version):
        yield info("versions", text)


CHECKS = (gpu_present, gpu_class, bar1, iommu, acs, udev, wsl, counters, versions)
