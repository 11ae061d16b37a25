"""Each recipe in pipelines/, run end to end on generated data, against pandas."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdspipe
from tests.compute.lane import GOLDEN, mix, reference_hash
from tests.pipeline.local import encoded, ranked

RECIPES = Path(__file__).parents[2] / "pipelines"
DENSE, SPARSE = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def written(out, subset):
    return pq.read_table(out / subset).to_pandas()


def standardized(values, train):
    return (values - values[train].mean()) / values[train].std()


def categorified(values, train, **options):
    return encoded(values, ranked(values[train], **options))


def in_first_subset(keys, fraction):
    def word(key):
        state = mix(7 + GOLDEN)
        for value in key:
            state = mix(state ^ reference_hash(value))
        return state

    return np.array([word(key) < fraction * 2**64 for key in keys.itertuples(index=False)])


def assert_same(result, expected):
    pd.testing.assert_frame_equal(
        result.reset_index(drop=True), expected.reset_index(drop=True), check_dtype=False, atol=1e-6
    )


def click_log(path, rows=2000):
    """I13 rises with the row, which lets a test undo the shuffle. The label follows I1."""
    random = np.random.default_rng(0)
    log = pd.DataFrame({name: pd.array(random.integers(-2, 50, rows), "Int64") for name in DENSE})
    for number, name in enumerate(SPARSE):
        log[name] = [f"{value:07d}e" if number else f"{value:08d}" for value in random.zipf(1.3, rows) % 10**6]
    log.insert(0, "label", (log["I1"] > 25).astype(int))
    for name in DENSE + SPARSE:
        log.loc[random.random(rows) < 0.1, name] = None
    log["I13"] = np.arange(rows)
    log.to_csv(path, sep="\t", header=False, index=False)
    return log


def test_criteo(ingest, tmp_path):
    log, out = click_log(tmp_path / "day_0"), tmp_path / "out"
    ingest(tmp_path / "day_0", out=out, pipeline=RECIPES / "criteo.yaml", shard_size="200kB")
    parts = [written(out, name).assign(train=name == "train") for name in ("train", "valid")]
    result = pd.concat(parts).sort_values("I13")
    train = result.pop("train").to_numpy()
    assert 0.87 < train.mean() < 0.93 and not parts[0]["I13"].is_monotonic_increasing
    assert list(result.dtypes) == [np.float32] * 14 + [np.int32] * 26
    expected = log[["label"]].copy()
    for name in DENSE:
        expected[name] = standardized(np.log1p(log[name].fillna(0).clip(lower=0).astype(float)), train)
    for name in SPARSE:
        expected[name] = categorified(log[name], train, min_count=2)
    assert_same(result, expected)
    assert_same(
        gdspipe.Pipeline.load(out).transform(log[5:6].drop(columns="label")), expected[5:6].drop(columns="label")
    )


def test_a_model_learns_from_the_criteo_output(ingest, tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    click_log(tmp_path / "day_0")
    ingest(tmp_path / "day_0", out=tmp_path / "out", pipeline=RECIPES / "criteo.yaml")
    monkeypatch.setattr(sys, "argv", ["train_criteo.py", str(tmp_path / "out"), "--epochs=3", "--batch-size=32"])
    capsys.readouterr()
    runpy.run_path(str(RECIPES / "train_criteo.py"), run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"valid loss (\S+);", capsys.readouterr().out)]
    assert len(losses) == 3 and min(losses) < 0.6  # Guessing scores 0.69.


def impressions(rows, seed):
    """Site 0 is clicked far more than the others."""
    random = np.random.default_rng(seed)
    sites, ips = random.integers(0, 6, rows), random.zipf(1.5, rows) % 999
    log = {"id": [f"{n:020}" for n in range(rows)], "click": (random.random(rows) < np.where(sites, 0.05, 0.7)) * 1}
    log |= {"hour": 14102100 + 100 * random.integers(0, 10, rows) + random.integers(0, 24, rows), "banner_pos": ips % 2}
    log |= {"site_id": [f"{n}e5" for n in sites], "app_id": "ecad2386", "device_ip": [f"{n:08x}" for n in ips]}
    return pd.DataFrame(log | {"device_model": random.choice(["8a4875bd", "1f0bc64f"], rows)})


def test_clicks_from_raw_files_to_batches_and_scores(ingest, engine, tmp_path):
    torch = pytest.importorskip("torch")
    log, new, out = impressions(6000, 0), impressions(300, 1).drop(columns="click"), tmp_path / "clicks"
    log.to_csv(tmp_path / "train.csv", index=False)
    new.to_csv(tmp_path / "test.csv", index=False)
    ingest(tmp_path / "train.csv", out, pipeline=RECIPES / "clicks.yaml", shard_size="100kB")
    ingest(tmp_path / "test.csv", tmp_path / "scored", fitted=out, score=True)

    fitted, early = gdspipe.Pipeline.load(out), log[log["hour"] < 14103000]
    train, valid = written(out, "train"), written(out, "valid").sort_values("id")
    assert (
        train["label"].sum() == early["click"].sum()
        and 0.22 < (train["label"] == 0).sum() / (early["click"] == 0).sum() < 0.28
    )
    assert_same(valid, fitted.transform(log[log["hour"] >= 14103000]))
    assert_same(written(tmp_path, "scored"), fitted.transform(new))
    rates = early.groupby("site_id")["click"].agg(lambda y: (y.sum() + 20 * early["click"].mean()) / (len(y) + 20))
    views = np.log1p(new["device_ip"].map(early["device_ip"].value_counts()).fillna(0))
    scored = written(tmp_path, "scored")
    assert scored["placement_te"].corr(new["site_id"].map(rates)) == pytest.approx(1)
    assert scored["ip_views"].corr(views) == pytest.approx(1)

    from gdspipe.torch import Loader

    device, dense = "cuda" if engine == "gpu" else "cpu", {"dense": ["ip_views", "*_te"]}
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    for batch in Loader(out / "train", 32, columns=dense | {"label": "label"}, device=device):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(batch["dense"])[:, 0], batch["label"]).backward()
        optimizer.step()
    (batch,) = Loader(tmp_path / "scored", 300, columns=dense, shuffle=False, device=device)
    assert (model(batch["dense"])[:, 0] > 0).tolist() == (new["site_id"] == "0e5").tolist()


def test_taxi(ingest, tmp_path):
    random, rows = np.random.default_rng(1), 2000
    pickup = pd.Timestamp("2023-12-20") + pd.to_timedelta(random.integers(0, 390 * 86400, rows), "s")
    trips = pd.DataFrame(
        {
            "VendorID": 1,
            "tpep_pickup_datetime": pickup,
            "tpep_dropoff_datetime": pickup + pd.to_timedelta(random.integers(-60, 3600, rows), "s"),
            "passenger_count": random.choice([1, 2, 3, 4, 6, np.nan], rows),
            "trip_distance": random.integers(0, 200, rows) / 10,
            "PULocationID": random.integers(1, 266, rows, np.int32),
            "DOLocationID": random.integers(1, 900, rows, np.int32),
            "fare_amount": random.integers(-5, 80, rows) * 1.0,
            "tip_amount": random.integers(0, 1000, rows) / 100,
        }
    )
    trips.to_parquet(tmp_path / "trips.parquet", row_group_size=500)
    ingest(tmp_path / "trips.parquet", out=tmp_path / "out", pipeline=RECIPES / "taxi.yaml", shard_size="20kB")

    trips["minutes"] = (trips["tpep_dropoff_datetime"] - pickup).dt.total_seconds() / 60
    trips = trips[(trips[["fare_amount", "trip_distance", "minutes"]] > 0).all(axis=1) & (pickup.year == 2024)]
    start = trips["tpep_pickup_datetime"].dt
    train = start.month < 11
    expected = pd.DataFrame(
        {
            "label": trips["tip_amount"] / trips["fare_amount"],
            "trip_distance": standardized(np.log1p(trips["trip_distance"]), train),
            "minutes": standardized(np.log1p(trips["minutes"]), train),
            "speed": standardized((trips["trip_distance"] / trips["minutes"] * 60).clip(0, 80), train),
            "weekend": (start.day_of_week >= 5) * 1.0,
            "hour": start.hour,
            "passenger_count": trips["passenger_count"].fillna(1).map({1: 0, 2: 1, 3: 2, 4: 2, 6: 3}),
            "PULocationID": categorified(trips["PULocationID"], train),
            "DOLocationID": categorified(trips["DOLocationID"], train),
        }
    )
    assert_same(written(tmp_path / "out", "train"), expected[train])
    assert_same(written(tmp_path / "out", "valid"), expected[~train])


def test_ratings(ingest, tmp_path, monkeypatch):
    random, rows, genres = np.random.default_rng(2), 2000, ["Action", "Comedy", "Drama", "Film-Noir", "Sci-Fi"]
    movies = pd.DataFrame({"movieId": range(1, 200), "title": 'Good, the "Bad" (1966)'})
    movies["genres"] = ["|".join(random.choice(genres, random.integers(1, 4), replace=False)) for _ in movies.index]
    ratings = pd.DataFrame({"userId": random.integers(1, 90, rows), "movieId": random.integers(1, 220, rows)})
    ratings = ratings.assign(rating=random.integers(1, 11, rows) / 2, timestamp=964982703)
    monkeypatch.chdir(tmp_path)
    movies.to_csv("movies.csv", index=False)
    ratings.to_csv("ratings.csv", index=False)
    ingest(tmp_path / "ratings.csv", out=tmp_path / "out", pipeline=RECIPES / "ratings.yaml", shard_size="16kB")

    train = in_first_subset(ratings[["userId", "movieId"]], 0.8)
    lists = ratings.merge(movies, how="left", on="movieId")["genres"].fillna("(no genres listed)").str.split("|")
    ids = ranked(lists[train].explode())
    expected = pd.DataFrame({"label": (ratings["rating"] >= 4) * 1.0})
    expected = expected.assign(**{name: categorified(ratings[name], train) for name in ("userId", "movieId")})
    expected["genres"] = [encoded(items, ids) for items in lists]
    for subset, rows in (("train", expected[train]), ("valid", expected[~train])):
        result = pq.read_table(tmp_path / "out" / subset).to_pydict()
        assert sorted(zip(*result.values(), strict=True)) == sorted(rows.itertuples(index=False, name=None))
    assert gdspipe.Pipeline.load(tmp_path / "out").cardinalities["genres"] == len(genres) + 3


def test_corpus(ingest, tmp_path):
    random = np.random.default_rng(3)
    words = ["the", "naïve", "line\nbreak", "pipeline", "a", "数据", "x" * 150, "Lorem ipsum", "{", "}"]
    shares = [0.2, 0.2, 0.1, 0.2, 0.15, 0.1, 0.025, 0.005, 0.01, 0.01]
    texts = ["  " + " ".join(random.choice(words, random.integers(0, 120), p=shares)) + " " for _ in range(800)]
    pages = pd.DataFrame({"url": [f"https://example.org/{n}" for n in range(801)], "text": [*texts, None]})
    pq.write_table(
        pa.table({name: pages[name].replace({np.nan: None}).tolist() for name in pages}), tmp_path / "pages.parquet"
    )
    ingest(tmp_path / "pages.parquet", out=tmp_path / "out", pipeline=RECIPES / "corpus.yaml")

    pages = pages.dropna().assign(text=lambda frame: frame["text"].str.strip(" "))
    pages["characters"] = pages["text"].str.len()
    prose = (pages["characters"] / (pages["text"].str.count(" ") + 1)).between(3, 12)
    pages = pages[
        pages["characters"].between(200, 100_000) & prose & ~pages["text"].str.contains(r"(?s)Lorem ipsum|\{.*\}")
    ]
    train = in_first_subset(pages[["url"]], 0.98)
    assert 100 < len(pages) < 500 and not train.all()
    assert_same(written(tmp_path / "out", "train"), pages[train])
    assert_same(written(tmp_path / "out", "valid"), pages[~train])
