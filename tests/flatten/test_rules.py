import json

import pyarrow as pa
import pytest

from tests.support.lake import maps, rows_of


def audit(lake):
    (entry,) = (lake.dest / "_mapflat/audit").rglob("*.json")
    return json.loads(entry.read_text())


def test_a_column_can_stay_nested(lake):
    table = maps({"a": 1}, None).append_column("s", [[{"x": 1}, {"x": 2}]])
    flat = lake.round_trip(table, toml='defaults.columns.m.action = "keep"')
    assert flat.to_pydict() == {"m": [[("a", 1)], None], "s_x": [1, 2]}


def test_what_is_dropped_is_recorded(lake):
    table = maps({"a": 1, "ssn": 2, "ssn_2": 3}).append_column("s", [[{"x": 1, "secret": 2}]])
    lake.write(table.append_column("gone", [[1]]))
    flat = lake.migrate("""
        [datasets."d*".columns]
        gone.action = "drop"
        "s.secret".action = "drop"
        m.exclude_keys = ["ssn*"]
    """)
    assert flat.to_pydict() == {"m_a": [1], "s_x": [1]}
    figures = audit(lake)["figures"]
    assert figures["dropped_columns"] == ["s.secret", "gone"]
    assert figures["dropped_entries"] == {"m": 2}
    assert lake.column_map()["dropped"] == ["s.secret", "gone", "keys of m"]


def test_a_rule_for_a_column_that_is_not_there_is_reported(lake):
    lake.write(maps({"a": 1}, name="payload"))
    message = lake.run('datasets.d.columns.Paylod.action = "drop"')["d"].message
    assert "no column matches the rule for Paylod (did you mean payload?)" in message


def test_only_included_keys_are_kept_and_only_a_star_is_special(lake):
    lake.write(maps({"a_1": 1, "ab1": 2, "b%": 3, "bb": 4}))
    flat = lake.migrate('defaults.columns.m.include_keys = ["a_*", "b%"]')
    assert flat.to_pydict() == {"m_a_1": [1], "m_b_": [3]}


def test_renaming_and_the_separator(lake):
    table = maps({"a": 1, "b": 2}).append_column("id", [[7]])
    toml = """
        [defaults]
        separator = "__"
        columns.m = { rename = "x", rename_keys = { a = "first" } }
        columns.id.rename = "key"
    """
    assert lake.round_trip(table, toml=toml).column_names == ["x__first", "x__b", "key"]


def test_exploding_makes_a_child_table_with_the_parents_row_number(lake):
    items = [[{"sku": 5}, {"sku": 6}], None, [], [{"sku": 7}]]
    table = pa.table({"id": [10, 11, 12, 13], "items": items})
    flat = lake.round_trip(table[:2], table[2:], toml='defaults.columns.items.action = "explode"')
    assert flat.to_pydict() == {
        "id": [10, 11, 12, 13],
        "items__count": [2, None, 0, 1],
        "_row": [0, 1, 2, 3],
    }
    child = {"_row": [0, 0, 3], "items_index": [0, 1, 0], "items_sku": [5, 6, 7]}
    assert lake.flat("d__items").to_pydict() == child


def test_a_child_table_goes_when_its_rule_does(lake):
    lake.write(maps({"a": 1}))
    lake.migrate('defaults.columns.m.action = "explode"')
    assert lake.flat("d__m").to_pydict() == {"_row": [0], "m_key": ["a"], "m": [1]}
    lake.migrate()
    assert not (lake.dest / "d__m").exists()


def test_strict_mode_refuses_a_repeated_key(lake):
    lake.write(maps({"a": 1}, [("b", 1), ("b", 2)]))
    message = lake.refusal('defaults.duplicate_keys = "refuse"')
    assert 'm["b"] occurs twice' in message
    assert "part-00000.parquet" in message


def test_a_change_of_rules_reruns_only_the_datasets_that_it_concerns(lake):
    lake.write(maps({"a": 1}))
    lake.write(maps({"a": 1}, name="other"), name="e")
    lake.run()
    outcomes = lake.run('defaults.columns.m.action = "json"')
    assert (outcomes["d"].status, outcomes["e"].status) == ("published", "unchanged")


PARSE = 'defaults.columns.j.action = "parse_json"'


def test_json_text_becomes_typed_columns(lake):
    texts = ['{"n": 1, "s": "x\\u00e9", "o": {"f": 1.5, "b": true}, "l": [1, 2]}', '{"n": 2}', None]
    lake.write(pa.table({"j": texts}))
    assert lake.migrate(PARSE).to_pydict() == {
        "j_l": ["[1,2]", None, None],
        "j_n": [1, 2, None],
        "j_o_b": [True, None, None],
        "j_o_f": [1.5, None, None],
        "j_s": ["xé", None, None],
    }


def test_a_key_with_several_json_types_gets_a_column_for_each(lake):
    lake.write(pa.table({"j": ['{"v": 1}', '{"v": "1"}']}))
    assert lake.migrate(PARSE).to_pydict() == {"j_v__int": [1, None], "j_v__string": [None, "1"]}


@pytest.mark.parametrize(
    "text",
    [
        "not json",
        '{"a": 1,}',
        '{"a": NaN}',
        "",
        "[1]",
        "7",
        '{"a": 1',
        '{"a": 0.1234567890123456789012}',
        '{"a": 1e-400}',
        '{"a": 0.' + "0" * 400 + "1}",
        '{"a": [-0.' + "0" * 315 + "1234567890123]}",
        '{"a": {"b": 0.' + "0" * 100 + "1e-250}}",
        '{"a": 0.00000000000012345678901234567E-299}',
        '{"a": 12345678901234e299}',
        '{"a": -0}',
        '{"a": "\\ud800"}',
    ],
)
def test_json_text_that_does_not_parse_or_fit_is_kept_as_it_was(lake, text):
    flat = lake.round_trip(pa.table({"j": ['{"a":1}', text]}), toml=PARSE)
    assert flat.to_pydict() == {"j_a": [1, None], "j__text": [None, text]}


def test_parsed_json_comes_back_as_equal_json(lake):
    deep = {"a": {"a": {"a": {"a": {"a": {"a": {"a": {"a": 1}}}}}}}}
    values = [
        {},
        {"a": None, "e": {}},
        deep,
        {"big": 10**30, "max": 2**63 - 1, "z": -0.0, "f": 0.1 + 0.2},
    ]
    lake.write(pa.table({"j": [json.dumps(value) for value in values]}))
    lake.migrate(PARSE)
    back = [json.loads(row["j"]) for row in rows_of(lake.unflatten())]
    assert json.dumps(back, sort_keys=True) == json.dumps(values, sort_keys=True)


def test_parse_json_on_a_number_is_refused(lake):
    lake.write(pa.table({"j": [1]}))
    assert "parse_json takes a string" in lake.refusal(PARSE)
