"""Which files make up a dataset. `files` lists plain ones, and `guard` refuses tables and unfinished outputs."""
