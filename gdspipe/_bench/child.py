"""One path's process, which answers each line of JSON on stdin with one on stdout. See `gdspipe._children`."""

import json
import os
import select
import sys
from typing import Any

from gdspipe import _proof
from gdspipe._bench.cases import HOST, MIB, MOST_THREADS, PAGE, Case, Extent, blocks
from gdspipe._bench.measure import Bench
from gdspipe._bench.readers import GpuReader, HostReader, Reader
from gdspipe._errors import GdspipeError
from gdspipe._model import JsonObject

_IDLE_SECONDS = 600  # after which its client must be gone


def _start(path: str, extents: list[Any], cache: str, folder: str) -> tuple[Bench, JsonObject]:
    extents = [Extent(*extent) for extent in extents]
    os.environ.update(_proof.environment("auto", folder))
    reader: Reader = HostReader(extents, cache) if path == HOST else GpuReader(extents, path)
    bench = Bench(reader, extents, cache)
    size = MIB if blocks(extents, MIB) >= MOST_THREADS else PAGE
    bench.measure(Case("sequential", size, min(MOST_THREADS, blocks(extents, size))), 0.02)  # threads, bounce buffers
    return bench, {"gpu": reader.gpu}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what libraries print is no answer
    bench = None
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0] and (line := sys.stdin.readline()):
        message = json.loads(line)
        try:
            if bench is None:
                bench, answer = _start(**message)
            else:
                answer = bench.measure(Case(*message["case"]), message["seconds"])
        except Exception as error:
            answer = {"error": str(error) if isinstance(error, GdspipeError) else f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
    os._exit(0)  # closing cuFile's driver could hang
