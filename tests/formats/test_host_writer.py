import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe._formats.parquet.host import write_parquet

ROWS = 70_000


@pytest.mark.parametrize(("codec", "for_digests"), [("snappy", "UNCOMPRESSED"), ("zstd", "ZSTD")])
def test_a_column_goes_without_what_would_not_shrink_it(tmp_path, codec, for_digests):
    rng = np.random.default_rng(0)
    digests = pa.array([rng.bytes(16).hex() for _ in range(ROWS)])
    table = pa.table({"id": range(ROWS), "digest.md5": digests, "kind": rng.choice(["a", "b"], ROWS)})
    with (tmp_path / "part").open("wb") as file:
        write_parquet(table, file, codec)
    assert pq.read_table(tmp_path / "part") == table
    chunks = map(pq.read_metadata(tmp_path / "part").row_group(0).column, range(3))
    expected = [(codec.upper(), False), (for_digests, False), (codec.upper(), True)]
    assert [(chunk.compression, chunk.has_dictionary_page) for chunk in chunks] == expected
