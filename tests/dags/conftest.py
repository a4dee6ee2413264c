import pytest

from tests.support.dags import Site, new_instance


@pytest.fixture
def site(lake):
    with new_instance() as instance:
        yield Site(lake, instance)


@pytest.fixture
def no_pauses(lake):
    lake.tune(retry_seconds=(0, 0))


@pytest.fixture
def no_settling(lake):
    lake.tune(quiet_seconds=0)
