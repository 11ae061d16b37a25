"""From SOURCE arguments to shards: listing, inspection, one schema and cutting."""
