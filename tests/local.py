"""The real planner and shard task in this process, with no cluster, so that a test can afford thousands of files."""

from dataclasses import dataclass
from unittest import mock

import pyarrow as pa

from gdspipe._job.in_process import read_here
from gdspipe._job.options import check_options


@dataclass
class Result:
    table: pa.Table
    rejects: list
    notices: list


def read(path, block_bytes=1 << 23, **given):
    with mock.patch("gdspipe._engines.cpu._BLOCK_BYTES", block_bytes):
        table, rejects, plan = read_here(check_options(path, given))
    return Result(table, rejects, plan.guesses())
