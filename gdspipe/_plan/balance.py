"""Which rows of a subset must move, so that every host has as many for each of its workers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

_TOLERANCE = 0.01
Pieces = list[tuple[str, int]]
"""A part's rows in order, as runs that each have a host and a length."""


def rebalance(parts: Sequence[tuple[str, int]], workers: Mapping[str, int]) -> dict[int, Pieces]:
    """Each part is its host and rows, and `workers` is by host. Returns the parts that change, by their place.

    Only the surplus moves. It goes as whole parts where they fit, since those are copied and not encoded again.
    """
    rows, own = Counter[str](), defaultdict[str, list[int]](list)
    for place, (host, count) in enumerate(parts):
        rows[host] += count
        own[host].append(place)
    each = [rows[host] / count for host, count in workers.items()]
    if rows.keys() <= workers.keys() and max(each) <= min(each) * (1 + _TOLERANCE):
        return {}
    targets = _targets(rows, workers)
    surplus, lack = rows - targets, targets - rows
    left, leaving = [count for _, count in parts], defaultdict[int, Pieces](list)

    def send(place: int, donor: str, taker: str, count: int) -> None:
        leaving[place].append((taker, count))
        left[place] -= count
        surplus[donor] -= count
        lack[taker] -= count

    for donor in list(surplus):
        for place in sorted(own[donor], key=lambda place: -left[place]):
            taker = max(lack, key=lack.__getitem__)
            if left[place] <= min(surplus[donor], lack[taker]):
                send(place, donor, taker, left[place])
    for donor in list(surplus):
        while surplus[donor]:
            taker = max(lack, key=lack.__getitem__)
            place = min((place for place in own[donor] if left[place]), key=left.__getitem__)
            send(place, donor, taker, min(left[place], surplus[donor], lack[taker]))
    return {place: [(parts[place][0], left[place])] * bool(left[place]) + gone for place, gone in leaving.items()}


def _targets(rows: Counter[str], workers: Mapping[str, int]) -> Counter[str]:
    """A row that does not divide stays where it is if it can, so that a second run moves nothing."""
    total, everyone = rows.total(), sum(workers.values())
    targets = Counter({host: total * count // everyone for host, count in workers.items()})
    inexact = (host for host, count in workers.items() if total * count % everyone)
    targets.update(sorted(inexact, key=lambda host: (rows[host] <= targets[host], host))[: total - targets.total()])
    return targets
