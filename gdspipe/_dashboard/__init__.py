"""The gdspipe page and metrics on a stock Dask scheduler, and the client that feeds them."""
