"""URLs as paths: those of buckets, which have folders, and those of the web, which name one file."""

import hashlib
import os
import re
from pathlib import PosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, urlsplit

from gdspipe._errors import UsageError
from gdspipe._model import Cache

_URL = re.compile(r"(s3|gs|az|https?)://?(.*)", re.DOTALL)  # pathlib leaves one slash of the two.
_OTHER_NAMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}
# The parts of a query that differ each time a link to one file is signed, by AWS, CloudFront, Google or Azure.
_SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|(aws)?accesskeyid|googleaccessid|signature|expires|policy|key-pair-id|token|sig"
    r"|s[eprstv]|s[iprs][pt]|spr|srt|sk(oid|tid|[estv])"
)


class Version(NamedTuple):
    """An object as it was listed."""

    size: int
    etag: str | None  # without its quotes
    modified: float
    tag: str  # It differs whenever the bytes may.
    has_ranges: bool = True

    @property
    def number(self) -> int:
        """It stands in for a file's times."""
        return int.from_bytes(hashlib.sha256(self.tag.encode()).digest()[:6])


class Remote(str):
    """A URL that is safe to print and store, with what else it takes to read it. Any text made from it is plain."""

    secret: str | None = None  # a web address in full, with its password and query
    version: Version | None = None  # If it is set, every read gives this version or fails, and goes through `cache`.
    cache: Cache | None = None

    def pinned(self, version: Version, cache: Cache) -> "Remote":
        copy = Remote(self)
        copy.secret, copy.version, copy.cache = self.secret, version, cache
        return copy


class UrlPath(PosixPath):
    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    @property
    def parents(self) -> Any:
        """Up to the bucket."""
        return list(super().parents)[:-2] if self.parts and self.parts[0].endswith(":") else super().parents

    @property
    def parent(self) -> Self:
        return super().parent if self.parents else self

    def absolute(self) -> Self:
        return self


def is_url(path: object) -> bool:
    if isinstance(path, str):  # This is the quicker check, and it is made several times for each file.
        return not path.startswith("/") and bool(_URL.match(path))
    return isinstance(path, os.PathLike) and is_url(os.fspath(path))


def is_web(path: object) -> bool:
    return str(path).startswith(("http:/", "https:/"))


def split(url: object) -> tuple[str, str, str]:
    """The scheme, the bucket and the key."""
    found = _URL.match(str(url))
    assert found, "only URLs come here"
    bucket, _, key = found[2].partition("/")
    return found[1], bucket, key.strip("/")


def plain(url: object) -> str:
    """One spelling for each object or folder."""
    return str(url) if is_web(url) else "{}://{}/{}".format(*split(url)).rstrip("/")


def parsed(text: str) -> Remote:
    """A URL as a user gave it. No message repeats it, since it may hold a secret."""
    scheme, rest = text.split("://", 1)
    scheme = _OTHER_NAMES.get(scheme.lower(), scheme.lower())
    if is_web(f"{scheme}:/"):
        url = Remote(without_secrets(f"{scheme}://{rest}"))
        url.secret = f"{scheme}://{rest}"
        return url
    if scheme not in ("s3", "gs", "az"):
        raise UsageError(
            f"A URL starts with {scheme}://, which gdspipe does not read.\nUse s3, gs, az or https, or a path."
        )
    if not re.match(r"[\w.-]+(/|$)", rest) or re.search(r"(?i)\?.*\b(sig|signature)=", rest):
        raise UsageError(
            f"A bucket's URL is {scheme}://BUCKET/PATH, with no keys or signature in it.\n"
            "Give those in the cloud's usual environment variables."
        )
    if {".", ".."} & {*rest.split("/")} or "//" in rest.rstrip("/"):
        raise UsageError(f"{scheme}://{rest} has an empty folder name, or . or .., which a bucket does not resolve.")
    return Remote(plain(f"{scheme}://{rest}"))


def without_secrets(text: str) -> str:
    """A text in which no URL has a user, a password, a query or a fragment."""
    return re.sub(r"(\w+://)(?:[^\s/?#]*@)?([^\s?#]*)\S*", r"\1\2", text.replace(" ", "%20") if is_web(text) else text)


def selectors(url: Remote) -> list[tuple[str, str]]:
    """The parts of a web address's query that may choose the file, such as `id=7`."""
    return sorted(pair for pair in parse_qsl(urlsplit(url.secret or "").query) if not _SIGNING.fullmatch(pair[0]))
