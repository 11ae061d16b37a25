"""The page in a real browser, and a notebook on a real kernel."""

import pyarrow as pa
import pytest

from tests.profile.tables import events
from tests.support import write_files

MARKUP = '"><img src=x onerror=alert(1)>'
CELL = """
import gdspipe
pipeline = gdspipe.Pipeline([gdspipe.ops.Categorify(name)])
report = gdspipe.ingest(source, out, pipeline=pipeline)
display(report, gdspipe.Pipeline.load(out), gdspipe.profile(source), gdspipe.head(source))
"""


@pytest.mark.parametrize("width", [1280, 800])
def test_the_page_has_a_chart_for_each_column_and_users_text_stays_text(on_cpu, browser, tmp_path, width):
    table = events(3000, 1).append_column(MARKUP, [[MARKUP, "w" * 500] * 1500])
    write_files(tmp_path, {"<i>.parquet": table, "b.parquet": events(3000, 2)})
    found = on_cpu(tmp_path / "<i>.parquet", against=tmp_path / "b.parquet", html=(page := tmp_path / "page.html"))
    browser.resize(width)
    browser.open(page.as_uri())
    assert browser.each(".column h2 span:first-child") == table.column_names
    assert not browser.each("img, i, script") and not browser.errors()
    assert browser.text("#drift").startswith(MARKUP) and MARKUP in browser.each(".top .cut")
    bars = browser.each(".column", "[...node.querySelectorAll('rect')].map(bar => bar.getBoundingClientRect().height)")
    drawn = dict(zip(table.column_names, bars, strict=True))
    assert [name for name in drawn if not drawn[name]] == ["token"] and len(drawn["city"]) == 4
    counts = next(column for column in found.columns if column["name"] == "seats")["histogram"]["counts"]
    assert drawn["seats"][0] / max(drawn["seats"]) == pytest.approx(counts[0] / max(counts), abs=0.02)
    assert max(browser.each("main, section", "node.scrollWidth - node.clientWidth")) <= 0


def test_a_notebook_shows_progress_and_then_each_result_as_html(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    source, messages = write_files(tmp_path / "in", {"a.parquet": pa.table({MARKUP: [MARKUP, "b"]})}), []
    kernel, client = manager.start_new_kernel()
    try:
        code = f"source, out, name = {str(source)!r}, {str(tmp_path / 'out')!r}, {MARKUP!r}{CELL}"
        assert client.execute_interactive(code, output_hook=messages.append, timeout=120)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    shown = {"display_data": [], "update_display_data": []}
    for message in (message for message in messages if message["msg_type"] in shown):
        shown[message["msg_type"]].append(message["content"]["data"]["text/html"])
    assert shown["update_display_data"][0].startswith("<progress") and shown["update_display_data"][-1] == ""
    report, pipeline, profile, head = shown["display_data"][-4:]
    assert "2 written" in report and "Ids in each column" in pipeline and "(50.0%)" in profile and "<table" in head
    assert all("&lt;img" in html and "<img" not in html for html in (pipeline, profile, head))
