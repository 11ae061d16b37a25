import random

import pytest

from tests.formats.tables import random_csv, random_json


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("write", [random_csv, random_json])
def test_random_tables_come_back_equal_at_any_shard_size(rows_of, write, seed):
    rng = random.Random(seed)
    data, rows = write(rng)
    table, _ = rows_of({"data": data}, shard_size=len(data) // rng.randrange(1, 9) + 1)
    assert table.to_pylist() == rows
