"""The training scripts in pipelines/, run as users run them, on several processes."""

import os
import re
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import gdspipe
from tests.pipeline.test_recipes import RECIPES, click_log, impressions

# PyTorch and XGBoost listen on every interface, so they get a network that has only loopback.
OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def python():
    if subprocess.run(["env", *OFFLINE, "true"], capture_output=True).returncode:
        pytest.skip("needs `ip`, and the privilege to make a network namespace")

    def run(*arguments):
        variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        command = [*OFFLINE, sys.executable, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=240)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_two_ranks_train_one_model_on_every_row(python, cpu_client, tmp_path):
    pytest.importorskip("torch")
    click_log(tmp_path / "day_0")
    out = tmp_path / "out"
    gdspipe.ingest(tmp_path / "day_0", out, pipeline=RECIPES / "criteo.yaml", client=cpu_client, engine="cpu")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500"]
    printed = python(*torchrun, RECIPES / "train_criteo.py", out, "--epochs=3", "--batch-size=16")
    epochs = [re.findall(rf"epoch {epoch}: .*valid loss (\S+); rank . read (\d+) rows", printed) for epoch in range(3)]
    for (loss, rows), (other_loss, other_rows) in epochs:
        assert loss == other_loss
        assert int(rows) + int(other_rows) == pq.read_table(out / "train").num_rows
    assert min(float(ranks[0][0]) for ranks in epochs) < 0.6  # Guessing scores 0.69.


def test_xgboost_trains_from_raw_files_and_scores_new_rows(python, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    impressions(6000, 0).to_csv(tmp_path / "train.csv", index=False)
    printed = python(RECIPES / "train_xgboost.py", tmp_path / "train.csv", "--save", tmp_path / "model", "--rounds=10")
    assert float(re.search(r"valid AUC (\S+)", printed)[1]) > 0.75  # Guessing scores 0.5.

    new = impressions(300, 1).drop(columns="click")
    features = gdspipe.Pipeline.load(tmp_path / "model" / "fit").transform(new).drop(columns="id")
    scores = xgboost.Booster(model_file=tmp_path / "model" / "model.json").inplace_predict(features)
    popular = (new["site_id"] == "0e5").to_numpy()
    assert np.median(scores[popular]) > 0.7 > 0.3 > np.median(scores[~popular])
