"""Called from Python, `verify` does not make pyarrow import pandas."""

import subprocess
import sys

import pyarrow as pa
import pytest

from tests.support.lake import maps

PROGRAM = """
import importlib.util, sys, mapflat
assert importlib.util.find_spec("pandas")
(verdict,) = mapflat.verify(sys.argv[1], sys.argv[2], mapflat.parse_config({
    "workers": 1, "defaults": {"max_keys": 2, "max_list_length": 1},
}))
print(verdict.status, "pandas" in sys.modules)
"""


@pytest.mark.producers
def test_maps_lists_structs_and_json_columns_verify_without_pandas(lake):
    table = maps({"a": 1, "b": None}, None, {}, {"a": 2, "c": 3, "d": 4})
    table = table.append_column("l", [[[1.5, None], [], None, [2.0]]])
    table = table.append_column("s", [[{"t": ["\x01", "x"]}, None, {"t": None}, {"t": ["y"]}]])
    table = table.append_column("at", [pa.array([0, 1, None, 2], pa.timestamp("us"))])
    lake.write(table, use_deprecated_int96_timestamps=True)
    lake.migrate("[defaults]\nmax_keys = 2\nmax_list_length = 1")
    command = [sys.executable, "-c", PROGRAM, lake.source, lake.dest]
    assert subprocess.check_output(command, text=True) == "verified False\n"
