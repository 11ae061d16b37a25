"""For each recipe with a step across rows: made-up files, and a check of the loader's batches against plain Python."""

import datetime
import runpy
import statistics
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gdspipe
from tests.pipeline.local import encoded, ranked
from tests.pipeline.test_recipes import in_first_subset

RECIPES = Path(__file__).parents[2] / "pipelines"


def loaded(folder, device):
    """The rows of all the batches, as dicts."""
    torch = pytest.importorskip("gdspipe.torch")
    batches = [{key: each.tolist() for key, each in batch.items()} for batch in torch.Loader(folder, 64, device=device)]
    return [dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True)]


def as_files(frame, suffix):
    """Four files, in the order of the rows."""
    parts = (frame[len(frame) * n // 4 : len(frame) * (n + 1) // 4] for n in range(4))
    texts = (
        part.to_csv(index=False) if suffix == "csv" else part.to_json(orient="records", lines=True) for part in parts
    )
    return {f"{n}.{suffix}": text for n, text in enumerate(texts)}


class Histories:
    pipeline = RECIPES / "histories.yaml"

    def __init__(self):
        random = np.random.default_rng(0)
        columns = {"user": random.zipf(1.3, 2000) % 300, "item": random.zipf(1.3, 2000) % 500}
        self.events = pd.DataFrame(columns | {"time": random.integers(0, 40, 2000)})
        self.files = as_files(self.events, "csv")

    def check(self, out, device):
        events = self.events.drop_duplicates().sort_values("time", kind="stable")
        events["train"] = in_first_subset(events[["user"]], 0.9)
        ids = ranked(events["item"][events["train"]], min_count=2)
        for subset, rows in (("train", events[events["train"]]), ("valid", events[~events["train"]])):
            expected = [
                {"user": user, "items": [*encoded(items[-20:], ids), *[0] * 20][:20], "length": min(len(items), 20)}
                for user, items in rows.groupby("user")["item"].agg(list).items()
                if len(items) >= 2
            ]
            assert expected and sorted(loaded(out / subset, device), key=lambda row: row["user"]) == expected


class Delays:
    pipeline = RECIPES / "delays.yaml"

    def __init__(self):
        random, rows = np.random.default_rng(1), 600
        departs = pd.Timestamp("2024-10-29") + pd.to_timedelta(random.integers(0, 4 * 96, rows) * 15, "min")
        delay = pd.Series(random.integers(-10, 90, rows), dtype="Int64").mask(random.random(rows) < 0.05)
        columns = {"id": range(rows), "origin": random.choice(["JFK", "LGA", "EWR"], rows)}
        columns |= {"carrier": random.choice(["AA", "B6"], rows), "departs": departs}
        self.flights = pd.DataFrame(columns | {"landed": departs + pd.to_timedelta(120 + delay, "min"), "delay": delay})
        self.files = as_files(self.flights, "csv")

    def check(self, out, device):
        flown, expected = self.flights.dropna().sort_values("landed", kind="stable").to_dict("records"), {}
        for flight in flown:
            landed, since = (
                [f for f in flown if f["landed"] < flight["departs"]],
                flight["departs"] - datetime.timedelta(hours=6),
            )
            near = [f["delay"] for f in landed if f["origin"] == flight["origin"] and f["landed"] >= since]
            own = [0, *(f["delay"] for f in landed if f["carrier"] == flight["carrier"])]
            expected[flight["id"]] = len(near), statistics.mean(near or [0]), own[-1]
        early = [flight["id"] for flight in flown if flight["departs"].month < 11]
        train, valid = loaded(out / "train", device), loaded(out / "valid", device)
        assert sorted(row["id"] for row in train) == sorted(early) and len(train) + len(valid) == len(flown) > len(
            train
        )
        fitted_on = np.array([expected[id] for id in early], float)
        for row in train + valid:
            features = [row[name] for name in ("origin_flights", "origin_delay", "carrier_delay")]
            assert features == pytest.approx(
                (expected[row["id"]] - fitted_on.mean(0)) / fitted_on.std(0, ddof=1), abs=1e-5
            )
            assert row["label"] == (self.flights["delay"][row["id"]] > 15)
        request = self.flights.drop(columns=["landed", "delay"]).iloc[[valid[0]["id"]]]
        served = gdspipe.Pipeline.load(out).transform(request, history=self.flights).to_dict("records")
        assert served == [{name: value for name, value in valid[0].items() if name != "label"}]


class Corpus:
    LENGTH = 64

    def __init__(self):
        random, words = np.random.default_rng(2), ["the", "naïve", "line\nbreak", "数据", "pipeline", "Lorem ipsum"]
        texts = [" ".join(random.choice(words, random.integers(20, 70), p=[0.199] * 5 + [0.005])) for _ in range(300)]
        self.texts = [" " * random.integers(0, 2) + text for text in random.choice(texts, 500)]
        self.files = as_files(pd.DataFrame({"url": range(500), "text": self.texts}), "jsonl")
        self.pipeline = runpy.run_path(str(RECIPES / "pack_corpus.py"))["pipeline"](self.LENGTH)

    def check(self, out, device):
        streams, seen = defaultdict(list), set()
        for raw, train in zip(self.texts, in_first_subset(pd.DataFrame({"text": self.texts}), 0.98), strict=True):
            if len(text := raw.strip(" ")) >= 200 and "Lorem ipsum" not in text and text not in seen:
                streams["train" if train else "valid"] += [*text.encode(), 256]
                seen.add(text)
        assert len(streams) == 2
        for subset, stream in streams.items():
            expected = [
                tuple(stream[n : n + self.LENGTH]) for n in range(0, len(stream) - self.LENGTH + 1, self.LENGTH)
            ]
            assert Counter(tuple(row["ids"]) for row in loaded(out / subset, device)) == Counter(expected)


ALL = [Histories, Delays, Corpus]
