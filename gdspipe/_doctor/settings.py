"""Checks of cufile.json and the environment."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from gdspipe._doctor.model import Case, Findings, blocker, info, known_blocker, undecided, warning
from gdspipe._doctor.routes import routes
from gdspipe._model import JsonObject
from gdspipe._proof.settings import forcing_compat, is_on, setting, with_setting

_NETWORK_FS = "mount_table rdma_dev_addr_list use_pci_p2pdma"
_SECTIONS = {  # the keys that libcufile reads, up to 1.20
    "logging": "dir level max_file_size_mb",
    "profile": "cufile_stats nvtx",
    "execution": "max_io_queue_depth max_io_threads max_request_parallelism min_io_threshold_size_kb parallel_io",
    "properties": """
        allow_compat_mode allow_rdma_token_reset allow_system_memory compat_odirect_unaligned_read_split
        compat_odirect_unaligned_read_split_min_size_kb force_compat_mode force_odirect_mode gds_fallback_io
        gds_rdma_write_support gpu_bounce_buffer_slab_config io_batchsize io_priority max_batch_io_timeout_msecs
        max_device_cache_size_kb max_device_pinned_mem_size_kb max_direct_io_size_kb per_buffer_cache_size_kb
        poll_mode_max_size_kb posix_pool_slab_count posix_pool_slab_size_kb prefer_iouring rdma_access_mask
        rdma_async_event_monitoring rdma_dc_key rdma_dev_addr_list rdma_dynamic_routing rdma_dynamic_routing_order
        rdma_failback_delay_ms rdma_failback_enabled rdma_health_check_interval_ms rdma_io_retry_count
        rdma_io_retry_delay_ms rdma_load_balancing_policy rdma_max_backup_devices rdma_multipath_enabled rdma_peer_type
        rdma_service_level rdma_topN_ranks rdma_transport_type rdma_unhealthy_threshold use_pci_p2pdma use_poll_mode
        vanilla_posix_io_mode""",
    "fs.generic": "posix_unaligned_writes",
    "fs.gpfs": f"{_NETWORK_FS} gds_async_support gds_write_support",
    "fs.weka": "mount_table rdma_dev_addr_list rdma_write_support",
    "fs.virtiofs": "use_pci_p2pdma",
    **{f"fs.{name}": _NETWORK_FS for name in ("nfs", "panfs")},
    **{f"fs.{name}": f"{_NETWORK_FS} posix_gds_min_kb" for name in ("beegfs", "lustre", "scatefs")},
    **{f"block.{name}": "use_pci_p2pdma" for name in ("nvme", "nvmeof", "raid", "raid1", "raid10")},
    "denylist": "devices drivers filesystems fsids mounts",
    "sparse": "min_p2pdma_threshold_kb p2p_compat_enable",
    "miscellaneous": """
        api_check_aggressive enable_static_config enable_static_routing rcu_library_used rdma_token_reset_timeout_secs
        skip_topology_detection static_config_filepath static_routing_filepath stream_memops_bypass""",
}
_KEYS = [f"{section}.{name}" for section, names in _SECTIONS.items() for name in names.split()]
_MISTAKEN_VARIABLES = {
    "CUFILE_LOGFILE": "Use CUFILE_LOGFILE_PATH.",
    "CUFILE_LOG_LEVEL": "Use CUFILE_LOGGING_LEVEL.",
    "CUFILE_ALLOW_COMPAT_MODE": "Set properties.allow_compat_mode in cufile.json, or use --io gds.",
}
_KVIKIO_SIZES = {"KVIKIO_GDS_THRESHOLD": 16 << 10, "KVIKIO_TASK_SIZE": 4 << 20}  # their defaults
_STARTER = {"logging": {"level": "ERROR"}, "properties": {"allow_compat_mode": True}}


def _entries(section: JsonObject, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. A known key's value may itself be a table."""
    for name, value in section.items():
        if isinstance(value, dict) and prefix + name not in _KEYS:
            yield from _entries(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def without_secrets(settings: JsonObject) -> JsonObject:
    """The value of a key that libcufile does not read could be anything, so only its name is kept."""
    kept: JsonObject = {}
    for key, value in _entries(settings):
        kept = with_setting(kept, key, value if key in _KEYS and key != "properties.rdma_dc_key" else "(hidden)")
    return kept


def kvikio_size(case: Case, variable: str) -> int:
    value = case.system.variables.get(variable, "")
    return int(value) if value.isdecimal() else _KVIKIO_SIZES[variable]


def config_file(case: Case) -> Findings:
    config = case.system.config
    if config.fault:
        fix = "Correct it. It is JSON with // comments, and takes no comma before a closing bracket."
        yield blocker("cufile-json-invalid", f"cuFile cannot use {config.path}: {config.fault}.", fix)
    elif not config.found and "CUFILE_ENV_PATH_JSON" in case.system.variables:
        evidence = f"CUFILE_ENV_PATH_JSON names {config.path}, which does not exist."
        yield warning("cufile-json-missing", evidence, "Create it, or:\n  unset CUFILE_ENV_PATH_JSON")
    elif not config.found:
        evidence = f"There is no {config.path}. cuFile's defaults apply, and KvikIO's stream-ordered reads fall back."
        fix = f"Create it:\n  echo '{json.dumps(_STARTER)}' | sudo tee {config.path}"
        yield info("cufile-json-missing", evidence, fix)


def unknown_keys(case: Case) -> Findings:
    config = case.system.config
    for key, _ in _entries(config.settings):
        if key not in _KEYS:
            misplaced = [known for known in _KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
            close = difflib.get_close_matches(key, misplaced or _KEYS, n=1, cutoff=0 if misplaced else 0.85)
            fix = f"Did you mean {close[0]}?" if close else "Remove it."
            yield warning("cufile-unknown-key", f"{config.path} sets {key}, which libcufile does not read.", fix)


def forced_compat(case: Case) -> Findings:
    config = case.system.config
    for name in forcing_compat(config.settings, case.system.variables):
        if name.isupper():
            evidence, fix = f"{name} is on in the environment", f"Where the workers start:\n  unset {name}"
        else:
            evidence, fix = f"{name} is true in {config.path}", f"Set {name} to false."
        yield blocker("cufile-forced-compat", f"{evidence}, so every read goes through host memory.", fix)


def fallback_forbidden(case: Case) -> Findings:
    config = case.system.config
    if setting(config.settings, "properties.allow_compat_mode") is False:
        evidence = f"properties.allow_compat_mode is false in {config.path}: cuFile refuses any indirect read."
        yield info("cufile-strict", evidence)


def denylist(case: Case) -> Findings:
    config, mount = case.system.config, case.storage.mount
    ours = {
        "drivers": [module for route in routes(case) for module in route.modules],
        "devices": [mount.source, *(f"/dev/{disk.name}" for disk in case.disks)],
        "mounts": [mount.point, f"{mount.point}/"],
        "filesystems": [mount.fstype, mount.fstype.replace("nfs4", "nfs")],
    }
    for name, values in ours.items():
        denied = setting(config.settings, f"denylist.{name}")
        for entry in denied if isinstance(denied, list) else ():
            if entry in values:
                evidence = f"denylist.{name} in {config.path} holds {entry}."
                yield blocker("cufile-denylist", evidence, f"Remove {json.dumps(entry)} from that list.")
    if setting(config.settings, "denylist.fsids"):
        evidence = f"denylist.fsids in {config.path} is not empty, and may hold this filesystem."
        yield undecided("cufile-denylist", evidence, "Empty that list.")


def posix_threshold(case: Case) -> Findings:
    key = f"fs.{case.storage.mount.fstype}.posix_gds_min_kb"
    limit = setting(case.system.config.settings, key)
    if key in _KEYS and isinstance(limit, int) and limit > 0:
        every = limit << 10 >= kvikio_size(case, "KVIKIO_TASK_SIZE")
        evidence = f"{key} sends reads of up to {limit} KiB through host memory"
        evidence += ", and KvikIO makes none larger." if every else "."
        yield (blocker if every else warning)("cufile-posix-threshold", evidence, f"Set {key} to 0.")


def suggested_config(case: Case) -> Findings:
    """The user's file with every setting that has no effect, or forces a fallback, taken out."""
    config = case.system.config
    forcing = forcing_compat(config.settings, {})
    entries = dict(_entries(config.settings))
    kept = {key: value for key, value in entries.items() if key in _KEYS and key not in forcing}
    if kept != entries:
        suggested: JsonObject = {}
        for key, value in kept.items():
            suggested = with_setting(suggested, key, value)
        text = "\n".join(f"  {line}" for line in json.dumps(suggested, indent=2).splitlines())
        evidence = f"{config.path} holds settings that do nothing, or that force a fallback."
        yield info("cufile-suggested", evidence, f"The same file without them:\n{text}")


def kvikio_compat_mode(case: Case) -> Findings:
    if not case.system.root.has_facts:
        return
    mode = case.system.variables.get("KVIKIO_COMPAT_MODE")
    fix = "Before Python starts:\n  export KVIKIO_COMPAT_MODE=AUTO"
    if mode is None:
        evidence = "KVIKIO_COMPAT_MODE is unset. gdspipe sets it for itself, but your own cuDF code never uses cuFile."
        yield info("kvikio-compat-mode", evidence, fix)
    elif is_on(mode):
        yield known_blocker("kvikio-compat-mode", f"KVIKIO_COMPAT_MODE={mode} keeps every read out of cuFile.")
    elif mode.strip().lower() not in ("auto", "off", "false", "no", "0"):
        yield blocker("kvikio-compat-mode", f"KvikIO rejects KVIKIO_COMPAT_MODE={mode}; it takes AUTO, ON or OFF.", fix)


def kvikio_sizes(case: Case) -> Findings:
    if (threshold := kvikio_size(case, "KVIKIO_GDS_THRESHOLD")) > 1 << 20:
        evidence = f"KVIKIO_GDS_THRESHOLD keeps reads below {threshold:,} bytes out of cuFile."
        yield warning("kvikio-threshold", evidence, "Restore the default:\n  unset KVIKIO_GDS_THRESHOLD")
    if (task := kvikio_size(case, "KVIKIO_TASK_SIZE")) % 4096:
        evidence = f"KVIKIO_TASK_SIZE={task} is no multiple of 4 KiB, so reads are unaligned and slower."
        yield warning("kvikio-alignment", evidence, "Restore the default:\n  unset KVIKIO_TASK_SIZE")


def mistaken_variables(case: Case) -> Findings:
    for name, fix in _MISTAKEN_VARIABLES.items():
        if name in case.system.variables:
            yield warning("ignored-variable", f"{name} is set, but current libcufile does not read it.", fix)


CHECKS = [config_file, unknown_keys, forced_compat, fallback_forbidden, denylist, posix_threshold]
CHECKS += [kvikio_compat_mode, kvikio_sizes, mistaken_variables, suggested_config]
