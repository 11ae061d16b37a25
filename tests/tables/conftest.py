import pytest

from tests.support import read_output


@pytest.fixture
def mirror(ingest, tmp_path):
    """Ingests a table into one output folder, and returns its rows by `n`."""

    def run(source, out="out", **options):
        run.report = ingest(source, tmp_path / out, **options)
        assert run.report.rows_read == run.report.rows_written + run.report.rows_filtered
        return read_output(tmp_path / out).sort_by("n").to_pylist()

    return run
