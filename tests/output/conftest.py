from tests.compute.lane import compute  # noqa: F401
