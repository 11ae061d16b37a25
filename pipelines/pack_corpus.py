"""Prepare text for a language model: filter, deduplicate, tokenise, pack and shuffle.

    python pipelines/pack_corpus.py crawl/ tokens [--length 1024] [--scheduler ADDRESS]

The pages need a column `text`. The tokens here are its UTF-8 bytes. For a real tokeniser, change `encode` and
`END_OF_TEXT`.
"""

import argparse
from typing import Any

import pyarrow as pa

import gdspipe
from gdspipe import ops

END_OF_TEXT = 256


def encode(texts: list[str]) -> list[list[int]]:
    return [list(text.encode()) for text in texts]


def tokenise(frame: Any) -> Any:
    """The frame is cuDF's on the GPU engine, and pandas' on the CPU engine."""
    texts = frame["text"].to_arrow().to_pylist() if hasattr(frame, "to_arrow") else frame["text"].tolist()
    return type(frame)({"ids": encode(texts)})


def pipeline(length: int) -> gdspipe.Pipeline:
    steps = [
        ops.Derive({"text": "trim(text)"}),
        ops.Filter("length(text) BETWEEN 200 AND 100000 AND NOT contains(text, 'Lorem ipsum')"),
        ops.Select("text"),
        ops.Dedup(),  # It looks across the subsets, so no page of valid is also in train.
        ops.Map(tokenise, pa.schema({"ids": pa.list_(pa.int32())})),
        ops.Pack("ids", length, separator=END_OF_TEXT),
    ]
    split = {"fractions": {"train": 0.98, "valid": 0.02}, "by": "text", "seed": 7}
    return gdspipe.Pipeline(steps, split=split, shuffle={"seed": 7, "scope": "global"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("out")
    parser.add_argument("--length", type=int, default=1024, help="tokens in a row")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler; by default a local cluster starts")
    args = parser.parse_args()
    report = gdspipe.ingest(args.source, args.out, pipeline=pipeline(args.length), scheduler=args.scheduler)
    print(f"{report.rows_read:,} pages became rows of {args.length} tokens: {report.subsets}")


if __name__ == "__main__":
    main()
