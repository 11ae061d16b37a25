"""Azure against Azurite, if GDSPIPE_TEST_AZURITE names its `azurite-blob`. Google's client only reads, from moto."""

import base64
import io
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError, Pipeline, ops
from tests.cloud import servers
from tests.support import read_output


@pytest.fixture
def container(tmp_path, monkeypatch):
    if not (program := os.environ.get("GDSPIPE_TEST_AZURITE")):
        pytest.skip("needs Azurite")
    from azure.storage.blob import BlobServiceClient

    port, key = servers.free_port(), base64.b64encode(servers.SECRET.encode()).decode()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--silent"]
    text = f"AccountName=dummy;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/dummy"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    quiet = ["--disableTelemetry", "--skipApiVersionCheck"]
    with servers.server([*command, *quiet], port, {"AZURITE_ACCOUNTS": f"dummy:{key}"}):
        yield BlobServiceClient.from_connection_string(text).create_container("lake")


def test_a_table_in_azure_is_fitted_written_there_and_followed(on_cpu, container, tmp_path, monkeypatch):
    deltalake = pytest.importorskip("deltalake")
    for rows in (range(5), range(5, 9)):
        deltalake.write_deltalake(tmp_path / "t", pa.table({"n": rows, "s": ["a"] * len(rows)}), mode="append")
        names = {str(path.relative_to(tmp_path)) for path in (tmp_path / "t").rglob("*") if path.is_file()}
        for name in names - {*container.list_blob_names()}:
            container.upload_blob(name, (tmp_path / name).read_bytes())
        report = on_cpu("az://lake/t", "az://lake/out", pipeline=Pipeline([ops.Categorify("s")]))
    names = list(container.list_blob_names(name_starts_with="out/part-"))
    written = pa.concat_tables(pq.read_table(io.BytesIO(container.download_blob(name).readall())) for name in names)
    assert (written.to_pydict(), report.shards_reused) == ({"n": list(range(9)), "s": [2] * 9}, 1)
    assert Pipeline.load("az://lake/out").cardinalities == {"s": 3}
    assert on_cpu("az://lake/out/*.parquet").rows_read == 9
    text = os.environ["AZURE_STORAGE_CONNECTION_STRING"]
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text.replace("AccountKey=", "AccountKey=AAAA"))
    with pytest.raises(GdspipeError, match="access is denied"):
        on_cpu("az://lake/t")


@pytest.mark.skipif("GDSPIPE_TEST_MINIO" in os.environ, reason="MinIO refuses requests that are not signed")
def test_googles_client_lists_and_reads(on_cpu, bucket, tmp_path, monkeypatch):
    bucket.client.put_object(Bucket=bucket.name, Key="in/a.csv", Body="n\n1\n2\n", ACL="public-read")
    endpoint, nobody = (
        os.environ["AWS_ENDPOINT_URL"],
        dict.fromkeys(("client_email", "private_key", "private_key_id"), ""),
    )
    account = {"gcs_base_url": endpoint, "disable_oauth": True} | nobody
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    monkeypatch.setenv("GOOGLE_ALLOW_HTTP", "true")
    on_cpu(f"gs://{bucket.name}/in", tmp_path / "out")
    assert read_output(tmp_path / "out")["n"].to_pylist() == [1, 2]
