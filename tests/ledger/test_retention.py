"""Which replaced file sets are kept and pruned, judged on records alone."""

from mapflat.ledger.records import DatasetState
from mapflat.ledger.retention import prunable_sets, retained_after_pruning, retained_versions
from tests.support.versions import day, file_set, version


def retained(earlier, current, keep=0, **options):
    return list(
        retained_versions(earlier, current, keep_versions=keep, keeps_last_copies=True, **options)
    )


def state(current, *earlier):
    return DatasetState(name="d", current=current, retained=earlier)


A = file_set("a", "a")
B = file_set("b", "b")
C = file_set("c", "c")
COPY_OF_B = file_set("copy", "b")


def test_a_set_is_kept_if_any_one_of_its_parts_is_not_published():
    both = version(file_set("both", "ba"))
    assert retained([both], version(B)) == [both]
    assert retained([both], version(A, B)) == []


def test_a_set_without_rows_is_the_last_copy_of_nothing():
    assert retained([version(file_set("empty", "a", rows=0))], version(B)) == []


def test_a_set_is_kept_for_what_a_second_rule_drops_and_not_for_what_it_lacks_too():
    first_rule = version(file_set("first", "a", dropped=("email",)))
    second_rule = version(file_set("second", "a", dropped=("email", "phone")))
    same_rule = version(file_set("same", "a", dropped=("email",)))
    assert retained([first_rule], second_rule) == [first_rule]
    assert retained([first_rule], same_rule) == []
    assert retained([second_rule], first_rule) == []


def test_an_older_copy_of_a_lost_file_is_kept():
    assert retained([version(COPY_OF_B)], version(B), lost={B.key}) == [version(COPY_OF_B)]


def test_a_version_that_keeps_only_some_sets_is_no_longer_whole():
    (kept,) = retained([version(A, B)], version(B))
    assert (kept.file_sets, kept.is_whole) == ((A,), False)


def test_a_version_of_format_1_stays_whole_so_that_it_can_be_published_again():
    released = version(A, COPY_OF_B, settings=None)
    assert retained([released], version(B)) == [released]


def test_a_version_that_is_not_whole_does_not_count_as_one_for_rollback():
    damaged = version(A, is_whole=False)
    assert retained([damaged, version(COPY_OF_B)], version(B), keep=1) == [
        damaged,
        version(COPY_OF_B),
    ]


def test_a_set_is_kept_by_the_newest_version_that_has_it():
    assert retained([version(A, B), version(A)], version(C)) == [version(A, B)]


def test_pruning_never_lists_a_published_set():
    assert prunable_sets(state(version(B), version(A, B)), None) == [A]


def test_pruning_leaves_a_version_that_has_no_last_copy():
    dataset = state(version(B), version(COPY_OF_B), version(A))
    assert retained_after_pruning(dataset, None) == (version(COPY_OF_B),)
    assert prunable_sets(dataset, None) == [A]


def test_an_age_counts_from_when_a_version_was_replaced():
    dataset = state(version(B), version(A, created=day(1), replaced=day(20)))
    assert prunable_sets(dataset, day(10)) == []
    assert prunable_sets(dataset, day(21)) == [A]


def test_a_set_stays_while_a_version_that_is_too_young_has_it():
    dataset = state(version(B), version(A, replaced=day(20)), version(A, C, replaced=day(5)))
    assert prunable_sets(dataset, day(10)) == [C]
