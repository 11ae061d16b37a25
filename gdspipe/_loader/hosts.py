"""Have the ranks tell each other which hosted parts they see, and open this rank's own."""

import hashlib
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from gdspipe._datasets.hosted import HostedPart
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._loader.dataset import Dataset, open_dataset
from gdspipe._loader.fields import Selection
from gdspipe._loader.listing import Listing
from gdspipe._loader.shares import Share, Sighting, share_out
from gdspipe._store import store
from gdspipe._topology import read_host

T = TypeVar("T")


@dataclass(frozen=True)
class Opened:
    dataset: Dataset  # of this rank's host
    digest: str  # of the whole, the same on every rank
    shares: list[Share] | None = None  # None if every rank can take any row, as in a plain folder


def open_own(listing: Listing, selection: Selection | None, rank: int, world_size: int, gpu: str | None) -> Opened:
    """For hosted parts, this is a collective call. A fault that one rank meets is raised on all of them."""
    if not listing.hosted:
        dataset = open_dataset(listing.paths, listing.in_folders, selection)
        return Opened(dataset, dataset.digest())
    folder, own = str(listing.folder), _sighting(listing.hosted, rank, gpu)
    in_group = world_size > 1 and torch.distributed.is_available() and torch.distributed.is_initialized()
    if in_group:
        ranks = _by_rank(folder, _gathered((_digest(listing.hosted), own)), world_size)
    elif world_size > 1 and own.missing:
        raise UsageError(
            f"{folder} has parts on other hosts' drives, so the ranks must tell each other where they run. "
            "Make the loader after init_process_group()."
        )
    else:
        ranks = [Sighting(number, own.host, own.missing, {}) for number in range(world_size)]
    shares = share_out(folder, listing.hosted, ranks)
    outcome: Dataset | GdspipeError
    try:
        outcome = open_dataset([path for pool in shares[rank].pools for path in pool], listing.in_folders, selection)
    except GdspipeError as error:
        outcome = error
    news = outcome.digest() if isinstance(outcome, Dataset) else outcome
    everyone = dict(_gathered((rank, news))) if in_group else {rank: news}
    if isinstance(outcome, GdspipeError):
        raise outcome
    for number, other in everyone.items():
        if isinstance(other, GdspipeError):
            raise type(other)(f"Rank {number}, on {ranks[number].host}: {other}")
    if all(share.pools == (tuple(listing.paths),) for share in shares):
        return Opened(outcome, outcome.digest())
    return Opened(outcome, _digest([sorted(everyone.items()), [share.rows for share in shares]]), shares)


def _sighting(parts: Sequence[HostedPart], rank: int, gpu: str | None) -> Sighting:
    missing: dict[str, str] = {}
    for part in parts:
        if part.host not in missing and not (store.is_file(part.path) and store.status(part.path).st_size == part.size):
            missing[part.host] = part.path
    drives, distances = {part.drive for part in parts if part.host not in missing}, {}
    if gpu and len(drives) > 1:
        host = read_host()
        found = {drive: host.locate(store.resolve(drive)).distances for drive in drives}
        distances = {drive: by_gpu[gpu] for drive, by_gpu in found.items() if gpu in by_gpu}
    return Sighting(rank, socket.gethostname(), missing, distances)


def _by_rank(folder: str, told: Sequence[tuple[str, Sighting]], world_size: int) -> list[Sighting]:
    """Several processes may have one rank, as when they share a model. They must then see the same parts."""
    if len({digest for digest, _ in told}) > 1:
        raise GdspipeError(
            f"The ranks found different parts in {folder}. Give them one path, which no run is changing."
        )
    ranks = {each.rank: each for _, each in told}
    if sorted(ranks) != list(range(world_size)) or any(
        e.missing.keys() != ranks[e.rank].missing.keys() for _, e in told
    ):
        raise UsageError(
            f"{folder} has parts on its hosts' own drives, so every rank from 0 to {world_size - 1} must make the "
            "loader, and processes that have the same rank must run on the same host."
        )
    return [ranks[number] for number in range(world_size)]


def _gathered(value: T) -> list[T]:
    values: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def _digest(value: object) -> str:
    return hashlib.sha256(os.fsencode(repr(value))).hexdigest()[:16]
