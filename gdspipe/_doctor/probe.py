"""One read into GPU memory: `python -m gdspipe._doctor.probe FILE BYTES FOLDER`. See `gdspipe._children`."""

import dataclasses
import json
import os
import sys
from pathlib import Path

from gdspipe._proof import Monitor, environment


def main(file: str, size: int, folder: Path) -> None:
    os.environ.update(environment("auto", folder))
    import cupy
    import kvikio

    buffer = cupy.empty(size, dtype="uint8")
    monitor = Monitor(use_cufile=True)
    before, refusal, intact = monitor.snapshot(), "", False
    try:
        with kvikio.CuFile(file, "r") as source:
            count = source.read(buffer)
    except (RuntimeError, OSError) as error:
        refusal = str(error)
    else:
        with open(file, "rb") as plain:
            intact = count == size and buffer.get().tobytes() == plain.read(size)
    evidence = monitor.snapshot() - before
    result = {"evidence": dataclasses.asdict(evidence), "refusal": refusal, "intact": intact}
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    os._exit(0)  # the answer is out, and closing the driver could hang
