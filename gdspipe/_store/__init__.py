"""All access to stored bytes: sources, output folders and fits. No other package of the data path touches a filesystem.

Callers use `store`, whose functions take a path first. A second kind of store is chosen here, by that path.
"""

from gdspipe._store import local as store

__all__ = ["store"]
