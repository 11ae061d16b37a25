"""The lock on a folder in a bucket: an object that its holder rewrites every few seconds, if nobody else has."""

import contextlib
import errno
import json
import math
import os
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from gdspipe._errors import GdspipeError
from gdspipe._model import JsonObject, StrPath
from gdspipe._store import urls
from gdspipe._store.clients import request

RENEW_SECONDS, LAPSE_SECONDS = 2.0, 20.0
_leases: dict[str, "Lease"] = {}  # those of this process, by their folders


def put_if(path: StrPath, data: bytes, before: JsonObject | None) -> JsonObject | None:
    """Write an object if it still has the version `before`, or is absent. Returns its new version, or else None.

    A put can land and yet be reported as failed, so `data` must be unlike anything that another would write.
    """
    mode = {key: before[key] for key in ("e_tag", "version") if before.get(key)} if before else "create"
    try:
        return dict(request(path, lambda client, key: client.put(key, data, mode=mode)))
    except OSError as error:
        found, version = _get(path)
        if found == data:
            return version
        if error.errno == errno.ESTALE or (version or {}).get("e_tag") != (before or {}).get("e_tag"):
            return None
        raise


def _get(path: StrPath) -> tuple[bytes | None, JsonObject | None]:
    def get(client: Any, key: str) -> tuple[bytes, JsonObject]:
        reply = client.get(key)
        meta = dict(reply.meta)
        return reply.bytes().to_bytes(), meta

    with contextlib.suppress(FileNotFoundError):
        return request(path, get)
    return None, None


def _kernel() -> str:
    """Processes with the same answer know each other's ids."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return uuid.uuid4().hex


def _may_be_held(body: bytes | None) -> bool:
    """False if it was given up, or if its holder ran here and has died."""
    try:
        holder = json.loads(body or b"")
        if not holder["held"] or holder["kernel"] != _kernel():
            return bool(holder["held"])
        return psutil.Process(holder["pid"]).status() != psutil.STATUS_ZOMBIE
    except (ValueError, KeyError, TypeError, psutil.NoSuchProcess):
        return False


def is_held(path: StrPath) -> bool:
    """A guess, which takes this host's clock to be about right."""
    body, version = _get(path)
    return bool(version and _may_be_held(body) and time.time() - version["last_modified"].timestamp() < LAPSE_SECONDS)


class Lease(contextlib.AbstractContextManager["Lease"]):
    def __init__(
        self, path: StrPath, folder: StrPath, in_use: Callable[[], Exception], waits: Callable[[str], None]
    ) -> None:
        """Takes the lock. It has lapsed if it stays as it is for a while, so no two clocks are compared."""
        self._path, self._folder = urls.plain(path), urls.plain(folder)
        self._turn, self._ended, self._renewed = threading.Lock(), threading.Event(), 0.0
        (body, self._version), since, has_said = _get(path), time.monotonic(), False
        while _may_be_held(body) and time.monotonic() - since < LAPSE_SECONDS:
            if not has_said and time.monotonic() - since > 1.5 * RENEW_SECONDS:
                has_said = True
                waits(f"the lock on {folder} to lapse, in {LAPSE_SECONDS:g} s at most; its holder has fallen silent")
            time.sleep(RENEW_SECONDS / 4)
            earlier, (body, self._version) = body, _get(path)
            if body != earlier and _may_be_held(body):
                raise in_use()
        if not self._write(held=True):
            raise in_use()
        _leases[self._folder] = self
        threading.Thread(target=self._keep, name="gdspipe-lease", daemon=True).start()

    def _write(self, *, held: bool) -> bool:
        """Equal bytes have equal ETags, so each write has a new `nonce`."""
        holder = {"held": held, "kernel": _kernel(), "pid": os.getpid(), "nonce": uuid.uuid4().hex}
        asked = time.monotonic()
        if version := put_if(self._path, json.dumps(holder).encode(), self._version):
            self._version, self._renewed = version, asked
        return version is not None

    def _renew(self) -> bool:
        with self._turn:
            return self._ended.is_set() or self._write(held=True)

    def _keep(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):
                if not self._renew():
                    self._renewed = -math.inf
                    return

    def require(self) -> None:
        """Nobody can have taken over so soon after a renewal. Later, as after Ctrl-Z, only another renewal can tell."""
        if time.monotonic() - self._renewed > LAPSE_SECONDS / 2 and not self._renew():
            raise taken_over(self._folder)

    def abandon(self) -> None:
        with self._turn:
            self._ended.set()

    def __exit__(self, *failure: object) -> None:
        """It is overwritten and not deleted, since some stores would let a late renewal make it again."""
        with self._turn, contextlib.suppress(OSError):
            if _leases.get(self._folder) is self:
                del _leases[self._folder]
            if not self._ended.is_set():
                self._ended.set()
                self._write(held=False)


def taken_over(folder: StrPath) -> GdspipeError:
    return GdspipeError(
        f"Another run has taken {folder} over, while this one was suspended or cut off.\n"
        "This one has stopped, and nothing is lost."
    )


def require(path: StrPath) -> None:
    """Call this before changing anything, so that a run which has lost its lock stops."""
    for folder, lease in list(_leases.items()):
        if f"{urls.plain(path)}/".startswith(f"{folder}/"):
            lease.require()


def abandon_below(folder: StrPath) -> None:
    """For a folder that is about to be deleted, with any lock in it."""
    for lease in list(_leases.values()):
        if lease._path.startswith(f"{urls.plain(folder)}/"):
            lease.abandon()
