import pytest

from tests.topology.machine import gdspipe

GPU = "GPU index 0 NVIDIA L4 bar:1 bar size (MiB):32768 supports GDS, IOMMU State: Disabled"


def gdscheck(storage, settings="", gpu=GPU, platform="IOMMU: disabled", header="nvidia_fs version:  2.25"):
    drivers = ["DRIVER CONFIGURATION:", "=====", storage, "Userspace RDMA : Supported", "--rdma library : Loaded"]
    rest = ["CUFILE CONFIGURATION:", settings, "GPU INFO:", gpu, platform, "Platform verification succeeded"]
    return "\n ".join([header, *drivers, *rest])


def log(*messages):
    return "".join(f" 01-02-2026 03:04:05:6 [pid=7 tid=7] ERROR  cufio-fs:8 {message}\n" for message in messages)


@pytest.mark.parametrize(
    ("text", "blockers", "warnings"),
    [
        (gdscheck("NVMe : Supported", "properties.use_compat_mode : true"), [], []),
        (gdscheck("NVMe P2PDMA : Supported\nNVMe : Unsupported"), [], []),
        (gdscheck("NVMe : c2c, compat"), [], []),
        (gdscheck("NVMe : Unsupported"), ["driver-unpatched"], []),
        (gdscheck("NVMe : compat", header="libcufile version: 2.12"), ["no-direct-driver"], []),
        (gdscheck("NVMe : compat\nNFS : nvfs, compat"), [], ["driver-unpatched"]),
        (gdscheck("NVMe : nvfs", "properties.force_compat_mode : true"), ["cufile-forced-compat"], []),
        (gdscheck("NVMe : nvfs", gpu="GPU index 0 NVIDIA GeForce RTX 3090 bar:1"), ["gpu-class"], []),
        (
            gdscheck(
                "NVMe : nvfs", platform="IOMMU: Pass-through or enabled\nFound ACS enabled for switch 0000:40:01.1"
            ),
            [],
            ["iommu", "acs"],
        ),
        (
            log("EXT4 journal options not found", "using cuFile posix read/write with compat mode enabled") * 3,
            ["ext4-journal-mode"],
            [],
        ),
        (log("something new"), [], ["log-error", "no-proof"]),
        ("", [], ["no-proof"]),
        ("DEBUG  cufio_core:1 gds path taken with ODIRECT fd: 3", [], []),
    ],
)
def test_saved_output_is_explained(tmp_path, capsys, text, blockers, warnings):
    (tmp_path / "saved").write_text(text)
    status, document = gdspipe(capsys, "doctor", "--explain", tmp_path / "saved")
    named = [[found["id"] for found in document["findings"] if found["severity"] == s] for s in ("blocker", "warning")]
    assert (status, named) == (int(bool(blockers)), [blockers, warnings])


def test_other_files_and_mixed_options_are_refused(tmp_path, capsys):
    (tmp_path / "saved").write_bytes(b"\xff a shopping list")
    for args, wanted, words in [
        (["--explain", tmp_path / "saved"], 1, "neither"),
        ([tmp_path, "--explain", tmp_path / "saved"], 2, "no PATH"),
        ([], 2, "doctor PATH"),
    ]:
        status, error = gdspipe(capsys, "doctor", *args)
        assert status == wanted
        assert words in error
