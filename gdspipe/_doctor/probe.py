"""Two reads into GPU memory: `python -m gdspipe._doctor.probe FILE BYTES FOLDER`. See `gdspipe._children`.

They are made as a job makes them: into the engine's own allocator, one of whole pages, as for text, and one at an odd
offset, as for a Parquet column chunk.
"""

import dataclasses
import json
import os
import sys
from pathlib import Path

from gdspipe._model import JsonObject
from gdspipe._proof import Monitor, environment

_PAGE, _ODD_OFFSET = 4096, 4


def main(file: str, size: int, folder: Path) -> None:
    os.environ.update(environment("auto", folder))
    import cupy
    import kvikio
    import rmm
    from rmm.allocators.cupy import rmm_cupy_allocator

    rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource(0))
    cupy.cuda.set_allocator(rmm_cupy_allocator)
    room = cupy.empty(size + _PAGE, dtype="uint8")
    cupy.cuda.Device().synchronize()  # KvikIO knows nothing of the stream that allocates this
    monitor = Monitor(use_cufile=True)

    def read(offset: int) -> JsonObject:
        buffer = room[-room.data.ptr % _PAGE :][: size - offset]
        before, refusal, intact = monitor.snapshot(), "", False
        try:
            with kvikio.CuFile(file, "r") as source:
                count = source.pread(buffer, len(buffer), offset).get()
        except (RuntimeError, OSError) as error:
            refusal = str(error)
        else:
            with open(file, "rb") as plain:
                intact = count == len(buffer) and buffer.get().tobytes() == plain.read(size)[offset:]
        return {"evidence": dataclasses.asdict(monitor.snapshot() - before), "refusal": refusal, "intact": intact}

    (folder / "result.json").write_text(json.dumps({"aligned": read(0), "unaligned": read(_ODD_OFFSET)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    os._exit(0)  # the answer is out, and closing the driver could hang
