"""The mount table, and which filesystems other hosts can see too."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from gdspipe._topology.model import Disk, Mount
from gdspipe._topology.network import parse_address

_NETWORK = {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "wekafs", "ceph", "cifs", "smb3", "scatefs", "panfs", "pvfs2"}
_NETWORK_FUSE = frozenset(
    f"fuse.{name}"
    for name in ("sshfs", "glusterfs", "gcsfuse", "juicefs", "rclone", "s3fs", "goofys", "quobyte", "mfs")
)
_SHARED_DISK = frozenset(("gfs2", "ocfs2"))
_NAMING_OPTIONS = ("cfgFile", "sysMgmtdHost", "mds_namespace", "fs", "prefixpath", "snapshot")


def ancestors(path: str) -> Iterator[str]:
    """An absolute path, then each folder above it."""
    while len(path) > 1:
        yield path
        path = path[: path.rfind("/")] if "/" in path else ""
    yield "/"


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-3][0-7]{2})", lambda match: chr(int(match[1], 8)), field)


def visible_mounts(mountinfo: str) -> dict[str, Mount]:
    """The mounts that a path can reach, by mount point.

    Parents decide what covers what. The order of lines does not, since mounts can be moved.
    """
    rows = {}
    for line in mountinfo.split("\n"):
        before, _, after = line.partition(" - ")
        head, tail = before.split(" "), after.split(" ")
        if len(head) >= 6 and len(tail) >= 3:
            options = tuple(dict.fromkeys(map(_unescaped, f"{head[5]},{tail[2]}".split(","))))
            fstype, source, root, point = map(_unescaped, (tail[0], tail[1], head[3], head[4]))
            rows[head[0]] = head[1], Mount(point, fstype, source, options, root, head[2])
    children: dict[str | None, dict[str, str]] = defaultdict(dict)
    for number, (parent, mount) in rows.items():
        children[parent if parent in rows and parent != number else None][mount.point] = number
    visible = {}
    waiting: list[str | None] = [None]
    while waiting:
        siblings = children[waiting.pop()]
        for point, number in siblings.items():
            if point == "/" or not any(above in siblings for above in ancestors(posixpath.dirname(point))):
                visible[point] = rows[number][1]
                waiting.append(number)
    return visible


def is_remote(mount: Mount) -> bool:
    return mount.fstype in _NETWORK or mount.fstype in _NETWORK_FUSE


def server_address(mount: Mount) -> str | None:
    """The IP address of a network filesystem's server, where the mount shows one."""
    named = (mount.option("addr"), mount.option("sysMgmtdHost"), *re.findall(r"[0-9.]{7,}|\[.*?\]", mount.source))
    return next((address for address in named if parse_address(address)), None)


def shared_id(mount: Mount, disk: Disk | None) -> str | None:
    """Equal on two hosts only when a path under the mount is the same file on both.

    In doubt it is None, which makes a run ask; a wrong match would drop one host's files unseen.
    """
    if mount.fstype in _SHARED_DISK:
        alone = mount.option("lockproto") == "lock_nolock" or mount.option("heartbeat") == "none"
        clustered = not alone or mount.option("cluster_stack")
        export = disk.identity if disk and clustered else ""  # device names differ between hosts
    elif is_remote(mount):
        address = parse_address(server_address(mount))
        own = (address and address.is_loopback) or re.search(r"(^|[/@])localhost[:/]", mount.source)
        nameless = mount.source in (mount.fstype.removeprefix("fuse."), "none", "/dev/fuse")
        export = "" if own or nameless else mount.source
    else:
        return None
    naming = [f"{name}={value}" for name in _NAMING_OPTIONS if (value := mount.option(name))]
    return repr((mount.fstype, export, *naming, mount.root, mount.point)) if export else None
