"""Output folders of format version 4, made from `source` on a host named node1, below /data. Never make them again.

`v4` was made with `pipeline_v3.yaml`, and then a run on it failed. `v4_hosted` has its parts in `nvme`, and a
column that `--new-columns add` gave it. `v4_table` has a Delta Lake table, and the output of its version 2.
"""

import json
import shutil

import pytest

import gdspipe
from tests.stored.test_version_3 import HERE, rows
from tests.support import cli, read_output


def test_it_verifies_has_its_history_and_is_mended(ingest, tmp_path):
    out, source = (shutil.copytree(HERE / name, tmp_path / name) for name in ("v4", "source"))
    found = json.loads(cli("verify", out, "--json").stdout)
    assert (found["damaged"], found["parts"], found["parts_without_checksum"], found["fit"]) == ([], 3, 0, "checksums")
    next(out.glob("train/*.parquet")).unlink()
    ingest(source, out, pipeline=HERE / "pipeline_v3.yaml", on_error="quarantine", new_source="moved")
    assert rows(HERE / "v3") == [row.expected for row in rows(out)]
    runs = json.loads(cli("report", out, "--history", "--json").stdout)["runs"]
    assert [run["status"] for run in runs] == ["done", "failed", "done"]
    assert gdspipe.Pipeline.load(HERE / "v4").cardinalities == gdspipe.Pipeline.load(HERE / "v3").cardinalities


def test_parts_on_a_hosts_drive_are_found_verified_and_read(ingest, tmp_path):
    home = shutil.copytree(HERE / "v4_hosted", tmp_path / "data")
    for file in [*home.rglob("*.json*"), *home.rglob("_gdspipe_owner")]:
        file.write_text(file.read_text().replace("/data/", f"{home}/"))
    assert cli("verify", home / "out").returncode == 0
    ingest(home / "out", tmp_path / "copy")
    table = read_output(tmp_path / "copy")
    assert (table["id"].to_pylist(), table["note"].to_pylist()) == ([1, 2, 3, 4, 5, 6, 7], [None] * 6 + ["new"])


def test_the_output_of_a_table_follows_it_to_a_later_version(ingest, tmp_path):
    pytest.importorskip("deltalake")
    home = shutil.copytree(HERE / "v4_table", tmp_path / "data")
    assert ingest(home / "table", home / "out", new_source="moved").shards_reused == 1
    assert read_output(home / "out")["n"].to_pylist() == [1, 3, 4, 5, 6]


def test_a_loaders_state_of_version_2_resumes():
    """Two ranks took the ids 1 and 4. One rank then resumed, took 2 and wrote this state."""
    pytest.importorskip("torch")
    loader = gdspipe.torch.Loader(HERE / "v1" / "train", 1, {"id": "id"}, seed=5, device="cpu")
    loader.load_state_dict(json.loads((HERE / "loader_state_v2.json").read_text()))
    assert [batch["id"].tolist() for batch in loader] == [[3]]
