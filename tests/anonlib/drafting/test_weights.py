"""Telling a survey weight from a body weight, and leaving out the rest of a survey's design."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.drafting import Options, draft_linked

ROWS = 1500
rng = np.random.default_rng(0)
PEOPLE = {"age": rng.integers(18, 80, ROWS), "sex": rng.choice(["F", "M"], ROWS), "vote": rng.choice(["a", "b"], ROWS)}
HEIGHT = rng.normal(170, 10, ROWS).round()
KILOS = (24 * (HEIGHT / 100) ** 2 * rng.lognormal(0, 0.15, ROWS)).round(1)
SKEWED = rng.lognormal(0, 0.8, ROWS)
EXPANDING, NORMALISED = (900 * SKEWED).round(3), (SKEWED / SKEWED.mean()).round(4)
DESIGN = {"stratum": rng.integers(1, 9, ROWS), "PSU": rng.integers(1, 3, ROWS)}
CHILDREN = rng.uniform(50, 180, ROWS).round()


def roles(columns, **options):
    return {one.name: one.role for one in anonlib.init(pd.DataFrame(PEOPLE | columns), **options).columns}


@pytest.mark.parametrize(
    ("name", "values", "beside"),
    [
        ("weight", EXPANDING, {}),
        ("Weight", NORMALISED, {"height": HEIGHT}),
        ("wght", (150_000 * SKEWED).round(), {}),
        ("PERWT", rng.integers(1, 400, ROWS), {}),
        ("Sampling weight", KILOS, {}),
        ("sampling_weight", np.full(ROWS, 100), {}),
        ("pw", rng.choice([15.1, 20.36, 44.21], ROWS), DESIGN),
        ("fnlwgt", rng.integers(2_000_000, 9_000_000, ROWS), {}),
    ],
)
def test_a_sampling_weight_is_found(name, values, beside):
    assert roles({name: values} | beside)[name] == "survey_weight"


@pytest.mark.parametrize(
    ("name", "values", "beside"),
    [
        ("weight", KILOS, {}),
        ("Wt", (KILOS * 2.2).round(), {}),
        ("weight", rng.normal(3400, 500, ROWS).round(), {}),
        ("weight", (15 * (CHILDREN / 100) ** 2.6).round(2), {"height": CHILDREN} | DESIGN),
        ("final_weight", KILOS, {"height": HEIGHT}),
        ("weight_g", EXPANDING, {}),
        ("weight", rng.integers(1, 5, ROWS), {}),
        ("weight", KILOS, {"survey_weight": EXPANDING}),
    ],
)
def test_a_body_weight_stays_a_measurement(name, values, beside):
    assert roles({name: values} | beside)[name] in ("quasi", "sensitive")


@pytest.mark.parametrize(
    "columns",
    [
        {"weight": rng.integers(20, 900, ROWS)},
        {"weight": rng.uniform(1, 100, ROWS).round(2)},
        {"weight": rng.normal(100, 20, ROWS)},
        {"weight": rng.choice([40, 80, 120], ROWS)},
        {"sample weight": KILOS},
        {"V1028": NORMALISED},
        {"WTINT2YR": EXPANDING, "WTMEC2YR": rng.permutation(EXPANDING)},
    ],
)
def test_it_asks_when_unsure_and_each_choice_answers(columns):
    with pytest.raises(anonlib.Question, match="weight=.*no_weight=True") as caught:
        roles(columns)
    *named, none = caught.value.choices
    for name, choice in zip(columns, named, strict=True):
        found = roles(columns, **choice.arguments)
        assert {one: found[one] for one in columns} == dict.fromkeys(columns) | {name: "survey_weight"}
    assert {roles(columns, **none.arguments)[name] for name in columns} == {"quasi"}


def test_the_rest_of_the_design_is_left_out_or_never_kept_exact():
    replicates = {f"repwt{i}": EXPANDING * rng.choice([0, 2], ROWS) for i in range(1, 9)}
    columns = {"weight": EXPANDING, "chance": 1 / EXPANDING} | replicates | DESIGN
    kept = {name for name, role in roles(columns).items() if role}
    assert kept == {*PEOPLE, "weight"}
    assert roles(columns, roles={"stratum": "quasi"})["stratum"] == "quasi"
    unweighted = roles(columns, no_weight=True)
    assert [unweighted[name] for name in ("weight", *DESIGN, "repwt1")] == ["quasi", "quasi", "quasi", None]
    exact = roles({"weight": NORMALISED} | DESIGN, no_weight=True, no_noise=True, preset="safe-harbor")
    assert exact["weight"] is exact["stratum"] is None
    assert roles(DESIGN)["stratum"] == "quasi"  # a trial has strata too


def test_a_draft_of_some_columns_keeps_the_weight():
    assert roles({"weight": EXPANDING}, only=["age"])["weight"] == "survey_weight"
    two = {"WTINT2YR": EXPANDING, "WTMEC2YR": rng.permutation(EXPANDING)}
    assert roles(two, only=["age", "wtmec2yr"])["WTMEC2YR"] == "survey_weight"
    assert roles(two, leave_out=["WTINT2YR"])["WTMEC2YR"] == "survey_weight"
    assert roles({"weight": EXPANDING}, roles={"weight": "quasi"})["weight"] == "quasi"


def test_a_weight_that_reads_two_ways_is_asked_about_and_not_missed():
    columns = {"survey_weight": [f"{one:,}" for one in rng.integers(1000, 9000, ROWS)]}
    for only in ([], ["age"]):
        with pytest.raises(anonlib.Question, match="decimals or thousands"):
            roles(columns, only=only)
        assert roles(columns, only=only, decimal=".")["survey_weight"] == "survey_weight"


def test_the_draft_weights_the_figures_and_costs_no_epsilon():
    table = pd.DataFrame(PEOPLE | {"x": np.where(np.arange(ROWS) < 20, "refused", EXPANDING)})
    drafted = anonlib.init(table, weight="X", public_domains=True)
    assert "epsilon" not in tomllib.loads(drafted.text)["columns"]["x"] and "3 columns have noise" in drafted.summary
    (count,) = anonlib.aggregate(table, drafted, count=True, epsilon=1000)["count"]
    assert count == pytest.approx(EXPANDING[20:].sum(), rel=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "sex"}, "does not hold numbers from 0 up"),
        ({"weight": "gain"}, "does not hold numbers from 0 up.*missing="),
        ({"weight": "age", "no_weight": True}, "not both"),
        ({"weight": "age", "leave_out": ["age"]}, "cannot name it"),
        ({"weight": "agee"}, 'Did you mean "age"'),
    ],
)
def test_a_weight_that_cannot_be_one_is_refused(options, message):
    with pytest.raises(anonlib.SpsvError, match=message):
        roles({"gain": KILOS - 70}, **options)


def test_linked_tables_share_one_answer(tmp_path):
    ids = {"person_id": np.arange(ROWS)}
    tables = {
        "people": ids | PEOPLE | {"WTINT2YR": EXPANDING, "WTMEC2YR": rng.permutation(EXPANDING)},
        "visits": {"person_id": np.arange(ROWS) // 2, "weight": rng.integers(20, 900, ROWS), "cost": KILOS} | DESIGN,
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    paths = sorted(tmp_path.iterdir())
    with pytest.raises(anonlib.Question) as caught:
        draft_linked(paths, Options())
    drafts = draft_linked(paths, Options(**caught.value.choices[0].arguments))
    assert drafts["people"].as_policy().survey_weight.name == "WTINT2YR"
    assert [one.name for one in drafts["visits"].columns if one.role] == ["person_id", "cost"]


@pytest.mark.parametrize(
    ("name", "role"),
    [("crashes", "survey_weight"), ("nonvoters", "survey_weight"), ("youth-risk", "quasi"), ("sd2011", "quasi")],
)
def test_public_tables_with_a_column_called_weight(shared, name, role):
    drafted = anonlib.init(shared / f"data/tables/{name}.csv.gz", no_id=True)
    assert {one.name: one.role for one in drafted.columns}["weight"] == role
