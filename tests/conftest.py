import functools
import itertools

import pytest
from hypothesis import HealthCheck, settings

import gdspipe
from gdspipe._runtime.cluster import start_local
from tests.cloud import servers
from tests.cloud.bucket import Bucket
from tests.output.dataset import Dataset
from tests.report.browser import chromium
from tests.support import HAS_GPU, read_output, write_files

servers.isolate()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and cuDF"))


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def cpu_client():
    with start_local("cpu", None, small=True) as client:
        yield client


@pytest.fixture(scope="session")
def gpu_client():
    with start_local("gpu", 1, small=True) as client:
        yield client


@pytest.fixture(scope="session")
def client(request, engine):
    """One cluster of each engine serves every test."""
    return request.getfixturevalue(f"{engine}_client")


@pytest.fixture(scope="session")
def ingest(client, engine):
    return functools.partial(gdspipe.ingest, client=client, engine=engine)


@pytest.fixture
def rows_of(ingest, tmp_path):
    """Ingest files given as {name: bytes, text or table}, and return the output with the report."""
    runs = itertools.count()

    def run(files, **options):
        home = tmp_path / f"run{next(runs)}"
        report = ingest(write_files(home / "in", files), home / "out", **options)
        return read_output(home / "out"), report

    return run


@pytest.fixture
def data(cpu_client, tmp_path):
    return Dataset(tmp_path, functools.partial(gdspipe.ingest, client=cpu_client, engine="cpu"))


@pytest.fixture
def data_on_each_engine(ingest, tmp_path):
    return Dataset(tmp_path, ingest)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.s3(tmp_path_factory.mktemp("store")) as client:
        yield client


@pytest.fixture
def bucket(s3, tmp_path):
    return Bucket(s3, tmp_path / "uploads")
