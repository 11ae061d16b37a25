"""`gdspipe report`."""

from pathlib import Path

import click

from gdspipe._cli._common import console, notice, output_options, print_json
from gdspipe._errors import GdspipeError, UsageError


@click.command("report")
@click.argument("given", metavar="DIR")
@click.option(
    "--html",
    "page",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write one offline page with the timeline, throughput and topology.",
)
@click.option("--history", "all_runs", is_flag=True, help="List every run on the folder, failed ones too.")
@output_options
def command(given: str, page: Path | None, all_runs: bool, as_json: bool) -> None:
    """Show the last finished run of an output folder again."""
    import jinja2

    from gdspipe._model import METADATA_DIR
    from gdspipe._report import history, stored
    from gdspipe._report.html import check_page_file, report_page
    from gdspipe._report.terminal import print_history, print_report
    from gdspipe._store import store

    folder = store.folder(given)
    if all_runs and page:
        raise UsageError("Give --history or --html, not both.")
    if all_runs:
        runs = history.read_history(folder)
        return print_json({"runs": runs}) if as_json else print_history(console(), runs)
    report = stored.load(folder, "report.json")
    if page and not store.is_url(folder) and _among_data(page, folder):
        raise UsageError(f"Readers would take {page} for part of the data.\nWrite it elsewhere, or start it with _.")
    if page:
        check_page_file(page)
    if later := history.later_failure(folder):
        notice(later)
    try:
        if page:
            timeline = stored.load(folder, "timeline.json")
            _write(
                page,
                report_page(Path(store.resolve(folder)).name, report, timeline["shards"], timeline["hosts"], later),
            )
        if as_json:
            return print_json(report)
        for text in report["notices"]:
            notice(text)
        return print_report(console(), report)
    except (KeyError, TypeError, jinja2.UndefinedError) as error:
        raise stored.damaged(folder / METADATA_DIR, f"its report is incomplete ({error})") from error


def _among_data(page: Path, folder: Path) -> bool:
    page, folder = page.resolve(), folder.resolve()
    return page.is_relative_to(folder) and not any(part[0] in "_." for part in page.relative_to(folder).parts)


def _write(page: Path, html: str) -> None:
    try:
        page.write_text(html, encoding="utf-8")
    except OSError as error:
        raise GdspipeError(f"{page} cannot be written: {error.strerror}.\nChoose another --html.") from None
