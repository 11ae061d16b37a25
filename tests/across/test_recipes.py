"""The recipes with steps across rows, from raw files to the loader's batches."""

import subprocess
import sys

import pytest

from tests.across import recipes
from tests.support import cli, write_files


@pytest.mark.parametrize("kind", recipes.ALL)
def test_a_recipe(ingest, engine, tmp_path, kind):
    recipe = kind()
    ingest(write_files(tmp_path / "in", recipe.files), tmp_path / "out", pipeline=recipe.pipeline, shard_size="10kB")
    recipe.check(tmp_path / "out", "cuda" if engine == "gpu" else "cpu")


def test_the_corpus_script(tmp_path):
    recipe = recipes.Corpus()
    given = [write_files(tmp_path / "in", recipe.files), tmp_path / "out", "--length", str(recipe.LENGTH)]
    done = subprocess.run([sys.executable, recipes.RECIPES / "pack_corpus.py", *given], capture_output=True, text=True)
    assert "500 pages became rows of 64 tokens" in done.stdout, done.stderr
    recipe.check(tmp_path / "out", "cpu")
    shown = cli("report", tmp_path / "out", "--html", tmp_path / "run.html").stdout
    assert "Exchange: " in shown and "pack dropped the last" in done.stderr
    assert '<path class="exchange"' in (tmp_path / "run.html").read_text()


def test_the_commands_of_the_delays_recipe(tmp_path):
    recipe = recipes.Delays()
    today = recipe.flights.drop(columns=["landed", "delay"])[-5:].to_csv(index=False)
    write_files(tmp_path, {"today.csv": today} | {f"flights/{name}": text for name, text in recipe.files.items()})
    (tmp_path / "pipelines").symlink_to(recipes.RECIPES)
    for line in recipe.pipeline.read_text().splitlines()[1:3]:
        done = cli(*line.split()[2:], "--engine", "cpu", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert sorted(row["id"] for row in recipes.loaded(tmp_path / "scored", "cpu")) == list(range(595, 600))
