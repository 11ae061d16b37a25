"""Explains a saved `gdscheck -p` output or cufile.log, often from a host that is out of reach."""

import re
from pathlib import Path

from gdspipe._doctor.machine import GPU_CLASS_FIX, IOMMU_FIX, acs_warning
from gdspipe._doctor.model import Finding, Findings, blocker, by_importance, info, known_blocker, warning
from gdspipe._doctor.system import parse_version
from gdspipe._errors import GdspipeError
from gdspipe._proof.causes import ASK_DOCTOR, CAUSES
from gdspipe._proof.counters import parse_log
from gdspipe._proof.settings import is_on

_LOG_LINE = re.compile(r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|ERROR) +[\w-]+:[0-9]+ ")
_DIRECT_MODE = re.compile(r"\b(Supported|nvfs|p2pdma|c2c|dmabuf|nvidia_peermem)\b")
_FORCING = ("properties.force_compat_mode", "properties.vanilla_posix_io_mode", "CUFILE_FORCE_COMPAT_MODE")


def explain(file: Path) -> tuple[Finding, ...]:
    try:
        text = file.read_text(errors="replace")
    except OSError as error:
        raise GdspipeError(f"Cannot read {file}: {error.strerror}.") from error
    if "DRIVER CONFIGURATION" in text:
        return by_importance([*_gdscheck_storage(text), *_gdscheck_settings(text), *_gdscheck_platform(text)])
    if _LOG_LINE.search(text) or parse_log(text) or not text.strip():
        return by_importance(_log(text))
    raise GdspipeError(f"{file} is neither the output of `gdscheck -p` nor a cufile.log.")


def _log(text: str) -> Findings:
    causes = parse_log(text)
    for cause, line in causes.items():
        if cause != "file-fell-back" or len(causes) == 1:  # otherwise it is only the others' consequence
            yield known_blocker(cause, f"The log shows that {CAUSES[cause].meaning}: {_message(line)}")
    if direct := text.count("gds path taken with"):
        yield info("direct-reads", f"The log shows the direct path being taken, for {direct:,} of the requests.")
    if causes:
        return
    for error in list(dict.fromkeys(_message(line) for line in text.splitlines() if " ERROR " in f" {line}"))[:10]:
        yield warning("log-error", f"cuFile logged an error: {error}", ASK_DOCTOR)
    if not direct:
        evidence = "The log shows no fallback, which proves nothing: reads that never enter cuFile leave no trace."
        yield warning("no-proof", evidence, "Run `gdspipe doctor PATH` on that host; it ends with a real read.")


def _message(line: str) -> str:
    return _LOG_LINE.split(line)[-1].strip()


def _rows(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, value in re.findall(r"^([^:\n]+):(.*\S.*)", text, re.MULTILINE)}


def _gdscheck_storage(text: str) -> Findings:
    """Up to 1.15 a row says Supported or Unsupported; later ones list modes, of which "compat" is not direct."""
    rows = _rows(text.partition("DRIVER CONFIGURATION")[2].partition("CUFILE CONFIGURATION")[0])
    storage = {name: modes for name, modes in rows.items() if not name.startswith("--") and name != "Userspace RDMA"}
    direct = [name for name, modes in storage.items() if _DIRECT_MODE.search(modes)]
    if direct:
        yield info("route", f"A direct route exists for: {', '.join(f'{name} ({storage[name]})' for name in direct)}.")
    if not {"NVMe", "NVMe P2PDMA"} & set(direct):
        cause = CAUSES["driver-unpatched" if "nvidia_fs version" in text else "no-direct-driver"]
        evidence = f"Local drives have no direct route (NVMe : {storage.get('NVMe', 'absent')}): {cause.meaning}."
        yield (warning if direct else blocker)(cause.id, evidence, cause.fix)
    evidence = (
        "gdscheck sees no mount: 'supports GDS' and 'Platform verification succeeded' say nothing of the filesystem, "
        "its options or the volume under it."
    )
    yield info("no-proof", evidence, "Run `gdspipe doctor PATH` on that host.")


def _gdscheck_settings(text: str) -> Findings:
    rows = _rows(text)
    for key in _FORCING:
        if is_on(rows.get(key)):
            evidence = f"{key} is on, so every read goes through host memory."
            yield blocker("cufile-forced-compat", evidence, "Turn it off.")
    if (allowed := rows.get("properties.use_compat_mode")) == "true":
        evidence = "use_compat_mode : true only permits a silent fallback; it does not say that one happens."
        yield info("cufile-strict", evidence, "To fail instead, use --io gds, or properties.allow_compat_mode: false.")
    elif allowed:
        yield info("cufile-strict", "use_compat_mode : false, so cuFile refuses what it cannot read directly.")


def _gdscheck_platform(text: str) -> Findings:
    gpus = [line.strip() for line in text.splitlines() if "GPU index" in line]
    unfit = [line for line in gpus if "supports GDS" not in line or "GeForce" in line]
    for line in unfit:
        yield (blocker if unfit == gpus else warning)("gpu-class", f"No GPUDirect Storage on {line}", GPU_CLASS_FIX)
    rows = _rows(text)
    if rows.get("IOMMU", "disabled").lower() != "disabled":
        yield warning("iommu", f"IOMMU: {rows['IOMMU']}. That can slow or break direct reads.", IOMMU_FIX)
    yield from acs_warning(" ".join(re.findall("ACS enabled.*", text)))
    status = rows.get("Nvidia Driver Info Status", "")
    if "only on" in status and parse_version(rows.get("nvidia_fs version", "")) >= (2, 18):
        evidence = f"The NVIDIA driver is the proprietary one, and nvidia-fs is too new for it: {status}."
        yield warning("closed-driver", evidence, "Install the open driver:\n  sudo apt install nvidia-open")
    if failure := re.search("Platform verification (error|failed).*", text):
        yield blocker("platform", f"gdscheck says: {failure[0]}", "Run `gdspipe doctor PATH` on that host.")
