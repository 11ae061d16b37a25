"""Helpers that tests share."""

import importlib.util
import subprocess
import sys
from pathlib import Path

HAS_GPU = importlib.util.find_spec("pylibcudf") is not None and Path("/dev/nvidiactl").exists()
COMMAND = [sys.executable, "-m", "gdspipe"]


def cli(*args, **kwargs):
    """Run the real command line, which never shows a traceback."""
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=240, **kwargs)
    assert "Traceback" not in done.stderr, done.stderr
    return done
