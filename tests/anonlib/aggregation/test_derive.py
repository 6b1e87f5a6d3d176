import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from anonlib.aggregation.derive import Derivation
from anonlib.errors import PolicyError
from anonlib.io.readers import block_of
from anonlib.policy import Policy

TABLE = {"id": [1, 2, 3, 3, 4], "age": [10, 70, 80, 80, None], "town": ["x", "secret", "y", "y", "y"]}


def test_derived_keys_and_values_are_held_to_domain_range_and_bounds(ask):
    def derive(row):
        return {"city": pc.if_else(row["age"] > 65, "B", "Nowhere"), "gain": pc.divide(row["age"], 0.5**1000)}

    result = ask(TABLE, by="city", count=True, sum="gain", rows_per_group=1, derive=derive)
    assert result[["city", "count", "sum_gain"]].to_numpy().tolist() == [["A", 0, 0], ["B", 2, 120], ["C", 0, 0]]
    assert set(result.attrs["manifest"]["derived"]) == {"city", "gain"}


def test_a_column_may_be_derived_from_itself_or_from_nothing(ask):
    result = ask(
        TABLE, sum="age,gain", rows_per_group=1, derive=lambda row: {"age": row["age"] / 10, "gain": pc.scalar(2)}
    )
    assert result.loc[0, ["sum_age", "sum_gain"]].tolist() == [16, 8]


def test_dates_are_read_and_grouped_by(ask):
    columns = {"day": {"role": "quasi", "range": ["2020-01-01", "2020-01-03"]}}
    table = {"day": ["2020-01-02", "2020-01-02T10:00:00", "2020-01-03"]}
    result = ask(table, columns, by="day", sum="age", derive=lambda row: {"age": pc.day(row["day"])})
    assert result["day"].astype(str).tolist() == ["2020-01-01", "2020-01-02", "2020-01-03"]
    assert result["sum_age"].tolist() == [0, 4, 3]


def test_a_derived_key_with_no_domain_is_thresholded(ask):
    result = ask(TABLE, by="town", delta=1e-9, derive=lambda row: {"town": pc.utf8_upper(row["town"])})
    assert result[["town", "count"]].to_numpy().tolist() == [["Y", 2]]


@pytest.mark.parametrize("function", ["cumulative_max", "fill_null_forward", "max"])
def test_no_value_can_reach_another_persons_row(ask, function):
    with pytest.raises(PolicyError, match="row by row"):
        ask(TABLE, sum="gain", derive=lambda row: {"gain": pc.Expression._call(function, [row["age"]])})


@pytest.mark.parametrize(
    ("derive", "message"),
    [
        (lambda row: {"id": row["town"]}, "names the person"),
        (lambda row: {"gain": pa.array([1] * 5)}, "Arrow expressions"),
        (lambda row: {"gain": row["town"]}, "calls for numbers"),
        (lambda row: None, "Arrow expressions"),
        (lambda row: {"gain": row["name"]}, 'no column "name"'),
        (lambda row: {"gain": pc.field("name")}, "Name columns as row"),
        (lambda row: {"new": row["age"]}, 'no column "new"'),
        (lambda row: {"gain": row["town"].cast(pa.float64())}, "failed on a row"),
    ],
)
def test_a_faulty_hook_gets_a_message_that_holds_no_cell(ask, derive, message):
    with pytest.raises(PolicyError, match=message) as raised:
        ask(TABLE | {"town": ["secret"] * 5}, sum="gain", derive=derive)
    assert "secret" not in str(raised.value)


def test_a_derivation_travels_without_its_hook(policy):
    derivation = Derivation.of(lambda row: {"gain": row["town"].isin(["x", "y"])}, Policy.load(policy()))
    derived = pickle.loads(pickle.dumps(derivation)).apply(block_of(pa.table(TABLE)))
    assert derived.table["gain"].to_pylist() == [1, 0, 1, 1, 1]
