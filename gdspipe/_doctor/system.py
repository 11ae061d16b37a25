"""The state of a host's kernel, drivers and settings, each fact read when a check first asks."""

import glob
import importlib.metadata
import os
import platform
import re
import sys
from dataclasses import dataclass
from functools import cached_property

from gdspipe._model import JsonObject
from gdspipe._proof.settings import SYSTEM_CONFIG, parse_config, users_variables
from gdspipe._topology import Sysroot

Version = tuple[int, ...]
_VARIABLES = {f"KVIKIO_{name}" for name in ("COMPAT_MODE", "GDS_THRESHOLD", "TASK_SIZE")}
_VARIABLES |= {f"CUFILE_{name}" for name in ("ENV_PATH_JSON", "FORCE_COMPAT_MODE", "USE_PCIP2PDMA")}
_VARIABLES |= {f"CUFILE_{name}" for name in ("LOGFILE", "LOG_LEVEL", "ALLOW_COMPAT_MODE")}


def parse_version(text: str) -> Version:
    """The first dotted number in a text; empty when there is none."""
    match = re.search(r"[0-9]+(\.[0-9]+)+", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def show_version(version: Version) -> str:
    return ".".join(map(str, version))


def installed(*distributions: str) -> Version:
    for name in distributions:
        try:
            return parse_version(importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            continue
    return ()


def _libcufile_version() -> Version:
    """That which KvikIO would load: a wheel's, else conda's, else the toolkit's."""
    folders = (f"{sys.prefix}/lib", f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/lib64")
    files = (file for folder in folders for file in glob.glob(f"{glob.escape(folder)}/libcufile.so.1.*"))
    return installed("nvidia-cufile", "nvidia-cufile-cu12") or parse_version(os.path.basename(next(files, "")))


@dataclass(frozen=True)
class Config:
    """cufile.json."""

    path: str
    found: bool
    settings: JsonObject
    fault: str = ""


@dataclass(frozen=True)
class System:
    root: Sysroot

    @cached_property
    def variables(self) -> dict[str, str]:
        """Those of the environment that a check looks at. No others, since a capture keeps them."""
        return self.root.fact("variables", lambda: {k: v for k, v in users_variables().items() if k in _VARIABLES}, {})

    @cached_property
    def kernel(self) -> str:
        return self.root.text("/proc/sys/kernel/osrelease")

    @cached_property
    def driver_banner(self) -> str:
        return self.root.text("/proc/driver/nvidia/version").partition("\n")[0]

    @cached_property
    def driver(self) -> str:
        """The NVIDIA driver's version; empty when none is loaded."""
        match = re.search(r" ([0-9]+\.[0-9.]+)", self.driver_banner)
        return match[1] if match else self.root.text("/sys/module/nvidia/version")

    @property
    def closed_driver(self) -> bool:
        return bool(self.driver_banner) and "Open Kernel Module" not in self.driver_banner

    @cached_property
    def is_arm(self) -> bool:
        signs = [self.root.text("/proc/sys/kernel/arch"), self.driver_banner, self.kernel]
        return "aarch64" in (self.root.fact("machine", platform.machine, "") or " ".join(signs))

    @cached_property
    def registry(self) -> dict[str, str]:
        """The NVIDIA driver's registry words, which it compares without case."""
        lines = re.findall(r"^RegistryDwords(?:PerDevice)?:(.*)", self.root.text("/proc/driver/nvidia/params"), re.M)
        return {word.lower(): value for word, value in re.findall(r"(\w+)=(\w+)", " ".join(lines))}

    @cached_property
    def kernel_has_p2pdma(self) -> bool:
        """Linux 6.2 opened P2PDMA to O_DIRECT. Enterprise kernels carry it back, so there the symbol decides."""
        symbols = self.root.text("/proc/kallsyms")
        if parse_version(self.kernel) >= (6, 2):
            return not symbols or "p2pdma_pgmap_ops" in symbols
        return ".el9" in self.kernel and "p2pdma_pgmap_ops" in symbols

    @cached_property
    def nvidia_fs(self) -> str | None:
        """The version of nvidia-fs; None when it is not loaded."""
        version = self.root.read("/proc/driver/nvidia-fs/version")
        return None if version is None else show_version(parse_version(version))

    @cached_property
    def hooks(self) -> list[str]:
        """The drivers registered with nvidia-fs."""
        return re.findall(r"^(\w+):", self.root.text("/proc/driver/nvidia-fs/modules"), re.M)

    def loaded(self, module: str) -> bool:
        return self.root.exists(f"/sys/module/{module}")

    @cached_property
    def ofed(self) -> str:
        """The version of DOCA's or MLNX_OFED's modules; empty with the kernel's own."""
        return self.root.text("/sys/module/mlx_compat/version") or self.root.text("/sys/module/mlx5_core/version")

    @cached_property
    def libcufile(self) -> Version:
        """Empty when unknown."""
        return tuple(self.root.fact("libcufile", _libcufile_version, ()))

    @cached_property
    def kvikio(self) -> Version:
        return tuple(self.root.fact("kvikio", lambda: installed("kvikio-cu13", "kvikio-cu12", "kvikio"), ()))

    @cached_property
    def config(self) -> Config:
        path = os.path.abspath(self.variables.get("CUFILE_ENV_PATH_JSON", SYSTEM_CONFIG))
        text = self.root.content(path)
        if text is None:
            return Config(path, False, {}, "it cannot be read" if self.root.exists(path) else "")
        try:
            return Config(path, True, parse_config(text))
        except ValueError as error:
            return Config(path, True, {}, str(error))
