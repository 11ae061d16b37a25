"""Engines turn a shard into frames and frames into Parquet. They never infer a type, and know nothing of Dask."""
