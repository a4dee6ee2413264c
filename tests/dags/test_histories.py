"""Random histories through the terminal, runs and the sensor. Dagster agrees with `status`."""

import itertools
import os
import random
import shutil
from contextlib import suppress

import dagster as dg
import pytest

import mapflat
from mapflat.errors import MapflatError, UsageError
from mapflat_dags.tick import Limits
from tests.support.dags import CHECKS, STAGES, Site, new_instance
from tests.support.lake import maps
from tests.support.postgres import postgres_url  # noqa: F401

NAMES = ("north", "south")
SEEDS = range(max(3, int(os.environ.get("MAPFLAT_TEST_SEEDS", "0")) // 50))
WORDS = {"new": "not yet migrated", "vanished": "source gone"}


class History:
    def __init__(self, site, rng):
        self.site = site
        self.lake = site.lake
        self.rng = rng
        self.numbers = itertools.count()
        self.rules = set()
        for name in NAMES:
            self.add_part(name)

    @property
    def config(self):
        return mapflat.load_config(self.site.config_file)

    def parts(self, name):
        return sorted((self.lake.source / name).rglob("*.parquet"))

    def add_part(self, name):
        number = next(self.numbers)
        path = f"{name}/day={self.rng.randrange(3)}/part-{number}.parquet"
        return self.lake.write_file(path, maps({f"k{number % 3}": number}))

    def add_broken_part(self, name):
        self.add_part(name).write_bytes(b"junk")

    def remove_broken_parts(self, name):
        for part in self.parts(name):
            if part.read_bytes() == b"junk":
                part.unlink()

    def remove_part(self, name):
        for part in self.parts(name)[:1]:
            part.unlink()

    def touch_part(self, name):
        for part in self.parts(name)[:1]:
            part.touch()

    def remove_source(self, name):
        shutil.rmtree(self.lake.source / name, ignore_errors=True)

    def remove_output(self, name):
        shutil.rmtree(self.lake.dest / name, ignore_errors=True)

    def toggle_rule(self, name):
        rule = self.rng.choice(["skip = true", 'separator = "__"', 'source_changes = "append"'])
        self.rules ^= {f"datasets.{name}.{rule}"}
        self.site.configure("\n".join(sorted(self.rules)))

    def migrate_in_terminal(self, name):
        force = self.rng.random() < 0.2
        mapflat.migrate(self.lake.source, self.lake.dest, self.config, select=name, force=force)

    def verify_in_terminal(self, name):
        mapflat.verify(self.lake.source, self.lake.dest, self.config, select=name)

    def roll_back(self, name):
        mapflat.rollback(self.lake.dest, name)

    def run_in_dagster(self, name):
        self.site.run(name, only=self.rng.choice([None, None, *STAGES]))

    def lose_a_run(self, name):
        self.site.instance.add_dynamic_partitions("datasets", [name])
        status = self.rng.choice([dg.DagsterRunStatus.CANCELED, dg.DagsterRunStatus.FAILURE])
        self.site.instance.create_run_for_job(
            self.site.job, status=status, tags={"dagster/partition": name}
        )

    def follow_sensor(self, name):
        self.site.define(limits=Limits(fewest_together=self.rng.choice([1, 8])))
        self.site.follow()

    def step(self):
        actions = [
            *[self.add_part, self.migrate_in_terminal, self.follow_sensor] * 3,
            *[self.run_in_dagster, self.remove_broken_parts, self.toggle_rule] * 2,
            self.add_broken_part,
            self.remove_part,
            self.touch_part,
            self.remove_source,
            self.remove_output,
            self.verify_in_terminal,
            self.roll_back,
            self.lose_a_run,
        ]
        action = self.rng.choice(actions)
        name = self.rng.choice(NAMES)
        print(action.__name__, name, self.rules)
        with suppress(MapflatError):  # such as a rollback with nothing to go back to
            action(name)

    def status(self):
        try:
            lines = mapflat.status(self.lake.source, self.lake.dest, self.config).datasets
        except UsageError:  # there is nothing left
            return []
        return [line for line in lines if line.version or line.status != "skipped"]


def assert_agreement(site, lines):
    colours = {line.name: "green" if line.version else "grey" for line in lines}
    colours |= {line.name: "red" for line in lines if line.status == "failed"}
    assert site.colours() == colours
    needs_a_run = ("failed", "stale", "new")
    assert site.check_states() == {
        line.name: "FAILED" if line.status in needs_a_run else "SUCCEEDED" for line in lines
    }
    stages = [site.colours(asset) for asset in STAGES]
    checks = [site.check_states(check) for check in CHECKS]
    for line in lines:
        said = (WORDS.get(line.status, line.status), line.reason, line.version)
        for asset in ("source_lake", "published_dataset")[: 2 if line.version else 1]:
            shown = site.shown(asset, line.name)
            assert (shown["status"], shown.get("reason", ""), shown.get("version")) == said
        if line.verified.parts:
            shown = site.shown("verified_dataset", line.name)
            assert shown["may be retired"].startswith(f"{line.deletable.parts} part")
        if line.status == "failed":
            continue
        assert "red" not in {stage[line.name] for stage in stages}
        states = {check.get(line.name) for check in checks}
        assert states == {"SUCCEEDED"} if line.version else "EXECUTION_FAILED" not in states


def newest_event(site):
    return site.instance.event_log_storage.get_maximum_record_id()


def play(lake, instance, seed):
    rng = random.Random(seed)
    site = Site(lake, instance)
    history = History(site, rng)
    for _ in range(10):
        for _ in range(rng.randint(1, 3)):
            history.step()
        site.define(launch_runs=False)
        site.tick()
        assert_agreement(site, history.status())
    before = newest_event(site)
    site.tick()
    assert newest_event(site) == before


@pytest.fixture(autouse=True)
def no_settling(lake):
    lake.tune(quiet_seconds=0)


@pytest.mark.parametrize(
    "seed", [SEEDS[0], *(pytest.param(seed, marks=pytest.mark.more_seeds) for seed in SEEDS[1:])]
)
def test_after_each_tick_every_partition_agrees_with_status(lake, seed):
    with new_instance() as instance:
        play(lake, instance, seed)


@pytest.mark.services
def test_the_same_on_postgresql(lake, postgres_url):  # noqa: F811
    url = postgres_url.replace("postgresql://", "postgresql+psycopg2://")
    with dg.instance_for_test({"storage": {"postgres": {"postgres_url": url}}}) as instance:
        play(lake, instance, seed=1)
