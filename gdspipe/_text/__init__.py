"""Text files on the host: streams, dialects, records and the types of values."""
