"""The geometry of the pages' charts, from the spans of a timeline. Pure."""

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gdspipe._model import JsonObject

Span = JsonObject
WIDTH, HEIGHT = 1000, 100  # of every chart's own coordinates; the page stretches them
LIVE_SECONDS = 120  # The live charts show this much of the past.
RECENT_SECONDS = 5  # A live rate is the average over this long.
_BINS = 80
_BRIEFEST = 1e-4  # seconds


def rates(spans: Sequence[Span], begin: float, end: float) -> np.ndarray:
    """GB/s in equal steps of time. A shard's bytes are spread evenly over the time that it took."""
    if not spans:
        return np.zeros(_BINS)
    starts, stops, sizes = (np.array([span[key] for span in spans], float) for key in ("start", "stop", "bytes_read"))
    starts = np.minimum(starts, stops - _BRIEFEST)
    times, changes = np.concatenate([starts, stops]), np.concatenate([sizes, -sizes]) / np.tile(stops - starts, 2)
    order = np.argsort(times)
    so_far = np.concatenate([[0], np.cumsum(np.cumsum(changes[order])[:-1] * np.diff(times[order]))])
    at_edges = np.interp(np.linspace(begin, end, _BINS + 1), times[order], so_far)
    return np.maximum(0, np.diff(at_edges)) * _BINS / (end - begin) / 1e9


def recent_rate(spans: Iterable[Span], now: float, since: float) -> float:
    """Bytes a second, of a run that has been reading from the time `since`."""
    begin = max(since, now - RECENT_SECONDS)
    recent = ((span["bytes_read"], span["start"], span["stop"]) for span in spans if span["stop"] > begin)
    size = sum(size * min(1, (stop - begin) / max(stop - start, _BRIEFEST)) for size, start, stop in recent)
    return size / max(now - begin, _BRIEFEST)


def ceiling(value: float) -> float:
    """A round number for the top of an axis."""
    power = 10 ** math.floor(math.log10(value)) if value > 0 else 1
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15) if step * power >= value)


def area(values: np.ndarray, top: float) -> str:
    """An SVG path."""
    steps = (f"V{HEIGHT * (1 - value / top):.1f}h{WIDTH / len(values):g}" for value in values)
    return f"M0 {HEIGHT}{''.join(steps)}V{HEIGHT}z"


def bars(spans: Sequence[Span], end: float) -> tuple[int, dict[str, str]]:
    """How many lanes one worker's shards need, and an SVG path for each stage. Bars too thin to see are joined."""
    lanes: list[list[list[Any]]] = []
    free: list[tuple[float, int]] = []
    for span in sorted(spans, key=lambda span: span["start"]):
        left, right = WIDTH * span["start"] / end, WIDTH * span["stop"] / end
        # The client notes an end a little late, so a shard may seem to overlap the one before it.
        if free and free[0][0] <= left + 0.2 * (right - left):
            left, place = max(left, free[0][0]), heapq.heappop(free)[1]
        else:
            place = len(lanes)
            lanes.append([])
        heapq.heappush(free, (right, place))
        last = lanes[place][-1] if lanes[place] else None
        if last and last[0] == span["stage"] and left - last[1] < 3:
            last[2] = right
        else:
            lanes[place].append([span["stage"], left, right])
    paths: dict[str, list[str]] = {}
    for place, lane in enumerate(lanes):
        for stage, left, right in lane:
            paths.setdefault(stage, []).append(f"M{left:.1f} {place}.1h{max(1, right - left - 1):.1f}v.8H{left:.1f}z")
    return len(lanes), {stage: "".join(parts) for stage, parts in paths.items()}
