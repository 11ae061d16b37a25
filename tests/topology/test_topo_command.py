import json
import socket

import distributed
import pytest

from gdspipe._cli import run
from tests.support import cli
from tests.topology.machine import Machine, gdspipe


@pytest.fixture
def box(tmp_path):
    box = Machine(tmp_path)
    box.mount("/data", "xfs", box.nvme("nvme0", box.FAR, address="0000:94:00.0"))
    return box


def test_json_names_the_nearest_gpus(box, capsys):
    status, document = gdspipe(capsys, "topo", "/data/x", "/data/../tmp", "--sysroot", box.root)
    assert (status, document["version"]) == (0, 1)
    assert [(entry["path"], entry["nearest_gpus"], entry["distance"]) for entry in document["paths"]] == [
        ("/data/x", [box.GPUS[1]], "switch"),
        ("/data/../tmp", list(box.GPUS), "unknown"),
    ]
    assert document["hosts"][0]["nvme"] == [
        {"name": "nvme0", "pci": "0000:94:00.0", "numa_node": 1, "transport": "pcie"}
    ]


def test_the_tree_shows_what_shares_a_switch(box, capsys):
    assert run(["topo", "--sysroot", str(box.root)]) == 0
    assert capsys.readouterr().out.splitlines()[4:9] == [
        "└── NUMA node 1  CPUs 4-7",
        "    └── root complex pci0000:90",
        "        └── switch 0000:91:00.0",
        "            ├── GPU 0000:93:00.0  NVIDIA H100 PCIe",
        "            └── NVMe nvme0  0000:94:00.0  /data",
    ]


@pytest.mark.parametrize("command", ["topo", "doctor"])
def test_names_stay_text(box, capsys, command):
    box.mount("/[red]\x1b[2J", "ext4", "nvme0n1")
    run([command, "/[red]\x1b[2J", "--sysroot", str(box.root)])
    out = capsys.readouterr().out
    assert "/[red]\\x1b[2J" in out
    assert "\x1b" not in out


@pytest.mark.parametrize("command", ["topo", "doctor"])
def test_bad_input_is_a_clear_error(box, capsys, command):
    for args, wanted, words in [
        (["/no/such/path"], 1, "There is no /no/such/path"),
        (["data", "--sysroot", box.root], 2, "absolute"),
        (["/data", "--sysroot", box.root / "run"], 2, "no sys folder"),
        (["/data", "--sysroot", box.root, "--scheduler-file", box.root / "none"], 2, "scheduler"),
    ]:
        status, error = gdspipe(capsys, command, *args)
        assert status == wanted
        assert words in error


def test_a_cluster_answers_once_a_host(tmp_path):
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **settings) as cluster:
        topo = cli("topo", tmp_path, "--scheduler", cluster.scheduler_address, "--json")
        doctor = cli("doctor", tmp_path, tmp_path / "absent", "--scheduler", cluster.scheduler_address, "--json")
    assert [(entry["host"], entry["path"]) for entry in json.loads(topo.stdout)["paths"]] == [
        (socket.gethostname(), str(tmp_path))
    ]
    present, absent = json.loads(doctor.stdout)["paths"]
    assert present["host"] == absent["host"] == socket.gethostname()
    assert (doctor.returncode, absent["verdict"], absent["findings"][0]["id"]) == (1, "unknown", "path-missing")
