import functools
import os

import pytest

import gdspipe
from gdspipe._store import clients
from tests.cloud import servers


@pytest.fixture
def on_cpu(cpu_client):
    """Its workers are threads of this process, so they see what a test patches."""
    return functools.partial(gdspipe.ingest, client=cpu_client, engine="cpu")


@pytest.fixture
def proxy(s3, monkeypatch):
    with servers.serving(servers.Proxy) as found:
        found.store, found.sent = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"), 0
        found.fault = lambda method, path: None
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{found.server_port}")
        monkeypatch.setattr(clients, "RETRIES", 2)
        yield found
