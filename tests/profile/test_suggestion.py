import numpy as np
import pyarrow as pa
import pytest

from gdspipe import UsageError
from tests.profile.tables import events, of_every_type
from tests.support import read_output, write_files

ODD_NAMES = ["no", "007", "a*", 'say "hi"', "x\n- drop: y", "#: {", "é\u2028😀", " ", "null", "a[1]"]
FILES = {
    "every type": of_every_type()[0],
    "every type, with a split": pa.concat_tables([of_every_type()[0]] * 300),
    "odd names": pa.table(
        {name: pa.array([n, None, 2], pa.date32() if n % 2 else None) for n, name in enumerate(ODD_NAMES)}
    ),
    "one row": pa.table({"a": [1], "b": ["x"]}),
    "no rows": pa.table({"a": [1]})[:0],
    "nothing varies": pa.table({"a": [1, 1]}),
    "hardly any values": pa.table({"a": [1.5] + [None] * 1999, "target": ["x", "y", None, "x"] * 500}),
}


@pytest.mark.parametrize("name", FILES)
def test_it_runs_as_it_is(profile, ingest, tmp_path, name):
    source = write_files(tmp_path / "in", {"a.parquet": FILES[name]})
    profile(source, suggest=tmp_path / "pipeline.yaml")
    report = ingest(source, tmp_path / "out", pipeline=tmp_path / "pipeline.yaml")
    assert report.rows_written == len(FILES[name]) - 500 * (name == "hardly any values")


def test_its_result_suits_a_model(profile, ingest, tmp_path):
    source = write_files(tmp_path / "in", {"a.parquet": (table := events(5000, 1))})
    profile(source, suggest=tmp_path / "pipeline.yaml")
    ingest(source, tmp_path / "out", pipeline=tmp_path / "pipeline.yaml")
    train, valid = (read_output(tmp_path / "out" / subset) for subset in ("train", "valid"))
    assert set(table.column_names) - set(train.column_names) == {"id", "token", "at"}
    assert {*train.schema.types} == {pa.float32(), pa.int32(), pa.int64()} and not any(
        c.null_count for c in train.columns
    )
    assert sum(np.sum(each["label"]) for each in (train, valid)) == np.sum(table["label"])
    assert (np.std(train["fare"]), np.max(train["fare"]) < 6) == (pytest.approx(1, abs=0.01), True)


def test_it_keeps_the_reader_options_and_never_replaces_a_file(on_cpu, cpu_client, data, tmp_path):
    source, file = data.put("a.txt", "1;-9;13.01.2024;x\n2;2,5;14.01.2024;x\n3;4,5;15.01.2024;x\n"), tmp_path / "p.yaml"
    options = {"names": "label,x,day,s", "header": False, "null": -9, "decimal": ",", "date_format": "%d.%m.%Y"}
    on_cpu(
        source,
        suggest=file,
        format="csv",
        delimiter=";",
        types={"label": "int8"},
        filter="label < 3",
        columns="label,x",
        **options,
    )
    data.run(pipeline=file)
    assert read_output(data.out).sort_by("label").to_pydict() == {"label": [1, 2], "x": [0, 0]}
    for option, path in (
        ("suggest", file),
        ("html", source),
        ("html", "/dev/null"),
        ("html", tmp_path / "no/page.html"),
    ):
        with pytest.raises(UsageError, match=f"--{option}"):
            on_cpu(source, **{option: path})
