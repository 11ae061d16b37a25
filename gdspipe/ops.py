"""The operators of a `gdspipe.Pipeline`. Each is an immutable description, checked when it is made.

`columns` is a name, a glob such as `"I*"`, or a list of them. docs/pipelines.md gives the meaning in full.
"""

from gdspipe._pipeline.operators.categorical import Categorify, HashBucket
from gdspipe._pipeline.operators.join import Join
from gdspipe._pipeline.operators.map import Map
from gdspipe._pipeline.operators.numeric import Bucketize, Cast, Clip, FillMissing, Log1p, Normalize
from gdspipe._pipeline.operators.relational import Derive, Drop, Filter, Rename, Select, SplitText

__all__ = [
    "Bucketize",
    "Cast",
    "Categorify",
    "Clip",
    "Derive",
    "Drop",
    "FillMissing",
    "Filter",
    "HashBucket",
    "Join",
    "Log1p",
    "Map",
    "Normalize",
    "Rename",
    "Select",
    "SplitText",
]
