"""Pipeline files, and their mistakes."""

import pyarrow as pa
import pytest

from gdspipe import Pipeline, ops
from gdspipe._errors import UsageError
from tests.pipeline.local import bind


@pytest.fixture
def load(tmp_path):
    def write(text):
        (tmp_path / "p.yaml").write_text(text)
        return Pipeline.load(tmp_path / "p.yaml")

    return write


def test_a_file_means_what_the_same_operators_mean(load):
    loaded = load("""
version: 1
source: {delimiter: "\\t", header: false, names: [no, 007, on], types: {"C*": string}, null: [NULL, -1]}
steps:
  - filter: no >= 0
  - derive: {one: 1}
  - clip: {columns: "I*", min: -1.5}
  - log1p: [007]
  - categorify: {columns: on, min_count: 2, max_size: 1e6}
  - drop: one
split: {fractions: {train: 0.9, valid: 0.1}, by: [no], seed: 7}
shuffle: {seed: 7}
""")
    source = {"delimiter": "\t", "header": False, "names": ["no", "007", "on"], "types": {"C*": "string"}}
    source["null"] = ["NULL", "-1"]
    steps = [ops.Filter("no >= 0"), ops.Derive({"one": "1"}), ops.Clip("I*", min=-1.5), ops.Log1p("007")]
    steps += [ops.Categorify(["on"], 2, 10**6), ops.Drop("one")]
    split = {"fractions": {"train": 0.9, "valid": 0.1}, "by": "no", "seed": 7}
    assert loaded._spec.source_options == source
    assert (
        loaded._spec.fingerprints()
        == Pipeline(steps, split=split, shuffle={"seed": 7}, source=source)._spec.fingerprints()
    )


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("step: []", 2, "no option 'step'. Did you mean 'steps'"),
        ("steps: {log1p: x}", 2, "steps is a list"),
        ("steps:\n- log1p: x\n- categorfy: x", 4, "no operator 'categorfy'. Did you mean 'categorify'"),
        ("steps:\n- categorify:\n    columns: x\n    mincount: 2", 5, "Did you mean 'min_count'"),
        ("steps:\n- categorify:\n    columns: x\n    max_size: many", 5, "max_size takes a finite number, not 'many'"),
        ("steps:\n- clip:\n  columns: x", 4, "Indent it further, under clip"),
        ("steps:\n- log1p: x\n  normalize: x", 4, "a dash of its own"),
        ("steps:\n- log1p", 3, "an operator with its options"),
        ("steps:\n- log1p:", 3, "columns takes a list"),
        ("steps:\n- hash_bucket: {columns: x}", 3, "needs the option 'buckets'"),
        ("steps:\n- hash_bucket: {columns: x, buckets: 0}", 3, "whole number from 1"),
        ("steps:\n- clip: {columns: x, min: 2, max: 1}", 3, "above max"),
        ("steps:\n- bucketize: {columns: x, boundaries: [2, 1]}", 3, "above the one before"),
        ("steps:\n- cast: {columns: x, to: flaot32}", 3, "Did you mean 'float32'"),
        ("steps:\n- derive:\n    a: x\n    b: x +", 5, "not valid SQL"),
        ("steps:\n- drop: x\nsteps: []", 4, "'steps' is given twice"),
        ("steps:\n- drop: *_id", 3, "not valid YAML"),
        ("steps:\n- drop: !!python/object/apply:os.getcwd []", 3, "columns takes a list"),
        ("split:\n  seed: 1\n  fractions: {a: 0.5, b: 0.4}", 4, "add up to 0.9"),
        ("split: {fractions: {../up: 1}}", 2, "names a folder"),
        ("split: {where: {a: 'true'}, by: x}", 2, "has no option 'by'"),
        ("shuffle: {sead: 1}", 2, "Did you mean 'seed'"),
        ("source:\n  header: true\n  delimeter: ','", 4, "Did you mean 'delimiter'"),
        ("steps:\n- drop: x\n- log1p: x", 4, "no column 'x'"),
        ("steps:\n- filter: fair > 0", 3, "Did you mean 'fare'"),
        ("steps:\n- join: {table: nowhere.csv, on: x}", 3, "no file nowhere.csv"),
        ("split: {fractions: {a: 1}, by: fair}", 2, "Did you mean 'fare'"),
    ],
)
def test_a_mistake_is_reported_with_its_line(load, text, line, message):
    with pytest.raises(UsageError, match=f"p.yaml, line {line}: .*{message}"):
        bind(load(f"version: 1\n{text}\n"), pa.schema([("x", pa.int64()), ("fare", pa.float64())]))


@pytest.mark.parametrize(("text", "message"), [("", "starts with"), ("steps: []", "missing"), ("version: 2", "later")])
def test_the_version(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


def test_no_pipeline_there(tmp_path):
    with pytest.raises(UsageError, match="Cannot read the pipeline file"):
        Pipeline.load(tmp_path / "absent.yaml")
    with pytest.raises(UsageError, match="holds no fitted pipeline"):
        Pipeline.load(tmp_path)
    with pytest.raises(UsageError, match=r"operator of gdspipe\.ops"):
        Pipeline([print])
