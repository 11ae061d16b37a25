"""Planning: from the files that are there and the journal, to a schema, shards and the journal's next records.

Nothing here reads a file, calls a worker or changes the journal. `_job` does those.
"""
