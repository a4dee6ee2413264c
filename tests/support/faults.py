"""Datasets whose right output is known, and runs in a process of their own that can be killed."""

import io
import itertools
import json
import multiprocessing
import os
import signal
import sys
import time
import tomllib

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

import mapflat
from mapflat.tuning import Tuning
from tests.support.lake import STRING_INT

QUICK_WAITS = Tuning(request_attempts=3, first_pause_seconds=0.001, lease_poll_seconds=0.01)
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [__name__, "mapflat.pipeline.run", "mapflat.storage.s3", "mapflat.table_logs.iceberg"]
)


MIRROR = 'defaults.source_changes = "mirror"\n'


def rows(numbers, version=1):
    entries = [[("a", n), ("version", version)] for n in numbers]
    return pa.table({"id": pa.array(numbers, pa.int64()), "m": pa.array(entries, STRING_INT)})


def flat_rows(numbers, version=1):
    return [{"id": n, "m_a": n, "m_version": version} for n in numbers]


def write_folders(lake, folders, version=1, name="d", *, heavy=False):
    """One row in each Hive folder, so one output file each. Gives the flat rows.

    Light folders are bundled into one unit. A heavy one is a unit of its own.
    """
    lake.write(rows([0]), name=name).joinpath("part-00000.parquet").unlink()
    ballast = "x" * 100_000
    for n in folders:
        part = rows([n], version)
        part = part.append_column("ballast", [[ballast]]) if heavy else part
        lake.write_file(f"{name}/k={n:02d}/part-0.parquet", part)
    return [row | ({"ballast": ballast} if heavy else {}) for row in flat_rows(folders, version)]


def visible(place, name="d"):
    """The rows that a reader finds in a local DEST, or in a bucket whose DEST is `out`."""
    if hasattr(place, "keys"):
        files = [place.get(key) for key in place.keys(f"out/{name}/")]
    else:
        files = [f.read_bytes() for f in sorted((place / name).rglob("[!._]*")) if f.is_file()]
    return [row for data in files for row in pq.ParquetFile(io.BytesIO(data)).read().to_pylist()]


def audit(dest):
    return [json.loads(f.read_bytes()) for f in sorted(dest.glob("_mapflat/audit/*/*.json"))]


def leftovers(dest):
    """Working files, and files in `versions/` that no retained version has."""
    retained = set()
    for file in dest.glob("_mapflat/datasets/*.json"):
        for version in json.loads(file.read_bytes())["retained"]:
            for each in version["file_sets"]:
                folder = dest / "_mapflat/versions" / file.stem / each["version"]
                retained |= {folder / f"table{f['suffix']}" / f["path"] for f in each["files"]}
    versions = [f for f in dest.glob("_mapflat/versions/**/*.parquet") if f not in retained]
    working = [*dest.glob("_mapflat/staging/*"), *dest.glob("_mapflat/incoming/*")]
    return [*working, *dest.rglob("*.tmp"), *versions]


def run(source, dest, toml="", tuning=QUICK_WAITS, **options):
    config = mapflat.parse_config({"workers": 1, **tomllib.loads(toml)})
    return mapflat.migrate(source, dest, replace(config, tuning=tuning), **options)


def statuses(outcomes):
    """With the message of any that went wrong, which a failed assertion then shows."""
    return [each.status if each.ok else f"{each.status}: {each.message}" for each in outcomes]


def start(target, *arguments, **options):
    process = _FORKS.Process(target=target, args=arguments, kwargs=options, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(120)
    return process.exitcode


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed_at_step(step, action, *arguments):
    """Die just before the action's `step`-th change to a local folder."""
    steps = itertools.count(1)

    def hook(event, details):
        if event in ("os.rename", "os.link", "os.remove", "os.rmdir") and next(steps) == step:
            die()

    sys.addaudithook(hook)
    action(*arguments)


class At(mapflat.Observer):
    """Calls `action` when a stage reports progress for the `count`-th time."""

    def __init__(self, stage, action, count=1):
        self.stage, self.action, self.count = stage, action, count

    def progressed(self, progress):
        if progress.stage == self.stage:
            self.count -= 1
            if self.count == 0:
                self.action()


def run_until_killed(source, dest, stage, note):
    """Die in a stage of a run on two workers, whose ids go to the file `note`."""

    def last_words():
        note.write_text(" ".join(str(child.pid) for child in psutil.Process().children()))
        die()

    count = 2 if stage in ("convert", "consolidate", "validate") else 1
    run(source, dest, "workers = 2", observer=At(stage, last_words, count))


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def die_holding(lock):
    with lock.lock(lambda: None):
        die()
