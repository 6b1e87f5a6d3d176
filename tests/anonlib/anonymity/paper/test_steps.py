import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from anonlib import entropy
from anonlib.anonymity.paper import grouping, steps
from anonlib.anonymity.paper.grouping import Similarity
from anonlib.anonymity.paper.ranking import codes_of, similarity_weights
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import block_of
from anonlib.policy import Policy

JOBS = [["nurse", "care"], ["doctor", "care"], ["clerk", "office"], ["boss", "office"]]


def policy(**age):
    columns = {
        "id": {"role": "id"},
        "age": {"role": "quasi", "range": [0, 99], **age},
        "job": {"role": "quasi", "hierarchy": JOBS},
        "town": {"role": "quasi"},
        "pay": {"role": "sensitive", "values": ["low", "high"]},
    }
    return Policy.load({"version": 1, "columns": columns})


def table(rows, seed=0, people=None):
    rng = np.random.default_rng(seed)
    jobs = rng.choice([job for job, _ in JOBS], rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows) if people is None else rng.integers(people, size=rows),
            "name": "someone",
            "age": rng.integers(100, size=rows),
            "job": jobs,
            "town": rng.choice(list("abcdef"), rows),
            "pay": np.where(np.isin(jobs, ["doctor", "boss"]), "high", "low"),
        }
    )


def test_identifiers_and_unlisted_columns_are_dropped():
    assert list(steps.drop_identifiers(table(3), policy())) == ["age", "job", "town", "pay"]


def test_cleaning(summary):
    dirty = pd.DataFrame(
        [
            ("Ann", 20, "nurse", "a", "low"),
            ("Ann", 20, "nurse", "a", "low"),  # a duplicate
            ("Bob", 20, "nurse", "a", "low"),  # differs only in a column that the policy does not list
            ("Cy", 500, "boss", "z", "low"),  # an outlier, which must not count towards what is imputed
            ("Di", None, None, None, None),
            ("Ed", 60, "clerk", "b", "high"),
            ("Ann", 20, "nurse", "a", "low"),  # not adjacent
        ],
        columns=["name", "age", "job", "town", "pay"],
    )
    cleaned = steps.clean(dirty, policy())
    assert not cleaned.attrs and summary() == "Cleaning: 3 cells imputed, 1 duplicates dropped, 1 outliers dropped."
    assert list(cleaned["name"]) == ["Ann", "Bob", "Di", "Ed", "Ann"]
    assert list(cleaned.fillna("missing").iloc[2]) == ["Di", 30, "clerk", "b", "missing"]


def test_dates_are_cleaned_like_numbers():
    days = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 31)]
    rules = {"version": 1, "columns": {"day": {"role": "quasi", "range": days}}}
    cleaned = steps.clean(pd.DataFrame({"day": ["2020-01-02", None, "2020-01-06", "1999-01-01"]}), rules)
    assert [day.day for day in cleaned["day"]] == [2, 4, 6]


def test_the_column_that_decides_the_sensitive_value_ranks_first_and_weighs_least():
    ranking = steps.rank_quasi_identifiers(table(400), policy())
    assert next(iter(ranking)) == "job"
    assert ranking["job"] > 0.3 > 0.05 > max(ranking["age"], ranking["town"])
    assert similarity_weights(ranking, policy().with_role("quasi")) == pytest.approx([1, 0.5, 1], abs=0.1)


