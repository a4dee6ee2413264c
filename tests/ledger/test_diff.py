"""Each row of the table in docs/living.md, under each policy."""

import pytest

from mapflat.ledger.diff import AmbiguousChangeError, MigratedParts, diff
from mapflat.ledger.manifest import PartRecord
from mapflat.sources.snapshot import SourcePart


def part(text):
    """`k=1/a` is a part, and `k=1/a'` another that was written under its name."""
    path = text.rstrip("'")
    return SourcePart(path, 1, text, 0.0, path.rpartition("/")[0])


def run(policy, batches, listed, gone="", retired=""):
    records = {
        text: PartRecord.of(part(text), batch)
        for batch, texts in enumerate(batches.split("|"))
        for text in texts.split()
    }
    ids = [frozenset(records[text].id for text in texts.split()) for texts in (gone, retired)]
    try:
        change = diff(
            list(map(part, listed.split())), MigratedParts([*records.values()], *ids), policy
        )
    except AmbiguousChangeError:
        return "refused"
    staying = [*change.kept, *change.expired, *change.expired_before]
    assert len(staying) + len(change.leaving) == len(records)
    coming = [*change.added, *change.rewritten.values()]
    return " ".join(sorted(each.stamp for each in (*staying, *coming)))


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
    "gone beside a rewritten one": ("a b c", "b' c", "refused", "a b' c"),
    "a day gone, the rest overwritten": ("k=1/a k=2/a", "k=2/b", "refused", "k=1/a k=2/a k=2/b"),
    "a day gone, some overwritten": (
        "k=1/a k=2/a k=3/a", "k=2/b k=3/a", "k=1/a k=2/b k=3/a", "k=1/a k=2/a k=2/b k=3/a",
    ),
    "other keys": ("k=1/a", "k=1/a j=1/a", "refused", "j=1/a k=1/a"),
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
