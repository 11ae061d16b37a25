import functools

import pytest

import gdspipe


@pytest.fixture
def profile(client, engine):
    return functools.partial(gdspipe.profile, client=client, engine=engine)


@pytest.fixture
def on_cpu(cpu_client):
    return functools.partial(gdspipe.profile, client=cpu_client, engine="cpu")
