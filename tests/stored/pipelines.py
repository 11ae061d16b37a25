"""The pipelines of `v1_pipelines`, each in the folder of its name. Changing one would change its fingerprint."""

import types

from gdspipe import Pipeline, ops

HALVES = {"train": 0.5, "valid": 0.5}
SETTINGS = types.SimpleNamespace(factor=2)


def scale(frame):
    return frame.assign(id=frame["id"] * SETTINGS.factor)


PIPELINES = {
    "by_row": Pipeline([ops.Select("id")], split={"fractions": HALVES}),
    "by_float": Pipeline(
        [ops.Select("id")], split={"fractions": HALVES, "by": "price"}, source={"types": {"price": "float64"}}
    ),
    "join": Pipeline([ops.Join("shops.csv", "shop"), ops.Select(["id", "town"])]),
    "map": Pipeline([ops.Select("id"), ops.Map(scale)]),
}
