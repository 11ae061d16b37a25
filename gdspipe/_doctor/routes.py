"""Checks of the two ways that a driver can reach GPU memory: nvidia-fs, and the kernel's PCI P2PDMA."""

import re
from dataclasses import dataclass, replace
from shlex import quote

from gdspipe._doctor.model import Case, Findings, blocker, info, undecided, warning
from gdspipe._doctor.system import parse_version, show_version
from gdspipe._proof.settings import is_on, setting

_REBOOT = "  sudo update-initramfs -u -k all && sudo reboot   # dracut -f on RHEL and SLES"
_BEFORE_HOPPER = re.compile(r"\b(A100|A40|L4|L40S)\b")
_HOPPER_ON = re.compile(r"\b(G?H100|G?H200|G?B[123]00)\b")
_GRACE = re.compile(r"\bG[HB][23]00\b")
_MASTER_KEY = "properties.use_pci_p2pdma"


@dataclass(frozen=True)
class Route:
    """What one kind of storage needs."""

    name: str
    modules: tuple[str, ...]  # its driver's names in nvidia-fs's list; empty where nvidia-fs cannot serve it
    patch: str = ""  # how to get a driver that registers there
    p2pdma_key: str = ""  # empty where P2PDMA cannot serve it


def _from_ofed(package: str) -> str:
    return f"Install NVIDIA's patched driver from DOCA or MLNX_OFED:\n  sudo apt install {package}\n{_REBOOT}"


_CLIENT = "Install a client built with GPUDirect Storage support, as its vendor describes."
_NVME = Route("NVMe", ("nvme",), _from_ofed("mlnx-nvme-dkms"), "block.nvme.use_pci_p2pdma")
_FABRICS = Route("NVMe-oF", ("nvme_rdma",), _from_ofed("mlnx-nvme-dkms"), "block.nvmeof.use_pci_p2pdma")
_NFS = Route("NFS", ("rpcrdma",), _from_ofed("mlnx-nfsrdma-dkms"))
_BY_FILESYSTEM = {
    "nfs": _NFS,
    "nfs4": _NFS,
    "lustre": Route("Lustre", ("lnet", "lustre"), _CLIENT),
    "beegfs": Route("BeeGFS", ("beegfs",), _CLIENT),
    "scatefs": Route("ScaTeFS", ("scatefs",), _CLIENT),
    "gpfs": Route("GPFS", ("mmfslinux", "gpfs"), _CLIENT),
    "wekafs": Route("Weka", ("wekafsio",), _CLIENT),
    "virtiofs": Route("virtiofs", (), p2pdma_key="fs.virtiofs.use_pci_p2pdma"),
}


def routes(case: Case) -> list[Route]:
    """What the path's storage needs. Storage with no direct path is judged as NVMe, where its fix will move it."""
    if route := _BY_FILESYSTEM.get(case.storage.mount.fstype):
        return [route]
    local = {controller.transport == "pcie" for disk in case.disks for controller in disk.controllers} or {True}
    found = [_NVME if is_local else _FABRICS for is_local in sorted(local)]
    return [replace(route, p2pdma_key="block.raid.use_pci_p2pdma") for route in found] if _on_raid(case) else found


def _on_raid(case: Case) -> bool:
    return any(disk.kind == "md" for disk in case.disks)


def on_grace(case: Case) -> bool:
    return case.system.is_arm and any(_GRACE.search(gpu.model) for gpu in case.host.gpus)


def _p2pdma_requested(case: Case) -> bool:
    system = case.system
    return is_on(system.variables.get("CUFILE_USE_PCIP2PDMA", setting(system.config.settings, _MASTER_KEY)))


