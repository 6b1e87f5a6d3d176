"""`[release] rows`: what is released of a person who has several rows, by `release` and `kanon` alike."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anonlib
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import source

PEOPLE, VISITS = 2000, 5
COLUMNS = {
    "id": {"role": "id"},
    "who": {"role": "other"},
    "visit": {"role": "other"},
    "age": {"role": "quasi", "range": [0, 99], "treat": "keep"},
    "ward": {"role": "quasi", "hierarchy": [["a", "ab"], ["b", "ab"], ["c", "c"]], "treat": "keep"},
    "ended": {"role": "sensitive", "values": ["yes"], "treat": "keep"},
}
OPERATIONS = {
    "release": anonlib.release,
    "kanon": lambda table, rules, **keys: anonlib.kanon(table, rules, 1, **keys),
    "paper": lambda table, rules, **keys: anonlib.kanon(table, rules, 1, method="paper", **keys),
}
pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def policy(**release):
    return {"version": 1, "release": release, "columns": COLUMNS}


@pytest.fixture
def stays(monkeypatch):
    """A person's rows lie in different blocks, and the last has empty cells."""
    monkeypatch.setattr(source, "BLOCK_ROWS", 1500)
    visit, who = np.divmod(np.arange(PEOPLE * VISITS), PEOPLE)
    table = pd.DataFrame({"id": who, "who": who, "visit": visit, "age": who % 50 + visit, "ended": "yes"})
    return table.assign(ward=np.array(list("aabca"))[visit], ended=table.ended.where(visit < VISITS - 1))


def released(operation, table, rules, **keys):
    result = OPERATIONS[operation](table, rules, **keys).astype({"who": int, "visit": int, "age": int})
    return result.sort_values(["who", "visit"], ignore_index=True)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(("rule", "most", "visits"), [("first", None, [0]), ("last", None, [4]), ("last", 2, [3, 4])])
def test_whole_rows_are_kept(stays, operation, rule, most, visits):
    rules = policy(rows=rule) if most is None else policy(rows=rule, rows_per_person=most)
    expected = stays[stays.visit.isin(visits)].sort_values(["who", "visit"])
    result = released(operation, stays, rules)
    assert result.fillna("").to_numpy().tolist() == expected[result.columns].fillna("").to_numpy().tolist()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_policy_that_does_not_say_merges(stays, operation):
    stays.loc[stays.visit == 4, ["age", "ward"]] = None
    result = released(operation, stays, policy())
    assert result[["visit", "ward", "ended"]].drop_duplicates().to_numpy().tolist() == [[4, "c", "yes"]]
    assert result.age.tolist() == [who % 50 + 3 for who in range(PEOPLE)]


@pytest.mark.parametrize("operation", ["release", "kanon"])
@pytest.mark.parametrize("most", [None, 2])
def test_a_random_row_is_whole_and_any_is_as_likely(stays, operation, most):
    rules = policy(rows="random") if most is None else policy(rows="random", rows_per_person=most)
    result = released(operation, stays, rules, release_id="a")
    assert (
        result.groupby("who").visit.nunique().tolist() == [most or 1] * PEOPLE == result.groupby("who").size().tolist()
    )
    assert (result.age == result.who % 50 + result.visit).all() and (result.ended.isna() == (result.visit == 4)).all()
    subsets = result.groupby("who").visit.agg(tuple).value_counts()
    assert len(subsets) == (10 if most else 5) and stats.chisquare(subsets).pvalue > 1e-6
    assert released(operation, stays, rules, release_id="b").visit.tolist() != result.visit.tolist()


def test_identical_rows_weigh_as_many():
    table = pd.DataFrame({"id": np.repeat(range(PEOPLE), 5), "visit": [0, 0, 0, 0, 1] * PEOPLE})
    rules = policy(rows="random") | {"columns": {name: COLUMNS[name] for name in table}}
    assert stats.binomtest(int((anonlib.release(table, rules).visit == "1").sum()), PEOPLE, 0.2).pvalue > 1e-6


@pytest.mark.parametrize("operation", ["release", "kanon"])
@pytest.mark.parametrize("rule", ["merge", "first", "last", "random"])
def test_the_rows_do_not_depend_on_the_blocks_even_for_someone_with_very_many(stays, monkeypatch, operation, rule):
    table = pd.concat([stays, stays.assign(id=7, who=7, visit=stays.index), stays[:3]])
    in_blocks = released(operation, table, policy(rows=rule), release_id="a")
    monkeypatch.setattr(source, "BLOCK_ROWS", 10**6)
    assert len(in_blocks) == PEOPLE and in_blocks.equals(released(operation, table, policy(rows=rule), release_id="a"))


def test_kanon_says_that_a_persons_rows_together_are_not_covered(stays):
    def guarantee(**release):
        return anonlib.kanon(stays, policy(**release), 5).attrs["manifest"]["guarantee"]

    assert "for each row, and not for a person's rows together" in guarantee(rows_per_person=3)
    assert "together" not in guarantee(rows="first")


def test_the_audit_attacks_the_rows_that_were_picked():
    """An attacker who held some other visit of each person would find one in twelve, and pass the release."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": np.repeat(range(600), 12), "day": rng.permutation(7200), "ill": rng.integers(4, size=7200)}
    )
    columns = {"day": {"role": "quasi", "range": [0, 7200]}, "ill": {"role": "sensitive", "range": [0, 3]}}
    rules = policy(rows="random") | {
        "columns": {"id": COLUMNS["id"]} | {n: c | {"treat": "keep"} for n, c in columns.items()}
    }
    release = anonlib.release(table, rules)
    assert anonlib.audit(table, release, rules)["attacks"]["reidentification"]["success"] > 0.9
    release.attrs.clear()
    with pytest.raises(InputError, match="manifest"):
        anonlib.audit(table, release, rules)


def test_rules_that_make_no_sense_are_refused():
    with pytest.raises(PolicyError, match="keeps whole rows"):
        anonlib.Policy.load(policy(rows="merge", rows_per_person=2))
    with pytest.raises(PolicyError, match='role = "id"'):
        anonlib.Policy.load(policy(rows="first") | {"columns": {"who": COLUMNS["who"]}})
