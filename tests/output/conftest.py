import functools

import pytest

import gdspipe
from tests.output.dataset import Dataset


@pytest.fixture
def data(cpu_client, tmp_path):
    return Dataset(tmp_path, functools.partial(gdspipe.ingest, client=cpu_client, engine="cpu"))


@pytest.fixture
def data_on_each_engine(ingest, tmp_path):
    return Dataset(tmp_path, ingest)
