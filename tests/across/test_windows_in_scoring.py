"""A window gives a row the same values in training, in `--score` and in `transform`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pytest

import gdspipe
from gdspipe import Pipeline, UsageError, ops
from tests.support import read_output, write_files

WINDOW = ops.Window(by="user", time="t", known_at="k", over=40, aggregates={"n": "count(*)", "before": "last(label)"})
STEPS = [
    ops.Filter("amount > 0"),
    ops.Dedup("id"),
    ops.Map(lambda frame: frame.assign(amount=frame["amount"] * 2)),
    WINDOW,
    ops.Window(time="t", over=3, aggregates={"recent": "sum(amount)"}),
    ops.Filter("label IS NOT NULL"),
]


def events(count=300):
    random = np.random.default_rng(0)
    ids = np.where(random.random(count) < 0.1, np.arange(count) - 1, np.arange(count))
    columns = {"id": ids, "user": random.integers(0, 9, count), "t": np.arange(count) // 2}
    columns |= {"k": columns["t"] + random.integers(0, 9, count), "amount": random.integers(-2, 9, count)}
    return pa.table(columns | {"label": random.integers(0, 50, count), "row": range(count)})


@pytest.fixture
def trained(ingest, tmp_path):
    pipeline = Pipeline(STEPS, source={"filter": "user != 3"})
    ingest(write_files(tmp_path / "all", {"a.parquet": events()}), tmp_path / "out", pipeline=pipeline)
    return Pipeline.load(tmp_path / "out", functions=[STEPS[2].function]), read_output(tmp_path / "out")


def test_scored_rows_all_stay_and_see_only_what_training_saw(ingest, tmp_path, trained, memory):
    (fitted, written), past, new = trained, events()[:200], events()[200:]
    write_files(tmp_path, {"past/a.parquet": past[:90], "past/b.parquet": past[90:], "new.parquet": new})
    report = ingest(
        tmp_path / "new.parquet", tmp_path / "scored", pipeline=fitted, score=True, history=tmp_path / "past"
    )
    scored, kept = read_output(tmp_path / "scored"), written.filter(pa.compute.field("row") >= 200)
    assert scored["row"] == new["row"] and (report.rows_read, report.rows_filtered) == (100, 0)
    assert 50 < len(kept) < 90 and scored.take(np.array(kept["row"]) - 200) == kept
    assert fitted.transform(new, history=past) == scored
    assert fitted.transform(new.to_pandas(), history=past.to_pylist())["n"].tolist() == scored["n"].to_pylist()


def test_a_row_to_score_needs_no_label_and_the_future_changes_nothing(ingest, tmp_path, trained):
    (fitted, written), everything = trained, events()
    expected = written.drop_columns(["label", "k"]).to_pylist()[100]
    request = everything.drop_columns(["label", "k"]).slice(expected["row"], 1)
    others = everything.filter(pa.compute.field("row") != expected["row"])
    assert fitted.transform(request.to_pylist()[0], history=others) == expected
    write_files(tmp_path, {"past.parquet": others, "new.parquet": request})
    options = {"pipeline": fitted, "score": True, "history": [tmp_path / "past.parquet"]}
    ingest(tmp_path / "new.parquet", tmp_path / "scored", **options)
    assert read_output(tmp_path / "scored").to_pylist() == [expected]
    write_files(tmp_path, {"past.parquet": others[-1:]})
    ingest(tmp_path / "new.parquet", tmp_path / "scored", **options)
    assert read_output(tmp_path / "scored")["n"].to_pylist() == [0] != [expected["n"]]


def test_history_is_required_and_checked(ingest, tmp_path, trained):
    fitted, source = trained[0], tmp_path / "all"
    write_files(tmp_path, {"poor.parquet": events().drop_columns("label")})
    for call, message in [
        (lambda: fitted.transform(events()), "needs the past rows as history="),
        (lambda: fitted.transform(events(), history=events().drop_columns("label")), "history lacks: label"),
        (lambda: fitted.transform(events().drop_columns("user"), history=[]), "data lacks: user"),
        (lambda: Pipeline().fit(events()).transform(events(), history=[]), "has none"),
        (lambda: ingest(source, pipeline=fitted, score=True), "--history SOURCE"),
        (lambda: ingest(source, pipeline=fitted, history=source), "needs --score"),
        (lambda: ingest(source, pipeline=fitted, score=True, history=source), "would count twice"),
        (
            lambda: ingest(source, pipeline=fitted, score=True, history=tmp_path / "poor.parquet"),
            "history lacks: label",
        ),
        (lambda: ingest(tmp_path / "poor.parquet", pipeline=fitted), "data lacks: label"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()


def test_rows_are_grouped_in_serving_as_they_were_in_training(client, engine, ingest, tmp_path):
    group = ops.Group("user", {"amounts": "list(amount)", "label": "max(label)"}, order_by="t DESC")
    pipeline = Pipeline([ops.Filter("amount > 0"), ops.Dedup("id"), ops.Normalize("amount"), group])
    source = write_files(tmp_path / "in", {"a.parquet": events()})
    frame = client.compute(gdspipe.read(source, client, pipeline, engine=engine, save_fit=tmp_path / "fit")).result()
    read = (
        frame.to_arrow(preserve_index=False) if engine == "gpu" else pa.Table.from_pandas(frame, preserve_index=False)
    )
    unlabelled, expected = events().drop_columns("label"), read.drop_columns("label").to_pylist()
    assert len(read) == 9 and Pipeline.load(tmp_path / "fit").transform(unlabelled).to_pylist() == expected
    ingest(
        write_files(tmp_path / "new", {"a.parquet": unlabelled}), tmp_path / "out", fitted=tmp_path / "fit", score=True
    )
    assert read_output(tmp_path / "out").to_pylist() == expected
    assert pipeline.fit(events()).transform(unlabelled.to_pandas())["user"].tolist() == read["user"].to_pylist()


def test_scoring_skips_a_dedup_and_a_global_shuffle(ingest, tmp_path):
    source = write_files(tmp_path / "in", {"a.parquet": events()})
    ingest(source, tmp_path / "out", pipeline=Pipeline([ops.Dedup("user")], shuffle={"scope": "global"}))
    report = ingest(source, tmp_path / "scored", fitted=tmp_path / "out", score=True)
    assert read_output(tmp_path / "scored") == events() and "bytes_exchanged" not in report


def test_a_map_by_key_gives_each_answer_beside_its_request(ingest, tmp_path):
    def ranked(frame):
        return frame.assign(place=frame.groupby("user").cumcount()).sort_values("user")

    rows = events().select(["user", "row"])
    fitted, frame = Pipeline([ops.Map(ranked, by="user")]).fit(rows), rows.to_pandas().set_axis(range(7, 307))
    expected = frame.assign(place=frame.groupby("user").cumcount())
    assert fitted.transform(frame).equals(expected)
    ingest(write_files(tmp_path / "in", {"a.parquet": rows}), tmp_path / "out", pipeline=fitted, score=True)
    assert read_output(tmp_path / "out").to_pydict() == expected.to_dict("list")
    careless = Pipeline([ops.Map(lambda frame: ranked(frame).reset_index(drop=True), by="user")]).fit(rows)
    with pytest.raises(gdspipe.GdspipeError, match="scoring cannot tell which is which"):
        careless.transform(frame)
