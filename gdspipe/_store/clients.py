"""obstore's clients, with each cloud's usual credentials, and its errors in plain words that hold no secret."""

import datetime
import errno
import functools
import importlib
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from gdspipe._errors import GdspipeError
from gdspipe._store import urls

T = TypeVar("T")
RETRIES = 10  # after a 429, a 5xx or a lost connection; with their pauses they take under a minute
_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_", "GCE_")
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD")
_KEYS = {"s3": "AWS_ACCESS_KEY_ID or AWS_PROFILE", "gs": "GOOGLE_APPLICATION_CREDENTIALS", "az": "AZURE_STORAGE_*"}
CHANGED = "it has changed since it was listed"


def needed(module: str, extra: str, what: object) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise GdspipeError(
            f"{what} needs {module.partition('.')[0]}, which is not installed on {os.uname().nodename}.\n"
            f"Install it with: pip install 'gdspipe[{extra}]'"
        ) from None


def request(url: object, action: Callable[[Any, str], T]) -> T:
    """Call `action(client, key)`. It fails with an OSError whose filename is the URL.

    obstore repeats a request, but not one that breaks off halfway through its reply or through an upload.
    """
    for _ in range(2):
        try:
            return _attempt(url, action)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
    return _attempt(url, action)


def _attempt(url: object, action: Callable[[Any, str], T]) -> T:
    library = needed("obstore", "cloud", url)
    scheme, bucket, key = urls.split(url)
    try:
        if urls.is_web(url):
            return action(_web_client(getattr(url, "secret", None) or str(url), RETRIES), "")
        variables = frozenset(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
        return action(_bucket_client(scheme, bucket, RETRIES, variables), key)
    except (library.exceptions.BaseError, FileNotFoundError, ValueError) as error:
        failure = OSError(*_explained(error, scheme), urls.plain(url))
    raise failure  # Out here it is not chained to obstore's error, which has the whole URL and the server's reply.


def settings(scheme: str) -> dict[str, str]:
    """What obstore and deltalake do not take from the environment by themselves."""
    get, found = os.environ.get, {}
    if scheme == "s3":
        profile = session.get_scoped_config() if (session := _aws_session()) else {}
        found["aws_region"] = get("AWS_REGION") or get("AWS_DEFAULT_REGION") or profile.get("region") or "us-east-1"
        given = get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL") or get("AWS_ENDPOINT")
        if endpoint := given or profile.get("endpoint_url"):
            found["aws_endpoint"] = endpoint
    elif scheme == "az" and (text := get("AZURE_STORAGE_CONNECTION_STRING")):
        names = {"AccountName": "account_name", "AccountKey": "account_key", "SharedAccessSignature": "sas_key"}
        pairs = (part.partition("=") for part in text.split(";"))
        names |= {"BlobEndpoint": "endpoint"}
        found = {f"azure_storage_{names[name]}": value for name, _, value in pairs if name in names}
    return found


def allows_http(scheme: str) -> bool:
    """Only if the user has named such an endpoint."""
    named = [value for name, value in os.environ.items() if name.startswith(_VARIABLES) and "ENDPOINT" in name]
    return any(value.startswith("http://") for value in [*settings(scheme).values(), *named * (scheme != "s3")])


def _aws_session() -> Any:
    """botocore's, if credentials or settings may be in AWS's files, which obstore does not read."""
    files = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
    paths = (os.path.expanduser(os.environ.get(name, usual)) for name, usual in files.items())
    if not ("AWS_PROFILE" in os.environ or any(map(os.path.isfile, paths))):
        return None
    session = needed("botocore.session", "cloud", "Reading AWS's configuration files").get_session()
    if (profile := os.environ.get("AWS_PROFILE")) and profile not in session.available_profiles:
        raise GdspipeError(f"AWS_PROFILE is {profile!r}, which AWS's files on {os.uname().nodename} do not have.")
    return session


def _options(retries: int, *, allow_http: bool) -> dict[str, Any]:
    seconds = functools.partial(datetime.timedelta, 0)
    pauses = {"init_backoff": seconds(0.1), "max_backoff": seconds(6), "base": 2}
    client = {"timeout": seconds(180)} | ({"allow_http": True} if allow_http else {})  # It covers a whole request.
    return {
        "client_options": client,
        "retry_config": {"max_retries": retries, "retry_timeout": seconds(400), "backoff": pauses},
    }


@functools.lru_cache(16)
def _bucket_client(scheme: str, bucket: str, retries: int, variables: object) -> Any:
    """`variables` only keeps a client from outliving the environment that it was made in."""
    from obstore import store
    from obstore.auth.boto3 import Boto3CredentialProvider

    options = _options(retries, allow_http=allows_http(scheme))
    is_settled = os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE", "").lower() == "true"
    if scheme == "s3" and not is_settled and (session := _aws_session()) and session.get_credentials():
        options["credential_provider"] = Boto3CredentialProvider(session, ttl=datetime.timedelta(minutes=10))
    kind: Any = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[scheme]
    return kind(bucket, config=settings(scheme), **options)


@functools.lru_cache(64)
def _web_client(url: str, retries: int) -> Any:
    from obstore.store import HTTPStore

    return HTTPStore.from_url(url, **_options(retries, allow_http=url.startswith("http:")))


def _explained(error: Exception, scheme: str) -> tuple[int, str]:
    """The server's own words are left out, since they can repeat a key."""
    text, kind = str(error), type(error).__name__
    found = re.search(r"status code: (\d{3})[\w ]*", text)
    status, code = int(found[1]) if found else 0, re.search(r"<Code>(\w+)</Code>", text)
    reply = ", ".join(filter(None, (found and found[0].removeprefix("status code: ").strip(), code and code[1])))
    if status == 404 or isinstance(error, FileNotFoundError):
        return errno.ENOENT, "there is no such bucket" if re.search(
            "NoSuchBucket|ContainerNotFound", text
        ) else "there is no such object"
    if status in (401, 403) or kind in ("PermissionDeniedError", "UnauthenticatedError"):
        advice = f"check {_KEYS[scheme]}, and their rights" if scheme in _KEYS else "a signed link may have expired"
        return errno.EACCES, f"access is denied ({reply or 403}) on {os.uname().nodename}; {advice}"
    if kind in ("PreconditionError", "AlreadyExistsError"):
        return errno.ESTALE, CHANGED
    if "non-partial" in text or "Range request not supported" in text:
        return errno.ESPIPE, "the server does not serve a part of a file"
    if status == 301 or "without LOCATION" in text:
        return errno.EINVAL, "the bucket is in another region; set AWS_REGION"
    if status:
        return errno.EBUSY if status == 429 or status >= 500 else errno.EINVAL, f"the store answers {reply}"
    if re.search("169.254.169.254|api/token|metadata|[Cc]redential|[Aa]ccount must", text) and scheme in _KEYS:
        return errno.EACCES, f"no credentials were found on {os.uname().nodename}; set {_KEYS[scheme]}"
    if cause := re.search(r"(?i)connection refused|dns error|timed ?out|invalid(?: peer )?certificate", text):
        return errno.EHOSTUNREACH, f"the store cannot be reached ({cause[0]})"
    return errno.EIO, f"the request failed ({harmless(text.partition(chr(10))[0])})"


def harmless(text: str) -> str:
    """A library's message, without any reply that it quotes, signed URL, or secret of the environment."""
    text = urls.without_secrets(" ".join(re.split(r"<\?xml|<Error>|<html", text)[0].split()))
    for name, value in os.environ.items():
        if name.startswith(_VARIABLES) and _SECRET_NAME.search(name) and len(value) > 3:
            text = text.replace(value, "(hidden)")
    return text[:300]
