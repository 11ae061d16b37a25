"""A Map that reorders or adds rows, reads a setting, or never returns."""

import os
import subprocess
import sys
import time

import pyarrow as pa
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.support import read_output, write_files

SETTINGS = {
    "an object": ("s = types.SimpleNamespace(k=K, tags={'a', 'b', 'c'})", "s.k"),
    "slots": ("@dataclasses.dataclass(slots=True)\nclass S:\n    k: int\ns = S(K)", "s.k"),
    "a class": ("class S:\n    k = K", "S.k"),
    "a method": ("class S:\n    def get(self):\n        return K\ns = S()", "s.get()"),
    "a module": ("import config\nconfig.k = K", "config.k"),
    "a comprehension": ("k = K", "[k for _ in 'a'][0]"),
    "the environment": ("os.environ['FACTOR'] = str(K)", "int(os.environ['FACTOR'])"),
    "a series": ("s = pandas.Series({'a': K, 'b': 1})", "s['a']"),
    "an Arrow table": ("s = pyarrow.table({'a': [K]})", "s['a'][0].as_py()"),
    "a file": ("p = pathlib.Path('k.txt')\np.write_text(str(K))", "int(p.read_text())"),
    "a date": ("s = datetime.date(2024, 1, K)", "s.day"),
}
DIGESTS = """
import dataclasses, datetime, logging, os, pathlib, sys, threading, types, pandas, pyarrow
from gdspipe import Pipeline, ops
log, lock = logging.getLogger("map"), threading.Lock()
for before, factor in SETTINGS.values():
    scope = dict(globals())
    exec(f"{before}\\ndef scale(frame):\\n    return log, lock, frame * {factor}".replace("K", sys.argv[1]), scope)
    print(Pipeline([ops.Map(scope["scale"])])._spec.fingerprints())
"""


def test_the_fingerprint_follows_a_maps_settings_and_is_the_same_in_every_process(tmp_path):
    (tmp_path / "config.py").touch()

    def digests(factor, seed):
        command = [sys.executable, "-c", f"SETTINGS = {SETTINGS}\n{DIGESTS}", factor]
        lines = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        return dict(zip(SETTINGS, lines.splitlines(), strict=True))

    first, other = digests("2", "1"), digests("3", "1")
    assert first == digests("2", "2")
    assert [name for name in SETTINGS if first[name] == other[name]] == []


def test_a_changed_setting_is_refused(ingest, tmp_path):
    class Settings:
        factor = 2

    pipeline = Pipeline([ops.Map(lambda frame: frame * Settings.factor)])
    source = write_files(tmp_path / "in", {"a.csv": "n\n1\n"})
    ingest(source, tmp_path / "out", pipeline=pipeline)
    ingest(write_files(source, {"b.csv": "n\n2\n"}), tmp_path / "out", pipeline=pipeline)
    Settings.factor = 3
    with pytest.raises(UsageError, match=r"a value that its ops\.Map reads"):
        ingest(source, tmp_path / "out", pipeline=pipeline)
    assert read_output(tmp_path / "out")["n"].to_pylist() == [2, 4]


def test_rows_that_a_map_adds_are_counted(rows_of):
    steps = [ops.Filter("n > 1"), ops.Map(lambda frame: frame.loc[frame.index.repeat(3)])]
    table, report = rows_of({"a.csv": "n\n1\n2\n3\n"}, pipeline=Pipeline(steps))
    assert sorted(table["n"].to_pylist()) == [2, 2, 2, 3, 3, 3]
    assert [report[f"rows_{kind}"] for kind in ("read", "added", "written", "filtered")] == [3, 4, 6, 1]


def test_rows_that_a_map_has_sorted_are_never_cut_out_by_their_place(ingest, tmp_path):
    pipeline = Pipeline([ops.Map(lambda frame: frame.sort_values("n", ascending=False))])
    source = write_files(tmp_path / "in", {"a.csv": "n\n1\n2\n", "b.csv": "n\n3\n4\n"})
    ingest(source, tmp_path / "out", pipeline=pipeline)
    (source / "a.csv").unlink()
    with pytest.raises(GdspipeError, match=r"a\.csv is gone"):
        ingest(write_files(source, {"b.csv": "n\n5\n"}), tmp_path / "out", pipeline=pipeline)
    assert read_output(tmp_path / "out")["n"].to_pylist() == [4, 3, 2, 1]


def test_a_map_that_is_stuck_on_every_lane_does_not_hold_up_the_next_run(ingest, client, tmp_path, monkeypatch):
    stuck, lanes = tmp_path / "stuck", sum(client.nthreads().values())

    def block(frame):
        (stuck / str(int(frame["n"].max()))).touch()
        while stuck.exists():
            time.sleep(0.05)
        return frame

    def interrupt(progress):
        if len(list(stuck.iterdir())) >= lanes:
            raise KeyboardInterrupt

    stuck.mkdir()
    source = write_files(tmp_path / "in", {f"{n}.csv": f"n\n{n}\n" for n in range(2 * lanes)})
    pipeline = Pipeline([ops.Map(block, pa.schema([("n", pa.int64())]))])
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("gdspipe._report.watch.Watcher.progress", staticmethod(interrupt))
            ingest(source, pipeline=pipeline, shard_size=4)
        assert ingest(source, shard_size=4).rows_read == 2 * lanes
    finally:
        stuck.rename(tmp_path / "freed")
