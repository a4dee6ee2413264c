"""Random histories of a living table, played against the model in tests/support/histories.py."""

import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import mapflat
from mapflat.errors import RefusedError
from tests.support import faults
from tests.support.histories import Part, expected_change, ids_in, plain, random_table, rows_by_id
from tests.support.lake import Lake
from tests.support.table_readers import TableLake

SEEDS = st.integers(0, 10**6)
CHOICE = st.integers(0, 99)
RULES = [
    "",
    'columns.l.action = "explode"',
    "max_keys = 2\nmax_list_length = 2",
    'columns.m.action = "json"\ncolumns.s.action = "keep"',
    'max_file_size = 60\ncolumns.m.action = "explode"',
    "fold_partitions = true",
    'min_density = 0.6\ncolumns.j.action = "parse_json"',
    'columns.j.action = "parse_json"\ncolumns.l = { action = "explode", carry = ["id"] }',
    'fold_partitions = true\npartition_types.day = "int32"',
]


def parsed(texts):
    return [text and json.loads(text) for text in texts]


class History(RuleBasedStateMachine):
    format = "parquet"

    def __init__(self):
        super().__init__()
        kind = Lake if self.format == "parquet" else TableLake
        self.lake = kind(Path(tempfile.mkdtemp(prefix="history-")))
        # Parts then share row groups, and lie in several row groups and files.
        self.lake.tune(most_rows_per_row_group=3)
        self.counter = itertools.count()
        self.listed = set()
        self.accepted = set()  # the listing that the last good run saw
        self.published = {}
        self.gone = set()
        self.retired = set()
        self.versions = {}  # by id: the parts, and the rules
        self.version = None
        self.must_stay = set()  # the ids of all rows that were ever published, and not pruned
        self.columns = set()
        self.has_lost_a_file = False  # then a retained version that shared it cannot come back

    def teardown(self):
        shutil.rmtree(self.lake.root)

    @initialize(rules=st.sampled_from(RULES), keep=st.integers(0, 2), seed=SEEDS)
    def first_day(self, rules, keep, seed):
        self.rules = self.published_rules = rules
        self.keep = keep
        self.write(f"day={next(self.counter)}", seed)
        self.migrate()

    @property
    def toml(self):
        rules = self.rules.replace('"keep"', '"json"') if self.format == "iceberg" else self.rules
        return f'[defaults]\nformat = "{self.format}"\nkeep_versions = {self.keep}\n{rules}'

    @property
    def config(self):
        return self.lake.config(self.toml)

    def file_of(self, part):
        return self.lake.source / "d" / part.path

    def write(self, day, seed, path=None, table=None):
        ids = [next(self.counter) for _ in range(1 + seed % 4)]
        table = random_table(ids, seed) if table is None else table
        self.put(Part(path or f"{day}/part-{next(self.counter)}.parquet", table))

    def put(self, part):
        self.lake.write_file(f"d/{part.path}", part.table)
        self.listed.add(part)

    def delete(self, parts):
        for part in list(parts):
            self.file_of(part).unlink()
            self.listed.remove(part)

    def pick(self, choice):
        return sorted(self.listed, key=lambda part: part.path)[choice % len(self.listed)]

    def same_day(self, part):
        return [each for each in self.listed if each.day == part.day]

    # What happens to the source.

    @rule(seed=SEEDS, parts=st.integers(1, 3))
    def add_a_day(self, seed, parts):
        day = f"day={next(self.counter)}"
        for n in range(parts):
            self.write(day, seed + n)
        self.migrate()

    @precondition(lambda self: self.listed)
    @rule(choice=CHOICE, seed=SEEDS)
    def add_a_part(self, choice, seed):
        self.write(self.pick(choice).day, seed)

    @precondition(lambda self: self.listed)
    @rule(choice=CHOICE, seed=SEEDS, whole_day=st.booleans())
    def overwrite(self, choice, seed, whole_day):
        part = self.pick(choice)
        self.delete(self.same_day(part) if whole_day else [part])
        self.write(part.day, seed, None if whole_day else part.path)

    @precondition(lambda self: self.listed)
    @rule(choice=CHOICE)
    def compact(self, choice):
        parts = sorted(self.same_day(self.pick(choice)), key=lambda part: part.path)[:2]
        table = pa.concat_tables([part.table for part in parts], promote_options="permissive")
        self.delete(parts)
        self.write(parts[0].day, 0, table=table)

    @precondition(lambda self: self.listed)
    @rule(choice=CHOICE, how_much=st.sampled_from(["part", "day", "day", "all"]))
    def expire(self, choice, how_much):
        part = self.pick(choice)
        self.delete({"part": [part], "day": self.same_day(part), "all": self.listed}[how_much])

    @precondition(lambda self: self.listed)
    @rule(choice=CHOICE, year=st.sampled_from([1, 130]))
    def touch(self, choice, year):
        seconds = year * 365 * 86_400
        os.utime(self.file_of(self.pick(choice)), (seconds, seconds))

    # What the user does.

    @rule(rules=st.sampled_from(RULES))
    def change_a_rule(self, rules):
        self.rules = rules
        self.migrate()

    @rule(force=st.sampled_from([False, False, False, True]))
    def migrate(self, force=False):
        expected = expected_change(self.published, self.listed, self.gone, self.retired)
        before = {file: file.read_bytes() for file in self.data_files()}
        (outcome,) = mapflat.migrate(self.lake.source, self.lake.dest, self.config, force=force)
        if expected is None:
            assert outcome.status == "refused", outcome
            assert '"append"' in outcome.message and '"mirror"' in outcome.message
            assert {file: file.read_bytes() for file in self.data_files()} == before
            self.put_the_source_back()
            self.migrate(force)
            return
        assert outcome.ok, outcome.message
        self.accept(expected)

    def put_the_source_back(self):
        self.delete(self.listed - self.accepted)
        for part in self.accepted - self.listed:
            self.put(part)

    def accept(self, published):
        self.published = published
        self.accepted = set(self.listed)
        self.gone = (self.gone | published.keys()) - (self.listed & published.keys())
        self.must_stay |= rows_by_id(published).keys()
        if self.rules != self.published_rules:
            self.columns = set()
        self.published_rules = self.rules
        status = mapflat.status(self.lake.source, self.lake.dest, self.config).datasets[0]
        assert status.status == ("current" if self.listed else "vanished"), status.reason
        self.version = status.version
        self.versions[self.version] = (published, self.rules)
        self.check_output()
        (verdict,) = mapflat.verify(self.lake.source, self.lake.dest, self.config, new=True)
        assert verdict.ok, verdict.message

    @rule(step=st.integers(1, 30), prune=st.booleans())
    def kill_a_run(self, step, prune):
        run = (faults.run, self.lake.source, self.lake.dest, self.toml)
        if prune:
            run = (mapflat.prune, self.lake.dest, self.config)
            self.must_stay = set(rows_by_id(self.published))
        assert faults.exit_code(faults.start(faults.killed_at_step, step, *run)) in (0, -9)
        self.no_row_leaves_or_doubles()
        self.migrate()

    @rule()
    def roll_back(self):
        try:
            version = mapflat.rollback(self.lake.dest, "d", self.config)
        except RefusedError as refusal:
            lacks_a_file = self.has_lost_a_file and "is missing or altered" in str(refusal)
            assert "no earlier version" in str(refusal) or lacks_a_file
            return
        self.published, self.published_rules = self.versions[version.id]
        self.columns = set()
        self.check_output()
        # The source goes back too, so that no hold keeps the model and the output apart.
        self.accepted = self.listed & self.published.keys()
        self.put_the_source_back()
        self.write(f"day={next(self.counter)}", 1)
        self.migrate()

    @rule(choice=CHOICE, restore=st.booleans())
    def lose_a_flat_file(self, choice, restore):
        self.migrate()
        file = self.lake.files()[choice % len(self.lake.files())]
        data = file.read_bytes()
        ids = set(ids_in([file]))
        gone = [part for part in self.published if part not in self.listed and ids & set(part.ids)]
        others = {each: each.read_bytes() for each in self.lake.files() if each != file}
        file.unlink()
        self.has_lost_a_file = True
        if not gone:
            if not others:  # no file is left to say which columns were published
                self.columns = set()
            self.migrate()
            return
        (outcome,) = mapflat.migrate(self.lake.source, self.lake.dest, self.config)
        assert not outcome.ok and "is missing, and the originals have gone" in outcome.message
        assert {each: each.read_bytes() for each in self.lake.files()} == others
        if restore or not others or any(not ids >= set(part.ids) for part in gone):
            file.write_bytes(data)
            self.migrate()
            return
        self.published = {p: batch for p, batch in self.published.items() if p not in gone}
        self.must_stay -= rows_by_id(gone).keys()
        self.migrate(force=True)

    @rule()
    def prune(self):
        assert all(result.ok for result in mapflat.prune(self.lake.dest, self.config))
        self.must_stay = set(rows_by_id(self.published))
        assert set(ids_in(self.data_files())) == self.must_stay

    @rule(choice=CHOICE)
    def retire_and_delete(self, choice):
        files = mapflat.retire(self.lake.source, self.lake.dest, self.config).files
        parts = [part for part in self.listed if str(self.file_of(part)) in files]
        assert len(parts) == len(files) and all(part in self.published for part in parts)
        if self.listed == self.accepted:
            assert set(parts) == self.listed
        self.retired |= set(parts)
        self.delete(part for part in parts if choice % 2 or part.ids[0] % 2)
        self.check_output()

    @rule()
    def verify_everything(self):
        self.migrate()
        (verdict,) = mapflat.verify(self.lake.source, self.lake.dest, self.config)
        assert verdict.ok, verdict.message
        assert verdict.parts_compared == len(self.listed)
        assert verdict.parts_by_checksum == len(self.published) - len(self.listed)

    # What must hold.

    def data_files(self):
        return list(self.lake.dest.rglob("part-*.parquet"))

    @invariant()
    def no_row_leaves_or_doubles(self):
        assert self.must_stay <= set(ids_in(self.data_files()))
        visible = ids_in(self.lake.files())
        assert len(visible) == len(set(visible))

    def check_output(self):
        expected = rows_by_id(self.published)
        nested = self.lake.unflatten().to_pylist()
        assert {row["id"]: plain(row) for row in nested} == expected
        assert len(nested) == len(expected)
        schemas = {pq.read_schema(file).remove_metadata() for file in self.lake.files()}
        assert len(schemas) == 1 or self.format != "parquet"

        flat = self.lake.flat()
        assert self.columns <= set(flat.column_names)
        self.columns = set(flat.column_names)
        if self.published_rules == "":
            self.check_against_a_first_migration(flat)

    def check_against_a_first_migration(self, flat):
        """Every value column of that is here with the same cells, and any other is null."""
        scratch = Lake(Path(tempfile.mkdtemp(dir=self.lake.root)))
        scratch.write(*(part.table for part in self.published))
        fresh = scratch.migrate().sort_by("id").to_pydict()
        if self.format != "parquet":
            days = {n: part.day.removeprefix("day=") for part in self.published for n in part.ids}
            fresh["day"] = [days[n] for n in fresh["id"]]
        for name, cells in flat.sort_by("id").to_pydict().items():
            if name == "j":  # text that went through parse_json comes back in another spelling
                assert parsed(cells) == parsed(fresh.pop(name))
            elif "__" not in name:
                assert cells == fresh.pop(name, [None] * len(cells)), name
        assert all("__" in name for name in fresh)


@pytest.mark.filterwarnings("ignore::hypothesis.errors.HypothesisWarning")
@pytest.mark.parametrize(
    ("output_format", "seeds"), [("parquet", 20), ("delta", 3), ("iceberg", 3)]
)
def test_random_histories(monkeypatch, output_format, seeds):
    monkeypatch.setattr(History, "format", output_format)
    History.TestCase.settings = settings(
        max_examples=int(os.environ.get("MAPFLAT_TEST_SEEDS", seeds)),
        stateful_step_count=15,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    History.TestCase().runTest()
