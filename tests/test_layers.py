import re
import subprocess
import sys
from pathlib import Path

import pytest

import gdspipe

ROOT = Path(gdspipe.__file__).parent
HOST_PROBES = (
    "_topology",
    "_doctor",
    "_bench",
    "_proof",
    "_hostname.py",
    "_children.py",
    "_runtime/cluster.py",
    "_cli",
)


def homes(pattern):
    files = (path for path in ROOT.rglob("*.py") if re.search(pattern, path.read_text()))
    return {str(path.relative_to(ROOT)) for path in files}


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [
        pytest.param(
            r"import (shutil|glob|fcntl)|(?<![\w.])open\(|pa\.(OSFile|memory_map)"
            r"|os\.(l?stat|open|walk|scandir|listdir|unlink|replace|rename|fsync|pread|access|makedirs)\b"
            r"|os\.path\.(l?exists|isdir|isfile|islink|getsize|realpath)"
            r"|(?<!store)(?<!member)\.(exists|is_dir|is_file|iterdir|glob|mkdir|unlink|read_bytes|write_bytes|write_text)\(",
            ("_store", *HOST_PROBES),
            id="the filesystem",
        ),
        pytest.param(
            r'"(parquet|orc|csv|tsv|jsonl?)"|\.format (==|!=|in) ',
            ("_formats", "_text", "_engines/gpu/columnar.py", "_model.py", "_cli"),
            id="the names of formats",
        ),
        pytest.param(
            r"ParquetFile\(|pq\.(read|write)_table\(", ("_formats/parquet/host.py",), id="Parquet on the host"
        ),
        pytest.param(r"read_parquet\(|ChunkedParquetReader", ("_engines/gpu/parquet.py",), id="Parquet on the GPU"),
        pytest.param(
            r"\._run_on_scheduler|client\.scheduler\.|worker\.state\b|http_application|thread_state",
            ("_runtime/dask_internals.py",),
            id="the internals of Dask",
        ),
        pytest.param(
            r"\b(Categorify|Normalize)\b", ("_pipeline/operators", "ops.py"), id="the operators that are fitted"
        ),
    ],
)
def test_each_concern_has_one_home(pattern, allowed):
    """import-linter checks the imports. These are the boundaries that it cannot see."""
    found = homes(pattern)
    assert found and not {path for path in found if not path.startswith(allowed)}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import gdspipe._cli; gdspipe._cli.run(['--help'])", "pyarrow distributed rich gdspipe._topology"),
        ("import gdspipe; gdspipe.Pipeline, gdspipe.ops", "distributed cupy pylibcudf"),
        ("import gdspipe; gdspipe.ingest", "cupy pylibcudf kvikio torch"),
    ],
)
def test_nothing_heavy_loads_before_it_is_needed(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(absent.split()) & set(loaded.split())
