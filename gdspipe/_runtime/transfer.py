"""Copy a file from one worker's host to another's. Its bytes pass neither the client nor the scheduler."""

import asyncio
from collections.abc import Iterator

from gdspipe._runtime import dask_internals
from gdspipe._store import store

_CHUNK_BYTES = 32 << 20


class PeerFailed(Exception):
    """The other worker is gone or silent, or could not read the file."""


def fetch(address: str, path: str, size: int, timeout: float) -> Iterator[bytes]:
    """In a task, the bytes of a file that the worker at this address sees. `timeout` is for each chunk."""
    for offset in range(0, size, _CHUNK_BYTES):
        length = min(_CHUNK_BYTES, size - offset)
        try:
            chunk = dask_internals.on_peer(address, timeout, _read, path, offset, length)
        except OSError as error:
            raise PeerFailed(str(error) or f"worker {address} does not answer") from None
        if len(chunk) != length:
            raise PeerFailed("it is shorter than when it was written")
        yield chunk


async def _read(path: str, offset: int, length: int) -> bytes:
    return (await asyncio.to_thread(store.read_ranges, path, (offset, length)))[0]
