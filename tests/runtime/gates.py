"""A Dask preload that stops shards at their start, so that a fault can be made to fall in the middle of a run.

Reading `NAME` waits while `.NAME.hold` lies beside it, and leaves the worker's process id in `.NAME.reached`.
With `.NAME.crash` beside it, the worker dies. `.NAME.late` names a fault that comes once, after the last batch.
"""

import os
import signal
import time
from pathlib import Path

PRELOAD = {"DASK_DISTRIBUTED__WORKER__PRELOAD": '["tests.runtime.gates"]'}


def marker(path, kind):
    return Path(path).with_name(f".{Path(path).name}.{kind}")


class Gate:
    def __init__(self, path):
        self._path = path
        marker(path, "hold").touch()

    def holder(self):
        reached = marker(self._path, "reached")
        return reached.exists() and int(reached.read_text() or 0)

    def open(self):
        marker(self._path, "hold").unlink()


def dask_setup(worker):
    from gdspipe._engines.reader import ShardReader

    frames = ShardReader.frames

    def gated(reader, **how):
        for source in reader._sources:
            path = source.file.path
            if marker(path, "crash").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            if marker(path, "hold").exists():
                marker(path, "reached").write_text(str(os.getpid()))
            while marker(path, "hold").exists():
                time.sleep(0.02)
        yield from frames(reader, **how)
        if marker(path, "late").exists() and not marker(path, "struck").exists():
            marker(path, "struck").write_text(str(os.getpid()))
            if (fault := marker(path, "late").read_text()) == "out of memory":
                raise MemoryError
            os.kill(os.getpid(), signal.SIGKILL if fault == "killed" else signal.SIGSTOP)

    ShardReader.frames = gated
