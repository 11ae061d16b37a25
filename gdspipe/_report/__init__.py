"""What a run did: totals, and views of them."""
