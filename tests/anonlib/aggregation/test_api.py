import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.errors import PolicyError

TABLE = {"id": [1, 1, 2], "city": ["A", "A", "B"], "age": [10, 500, None]}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        *(({"epsilon": bad}, "epsilon") for bad in (0, -1, float("nan"), float("inf"), None, "1", 1e-12)),
        *(({"delta": bad}, "delta= must be") for bad in (-1e-9, 1, float("nan"))),
        ({"groups_per_person": 0}, "groups_per_person"),
        ({"rows_per_group": 1.5}, "rows_per_group"),
        ({"max_groups": 0}, "max_groups"),
        ({"by": "town"}, "pass delta="),
        ({"by": "town", "delta": 0}, "pass delta="),
        ({"by": "id", "delta": 1e-9}, "names the person"),
        ({"by": "ward,age,gain"}, "32,724,000 groups"),
        ({"by": "cty"}, 'no column "cty"'),
        ({"sum": "city"}, "needs numbers"),
        ({"by": "count", "columns": {"count": {"role": "other", "range": [0, 1]}}}, 'two columns named "count"'),
        ({"columns": {"age": {"role": "quasi", "range": [5, 5]}}}, "min-range should be smaller than max-range"),
        ({"columns": {"age": {"role": "quasi", "range": [9, 5]}}}, "min-range should be smaller than max-range"),
    ],
)
def test_a_bad_query_names_its_cause(ask, query, message):
    with pytest.raises(PolicyError, match=message):
        ask(TABLE, **query)


def test_rows_left_out_are_warned_of_and_stay_out_of_the_manifest(policy, ask, summary):
    with pytest.warns(UserWarning, match="left out 1 row "):
        anonlib.aggregate(pd.DataFrame(TABLE), policy(), "city", mean="age", epsilon=1)
    assert "age: 1 of its cells were outside the range" in summary()
    assert "age: 1 value missing" in summary()
    tables = TABLE, {"id": [5], "city": ["C"], "age": [101]}
    of_the_result = {"created": None, "checksum": None}
    first, second = (ask(table, by="city", mean="age").attrs["manifest"] | of_the_result for table in tables)
    assert first == second


def test_arrow_in_gives_arrow_out_with_the_documented_columns(policy):
    result = anonlib.aggregate(
        pa.table(TABLE), policy(), ["CITY"], count=True, sum=["age"], mean="age", epsilon=1, rows_per_group=2
    )
    figures = [figure + end for figure in ("count", "sum_age", "mean_age") for end in ("", "_low", "_high")]
    assert result.column_names == ["city", *figures]


def test_delta_is_not_spent_where_groups_are_public(ask):
    result = ask(TABLE, by="city", delta=1e-6)
    assert (len(result), result.attrs["manifest"]["delta"]) == (3, 0)


def test_a_key_and_a_release_id_give_the_figures_that_they_always_have(tmp_path):
    (tmp_path / "key").write_text("ab" * 32)
    policy = {"version": 1, "columns": {"age": {"role": "quasi", "range": [0, 99]}}}
    table, keys = pd.DataFrame({"age": range(100)}), {"key_file": tmp_path / "key", "release_id": "one"}
    result = anonlib.aggregate(table, policy, count=True, sum="age", epsilon=0.1, **keys)
    assert (result["count"][0], result["sum_age"][0]) == (87, 4820)
