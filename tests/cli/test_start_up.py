import subprocess
import sys

import pytest

from tests.support.lake import maps


@pytest.mark.parametrize("command", ["migrate", "status"])
def test_with_nothing_to_convert_no_large_library_is_loaded(lake, command):
    lake.write(maps({"a": 1}))
    lake.migrate()
    arguments = ["-X", "importtime", "-m", "mapflat", command, lake.source, lake.dest]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"numpy", "pyarrow", "duckdb", "fsspec"}
