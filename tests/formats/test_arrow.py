"""Arrow IPC files and streams."""

import io
import json

import pyarrow as pa
import pytest

from gdspipe import GdspipeError
from tests.support import read_output, write_files

ROWS = pa.table({"n": range(3000), "s": [f"s{n % 5}" for n in range(3000)], "ids": [[n, None] for n in range(3000)]})


def stored(table, new=pa.ipc.new_stream, **options):
    with new(file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, 100)
    return file.getvalue()


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_any_layout_in_memory_gives_the_standard_types(rows_of, new, compression):
    wide = ROWS.set_column(1, "s", ROWS["s"].dictionary_encode()).set_column(
        2, "ids", ROWS["ids"].cast(pa.large_list(pa.int64()))
    )
    files = {"no-suffix": stored(wide, new, compression=compression), "none.arrow": stored(wide[:0], new)}
    rows, report = rows_of(files, shard_size="8kB")
    assert rows.to_pylist() == ROWS.to_pylist() and rows["s"].type == pa.string()
    assert (report.shards > 2) == (new is pa.ipc.new_file)
    assert (
        rows_of(files, columns="ids,n", filter="n > 2997")[0].to_pylist() == ROWS.select(["ids", "n"])[-2:].to_pylist()
    )


def test_a_stream_that_stops_between_batches_or_has_bad_offsets_is_refused(rows_of):
    text = stored(pa.table({"s": ["abc", "de"]}))
    offsets = b"".join(n.to_bytes(4, "little") for n in (0, 3, 5))
    for content in (
        text[:-8],
        text.replace(offsets, offsets[:4] + b"\xff\xff\0\0" + offsets[8:]),
        stored(ROWS, pa.ipc.new_file)[:-3],
    ):
        with pytest.raises(GdspipeError, match="cut short"):
            rows_of({"a.arrow": content})


def test_a_hugging_face_dataset_is_read_without_its_caches_and_its_subsets_are_not_mixed(ingest, tmp_path):
    state = json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}], "_split": None})
    one = {
        "data-00000-of-00001.arrow": stored(ROWS),
        "cache-5d1f.arrow": stored(ROWS),
        "state.json": state,
        "dataset_info.json": "{}",
    }
    files = {f"{subset}/{name}": content for subset in ("train", "test") for name, content in one.items()}
    source = write_files(tmp_path / "in", files | {"dataset_dict.json": '{"splits": ["train", "test"]}'})
    ingest(source / "train", tmp_path / "out")
    assert read_output(tmp_path / "out").to_pylist() == ROWS.to_pylist()
    with pytest.raises(GdspipeError, match="split into subsets"):
        ingest(source, tmp_path / "both")
