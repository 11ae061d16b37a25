"""A new columnar format is one class and one entry in the registry."""

import pyarrow as pa

from gdspipe import _formats
from gdspipe._formats.columnar import ColumnarFormat
from gdspipe._model import Contents, Group, Layout
from tests.local import read


class Feather(ColumnarFormat):
    name, title, suffixes, magic = "feather", "Feather", (".feather",), b"ARROW1"

    @classmethod
    def recognises(cls, head, tail):
        return True

    def inspect(self, file, tail):
        reader = pa.ipc.open_file(file.path)
        groups = (Group(len(batch), batch.nbytes, batch.nbytes) for batch in reader.read_all().to_batches())
        return Contents(Layout(self.name, schema=reader.schema), groups=tuple(groups), cuttable=True)

    @classmethod
    def batches(cls, selection, schema, batch_bytes):
        return map(pa.ipc.open_file(selection.source.file.path).get_batch, selection.groups)

    @classmethod
    def metadata_bytes(cls, file):
        return 0


def test_it_is_then_recognised_cut_filtered_and_mixed_with_others(tmp_path, monkeypatch):
    monkeypatch.setitem(_formats.COLUMNAR, Feather.name, Feather)
    table = pa.table({"n": pa.array(range(1000), pa.int32()), "s": ["x"] * 1000})
    with pa.ipc.new_file(tmp_path / "a", table.schema) as writer:
        writer.write_table(table, max_chunksize=100)
    (tmp_path / "b.csv").write_text("n,s\n1000,y\n")
    found = read(tmp_path, columns="n", filter="n % 2 = 0", shard_size=3000).table
    assert found.to_pydict() == {"n": list(range(0, 1001, 2))}
