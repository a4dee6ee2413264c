"""Each row of the table in docs/living.md, under each policy."""

import pytest
from msgspec.structs import replace

from mapflat.ledger.diff import AmbiguousChangeError, MigratedParts, diff
from mapflat.ledger.manifest import PartRecord
from mapflat.ledger.records import PartCounts
from mapflat.sources.snapshot import SourcePart


def part(text):
    """`k=1/a` is a part, and `k=1/a'` another that was written under its name."""
    path = text.rstrip("'")
    return SourcePart(path, 1, text, 0.0, path.rpartition("/")[0])


def change_of(policy, batches, listed, gone="", retired=""):
    """`batches` has the parts that were migrated, with a bar between one run and the next."""
    records = {
        text: PartRecord.of(part(text), batch)
        for batch, texts in enumerate(batches.split("|"))
        for text in texts.split()
    }
    migrated = MigratedParts(
        list(records.values()),
        gone=frozenset(records[text].id for text in gone.split()),
        retired=frozenset(records[text].id for text in retired.split()),
    )
    return diff([part(text) for text in listed.split()], migrated, policy)


def run(policy, batches, listed, **known):
    """The parts whose rows are published afterwards."""
    try:
        change = change_of(policy, batches, listed, **known)
    except AmbiguousChangeError:
        return "refused"
    before = sorted(batches.replace("|", " ").split())
    staying = [*change.kept, *change.expired, *change.expired_before]
    coming = [*change.added, *change.rewritten.values()]
    after = sorted(each.stamp for each in (*staying, *coming))

    assert len(staying) + len(change.leaving) == len(before)
    assert change.changes_rows == (after != before)
    assert change.gone == {record.id for record in staying if record.stamp not in listed.split()}
    return " ".join(after)


# The parts migrated, run by run; those listed now; and those published after auto and append.
CASES = {
    "first run": ("", "a b", "a b", "a b"),
    "added": ("a", "a b", "a b", "a b"),
    "expired beside its like": ("a b", "b", "a b", "a b"),
    "the youngest expired": ("a|b", "a", "a b", "a b"),
    "all expired": ("a|b", "", "a b", "a b"),
    "a day expired, and one came": ("k=1/a k=2/a", "k=2/a k=3/a", *["k=1/a k=2/a k=3/a"] * 2),
    "every day expired, and one came": ("k=1/a", "k=2/a", *["k=1/a k=2/a"] * 2),
    "rewritten": ("a b", "a' b", "a' b", "a' b"),
    "overwritten": ("a b", "c", "c", "a b c"),
    "overwritten with fewer parts": ("a b", "a'", "a'", "a' b"),
    "gone beside a new one": ("a b", "b c", "refused", "a b c"),
    "gone beside a younger one": ("a|b", "b", "refused", "a b"),
    "gone before and after one that stays": ("a|b|c", "b", "refused", "a b c"),
    "gone beside its like and a younger one": ("a b|c", "b c", "refused", "a b c"),
    "gone beside a rewritten one": ("a b c", "b' c", "refused", "a b' c"),
    "a day gone, the rest overwritten": ("k=1/a k=2/a", "k=2/b", "refused", "k=1/a k=2/a k=2/b"),
    "a day gone, the rest rewritten": ("k=1/a k=2/a", "k=2/a'", "refused", "k=1/a k=2/a'"),
    "a day gone, the rest overwritten, and one came": (
        "k=1/a k=2/a", "k=2/b k=3/a", "refused", "k=1/a k=2/a k=2/b k=3/a",
    ),
    "a day gone, some overwritten": (
        "k=1/a k=2/a k=3/a", "k=2/b k=3/a", "k=1/a k=2/b k=3/a", "k=1/a k=2/a k=2/b k=3/a",
    ),
    "other keys": ("k=1/a", "k=1/a j=1/a", "refused", "j=1/a k=1/a"),
    "the keys in another order": ("k=1/j=1/a", "j=1/k=1/a", "refused", "j=1/k=1/a k=1/j=1/a"),
    "two kinds of keys all along": ("j=1/a k=1/a", "j=1/a j=2/a k=1/a", *["j=1/a j=2/a k=1/a"] * 2),
    "no keys any more": ("k=1/a", "b", "refused", "b k=1/a"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_what_is_published_after_a_change(name):
    batches, listed, auto, append = CASES[name]
    assert run("auto", batches, listed) == auto
    assert run("append", batches, listed) == append
    assert run("mirror", batches, listed) == (" ".join(sorted(listed.split())) or append)


@pytest.mark.parametrize("known", ["gone", "retired"])
@pytest.mark.parametrize("new", ["b", "a'"])
def test_a_new_part_where_the_originals_had_gone(known, new):
    assert run("auto", "a", new, **{known: "a"}) == "refused"
    assert run("append", "a", new, **{known: "a"}) == f"a {new}"
    assert run("mirror", "a", new, **{known: "a"}) == new


def test_a_part_that_comes_back_is_not_added_again():
    assert run("auto", "a b", "a b c", gone="a") == "a b c"


def test_a_retired_part_may_go_beside_younger_ones_and_may_stay():
    assert run("auto", "a|b", "b", retired="a") == "a b"
    assert run("auto", "a", "a b", retired="a") == "a b"


def test_an_expiry_that_was_accepted_once_is_not_asked_about_again():
    assert run("auto", "a|b", "b", gone="a") == "a b"


def test_one_retired_part_among_those_that_went_rules_an_overwrite_out():
    assert run("auto", "a b", "c", retired="a") == "refused"


def test_the_going_of_a_retired_part_raises_no_doubt_about_others():
    assert run("auto", "k=1/a k=2/a", "k=2/b", retired="k=1/a") == "k=1/a k=2/b"
    assert run("auto", "a|b c", "b", retired="a") == "a b c"


def test_other_keys_are_refused_when_the_old_partitions_had_gone_before():
    assert run("auto", "k=1/a", "j=1/a", gone="k=1/a") == "refused"


def test_another_size_under_the_same_stamp_is_a_rewrite():
    record = PartRecord.of(part("a"), batch=0)
    longer = replace(part("a"), size=2)
    assert diff([longer], MigratedParts([record]), "auto").rewritten == {record.id: longer}


@pytest.mark.parametrize("policy", ["auto", "append", "mirror"])
def test_rows_whose_parts_are_not_on_record_are_not_doubled(policy):
    unknown = PartRecord(id="format 1", path="", size=0, stamp="", modified=0)
    assert diff([part("a")], MigratedParts([unknown]), policy).replaced == [unknown]


def test_a_part_is_counted_by_what_became_of_it():
    assert change_of("auto", "a b", "c").counts == PartCounts(added=1, replaced=2)
    removal = change_of("mirror", "a b", "b c")
    assert removal.counts == PartCounts(added=1, removed=1, kept=1)
    assert removal.paths == {"added": ("c",), "removed": ("a",)}


@pytest.mark.parametrize("retired", ["", "a"])
def test_a_part_expires_only_once(retired):
    assert change_of("auto", "a b", "b", retired=retired).counts == PartCounts(expired=1, kept=1)
    assert change_of("auto", "a b", "b", gone="a", retired=retired).counts == PartCounts(kept=2)


def test_a_refusal_counts_all_parts_that_a_policy_would_decide_on():
    with pytest.raises(AmbiguousChangeError, match="the 2 parts gone stay, beside those of the 1 "):
        change_of("auto", "a b", "c", gone="a")
