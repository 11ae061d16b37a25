"""Fit a pipeline on a frame in memory. It is read as a Parquet file, so that every rule of `ingest` holds for it."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._formats.parquet import Parquet
from gdspipe._formats.parquet.host import write_parquet
from gdspipe._job.in_process import fit_here
from gdspipe._job.options import check_options
from gdspipe._job.pipelines import read_join_tables
from gdspipe._pipeline.spec import Spec
from gdspipe._store import store


def fit_on_frame(spec: Spec, frame: Any, folder: Path) -> None:
    with TemporaryDirectory(prefix="gdspipe-") as scratch:
        path = Path(scratch, "frame")  # A split by row goes by the file's name, so that is always the same.
        try:
            with store.create(path) as file:
                write_parquet(_as_table(frame), file, "none")
        except (pa.ArrowException, ValueError) as error:
            raise GdspipeError(f"The frame cannot be fitted on: {error}") from None
        options = check_options(path, {}, None, spec)
        read = replace(options.read, format=Parquet.name, names=None)  # `source` describes files, not this frame.
        try:
            fit_here(replace(options, read=read), read_join_tables(spec), folder)
        except GdspipeError as error:
            raise type(error)(str(error).replace(str(path), "The frame")) from None


def _as_table(frame: Any) -> pa.Table:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return pa.table(frame).replace_schema_metadata()
    if not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
        raise UsageError(f"fit takes a pandas, cuDF or Arrow table, not {type(frame).__name__}.")
    if hasattr(type(frame), "to_arrow"):
        return frame.to_arrow(preserve_index=False).replace_schema_metadata()
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
