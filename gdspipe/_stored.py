"""What the journal and the fitted pipeline both need to store things."""

import base64
import os
from pathlib import Path

import pyarrow as pa

BOOKS = "_gdspipe"  # in an output folder


def sync(path: Path) -> None:
    """Flush a file or a folder to its disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
