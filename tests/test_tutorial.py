"""The tutorial's files are saved and its commands are run as written. What it shows must be in what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text(), re.S | re.M)


def test_it_leads_from_raw_files_to_scores(tmp_path):
    pytest.importorskip("torch")
    env, said = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "80"}, ""
    for language, text in BLOCKS:
        first, _, shown = text.partition("\n")
        if language != "console":
            (tmp_path / first.removeprefix("# ")).write_text(text)
            continue
        done = subprocess.run(
            first.removeprefix("$ "), shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        said = re.sub(r" +$", "", done.stdout, flags=re.M)
        assert re.search(".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown))), said, re.S), said
    assert len(re.findall(r"^Order 6000\d: \d+%$", said, re.M)) == 5
