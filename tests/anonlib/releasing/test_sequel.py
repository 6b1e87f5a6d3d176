"""`release --after`: the running total, and changes that would undo a shift or a numbering."""

import pandas as pd
import pytest

import anonlib
from anonlib.errors import PolicyError

TABLE = pd.DataFrame({"Id": [1, 2], "Visit date": ["2024-03-01", "2024-05-02"], "Left": "2024-03-06", "Age": [30, 40]})
SHIFTED, TRUE = {"role": "quasi", "treat": "shift"}, {"role": "quasi", "treat": "keep"}


@pytest.fixture
def release(tmp_path):
    (tmp_path / "key").write_text("5a" * 32)

    def run(columns, after=None, **settings):
        policy = {"version": 1, "release": settings, "columns": {"Id": {"role": "id", "treat": "pseudonym"}} | columns}
        return anonlib.manifest_of(anonlib.release(TABLE, policy, key_file=tmp_path / "key", after=after))

    return run


def test_the_manifest_states_the_running_total(release):
    columns, manifest = {"Age": {"role": "quasi", "range": [0, 99], "epsilon": 0.1}}, None
    for _ in range(3):
        manifest = release(columns, manifest)
    assert manifest["epsilon"] == 0.1 and manifest["running_total"]["epsilon"] == 0.3
    assert "in all 3 releases so far, the noised cells have epsilon 0.3 in total" in manifest["guarantee"]


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({"Visit date": SHIFTED}, {"visit_date": TRUE}),
        ({"Visit date": SHIFTED}, {"Visit date": SHIFTED, "Left": TRUE}),
        ({"Visit date": SHIFTED}, {"Left": TRUE | {"range": ["2020-01-01", "2030-01-01"]}}),
        ({"Left": TRUE}, {"Visit date": SHIFTED}),
    ],
)
def test_true_dates_never_go_out_beside_shifted_ones(release, before, now):
    with pytest.raises(PolicyError, match="would not match the earlier one"):
        release(now, release(before))


def test_a_new_column_that_holds_no_dates_may_follow(release):
    now = {"Visit date": SHIFTED, "Left": SHIFTED, "Age": TRUE | {"range": [0, 99]}}
    assert release(now, release({"Visit date": SHIFTED}))["header"] == ["Id", "Visit date", "Left", "Age"]


def test_visit_numbers_never_start_again(release):
    columns, settings = {"Visit date": SHIFTED}, {"rows_per_person": 5, "visit_number": "Visit date"}
    earlier = release(columns, **settings)
    with pytest.raises(PolicyError, match="visit_number would start again"):
        release(columns, earlier, **settings)
    assert release(columns, earlier, rows_per_person=5)["rows"] == 2