def _p2pdma_kernel(case: Case, route: Route) -> Findings:
    system = case.system
    if not system.kernel_has_p2pdma:
        evidence = f"Kernel {system.kernel} lacks PCI P2PDMA for O_DIRECT (p2pdma_pgmap_ops, from 6.2)."
        yield blocker("p2pdma-kernel", evidence, "Boot Linux 6.2 or later, built with CONFIG_PCI_P2PDMA.")
    if _on_raid(case) and not on_grace(case) and parse_version(system.kernel) < (7, 1):
        evidence = f"P2PDMA through md RAID needs Grace or kernel 7.1; this is {system.kernel}."
        yield blocker("p2pdma-raid", evidence, "Use nvidia-fs, which supports RAID0, or mount the drives one by one.")
    multipath = system.root.text("/sys/module/nvme_core/parameters/multipath") == "Y"
    if multipath and route.modules and not system.is_arm:
        evidence = "Native NVMe multipath is on (nvme_core.multipath=Y), which blocks P2PDMA on x86."
        command = "echo 'options nvme_core multipath=N' | sudo tee /etc/modprobe.d/nvme-p2pdma.conf"
        fix = f"Turn it off, unless a drive relies on several paths:\n  {command}\n{_REBOOT}"
        yield blocker("p2pdma-multipath", evidence, fix)


def _p2pdma_gpu(case: Case) -> Findings:
    system, models = case.system, sorted({gpu.model for gpu in case.gpus})
    if unlisted := [model for model in models if not (_BEFORE_HOPPER.search(model) or _HOPPER_ON.search(model))]:
        evidence = f"{unlisted[0]} is not among the GPUs with P2PDMA: A100, A40, L4, L40S, H100, H200, B100 and later."
        yield blocker("p2pdma-gpu", evidence, "Use nvidia-fs with this GPU.")
    if system.closed_driver or () < parse_version(system.driver) < (565,):
        flavour = "proprietary (closed)" if system.closed_driver else "open"
        evidence = f"P2PDMA needs the open NVIDIA driver, 565 or later; this is the {flavour} {system.driver}."
        yield blocker("p2pdma-driver", evidence, f"Install it:\n  sudo apt install nvidia-open\n{_REBOOT}")
    wanted = {"RMForceStaticBar1": "1", "RmForceDisableIomapWC": "1"}
    if any(map(_BEFORE_HOPPER.search, models)):
        wanted["ForceP2P"] = "0"
    missing = [f"{word}={value}" for word, value in wanted.items() if system.registry.get(word.lower()) != value]
    if missing and not system.is_arm:
        others = {word: value for word, value in system.registry.items() if word not in map(str.lower, wanted)}
        words = "".join(f"{word}={value};" for word, value in (others | wanted).items())
        line = quote(f'options nvidia NVreg_RegistryDwords="{words}"')
        evidence = f"P2PDMA needs {', '.join(missing)} in the NVIDIA driver's RegistryDwords."
        fix = f"Add them:\n  echo {line} | sudo tee /etc/modprobe.d/nvidia-p2pdma.conf\n{_REBOOT}"
        yield blocker("p2pdma-registry", evidence, fix)


def _p2pdma_library(case: Case, route: Route) -> Findings:
    config, version = case.system.config, case.system.libcufile
    if () < version < (1, 13):
        evidence = f"P2PDMA needs libcufile 1.13 (CUDA 12.8); this is {show_version(version)}."
        yield blocker("p2pdma-library", evidence, "Upgrade it:\n  pip install -U 'gdspipe[cu13]'")
    fix = f"Set {_MASTER_KEY} and {route.p2pdma_key} to true in {config.path}."
    if not _p2pdma_requested(case):
        yield blocker("p2pdma-setting", f"P2PDMA is not enabled: {_MASTER_KEY} is off in {config.path}.", fix)
    elif not is_on(setting(config.settings, route.p2pdma_key)) and not () < version < (1, 16):
        evidence = f"From libcufile 1.16, P2PDMA also needs {route.p2pdma_key}, which is off in {config.path}."
        certain = version or "block" in config.settings or route.p2pdma_key != _NVME.p2pdma_key
        yield (blocker if certain else undecided)("p2pdma-setting", evidence, fix)


