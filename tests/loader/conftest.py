import pytest

from tests.loader.parts import write


@pytest.fixture(scope="session")
def device(engine):
    return "cuda" if engine == "gpu" else "cpu"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"), [70, 0, 1, 100, 29])
