import pytest

pytest.register_assert_rewrite("tests.runtime.hosts")

from tests.runtime.hosts import Site  # noqa: E402


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site
