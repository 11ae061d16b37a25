"""One attempt's files. Attempts overlap, so each has names of its own, and none makes a folder in the output."""

import contextlib
import json
import os
import socket
import time
import uuid
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._engines.lane import Lane
from gdspipe._frame import ORIGIN, Frame
from gdspipe._journal import Output
from gdspipe._model import Reject, Shard, part_name
from gdspipe._output.drives import Drives
from gdspipe._output.files import written
from gdspipe._output.folder import rejects_name
from gdspipe._store import store


class PartWriter:
    """Writes each frame as a part, on the `drives` or else in the staging folder. With neither, it writes nothing."""

    def __init__(self, lane: Lane, shard: Shard, staging: str | None, codec: str, drives: Drives | None = None) -> None:
        self._drives = drives
        self._lane, self._shard, self._staging, self._codec = lane, shard, staging, codec
        self._paths: list[str] = []
        self._open = contextlib.ExitStack()
        self._rejects: BinaryIO | None = None
        self._rejected = 0
        self.outputs: list[Output] = []
        self.origins: dict[str, np.ndarray] | None = {}

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Close the file of rejects when the block ends, or delete this attempt's files if it fails."""
        try:
            yield
            self._finish()
        except BaseException:
            with contextlib.suppress(OSError):
                self._open.close()
            with contextlib.suppress(OSError):
                for path in self._paths:
                    store.delete(path)
            raise

    def add(self, subset: str, frame: Frame, name: str | None = None) -> None:
        """A part is named for the shard, unless it is given a `name`."""
        if not self._staging:
            return
        started, number = time.perf_counter(), sum(output.subset == subset for output in self.outputs)
        if ORIGIN in frame.schema.names:
            self._trace(subset, frame.column(ORIGIN))
            frame = frame.without(ORIGIN)
        else:
            self.origins = None
        name = name or part_name(self._shard.ordinal, number, subset)
        if self._drives:
            with self._drives.create(name) as file:
                self._paths.append(file.name)
                self._lane.write(frame, file, self._codec)
                self.outputs.append(written(Output(name, "", 0, subset, frame.num_rows, socket.gethostname()), file))
        else:
            with self._writing(), self._create() as file:
                self._lane.write(frame, file, self._codec)
                self._keep(file, name, subset, frame.num_rows)
        self._lane.usage.seconds["write"] += time.perf_counter() - started

    def _trace(self, subset: str, origins: Column) -> None:
        """Count each file's rows, which can be cut out of the part later only if they lie in order."""
        compute = self._lane.compute
        xp, places = compute.xp, compute.values(origins, pa.int32())
        if self.origins is not None and _is_in_order(compute, places):
            edges = xp.searchsorted(places, xp.arange(len(self._shard.pieces) + 1, dtype=np.int32))
            self.origins[subset] = self.origins.get(subset, 0) + np.diff(compute.numbers_to_host(edges))
        else:
            self.origins = None

    def set_aside(self, path: str, reject: Reject) -> None:
        if self._staging:
            entry = {"file": path, "offset": reject.offset, "reason": reject.reason, "text": reject.text}
            with self._writing():
                self._rejects = self._rejects or self._open.enter_context(self._create())
                self._rejects.write(json.dumps(entry).encode() + b"\n")
            self._rejected += 1

    def _finish(self) -> None:
        if self._rejects:
            with self._writing(), self._open:
                self._keep(self._rejects, rejects_name(self._shard.ordinal), None, self._rejected)

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        assert self._staging
        return store.writing(self._staging.rsplit(os.sep, 3)[0])

    def _create(self) -> contextlib.AbstractContextManager[BinaryIO]:
        assert self._staging
        self._paths.append(os.path.join(self._staging, f"{uuid.uuid4().hex}.tmp"))
        return store.create(self._paths[-1])

    def _keep(self, file: BinaryIO, name: str, subset: str | None, rows: int) -> None:
        self.outputs.append(written(Output(name, "", 0, subset, rows), file))


def _is_in_order(compute: Compute, places: Array) -> bool:
    """A filter counts the steps back, since CuPy takes seconds to compile `all` on a new host."""
    if len(places) < 2:
        return True
    steps_back = compute.column(places[1:] < places[:-1], None, pa.bool_())
    return not compute.filter(Frame.of(len(places) - 1), steps_back).num_rows
