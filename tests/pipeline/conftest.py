import pyarrow as pa
import pytest

from tests.compute.lane import compute  # noqa: F401
from tests.pipeline.local import LocalRunner


@pytest.fixture
def runner(compute, tmp_path):  # noqa: F811
    return lambda data, **options: LocalRunner(compute, tmp_path, pa.table(data), **options)


@pytest.fixture
def run(runner):
    """The table that some operators make of some columns."""
    return lambda data, *steps: runner(data).run(steps)[""]
