"""All access to stored bytes: sources, output folders and fits. No other package of the data path touches a filesystem.

Callers use `store`, whose functions take a path or a URL first.
"""

from gdspipe._store import store

__all__ = ["store"]
