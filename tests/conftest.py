import gc
import os

import pytest

from tests.support.lake import Lake

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in ("MAPFLAT_SOURCE", "MAPFLAT_DEST", "MAPFLAT_CONFIG"):
    os.environ.pop(name, None)


def pytest_configure():
    gc.set_threshold(100_000)  # as in mapflat's own processes


def pytest_collection_finish():
    # The libraries that the tests import are a million objects, which each full collection visits.
    gc.freeze()


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)