def _p2pdma_obstacles(case: Case, route: Route) -> Findings:
    yield from _p2pdma_kernel(case, route)
    yield from _p2pdma_gpu(case)
    yield from _p2pdma_library(case, route)


def _nvidia_fs_obstacles(case: Case, route: Route) -> Findings:
    system = case.system
    if not route.modules:
        yield blocker("no-direct-driver", f"{route.name} is direct only by P2PDMA.", "Clear each p2pdma finding.")
    elif system.nvidia_fs is None:
        evidence = "nvidia-fs is not loaded (no /proc/driver/nvidia-fs/version), and PCI P2PDMA does not replace it."
        fix = f"Load nvidia-fs:\n  sudo apt install nvidia-gds && sudo modprobe nvidia_fs\n{route.patch}"
        yield blocker("no-direct-driver", evidence, fix)
    elif not set(route.modules) & set(system.hooks):
        ofed = f"OFED {system.ofed} is loaded" if system.ofed else "no DOCA or MLNX_OFED module is loaded"
        yield blocker(
            "driver-unpatched",
            f"nvidia-fs is loaded, but the {route.name} driver is not registered with it: "
            f"/proc/driver/nvidia-fs/modules lacks {route.modules[0]}, and {ofed}.",
            route.patch,
        )
    elif system.root.has_facts and not system.root.exists("/dev/nvidia-fs0"):
        fix = "Give the container its devices:\n  docker run $(printf -- '--device %s ' /dev/nvidia-fs*) ..."
        yield blocker("nvidia-fs-devices", "nvidia-fs is loaded, but /dev/nvidia-fs0 is missing here.", fix)


def direct_route(case: Case) -> Findings:
    """Either way will do, so one's obstacles are blockers only when the other is closed too."""
    for route in routes(case):
        nvidia_fs = list(_nvidia_fs_obstacles(case, route))
        p2pdma = list(_p2pdma_obstacles(case, route)) if route.p2pdma_key else []
        requested = _p2pdma_requested(case) or not route.modules
        if route.p2pdma_key and not p2pdma:
            yield info("route", f"PCI P2PDMA is set up for {route.name}.")
        elif not nvidia_fs:
            yield info("route", f"The {route.name} driver is registered with nvidia-fs.")
            if requested:
                yield from (info(obstacle.id, obstacle.evidence, obstacle.fix) for obstacle in p2pdma)
        elif p2pdma and all(obstacle.undecided for obstacle in p2pdma):
            yield from p2pdma
        else:
            yield from nvidia_fs
            if requested:
                yield from p2pdma
            elif p2pdma:
                lacking = " ".join(obstacle.evidence for obstacle in p2pdma)
                fix = f"To see its steps, set {_MASTER_KEY} to true in {case.system.config.path} and run doctor again."
                yield info("p2pdma-alternative", f"PCI P2PDMA needs no nvidia-fs or patched driver. {lacking}", fix)


def nvidia_fs_driver(case: Case) -> Findings:
    system = case.system
    if system.closed_driver and parse_version(system.nvidia_fs or "") >= (2, 18):
        evidence = f"nvidia-fs {system.nvidia_fs} needs the open NVIDIA driver, and this one is proprietary."
        yield warning("closed-driver", evidence, f"Install it:\n  sudo apt install nvidia-open\n{_REBOOT}")


def nvidia_fs_statistics(case: Case) -> Findings:
    if case.system.root.number(switch := "/sys/module/nvidia_fs/parameters/rw_stats_enabled") == 0:
        fix = f"For a second witness of direct reads:\n  echo 1 | sudo tee {switch}"
        yield info("nvidia-fs-statistics", "nvidia-fs is not counting reads.", fix)


CHECKS = (direct_route, nvidia_fs_driver, nvidia_fs_statistics)
