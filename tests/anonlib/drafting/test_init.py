"""`anonlib.init`, as a program that drafts for its user calls it."""

import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest

import anonlib


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"Patient Id": range(3000), "Doctor": rng.choice(["Dr. Xu", "Ann Roe", "Bo Poe"], 3000)}
    columns |= {"Age": rng.integers(20, 80, 3000), "Sex": rng.choice(["F", "M"], 3000)}
    return pd.DataFrame(
        columns | {"Disease": rng.choice(["flu", "gout"], 3000), "Email": [f"p{i}@x.org" for i in range(3000)]}
    )


def test_every_function_takes_a_draft_as_its_policy(table):
    drafted = anonlib.init(table, public_domains=True)
    assert len(anonlib.estimate(anonlib.release(table, drafted), drafted, "Sex")) == 3
    assert anonlib.check(grouped := anonlib.kanon(table, drafted, 5), drafted)["k"] >= 5
    assert len(anonlib.aggregate(table, drafted, "Sex", count=True, epsilon=1)) >= 2
    assert list(anonlib.synth(table, drafted, epsilon=1)) == list(grouped)
    assert anonlib.risk(table, drafted)["people"] == 3000


def test_it_says_what_became_of_each_column_and_saves_its_text(table, tmp_path):
    drafted = anonlib.init(table)
    assert [column.name for column in drafted.columns] == list(table)
    assert [column.role for column in drafted.columns] == ["id", None, "quasi", "quasi", "sensitive", None]
    assert drafted.columns[-1].reason == "It looks by its name like a way to reach a person."
    assert all(column.reason.endswith(".") for column in drafted.columns)
    drafted.save(path := tmp_path / "p.toml")
    assert path.read_text() == drafted.text and anonlib.Policy.load(path) == anonlib.Policy.load(drafted)
    with pytest.raises(anonlib.OutputError, match="exists"):
        drafted.save(path)


def test_roles_are_overridden_and_columns_put_back(table):
    drafted = anonlib.init(table, roles={"doctor": "quasi", "Sex": "sensitive"}, leave_out=["Disease"])
    assert [column.role for column in drafted.columns] == ["id", "quasi", "quasi", "sensitive", None, None]
    assert tomllib.loads(drafted.text)["columns"]["Doctor"]["values"] == ["Ann Roe", "Bo Poe"]
    harbor = anonlib.init(table, roles={"Doctor": "quasi"}, preset="safe-harbor").columns[1]
    assert harbor.role == "quasi" and "would leave this out" in harbor.reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"roles": {"Email": "quasi"}}, "cannot be given a role.*min_people="),
        ({"roles": {"Age": "id"}}, "Name the id with id="),
        ({"roles": {"Age": "quasi"}, "leave_out": "Age"}, "cannot name it"),
        ({"roles": {"Agee": "quasi"}}, 'Did you mean "Age"'),
    ],
)
def test_a_role_that_cannot_be_given_is_refused(table, arguments, message):
    with pytest.raises(anonlib.SpsvError, match=message):
        anonlib.init(table, **arguments)


def test_public_domains_are_declared_in_place_of_the_mark(table):
    plain, public = (tomllib.loads(anonlib.init(table, public_domains=flag).text)["columns"] for flag in (False, True))
    assert str(plain).count("REPLACE") == 3 and str(public) == str(plain).replace("REPLACE", "declared_public")


QUESTIONS = {
    "person": lambda table: table.assign(Code=[f"K{i // 4}" for i in range(3000)])[["Code", "Disease"]].assign(Job="a"),
    "gap": lambda table: table.assign(**{"Patient Id": [*range(1500), *range(1499), None]}),
    "odd": lambda table: table.assign(Income=["on benefits", "ask Zoe", *range(20_000, 28_994, 3)]),
    "date": lambda table: table.assign(Seen=["03/04/2001", "05/06/2012"] * 1500),
    "decimal": lambda table: table.assign(Cost=["1,234", "5,678"] * 1500),
    "header": lambda table: table[["Age", "Sex"]].set_axis(["34", "F"], axis=1),
}


@pytest.mark.parametrize("case", QUESTIONS)
def test_each_choice_answers_its_question(table, tmp_path, case):
    QUESTIONS[case](table).to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(anonlib.Question) as caught:
        anonlib.init(path, no_noise=True)
    asked = pickle.loads(pickle.dumps(caught.value))
    assert asked.question.endswith("?") and "=" not in asked.question and "=" in str(asked)
    assert asked.choices and "Zoe" not in str(asked) + "".join(choice.label for choice in asked.choices)
    for choice in asked.choices:
        assert len(anonlib.kanon(path, anonlib.init(path, no_noise=True, **choice.arguments), 2))


def test_an_odd_cell_is_located_and_its_column_stays(table):
    with pytest.raises(anonlib.Question, match='row 1: column "Income".*missing=') as caught:
        anonlib.init(odd := QUESTIONS["odd"](table).astype(str), missing=["-9"])
    drafted = tomllib.loads(anonlib.init(odd, **caught.value.choices[0].arguments).text)
    assert drafted["input"]["missing"] == ["-9", "ask Zoe", "on benefits"] and "range" in drafted["columns"]["Income"]
