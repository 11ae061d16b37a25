"""Collects evidence inside a GPU process."""

import ctypes
import os
import platform
import threading

from gdspipe._proof import counters
from gdspipe._proof.counters import CufileCounts, Evidence
from gdspipe._topology import Sysroot

_NVIDIA_FS = "/proc/driver/nvidia-fs/stats"


class _Status(ctypes.Structure):
    _fields_ = (("cufile", ctypes.c_int), ("cuda", ctypes.c_int))


def _cufile(function: str, *arguments: object) -> bool:
    """Call the libcufile that KvikIO loaded. cuda-bindings is of no use here: it knows one layout, or no counters."""
    call = getattr(ctypes.CDLL("libcufile.so.0"), function)
    call.restype = _Status
    return call(*arguments).cufile == 0


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _why_cufile_is_avoided() -> str | None:
    """The cause, when no read of KvikIO's can enter cuFile. Opening the driver then could hang, and proves nothing."""
    import kvikio.defaults

    if kvikio.defaults.get("compat_mode") == kvikio.CompatMode.ON:
        return "kvikio-compat-mode"
    if not _loads("libcufile.so.0"):
        return "no-libcufile"
    if kvikio.defaults.is_compat_mode_preferred():
        return "wsl" if "icrosoft" in platform.release() else "no-udev"
    return None if _loads("libcuda.so.1") else "no-cuda-driver"


class Monitor:
    """The counters of this process. Make one after CUDA is up and `environment` is set, and before any read."""

    def __init__(self, use_cufile: bool) -> None:
        import kvikio
        import kvikio.cufile_driver

        self._kvikio = kvikio.SummaryMonitor()
        self._lock = threading.Lock()
        self._log: str | None = None
        self._log_offset, self._has_nvidia_fs = 0, os.path.exists(_NVIDIA_FS)
        self._causes: dict[str, str] = {}
        self._counting_version: int | None = None
        if not use_cufile:
            return
        if cause := _why_cufile_is_avoided():
            self._causes[cause] = ""
            return
        self._log = os.environ.get("CUFILE_LOGFILE_PATH")
        major, minor = kvikio.cufile_driver.libcufile_version()
        version = 1000 * major + 10 * minor
        if (
            version >= counters.FIRST_WITH_COUNTERS
            and _cufile("cuFileDriverOpen")  # if it fails, the log says why and KvikIO reports or avoids it
            and _cufile("cuFileSetStatsLevel", 3)
            and _cufile("cuFileStatsStart")
        ):
            self._counting_version = version

    def snapshot(self) -> Evidence:
        """The totals so far. Any thread may ask."""
        with self._lock:
            # KvikIO first: every read that it has finished is then in cuFile's counts.
            summary, counts = self._kvikio.get(), self._counts()
            cufile_bytes = min(summary.by_backend["GDS"]["bytes_transferred"], summary.bytes_read)
            if summary.bytes_written and counts:  # KvikIO's totals by backend include writes
                cufile_bytes = min(cufile_bytes, counts.read_bytes)
            self._follow_log()
            return Evidence(
                posix_bytes=summary.bytes_read - cufile_bytes,
                cufile_bytes=cufile_bytes,
                read_seconds=summary.busy_ns / 1e9,
                direct_reads=counts.direct_reads if counts else None,
                posix_reads=counts.posix_reads if counts else None,
                unaligned_reads=counts.unaligned_reads if counts else None,
                nvidia_fs_mib=counters.parse_nvidia_fs(Sysroot().text(_NVIDIA_FS)) if self._has_nvidia_fs else None,
                causes=tuple(self._causes),
            )

    def _counts(self) -> CufileCounts | None:
        if self._counting_version is None:
            return None
        buffer = counters.level3_buffer(self._counting_version)
        filled = _cufile("cuFileGetStatsL3", (ctypes.c_char * len(buffer)).from_buffer(buffer))
        return counters.parse_level3(buffer, self._counting_version) if filled else None

    def _follow_log(self) -> None:
        """Read only the new whole lines, since cuFile writes several for each file that falls back."""
        if not self._log:
            return
        try:
            with open(self._log, "rb") as log:
                log.seek(self._log_offset)
                lines, newline, _ = log.read().rpartition(b"\n")
        except OSError:  # cuFile has logged nothing yet
            return
        self._log_offset += len(lines) + len(newline)
        self._causes |= counters.parse_log(lines.decode(errors="replace"))
