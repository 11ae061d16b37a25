"""Send the reading of a remote file to a host whose cache has its bytes."""

from collections import Counter
from dataclasses import replace

from gdspipe._model import Piece
from gdspipe._placement import Routes

_END = 1 << 62


def span_of(piece: Piece) -> tuple[int, int]:
    return piece.start, piece.stop or _END


class Holders:
    def __init__(self, pieces: dict[str, list[tuple[str, int, int]]] | None = None) -> None:
        """By URL, the pieces that have been read, each with its host."""
        self._pieces = pieces or {}
        self._routes: dict[tuple[int, str], Routes] = {}  # Placement knows equal routes by their being one object.

    def note(self, url: str, piece: Piece, host: str) -> None:
        self._pieces.setdefault(url, []).append((host, *span_of(piece)))

    def routes(self, every: Routes, url: str, piece: Piece) -> Routes:
        """The other hosts are kept in reserve, in case the one that has most of the piece is lost."""
        if len(every) < 2 or url not in self._pieces:
            return every
        (start, stop), overlaps = span_of(piece), Counter[str]()
        for host, low, high in self._pieces[url]:
            overlaps[host] += max(0, min(stop, high) - max(start, low))
        if not +overlaps:
            return every
        best = overlaps.most_common(1)[0][0]
        if (id(every), best) not in self._routes:
            self._routes[id(every), best] = tuple(replace(route, in_reserve=route.host != best) for route in every)
        return self._routes[id(every), best]
