"""A Dask preload that takes mounts of `filer:...` for network filesystems, which tests have no server for."""

from gdspipe._topology import mounts

PRELOAD = {"DASK_DISTRIBUTED__WORKER__PRELOAD": '["tests.runtime.gates", "tests.runtime.filer"]'}


def dask_setup(worker):
    mounts.is_remote = lambda mount: mount.source.startswith("filer:")
