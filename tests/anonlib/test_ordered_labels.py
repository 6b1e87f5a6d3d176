"""Top codes such as `> 89` and bands such as `[20-30)` have an order, from the draft to the audit."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.drafting import Options, draft
from anonlib.errors import InputError


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def patients(rng, count=1500, **columns):
    table = {"Sex": rng.choice(["F", "M"], count), "Disease": rng.choice(["flu", "gout", "hiv"], count)}
    return pd.DataFrame(table | columns)


def drafted(table, **options):
    return tomllib.loads(draft([table], Options(no_id=True, **options)).text)


def with_truth(table, policy, name, **criteria):
    """Each released cell of a column beside its true one."""
    policy = policy | {"columns": policy["columns"] | {"Row": {"role": "other"}}}
    release = anonlib.kanon(table.assign(Row=range(len(table))), policy, **criteria)
    return release, list(zip(release[name], table[name].to_numpy()[release.Row.astype(int)], strict=True))


@pytest.mark.parametrize("code", ["> 89", ">89", ">=90", "≥ 90", "90+", "90 or older", "Over 89", "90 years and over"])
def test_a_top_code_ends_the_range_of_ages(rng, code):
    ages = rng.integers(20, 100, 1500)
    table = patients(rng, Age=np.where(ages > 89, code, ages.astype(str)))
    policy = drafted(table, no_noise=True)
    assert policy["columns"]["Age"] == {"role": "quasi", "range": [20, 90], "top_coded": True, "REPLACE": True}
    release, pairs = with_truth(table, policy, "Age", k=25)
    assert not any(release.attrs["manifest"]["check"]["unreadable_cells"].values())
    for cell, age in pairs:
        low, _, high = cell.removeprefix(">=").partition("..")
        assert int(low) <= (90 if age == code else int(age)) <= (np.inf if ">" in cell else int(high or low))
        assert age != code or cell.startswith(">=")


def test_limits_of_detection_end_the_range_of_a_result(rng):
    glucose = rng.normal(6, 2, 1500).round(1)
    texts = np.select([glucose < 2.5, glucose > 9.5], ["<2.5", ">9.5"], glucose.astype(str))
    table = patients(rng, Glucose=texts)
    policy = drafted(table, only=("Glucose",), epsilon=40)
    keys = policy["columns"]["Glucose"]
    assert (keys["range"], keys["bottom_coded"], keys["top_coded"], "blank" in keys) == ([2.5, 9.5], True, True, False)
    release = anonlib.release(table, policy)
    assert {"<=2.5", ">=9.5"} <= set(release.Glucose)
    mean = anonlib.estimate(release, mean="Glucose")["mean_Glucose"][0]
    assert mean == pytest.approx(glucose.clip(2.5, 9.5).mean(), abs=0.05)


def test_one_persons_bound_does_not_show(rng):
    table = patients(rng, Weight=rng.integers(50, 100, 1500).astype(str))
    tables = [pd.concat([table, table[:1].assign(Weight=code)]) for code in (">137", ">171")]
    with pytest.raises(anonlib.Question, match='row 1501: column "Weight"'):  # a private range could not read it
        drafted(tables[0])
    ranges = [drafted(one, no_noise=True) for one in tables]
    assert ranges[0] == ranges[1] and ranges[0]["columns"]["Weight"]["range"][1] == 99
    assert "top_coded" not in ranges[0]["columns"]["Weight"]  # a private command would show it


def test_a_bound_among_the_numbers_is_no_end(rng):
    ages = rng.integers(20, 90, 1500).astype(str)
    ages[7] = ">45"
    with pytest.raises(anonlib.Question, match='row 8: column "Age"'):
        drafted(patients(rng, Age=ages))
    grades = drafted(patients(rng, Protein=rng.choice(["0", "1+", "2+", "3+"], 1500)))
    assert grades["columns"]["Protein"]["values"] == ["0", "1+", "2+", "3+"]


@pytest.mark.parametrize("cell", ["> 89", "< 18"])
def test_a_bound_inside_the_range_is_refused(cell):
    policy = {"version": 1, "columns": {"Age": {"role": "quasi", "range": [0, 120], "treat": "keep"}}}
    with pytest.raises(InputError, match='row 2: column "Age" holds a bound.*top_coded'):
        anonlib.release(pd.DataFrame({"Age": ["30", cell]}), policy)


@pytest.mark.parametrize(("code", "oldest", "written"), [("> 89", 89, ">=90"), ("85+", 84, ">=85")])
def test_safe_harbor_reads_top_codes(rng, code, oldest, written):
    ages = rng.integers(20, 100, 1500)
    table = patients(rng, Age=np.where(ages > oldest, code, ages.astype(str)))
    release = anonlib.release(table, drafted(table, preset="safe-harbor", no_noise=True))
    assert (release.Age == written).sum() == (ages > oldest).sum()


BANDS = {
    "[0-50)": ["[0-25)", "[25-50)", "[50-75)", "[75-100)", "[100-125)", ">=125"],
    "18..34": ["18-24", "25-34", "35-44", "45-54", "55-64", "65+"],
    "<30": ["<18", "[18, 30)", "[30, 50)", "[50, 70)", "[70, 80)", "80+"],
    "<=29": ["Under 18", "18 to 29 years", "30 to 49 years", "50 to 69 years", "70 to 79 years", "80 or older"],
    "0..2": ["0", "1-2", "3-5", "6-10", "11-20", "> 20"],
    "0..19999": ["$0-$9,999", "$10,000-$19,999", "$20,000-$49,999", "$50,000-$74,999", "$75,000-$99,999", "$100,000+"],
}


@pytest.mark.parametrize("joined", BANDS)
def test_neighbouring_bands_become_a_range(joined):
    bands = BANDS[joined]
    table = pd.DataFrame({"Band": bands[:2] + bands[2:] * 2})
    policy = {"version": 1, "columns": {"Band": {"role": "quasi", "values": sorted(bands)}}}
    release = anonlib.kanon(table, policy, k=2)
    assert sorted(release.Band) == sorted([joined] * 2 + bands[2:] * 2)
    assert anonlib.check(release, policy)["ncp"] == pytest.approx(100 * 2 / 10 * 2 / 6, abs=0.01)


def test_a_range_of_bands_covers_its_rows_beside_other_values(rng):
    bands = [f"[{low}-{low + 10})" for low in range(0, 100, 10)]
    weights = rng.choice([*bands, "?", None], 1500, p=[0.096] * 10 + [0.02] * 2)
    table = patients(rng, Weight=weights, Age=rng.integers(20, 90, 1500))
    policy = drafted(table, no_noise=True)
    release, pairs = with_truth(table, policy, "Weight", k=40)
    assert sum(cell not in (*bands, "*") and cell[0] == "[" for cell in release.Weight.dropna()) > 500
    for cell, band in pairs:
        members = [""] if pd.isna(cell) else cell.strip("{}").split("|")
        ranges = [member[1:-1].split("-") for member in members if member.startswith("[")]
        assert len(ranges) <= 1
        if band in bands and cell != "*":
            assert int(ranges[0][0]) <= 10 * bands.index(band) < int(ranges[0][1])
        else:
            assert cell == "*" or ("" if pd.isna(band) else band) in members
    report = anonlib.audit(table, release.drop(columns="Row"), policy, targets=100)
    assert report["verdict"] != "incomplete"


@pytest.mark.parametrize("values", [["1", "2", "3", "4"], [">7", ">8", "<5", "Norm"], ["1-5", "4-9", "10-12", "13-20"]])
def test_codes_and_overlapping_bands_stay_sets(values):
    policy = {"version": 1, "columns": {"Code": {"role": "quasi", "values": values}}}
    assert all(cell[0] == "{" for cell in anonlib.kanon(pd.DataFrame({"Code": values}), policy, k=2).Code)


def test_omop_concepts_and_results_are_data(rng):
    people = pd.DataFrame({"person_id": range(400), "gender_concept_id": rng.choice([8507, 8532], 400)})
    table = people.loc[people.index.repeat(4)].assign(
        measurement_id=range(1600),
        measurement_concept_id=rng.choice([3004249, 3012888, 40762499], 1600),
        condition_source_concept_id=rng.choice([0, 44821957, 2000000123], 1600),
        value_as_number=rng.normal(120, 15, 1600).round(1),
    )
    columns = tomllib.loads(draft([table], Options()).text)["columns"]
    assert {name: keys["role"] for name, keys in columns.items()} == {
        "person_id": "id",
        "gender_concept_id": "quasi",
        "measurement_concept_id": "quasi",
        "condition_source_concept_id": "sensitive",
        "value_as_number": "sensitive",
    }
    assert columns["gender_concept_id"]["values"] == ["8507", "8532"] and "range" in columns["value_as_number"]


HIERARCHY = [["Flu", "Lung", "*"], ["Asthma", "Lung", "*"], ["HIV", "*", "*"], ["Hepatitis", "*"], ["Gout"]]


def test_an_explicit_star_in_a_hierarchy_stays():
    keys = {"role": "quasi", "hierarchy": HIERARCHY, "treat": "generalise"}
    table = pd.DataFrame({"Disease": [row[0] for row in HIERARCHY]})
    for run in (anonlib.release, lambda *inputs: anonlib.kanon(pd.concat([table] * 2), inputs[1], k=2)):
        release = run(table, {"version": 1, "columns": {"Disease": keys}})
        assert release.Disease.value_counts(normalize=True).to_dict() == {"Lung": 0.4, "*": 0.4, "Gout": 0.2}


def test_the_search_knows_that_such_a_star_costs_everything():
    table = pd.DataFrame({"Disease": ["HIV", "HIV", "Hepatitis", "Hepatitis"], "Age": [20, 65, 21, 66]})
    columns = {"Disease": {"role": "quasi", "hierarchy": HIERARCHY}, "Age": {"role": "quasi", "range": [20, 100]}}
    release = anonlib.kanon(table, {"version": 1, "columns": columns}, k=2)
    assert sorted(release.Disease) == sorted(table.Disease)


def test_a_drafted_range_hides_outliers_and_every_cell_stays_true(rng):
    table = patients(rng, Height=np.append(rng.integers(150, 200, 1497), [40, 260, 900]))
    policy = drafted(table, no_noise=True)
    assert policy["columns"]["Height"]["range"] == [150, 200]
    for cell, height in with_truth(table, policy, "Height", k=10)[1]:
        ends = cell.replace(">=", "").replace("<=", "").split("..")
        assert ("<" in cell or int(ends[0]) <= height) and (">" in cell or height <= int(ends[-1]))
