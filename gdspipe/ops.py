"""The operators of a `gdspipe.Pipeline`. Each is an immutable description, checked when it is made.

`columns` is a name, a glob such as `"I*"`, or a list of them. docs/operators.md and docs/across.md
give the meaning in full.
"""

from gdspipe._pipeline.operators.buckets import Bucketize
from gdspipe._pipeline.operators.by_key import GroupStats, TargetEncode
from gdspipe._pipeline.operators.categorical import Categorify, HashBucket
from gdspipe._pipeline.operators.dedup import Dedup
from gdspipe._pipeline.operators.group import Group
from gdspipe._pipeline.operators.join import Join
from gdspipe._pipeline.operators.lists import SliceList, SplitText
from gdspipe._pipeline.operators.map import Map
from gdspipe._pipeline.operators.missing import FillMissing
from gdspipe._pipeline.operators.numeric import Cast, Clip, Log1p, Normalize
from gdspipe._pipeline.operators.pack import Pack
from gdspipe._pipeline.operators.relational import Derive, Drop, Rename, Select
from gdspipe._pipeline.operators.rows import Filter, Sample
from gdspipe._pipeline.operators.window import Window

__all__ = [
    "Bucketize",
    "Cast",
    "Categorify",
    "Clip",
    "Dedup",
    "Derive",
    "Drop",
    "FillMissing",
    "Filter",
    "Group",
    "GroupStats",
    "HashBucket",
    "Join",
    "Log1p",
    "Map",
    "Normalize",
    "Pack",
    "Rename",
    "Sample",
    "Select",
    "SliceList",
    "SplitText",
    "TargetEncode",
    "Window",
]
