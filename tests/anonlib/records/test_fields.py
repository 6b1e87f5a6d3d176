from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.releasing import job

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
ROW = {"role": "other", "range": [0, 999_999]}


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "key").write_text("7f" * 32)
    return tmp_path / "key"


def treated(cells, ids=None, key_file=None, **column):
    """The released cells, back in input order."""
    table = pd.DataFrame({"id": ids or range(len(cells)), "row": range(len(cells)), "x": cells})
    columns = {"id": {"role": "id"}, "row": ROW, "x": {"role": "quasi", **column}}
    policy = {"version": 1, "release": {"rows_per_person": 9}, "columns": columns}
    released = anonlib.release(table, policy, key_file=key_file).sort_values("row").x
    return [None if pd.isna(cell) else cell for cell in released]


def test_keep():
    assert treated(["007", "a,b", None], treat="keep") == ["007", "a,b", None]
    assert treated(["95", "40", "-1"], treat="keep", range=[0, 90]) == [90, 40, 0]


def test_truncate():
    assert treated(["02155", "Zoë's", "1", None], treat="truncate", length=3) == ["021", "Zoë", "1", None]
    assert treated(["02155", "03601"], treat="truncate", length=3, values=["021"], other="000") == ["021", "000"]
    dates = ["30 Dec 1995", "1901-01-01", None]
    assert treated(dates, treat="truncate", length=4, range=["1936-01-01", "2030-01-01"]) == ["1995", "1936", None]


def test_generalise():
    rows = [["Bern", "CH", "Europe"], ["Basel", "CH", "Europe"], ["Pune", "IN", "Asia"]]
    assert treated(["Basel", "Pune", None], treat="generalise", hierarchy=rows) == ["CH", "IN", None]
    assert treated(["Basel", "Pune"], treat="generalise", hierarchy=rows, level=2) == ["Europe", "Asia"]


@pytest.mark.parametrize("domain", [{}, {"range": [-10, 200]}, {"range": [-10, 200], "step": 0.001}])
def test_fuzzy(domain):
    sets = {"young": [0, 0, 20, 40], "middle": [20, 45, 70], "old": [50, 70, 99, 99]}
    ages = [-5, 0, 31, 32, 61, 62, 99, 150, None]
    labels = ["young", "young", "young", "middle", "old", "old", "old", "old", None]
    assert treated(ages, treat="fuzzy", sets=sets, **domain) == labels


def test_pseudonyms_depend_on_the_key_alone_and_never_change(key_file):
    """Users store pseudonyms and join later releases to them, so the value for this key is fixed for good."""
    first = treated(["p-1", "p-2", "p-1", None], key_file=key_file, treat="pseudonym")
    assert first[0] == first[2] == "f593fd18b5ed21ceecd4bebc235bb3a7" and first[1] != first[0] and first[3] is None
    assert treated(["p-1"], treat="pseudonym") != first[:1]


def test_shift_is_one_lasting_offset_a_person_and_keeps_the_time_of_day(key_file):
    moved = treated(["2020-03-01", "2020-03-11T14:36:55Z", None], ["p"] * 3, key_file, treat="shift")
    assert moved == ["2020-07-30", f"{pd.Timestamp(moved[0]) + pd.Timedelta(days=10):%Y-%m-%d}T14:36:55Z", None]
    offsets = (pd.to_datetime(treated(["2020-03-01"] * 600, treat="shift", days=3)) - pd.Timestamp("2020-03-01")).days
    assert set(offsets) == {-3, -2, -1, 1, 2, 3}


def sliced(rows, key_file):
    table = pd.DataFrame(dict.fromkeys(["id", "row", "a", "b", "c"], np.arange(rows)))
    group = ROW | {"treat": "slice", "group": "pair"}
    columns = {"id": {"role": "id"}, "row": ROW, "a": group, "b": group, "c": ROW | {"treat": "slice"}}
    return anonlib.release(table, {"version": 1, "columns": columns}, key_file=key_file, release_id="one")


@pytest.mark.parametrize("rows", [1, 4, 1000, 90_000])
def test_slice_keeps_counts_and_groups_exactly(rows, key_file):
    released = sliced(rows, key_file)
    assert all(sorted(released[name]) == list(range(rows)) for name in ("row", "a", "c"))
    assert released.a.equals(released.b)


def test_slice_permutes_within_buckets_of_ten_whatever_the_number_of_reducers(key_file, monkeypatch):
    released = sliced(90_000, key_file)
    for one, other in (("row", "a"), ("row", "c"), ("a", "c")):
        # A permutation has one fixed point on average, with variance 1; five deviations fail once in a million.
        assert abs((released[one] == released[other]).sum() - 9000) < 5 * 9000**0.5
    assert (np.sort(released.row.to_numpy().reshape(-1, 10)) == np.sort(released.a.to_numpy().reshape(-1, 10))).all()
    monkeypatch.setattr(job.selection, "buckets_for", lambda *_: 1)
    assert (
        sliced(90_000, key_file).sort_values("row").to_numpy().tolist()
        == released.sort_values("row").to_numpy().tolist()
    )


def test_the_three_synthea_tables_still_join(shared, key_file):
    names = ("patients", "encounters", "conditions")
    real = {name: pd.read_csv(shared / f"data/synthea/{name}.csv") for name in names}
    safe = {
        name: anonlib.release(shared / f"data/synthea/{name}.csv", EXAMPLES / f"synthea/{name}.toml", key_file=key_file)
        for name in names
    }

    def ages_at_diagnosis(tables):
        visits = tables["encounters"].merge(tables["patients"], left_on="PATIENT", right_on="Id", suffixes=("", "_p"))
        joined = tables["conditions"].merge(visits, left_on=["ENCOUNTER", "PATIENT"], right_on=["Id", "PATIENT"])
        visit = pd.to_datetime(joined.START_y).dt.tz_localize(None)
        born = pd.to_datetime(joined.BIRTHDATE)
        return sorted(zip(visit - born, pd.to_datetime(joined.START_x) - born, strict=True))

    assert [len(safe[name]) for name in names] == [len(real[name]) for name in names]
    assert ages_at_diagnosis(safe) == ages_at_diagnosis(real) != []
    assert not set(safe["patients"].Id) & set(real["patients"].Id)
    assert sorted(safe["patients"].BIRTHDATE) != sorted(real["patients"].BIRTHDATE)


def test_a_placeholder_date_is_never_shifted():
    fixed = ["0001-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1900-01-01", "1900-03-01", "1970-01-01"]
    fixed += ["2079-06-06", "2099-12-31", "2999-01-01", "4712-12-31", "9999-12-31"]
    dates = [*fixed, "1901-06-07", "2021-03-04", "2150-03-04"]
    table = pd.DataFrame({"id": range(len(dates)), "was": dates, "ended": dates, "birth date": dates})
    shifted = {"role": "quasi", "treat": "shift"}
    columns = {"id": {"role": "id"}, "was": {"role": "other"}, "ended": shifted, "birth date": shifted}
    released = anonlib.release(table, {"version": 1, "columns": columns})
    assert sorted(released.was[released.was == released.ended]) == fixed
    assert set(fixed) - set(released.was[released.was == released["birth date"]]) == {"1970-01-01"}
