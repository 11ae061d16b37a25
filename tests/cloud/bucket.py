import io
import os
import uuid

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import write_files


class Bucket:
    """Filled and read with boto3, which gdspipe does not use for that."""

    def __init__(self, client, home):
        self.client, self.name, self._home = client, f"b{uuid.uuid4().hex[:12]}", home
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, files):
        """As `write_files`, by key."""
        for key, content in files.items():
            name = f"file{os.path.splitext(key)[1]}"
            data = (write_files(self._home, {name: content}) / name).read_bytes()
            self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def upload(self, folder, prefix):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.put({f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in files})
        return f"{self.url}/{prefix}"

    def names(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for page in pages for each in page.get("Contents", ())]

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def parts(self, prefix="out"):
        return [key for key in self.names(f"{prefix}/") if key.endswith(".parquet")]

    def rows(self, prefix="out"):
        assert f"{prefix.partition('/')[0]}/_SUCCESS" in self.names()
        return pa.concat_tables(pq.read_table(io.BytesIO(self.get(key))) for key in self.parts(prefix))

    def numbers(self, prefix="out"):
        return self.rows(prefix)["n"].to_pylist()
