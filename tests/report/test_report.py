import json
import re
import shutil

import numpy as np
import pytest

import gdspipe
from gdspipe import _cli
from gdspipe._report import charts
from tests.support import cli, write_files

COLUMN = "<img src=x onerror=alert(1)>[red]\x1b[2J"


@pytest.fixture(scope="module")
def run(cpu_client, tmp_path_factory):
    home = tmp_path_factory.mktemp("run")
    files = {"a.csv": "n\n" + "1\n" * 5000, "b.csv": f"n,{COLUMN}\n2,x\n"}
    report = gdspipe.ingest(write_files(home / "in", files), home / "<b>out", cpu_client, shard_size="2kB")
    return home / "<b>out", report


def test_the_stored_report_is_the_runs(run):
    out, report = run
    assert json.loads(cli("report", out, "--json").stdout) == report
    shown = cli("report", out)
    assert "5,001 rows read from 2 files" in shown.stdout
    assert "[red]" in shown.stderr
    assert "\x1b" not in shown.stderr


def test_the_page_is_whole_offline_and_names_stay_text(run, browser, tmp_path):
    out, report = run
    assert cli("report", out, "--html", tmp_path / "run.html").returncode == 0
    browser.open((tmp_path / "run.html").as_uri())
    assert browser.each("h1") == ["<b>out"]
    assert "<img src=x onerror=alert(1)>[red]" in browser.each("#notices")[0]
    assert browser.each("img, script, link, [src], [href]") == []
    assert browser.each("#workers td")[2:4] == ["host", str(report.shards)]
    for chart in ("#throughput", "#workers", "#drives", "#timeline"):
        assert min(browser.each(f"{chart} path", "node.getBoundingClientRect().height")) > 1
    assert report.workers[0]["host"] in browser.each("#topology")[0]
    assert browser.errors() == []


def test_what_is_not_a_finished_run_is_named(run, tmp_path, capsys):
    out = shutil.copytree(run[0], tmp_path / "out")
    stored = out / "_gdspipe" / "report.json"

    def fails(status, words, *args):
        assert _cli.run(["report", *map(str, args)]) == status
        assert words in capsys.readouterr().err

    fails(1, "no output folder", tmp_path / "gone")
    fails(2, "part of the data", out, "--html", out / "run.html")
    fails(1, "cannot be written", out, "--html", tmp_path / "gone" / "run.html")
    (out / "_SUCCESS").unlink()
    fails(0, "did not finish", out)
    for text, words in (("{", "cannot be read"), ('{"version": 1}', "incomplete"), ('{"version": 2}', "Upgrade")):
        stored.write_text(text)
        fails(1, words, out)


def test_a_chart_spreads_each_shards_bytes_over_its_time():
    spans = [{"start": 0, "stop": 4, "bytes_read": 4e9}, {"start": 2, "stop": 3, "bytes_read": 5e9}]
    assert charts.rates(spans, 0, 8) == pytest.approx(np.repeat([1, 1, 6, 1, 0, 0, 0, 0], 10))


def test_a_timeline_has_a_lane_for_each_overlap_and_stays_small():
    spans = [{"stage": "ingest", "start": n / 2, "stop": n / 2 + 1} for n in range(50_000)]
    lanes, paths = charts.bars(spans, 25_001)
    assert lanes == 2
    assert len(re.findall("M", paths["ingest"])) < 1000
