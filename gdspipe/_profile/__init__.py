"""What `head` and `profile` make of the rows: descriptions, comparisons, a pipeline, and their views."""
