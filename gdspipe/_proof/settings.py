"""cufile.json, and the variables that choose and tune the I/O path."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._model import JsonObject

SYSTEM_CONFIG = "/etc/cufile.json"
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LEAST_THREADS, _MOST_THREADS = 4, 12
_REPLACED = "_GDSPIPE_REPLACED"  # a worker outlives a run, and must not take that run's settings for the user's


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("true", "on", "yes", "1")


def parse_config(text: str) -> JsonObject:
    """The settings in a cufile.json, which is JSON with comments. Raises ValueError, with the line, if it is not."""
    config = json.loads(_STRING_OR_COMMENT.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text))
    if not isinstance(config, dict):
        raise ValueError("it is not a JSON object")
    return config


def setting(config: JsonObject, key: str) -> Any:
    """The value of a dotted key, or None."""
    value: Any = config
    for name in key.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def with_setting(config: JsonObject, key: str, value: object) -> JsonObject:
    section, _, rest = key.partition(".")
    inner = config.get(section)
    return {**config, section: with_setting(inner if isinstance(inner, dict) else {}, rest, value) if rest else value}


def forcing_compat(config: JsonObject, variables: Mapping[str, str]) -> list[str]:
    """The settings that make cuFile read everything through host memory. The environment overrides the file."""
    forced = variables.get("CUFILE_FORCE_COMPAT_MODE")
    keys = ["properties.vanilla_posix_io_mode", *([] if forced else ["properties.force_compat_mode"])]
    return [key for key in keys if is_on(setting(config, key))] + ["CUFILE_FORCE_COMPAT_MODE"] * is_on(forced)


def users_variables() -> dict[str, str]:
    """This process's environment as it was before any `environment` was applied to it."""
    variables = dict(os.environ)
    for name, (ours, theirs) in json.loads(variables.pop(_REPLACED, "{}")).items():
        if variables.get(name) == ours:
            variables[name] = theirs
    return {name: value for name, value in variables.items() if value}


def settle_reader_threads(cores: int | None = None, drives: int = 1) -> int:
    """Set KvikIO's threads for a process with that share of the cores, unless the user has. Returns a pool's threads.

    Each thread fills a core as it copies, and decoding needs the rest. A pool serves its requests in order, so with one
    pool for several drives, a lane's large read would leave all the other drives idle.
    """
    allowed = len(os.sched_getaffinity(0))
    threads = min(min(cores or allowed, allowed) * 5 // 8, _MOST_THREADS)
    if drives > 1 and is_on(os.environ.setdefault("KVIKIO_THREAD_POOL_PER_BLOCK_DEVICE", "ON")):
        threads = 2 * threads // drives  # Threads that wait for a drive take no core, and not every drive is in use.
    return int(os.environ.setdefault("KVIKIO_NTHREADS", str(max(threads, _LEAST_THREADS))))


def environment(io: str, folder: Path | str) -> dict[str, str]:
    """The variables to set before cuDF or KvikIO first opens a file. Logs and generated files go in `folder`.

    KVIKIO_COMPAT_MODE is always among them, because cuDF turns cuFile off when it is unset. Only "auto" leaves the
    user's own value.
    """
    given = users_variables()
    modes = {"auto": given.get("KVIKIO_COMPAT_MODE", "AUTO"), "gds": "OFF", "compat": "ON"}
    if io not in modes:
        raise UsageError(f"--io takes auto, gds or compat, not {io!r}.")
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    process = f"{os.uname().nodename}-{os.getpid()}"
    ours = {"KVIKIO_COMPAT_MODE": modes[io], "CUFILE_LOGFILE_PATH": str(folder / f"cufile-{process}.log")}
    if io == "gds":
        strict = folder / f"cufile-{process}.json"
        strict.write_text(json.dumps(_strict_config(given), indent=2))
        ours["CUFILE_ENV_PATH_JSON"] = str(strict)
    earlier = json.loads(os.environ.get(_REPLACED, "{}"))
    return ours | {_REPLACED: json.dumps(earlier | {name: [ours[name], given.get(name, "")] for name in ours})}


def _strict_config(variables: Mapping[str, str]) -> JsonObject:
    """The user's settings with fallback forbidden. It takes a file: CUFILE_ALLOW_COMPAT_MODE is ignored from 1.17."""
    path = Path(variables.get("CUFILE_ENV_PATH_JSON", SYSTEM_CONFIG))
    try:
        config = parse_config(path.read_text()) if path.exists() or "CUFILE_ENV_PATH_JSON" in variables else {}
    except (OSError, ValueError) as error:
        raise GdspipeError(f"Cannot read cuFile's settings in {path}: {error}\nCorrect that file.") from error
    if forcing := forcing_compat(config, variables):
        raise GdspipeError(
            f"--io gds cannot be met while {' and '.join(forcing)} makes cuFile read through host memory.\n"
            f"Turn that off (cuFile's settings are in {path}), or use --io auto."
        )
    return with_setting(config, "properties.allow_compat_mode", False)
