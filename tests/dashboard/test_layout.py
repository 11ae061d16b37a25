"""Both pages with a large cluster and a long run, in a wide and a narrow window."""

import re

import pytest

from gdspipe._dashboard.publisher import receive
from gdspipe._report.html import report_page
from gdspipe._runtime.cluster import start_local
from tests.dashboard.stock import metric
from tests.report import constructed


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """The cluster is its own, since a process's metrics are those of its newest scheduler."""
    file = tmp_path_factory.mktemp("page") / "run.html"
    file.write_text(report_page("clicks", *constructed.report()[:3]))
    with start_local("cpu", None, small=True) as client:
        client.run_on_scheduler(receive, *constructed.live_run(client.id))
        address = f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}"
        yield {"report": file.as_uri(), "live": f"{address}/gdspipe?run=constructed"}


@pytest.mark.parametrize("width", [1280, 800])
@pytest.mark.parametrize("page", ["report", "live"])
def test_names_stay_on_one_line_nothing_overflows_and_the_axis_tells_the_time(pages, browser, page, width):
    browser.resize(width)
    browser.open(pages[page])
    assert browser.each("#workers .group") == constructed.HOSTS
    assert max(browser.each("td, .group, .tile b, .chart > b", "node.getBoundingClientRect().height")) < 40
    assert max(browser.each("main, section, .tile", "node.scrollWidth - node.clientWidth")) <= 0
    ticks = browser.each("#throughput .axis:not(.y) span")
    assert len(set(ticks)) == 5 and re.fullmatch(r"4:0\d:\d\d", ticks[-1])


@pytest.mark.parametrize("page", ["report", "live"])
def test_each_io_path_has_its_own_colour(pages, browser, page):
    browser.open(pages[page])
    assert browser.each("#workers .path")[::8] == constructed.PATHS
    colours = browser.each("#workers path", "getComputedStyle(node).fill")
    assert colours == browser.each("#workers .path", "getComputedStyle(node).backgroundColor")
    assert set(colours) == set(browser.each("#throughput path", "getComputedStyle(node).fill"))
    assert len(set(colours)) == 4


def test_the_live_page_has_the_fallback_once_and_the_report_every_hosts_topology(pages, browser):
    browser.open(pages["live"])
    assert browser.text("#fallback").startswith("Fallback. cuFile did")
    assert browser.text("main").count("reads through host memory") == 1
    assert metric(pages["live"].partition("/gdspipe")[0], "gdspipe_fallbacks_total") >= 1
    browser.open(pages["report"])
    assert browser.each(".tree > li", "node.firstChild.textContent") == constructed.HOSTS
    assert browser.text("#about") == "Started 2026-03-14 22:00:05 UTC, from /mnt/nvme/clicks."
    assert browser.each("#evidence tr:nth-child(48) .n")[1:] == ["40.0 TB", "0", "9,536,743"]
