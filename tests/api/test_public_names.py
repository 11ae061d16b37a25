"""What an editor and a type checker make of gdspipe."""

import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path
from typing import Literal

import pytest

import gdspipe
from gdspipe import _formats, ops
from gdspipe._cli.ingest import command
from gdspipe._job.keywords import IngestOptions
from gdspipe._pipeline.operators import OPERATORS
from gdspipe._report.report import DriveReport, WorkerReport

SCRIPT = """
import gdspipe
from gdspipe import ops

pipeline = gdspipe.Pipeline([ops.Categorify("C*", min_count=2)], shuffle=True)
report = gdspipe.ingest(["a", "b"], "out", pipeline=pipeline, shard_size="64MiB", types={"C*": "string"}, null=[-999])
rows: int = report.rows_written + report.workers[0]["bytes_read"]
sizes: dict[str, int] = gdspipe.Pipeline.load("out", tables="stored").cardinalities
gdspipe.read("a", columns=["x"]).head()
gdspipe.read("a", fitted="out")
gdspipe.torch.Loader("out", 8)
gdspipe.ingest("a", shardsize="64MiB")  # wrong
gdspipe.ingest("a", overwrite="false")  # wrong
gdspipe.ingest("a", engine="cuda")  # wrong
gdspipe.read("a", compression="zstd")  # wrong
gdspipe.injest("a")  # wrong
report.rows_writen  # wrong
report.workers[0]["gbps"]  # wrong
gdspipe.ops.Categorify("C*", min_count="2")  # wrong
"""


def test_mypy_faults_just_the_mistakes_in_a_script(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "script.py").write_text(SCRIPT)
    arguments = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "script.py"]
    said = subprocess.run(arguments, capture_output=True, text=True, cwd=Path(gdspipe.__file__).parents[1]).stdout
    faulted = {int(line) for line in re.findall(r"script\.py:(\d+): error", said)}
    assert faulted == {number for number, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}, said


def test_the_keywords_are_the_flags_with_their_choices():
    flags, hints = {flag.name: flag for flag in command.params}, typing.get_type_hints(IngestOptions)
    assert flags.keys() - {"sources", "out", "pipeline", "as_json", "debug"} == hints.keys()
    for name, hint in hints.items():
        if typing.get_origin(first := typing.get_args(hint)[0]) is Literal:
            assert flags[name].metavar == "|".join(typing.get_args(first))
    assert _formats.COLUMNAR.keys() <= set(typing.get_args(_formats.Name))


def test_dir_lists_every_public_name():
    assert set(dir(gdspipe)) == set(gdspipe.__all__) >= {"ingest", "read", "Pipeline", "ops", "Report"}
    assert set(ops.__all__) == {operator.__name__ for operator in OPERATORS.values()} | {"Map"}


def test_every_public_name_has_a_docstring():
    pytest.importorskip("torch")
    modules = gdspipe, ops, gdspipe.torch
    public = [getattr(module, name) for module in modules for name in module.__all__ if name != "__version__"]
    members = [
        value for owner in public if inspect.isclass(owner) for name, value in vars(owner).items() if name[0] != "_"
    ]
    for each in (*modules, *public, *(member for member in members if hasattr(member, "__get__"))):
        assert each.__doc__ and not each.__doc__.startswith(f"{getattr(each, '__name__', '')}("), each


def test_the_report_declares_the_keys_that_it_has(cpu_client, tmp_path):
    (tmp_path / "a.csv").write_text("c,n\na,1\nb,2\n")
    steps = [
        ops.Join(tmp_path / "a.csv", "n", prefix="same_"),
        ops.Categorify("c"),
        ops.Group("same_c", {"c": "list(c)"}),
        ops.Pack("c", 1),
    ]
    pipeline = gdspipe.Pipeline(steps, split={"fractions": {"all": 1}})
    report = gdspipe.ingest(tmp_path / "a.csv", client=cpu_client, pipeline=pipeline)
    assert report.keys() == gdspipe.Report.__annotations__.keys() - {"rows_by_host", "bytes_moved", "snapshots"}
    assert report.workers[0].keys() == WorkerReport.__annotations__.keys()
    assert report.drives[0].keys() == DriveReport.__annotations__.keys()
