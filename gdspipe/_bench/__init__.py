"""`gdspipe bench`: the same reads through each I/O path, side by side."""
