"""A job's first call on a host compiles its kernels, and every lane needs the same ones at the same moment."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import gdspipe

LANES = 8


def add_in_every_lane():
    import cupy

    add = cupy.ElementwiseKernel("int64 x", "int64 y", "y = x + 5", f"never_compiled_{uuid.uuid4().hex}")
    numbers, together = cupy.arange(3), threading.Barrier(LANES)

    def lane(_):
        together.wait()
        return add(numbers).tolist()

    program = cupy.cuda.compiler._NVRTCProgram
    with (
        mock.patch.object(program, "compile", autospec=True, side_effect=program.compile) as compiling,
        ThreadPoolExecutor(LANES) as pool,
    ):
        sums = list(pool.map(lane, range(LANES)))
    return sums, sum(add.name in call.args[0].src for call in compiling.call_args_list)


@pytest.mark.gpu
def test_a_kernel_of_cupy_is_compiled_once_for_all_lanes(gpu_client, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    gdspipe.ingest(tmp_path / "rows.csv", client=gpu_client, engine="gpu")
    assert list(gpu_client.run(add_in_every_lane).values()) == [([[5, 6, 7]] * LANES, 1)]
