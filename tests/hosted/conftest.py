import pytest

from tests.hosted.site import DriveSite


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with DriveSite(tmp_path_factory.mktemp("hosts")) as site:
        site.start_scheduler()
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.next_case()
    return shared_site
