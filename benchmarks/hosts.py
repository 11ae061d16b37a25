"""Count the bytes that cross hosts while `--parts-dir` ingests, and while two ranks then train for three epochs.

    sudo python benchmarks/hosts.py [--parts 12] [--rows 300000]

The two hosts are pairs of mount and UTS namespaces, each with a drive that nothing else sees. They run in a network
namespace of their own, whose loopback interface counts every byte that any of their processes sends. That includes
Dask's own messages and TCP's headers, so the count is an upper bound on the bytes of parts.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
from loader import write_part

GDSPIPE = [sys.executable, "-m", "gdspipe"]
SCHEDULER = "tcp://127.0.0.1:8786"
RANK = """
import sys, torch, gdspipe.torch
torch.distributed.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=2)
loader = gdspipe.torch.Loader(sys.argv[3], 65536, device="cpu")
print(sum(len(batch["label"]) for _ in range(3) for batch in loader))
torch.distributed.destroy_process_group()
"""


def on_host(home: Path, host: str, *command: object) -> list[str]:
    script = 'hostname "$1" && mount --bind "$2/$1" "$2/nvme" && shift 2 && exec "$@"'
    return ["unshare", "--mount", "--uts", "sh", "-c", script, "sh", host, str(home), *map(str, command)]


@contextlib.contextmanager
def cluster(home: Path) -> Iterator[None]:
    commands = [[sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--no-dashboard"]]
    for host, address in (("a", "127.0.0.2"), ("b", "127.0.0.3")):
        commands.append(
            on_host(home, host, *GDSPIPE, "worker", SCHEDULER, "--engine=cpu", "--workers=1", "--host", address)
        )
    processes = [subprocess.Popen(each, stderr=subprocess.DEVNULL, start_new_session=True) for each in commands]
    try:
        yield
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def sent() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measure(home: Path, parts: dict[str, int], rows: int) -> None:
    (home / "nvme").mkdir()
    for number, host in enumerate(host for host, count in parts.items() for _ in range(count)):
        (home / host / "in").mkdir(parents=True, exist_ok=True)
        write_part(home / host / "in", rows, number)
    before, out, total = sent(), home / "out", sum(parts.values()) * rows
    with cluster(home):
        command = [
            *GDSPIPE,
            "ingest",
            str(home / "nvme/in"),
            f"--out={out}",
            f"--parts-dir={home}/nvme/parts",
            "--json",
        ]
        report = json.loads(subprocess.check_output([*command, "--scheduler", SCHEDULER, "--workers=2"]))
    ingested, meeting = sent(), f"file://{home}/meeting"
    commands = [on_host(home, host, sys.executable, "-c", RANK, meeting, rank, out) for rank, host in enumerate(parts)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    assert [int(rank.communicate()[0]) for rank in ranks] == [3 * total // 2] * 2

    size, crossed = sum(path.stat().st_size for path in home.glob("?/parts/*/*.parquet")), sent() - before
    surplus = size * (parts["a"] / sum(parts.values()) - 0.5)
    print(f"Data held {parts['a']}:{parts['b']}, {size / 1e6:.0f} MB of parts, ingested in {report['seconds']:.1f} s.")
    print(f"  The ingest sent {(ingested - before) / 1e6:.2f} MB, and three epochs {(sent() - ingested) / 1e6:.2f} MB.")
    against_surplus = f", and {crossed / surplus:.3f}x the surplus" if surplus else ""
    print(f"  That is {crossed / size:.2%} of the output{against_surplus}.")


def main() -> None:
    if "GDSPIPE_OWN_NETWORK" not in os.environ:
        script = 'ip link set lo up && GDSPIPE_OWN_NETWORK=1 GLOO_SOCKET_IFNAME=lo exec "$@"'
        os.execvp("unshare", ["unshare", "--net", "sh", "-c", script, "sh", sys.executable, *sys.argv])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", type=int, default=12, help="source files; a multiple of 6")
    parser.add_argument("--rows", type=int, default=300_000, help="in each file")
    options = parser.parse_args()
    for on_a in (options.parts // 2, 2 * options.parts // 3):
        with tempfile.TemporaryDirectory() as home:
            measure(Path(home), {"a": on_a, "b": options.parts - on_a}, options.rows)


if __name__ == "__main__":
    main()
