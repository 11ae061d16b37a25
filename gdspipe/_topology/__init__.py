"""What a host is made of, and how far each GPU is from the storage under a path.

Everything is read once, by `read_host`, into plain values that can be sent to the client.
"""

from gdspipe._topology.distance import tier
from gdspipe._topology.host import Host, Storage, mount_of, read_host, survey
from gdspipe._topology.model import Disk, Gpu
from gdspipe._topology.sysroot import Sysroot

__all__ = ["Disk", "Gpu", "Host", "Storage", "Sysroot", "mount_of", "read_host", "survey", "tier"]
