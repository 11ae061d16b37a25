"""Why a read was not direct, how cufile.log words it, and the fix."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    id: str  # doctor's finding for the same condition
    meaning: str
    fix: str
    fragments: tuple[str, ...] = ()  # the text alone, since module names and line numbers change with each release


ASK_DOCTOR = "Run `gdspipe doctor` on the files' folder for the exact cause."

# The most specific first: cuFile logs a cause and then its consequences.
_CAUSES = (
    Cause(
        "no-cuda-driver",
        "cuFile could not load the CUDA driver, libcuda.so.1",
        "Install the NVIDIA driver, or start the container with --gpus all.",
        ("dlopen error: libcuda.so", "missing cuda symbols"),
    ),
    Cause("no-libcufile", "libcufile cannot be loaded", "Install it: pip install 'gdspipe[cu13]', or [cu12]."),
    Cause("wsl", "KvikIO does not use cuFile under WSL", "Run on Linux itself."),
    Cause(
        "no-udev",
        "udev's data on the drive is missing, so cuFile cannot identify it",
        "Start the container with -v /run/udev:/run/udev:ro. Outside a container: sudo udevadm trigger",
        ("udev property not found", "error creating udev_device", "unable to load libudev"),
    ),
    Cause("kvikio-compat-mode", "KvikIO's compatibility mode is on", "export KVIKIO_COMPAT_MODE=AUTO"),
    Cause(
        "cufile-forced-compat",
        "cuFile was told to use its compatibility mode",
        "unset CUFILE_FORCE_COMPAT_MODE, and set properties.force_compat_mode to false in cufile.json.",
        ("forcing cufile into compatible mode",),
    ),
    Cause(
        "ext4-journal-mode",
        "the ext4 filesystem is not mounted with an explicit data=ordered",
        "Unmount it, mount it with -o data=ordered, and add that option in /etc/fstab.",
        ("EXT4 journal options not found",),
    ),
    Cause(
        "driver-unpatched",
        "the NVMe driver is not registered with nvidia-fs",
        "Install mlnx-nvme-dkms from DOCA or MLNX_OFED, rebuild the initramfs and reboot.",
        ("NVMe Driver not registered with nvidia-fs",),
    ),
    Cause(
        "raid-level",
        "cuFile does not support this RAID array",
        "Use one NVMe drive, or md RAID0 over NVMe drives.",
        ("unsupported RAID level", "RAID level not supported", "RAID member not supported"),
    ),
    Cause(
        "protection-information",
        "the drive is formatted with protection information",
        "Copy the files to another drive, or reformat the namespace without metadata, which destroys its data.",
        ("with drive integrity check",),
    ),
    Cause(
        "block-device",
        "cuFile does not support this block device",
        "Put the files on an NVMe drive or md RAID0, without LVM or other device-mapper layers.",
        ("Unsupported block device",),
    ),
    Cause(
        "filesystem",
        "the filesystem has no direct path",
        "Put the files on XFS, or on ext4 mounted with data=ordered.",
        ("detected compat-only file system",),
    ),
    Cause(
        "bar1",
        "the GPU has no BAR1 memory for the drive to write to",
        "Enable Above 4G Decoding and Resizable BAR in the firmware.",
        ("bar1 memory not available",),
    ),
    Cause(
        "no-direct-driver",
        "neither nvidia-fs nor PCI P2PDMA is in use, so no read of this process is direct",
        "Install nvidia-gds and run: sudo modprobe nvidia_fs",
        ("running in compatible mode", "nvidia-fs.ko driver not loaded", "operating on compatible mode"),
    ),
    Cause(
        "file-fell-back",
        "cuFile read a file through host memory",
        ASK_DOCTOR,
        ("using cuFile posix read/write with compat mode enabled", "posix path taken with", "cuFile IO mode: POSIX"),
    ),
)
CAUSES = {cause.id: cause for cause in _CAUSES}
