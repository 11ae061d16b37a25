"""The operators, by their names in a pipeline file. `gdspipe.ops` exports them, and `Map`, which has no such name."""

from gdspipe._pipeline.operators import (
    buckets,
    by_key,
    categorical,
    dedup,
    group,
    join,
    lists,
    missing,
    numeric,
    pack,
    relational,
    rows,
    window,
)
from gdspipe._pipeline.operators.base import Operator

OPERATORS: dict[str, type[Operator]] = {
    "filter": rows.Filter,
    "sample": rows.Sample,
    "derive": relational.Derive,
    "select": relational.Select,
    "drop": relational.Drop,
    "rename": relational.Rename,
    "cast": numeric.Cast,
    "fill_missing": missing.FillMissing,
    "clip": numeric.Clip,
    "log1p": numeric.Log1p,
    "normalize": numeric.Normalize,
    "bucketize": buckets.Bucketize,
    "hash_bucket": categorical.HashBucket,
    "categorify": categorical.Categorify,
    "target_encode": by_key.TargetEncode,
    "group_stats": by_key.GroupStats,
    "split_text": lists.SplitText,
    "slice_list": lists.SliceList,
    "join": join.Join,
    "dedup": dedup.Dedup,
    "group": group.Group,
    "window": window.Window,
    "pack": pack.Pack,
}
