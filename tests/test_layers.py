import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import gdspipe


def test_imports_run_one_way():
    root, needs = Path(gdspipe.__file__).parent, defaultdict(set)
    for path in root.rglob("*.py"):
        package = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "gdspipe":
                needs[package] |= set(node.module.split(".")[1:2] or [name.name for name in node.names]) - {package}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("_model") < order.index("_engines") < order.index("_runtime") < order.index("_cli")


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import gdspipe._cli.ingest", "pyarrow distributed rich"),
        ("import gdspipe; gdspipe.Pipeline", "distributed cupy pylibcudf"),
        ("import gdspipe; gdspipe.ingest", "cupy pylibcudf kvikio torch"),
    ],
)
def test_nothing_heavy_loads_before_it_is_needed(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(absent.split()) & set(loaded.split())
