"""Helpers that tests share."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

HAS_GPU = importlib.util.find_spec("pylibcudf") is not None and Path("/dev/nvidiactl").exists()
COMMAND = [sys.executable, "-m", "gdspipe"]


def cli(*args, **kwargs):
    """Run the real command line, which never shows a traceback."""
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=240, **kwargs)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def write_files(folder, files):
    """Make files from {name: bytes, text or table}. A table is written as its name's suffix says."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            (pyarrow.orc if path.suffix == ".orc" else pq).write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read_output(out):
    """The rows of a finished output folder, whose parts must all have one schema."""
    assert (out / "_SUCCESS").exists() or (out.parent / "_SUCCESS").exists()
    return pa.concat_tables(pq.ParquetFile(part).read() for part in sorted(out.glob("*.parquet")))


def job_notices(report):
    """The notices, but for the one that every GPU run gets on a host without GPUDirect Storage."""
    return [notice for notice in report.notices if not notice.startswith("Reads are not direct")]