def test_similarity_is_the_cosine_of_the_documented_vectors():
    rng = np.random.default_rng(0)
    codes, weights = rng.integers([100, 4, 6], size=(30, 3)), np.array([1, 2, 0.5])
    angles = codes[:, 0] / 99 * np.pi / 2
    parts = [
        np.column_stack([np.cos(angles), np.sin(angles)]),
        np.hstack([np.eye(4)[codes[:, 1]], np.eye(2)[codes[:, 1] // 2]]) / np.sqrt(2),
        np.eye(6)[codes[:, 2]],
    ]
    vectors = np.hstack([part * np.sqrt(weight) for part, weight in zip(parts, weights, strict=True)])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = Similarity(codes, policy().with_role("quasi"), weights).between(np.arange(30)[:, None], np.arange(30))
    assert found == pytest.approx(vectors @ vectors.T, abs=1e-6)


@pytest.mark.parametrize(
    ("rows", "people", "k"), [(5, None, 5), (9, None, 5), (701, None, 2), (700, None, 1), (999, 40, 7), (300, 6, 6)]
)
def test_every_class_holds_k_people(rows, people, k):
    rows = table(rows, people=people)
    classes = steps.group_by_similarity(rows, policy(), k)
    assert rows.groupby(classes)["id"].nunique().min() >= k
    assert set(classes) == set(range(classes.max() + 1))


def test_classes_are_small_and_alike():
    rows = table(3000)
    classes = rows.groupby(steps.group_by_similarity(rows, policy(), 5))
    assert classes.ngroups >= 595
    assert (classes["job"].nunique() == 1).mean() > 0.9
    assert (classes["age"].max() - classes["age"].min()).median() < 10


def test_one_person_short_is_an_error():
    with pytest.raises(InputError, match="fewer than 4 people"):
        steps.group_by_similarity(table(50, people=3), policy(), 4)


def test_failing_classes_join_others_until_all_pass():
    rng = np.random.default_rng(0)
    codes, values = rng.integers([100, 4, 6], size=(2000, 3)), (rng.random((2000, 1)) < 0.1).astype(int)
    similarity = Similarity(codes, policy().with_role("quasi"), np.ones(3))
    classes = grouping.group(similarity, 3, None, values, lambda found: entropy.by_class(found, values[:, 0]) > 0)
    assert (pd.Series(values[:, 0]).groupby(classes).nunique() == 2).all()
    assert classes.max() > 100


def test_entropy_of_the_papers_examples():
    rows = table(8).assign(pay=["low"] * 3 + ["high", "high", "low"] + ["low", "high"])
    found = steps.class_entropy(rows, policy(), np.array([0, 0, 0, 1, 1, 1, 2, 2]))
    assert found["pay"] == pytest.approx([0, 0.918, 1], abs=1e-3)


def test_the_steps_in_a_row():
    rows, rules = table(4).assign(job=["nurse", "boss", "doctor", "boss"], town=list("acbc")), policy(epsilon=1)
    cleaned = steps.clean(rows, rules)
    classes = steps.group_by_similarity(cleaned, rules, 2, steps.rank_quasi_identifiers(cleaned, rules))
    result = steps.generalise(steps.drop_identifiers(cleaned, rules), rules, classes)
    assert result[["job", "town"]].to_numpy().tolist() == [["care", "{a|b}"], ["boss", "c"]] * 2
    assert list(result["age"]) == list(rows["age"]) != list(steps.add_laplace(result, rules)["age"])


def test_text_with_no_domain_has_one_code_in_every_block():
    town = [policy().column("town")]
    first, second = (codes_of(block_of(pa.table({"town": list(cells)})), town)[:, 0] for cells in ("ab", "bc"))
    assert first[0] != first[1] == second[0] != second[1]


def test_laplace_noise_has_the_scale_that_epsilon_gives():
    """|noise| has mean and deviation near 5, so 5 standard errors (a failure in a million) are 0.4: not 30%."""
    rows = table(4000).assign(age=50)
    noised = steps.add_laplace(rows, policy(), epsilon=99 / 5)
    assert (noised["age"] - 50).abs().mean() == pytest.approx(5, abs=0.45)
    assert noised.drop(columns="age").equals(rows.drop(columns="age"))
    assert noised.attrs["noise"]["age"]["mechanism"] == "laplace"


@pytest.mark.parametrize("epsilon", [None, 0, -1, float("nan"), float("inf")])
def test_noise_needs_a_usable_epsilon(epsilon):
    with pytest.raises(PolicyError, match="epsilon"):
        steps.add_laplace(table(3), policy(), epsilon)
