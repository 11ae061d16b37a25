"""The Slurm scripts on a real Slurm."""

import re
import time

import pytest

from tests.launch.slurm import needs_slurm, private_slurm
from tests.runtime.gates import PRELOAD, Gate
from tests.runtime.hosts import ROOT, numbered, numbers, until
from tests.support import write_files

pytestmark = needs_slurm
TRAINER = """
import sys
import torch, torch.distributed as ranks
from gdspipe.torch import Loader

ranks.init_process_group("gloo")
total = torch.tensor(sum(int(batch["n"].sum()) for batch in Loader(sys.argv[1], 50, {"n": "n"}, device="cpu")))
ranks.all_reduce(total)
print(f"rank {ranks.get_rank()} has the sum {total}")
ranks.destroy_process_group()
"""


@pytest.fixture(scope="module")
def slurm():
    with private_slurm() as slurm:
        yield slurm


@pytest.fixture
def submit(slurm, tls, tmp_path):
    def submit(script, *after, **variables):
        variables = {"INTERFACE": "lo", "TLS_DIR": str(tls), "ENGINE": "cpu"} | variables
        job = "--parsable", "--nodes=2", "--gpus-per-node=1", f"--output={tmp_path}/log", f"cluster/{script}"
        ingest = tmp_path / "in put", "--out", tmp_path / "out", "--same-path", "replicas", "--shard-size", "500B"
        return slurm.run("sbatch", *job, *ingest, *after, cwd=ROOT, **variables)

    numbered(tmp_path / "in put", {f"{n}.csv": range(100 * n, 100 * n + 100) for n in range(1, 9)})
    slurm.await_nodes()
    return submit


def test_a_job_ingests_and_trains_and_its_log_is_clean(slurm, submit, tmp_path):
    pytest.importorskip("torch")
    trainer = write_files(tmp_path, {"train.py": TRAINER}) / "train.py"
    outcome = slurm.outcome(submit("train.sbatch", "--", trainer, tmp_path / "out"))
    log = (tmp_path / "log").read_text()
    assert outcome == ("COMPLETED", 0), log
    assert all(f"rank {rank} has the sum {sum(range(100, 900))}" in log for rank in (0, 1))
    assert not re.search("CANCELLED|Killed|Terminated|srun:", log), log
    log = log[: log.rindex("has the sum")]  # Now and then one torchrun complains that the other has left first.
    assert not re.search("distributed\\.|failed|Traceback", log), log
    assert len(log.splitlines()) < 30, log


def test_a_job_ends_at_once_if_its_workers_cannot_start(slurm, submit, tmp_path):
    started, outcome = time.monotonic(), slurm.outcome(submit("slurm.sbatch", ENGINE="gpu", CUDA_VISIBLE_DEVICES=""))
    assert outcome == ("FAILED", 1)
    assert time.monotonic() - started < 100  # The ingest would wait for 120 s.
    assert re.search(r"(?s)The GPU engine cannot run.*Workers failed on node\d", (tmp_path / "log").read_text())


def test_a_job_outlives_a_node_that_fails(slurm, submit, tmp_path):
    gates = [Gate(path) for path in (tmp_path / "in put").glob("*.csv")]
    job = submit("slurm.sbatch", **PRELOAD)
    until(lambda: len({gate.holder() for gate in gates} - {0}) == 2, "a shard on each node")
    slurm.run("scontrol", "update", "nodename=node2", "state=down", "reason=test")
    until(lambda: "on node2 left" in (tmp_path / "log").read_text(), "the notice")
    for gate in gates:
        gate.open()
    assert slurm.outcome(job) == ("COMPLETED", 0), (tmp_path / "log").read_text()
    assert numbers(tmp_path / "out") == list(range(100, 900))
    slurm.run("scontrol", "update", "nodename=node2", "state=resume")
