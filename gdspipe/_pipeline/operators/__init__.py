"""The operators, by their names in a pipeline file. `gdspipe.ops` exports them, and `Map`, which has no such name."""

from gdspipe._pipeline.operators import categorical, join, numeric, relational
from gdspipe._pipeline.operators.base import Operator

OPERATORS: dict[str, type[Operator]] = {
    "filter": relational.Filter,
    "derive": relational.Derive,
    "select": relational.Select,
    "drop": relational.Drop,
    "rename": relational.Rename,
    "cast": numeric.Cast,
    "fill_missing": numeric.FillMissing,
    "clip": numeric.Clip,
    "log1p": numeric.Log1p,
    "normalize": numeric.Normalize,
    "bucketize": numeric.Bucketize,
    "hash_bucket": categorical.HashBucket,
    "categorify": categorical.Categorify,
    "split_text": relational.SplitText,
    "join": join.Join,
}
