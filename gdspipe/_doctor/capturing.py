"""`doctor --capture`: examine a host, and keep what was read without its secrets.

Each file that could hold a secret is cut down to what is known to be harmless, since secrets cannot be recognised.
"""

import json
import re
from collections.abc import Sequence

from gdspipe._doctor.examine import CHECKS, examine
from gdspipe._doctor.model import Case, Diagnosis
from gdspipe._doctor.settings import without_secrets
from gdspipe._doctor.system import System
from gdspipe._proof.settings import parse_config
from gdspipe._topology import Sysroot, read_host
from gdspipe._topology.capture import Recorder

_NO_SECRET_OPTIONS = ("ext4", "xfs")
_NO_SECRET_SOURCE = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "wekafs", "scatefs", "panfs", "zfs", "virtiofs")
_HARMLESS_OPTION = re.compile(
    r"rw|ro|rdma|\w*atime|(proto|vers|port|addr|[rw]size|nconnect|lockproto|heartbeat|cluster_stack|sysMgmtdHost"
    r"|cfgFile|mds_namespace|fs|prefixpath|snapshot)=.*"
)


def capture(paths: Sequence[str], root: Sysroot) -> tuple[list[Diagnosis], bytes]:
    """The diagnoses, and the archive. It also has what the checks read for every other mount."""
    config_path = System(root).config.path
    recorder = Recorder(root, lambda path, text: _config(text) if path == config_path else _redacted(path, text))
    diagnoses, host, system = examine(paths, recorder), read_host(recorder), System(recorder)
    for point in host.mounts:
        for check in CHECKS:
            list(check(Case(host, system, host.locate(point))))
    return diagnoses, recorder.capture.packed()


def _redacted(path: str, text: str) -> str:
    if path == "/proc/cmdline":
        return " ".join(word for word in text.split() if re.fullmatch(r"\w*iommu[\w.]*=[\w,]+", word))
    if path == "/proc/kallsyms":
        return text and ("p2pdma_pgmap_ops" if "p2pdma_pgmap_ops" in text else "(hidden)")
    return "\n".join(map(_mount, text.split("\n"))) if path.endswith("/mountinfo") else text


def _mount(line: str) -> str:
    head, _, tail = line.partition(" - ")
    if len(fields := tail.split(" ")) < 3:
        return ""
    fstype, source, options = fields[:3]
    if not (fstype in _NO_SECRET_SOURCE or re.fullmatch(r"/dev/[\w/.+-]+|[a-z_]{1,16}\d?", source)):
        source = "(hidden)"
    if fstype not in _NO_SECRET_OPTIONS:
        options = ",".join(filter(_HARMLESS_OPTION.fullmatch, options.split(","))) or "rw"
    return f"{head} - {fstype} {source} {options}"


def _config(text: str) -> str:
    """Comments go too. A file that is not JSON becomes one that fails at the same place."""
    try:
        return json.dumps(without_secrets(parse_config(text)), indent=2)
    except json.JSONDecodeError as error:
        return "\n" * (error.lineno - 1) + " " * (error.colno - 1) + "?"
    except ValueError:
        return "[]"
