"""Risk on releases whose true risk is known. Data and attacks are seeded."""

import tomllib
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.app.hospital import admissions
from anonlib.attacks import ATTACKS, AttackOptions, Auditor
from anonlib.attacks.api import read_tables
from anonlib.attacks.auditor import run_attacks
from anonlib.attacks.result import Contrast, worst
from anonlib.attacks.verdict import ON_INDIVIDUALS
from anonlib.drafting import Options, draft
from anonlib.policy import Policy

ROWS = 2000
DOUBT = 1e-4  # that one bound of one attack misses the true risk


def risks(original, release, policy, control, alpha=0.025, recipient="public"):
    population, cells = read_tables(original, release, control, Policy.load(policy), recipient)
    context = Auditor(population, AttackOptions(targets=ROWS), print).context(cells)
    return run_attacks(context, ATTACKS, alpha)


@pytest.fixture(scope="module")
def tables(town):
    """The original, a control, and unrelated people."""
    return [town.people(ROWS, seed) for seed in range(3)]


@pytest.mark.parametrize("control_rows", [ROWS, ROWS // 4, 3 * ROWS, None])
def test_a_copy_scores_one_and_unrelated_rows_zero(town, tables, control_rows):
    original, _, unrelated = tables
    control = control_rows and town.people(control_rows, 9)
    for name, result in risks(original, original.sample(frac=1, random_state=0), town.policy(), control).items():
        assert result.risk > 0.9, name
    for name, result in risks(original, unrelated, town.policy(), control, DOUBT).items():
        assert result.low == 0 and result.risk < 0.1, name


def test_a_copy_is_found_although_the_policy_declares_noise(town, tables):
    original, control, _ = tables
    found = risks(original, original, town.policy(epsilon=0.5), control)
    assert all(result.risk > 0.9 for result in found.values())


def test_a_planted_leak_is_found_at_its_size(town, tables):
    original, control, unrelated = tables
    found = risks(original, pd.concat([original[:400], unrelated[400:]]), town.policy(), control, DOUBT)
    for name in ("reconstruction", "reidentification", "membership"):
        assert 0.08 < found[name].low < 0.2 * (1 - found[name].baseline) < found[name].high, name


def test_a_copy_with_its_numbers_nudged_is_found(town, tables):
    income = {"role": "quasi"}
    original, control = (
        t.assign(income=np.random.default_rng(i).integers(1e6, size=ROWS)) for i, t in enumerate(tables[:2])
    )
    found = risks(original, original.assign(income=original.income + 7), town.policy(income=income), control)
    assert found["inference"].risk > 0.9 and found["membership"].risk > 0.8 and found["reidentification"].low > 0.2


def test_a_few_people_who_stand_out_are_not_averaged_away(town):
    def crowd(seed):
        people = town.people(ROWS, seed).assign(sex="F")
        people.loc[60:, ["age", "ward"]] = 40, "ward a"
        return people

    assert risks(crowd(0), crowd(0), town.policy(), crowd(1))["reidentification"].risk > 0.9


def test_a_secret_that_another_column_gives_away_is_found(town, tables):
    original, control = (table.assign(drug=table.illness + "ol") for table in tables[:2])
    hidden = original.assign(illness="*")
    assert (
        risks(original, hidden, town.policy(drug={"role": "other"}), control, recipient="controlled")["inference"].risk
        > 0.7
    )
    assert risks(original, hidden.drop(columns="drug"), town.policy(), control, DOUBT)["inference"].low == 0


def test_a_blank_release_has_no_risk(town, tables):
    original, control, _ = tables
    found = risks(original, original.map(lambda _: "*"), town.policy(), control, DOUBT)
    assert all(result.low == 0 for result in found.values()) and found["reconstruction"].success == 0


def test_risk_falls_as_k_grows(town, tables):
    original, control, _ = tables
    loose, middle, tight = (
        risks(original, anonlib.kanon(original, town.policy(), k), town.policy(), control) for k in (2, 6, 60)
    )
    for name in ("inference", "reidentification", "membership"):
        assert loose[name].risk > middle[name].risk > tight[name].risk, name
    assert loose["reidentification"].success <= 1 / 2 and middle["reidentification"].success <= 1 / 6


def test_risk_falls_as_epsilon_shrinks(town, tables, tmp_path):
    original, control, _ = tables
    (tmp_path / "key").write_text("ab" * 32)
    loose, middle, tight = (
        risks(
            original,
            anonlib.release(original, town.policy(e), key_file=tmp_path / "key", release_id="a"),
            town.policy(e),
            control,
        )
        for e in (9, 4.5, 0.3)
    )
    for name in ON_INDIVIDUALS:
        assert loose[name].risk > middle[name].risk > tight[name].risk, name
        assert loose[name].risk > 0.7 and tight[name].risk < 0.1, name


@pytest.mark.parametrize(
    "entry",
    [
        {"treat": "truncate", "length": 3},
        {"treat": "fuzzy", "sets": {f"s{i}": [i * 200, i * 200 + 100, i * 200 + 200] for i in range(50, 250)}},
    ],
)
def test_treated_columns_are_read(town, tables, entry):
    """Only the treated column can tell people apart, so the risk is nil if its labels are not understood."""
    original, control = (
        table[:300].assign(zip=np.random.default_rng(i).integers(10_000, 50_000, 300))[["zip", "illness"]]
        for i, table in enumerate(tables[:2])
    )
    policy = {
        "version": 1,
        "columns": {"zip": {"role": "quasi", **entry}, "illness": {"role": "sensitive", "treat": "keep"}},
    }
    assert risks(original, anonlib.release(original, policy), policy, control)["inference"].low > 0.2


def test_ranges_of_other_tools_are_read_like_ours(town, tables):
    original, control, _ = tables
    start = original.age // 5 * 5
    spellings = (
        start.map(lambda age, form=form: form.format(age, age + 4, age + 5)) for form in ("{0}..{1}", "[{0}, {2}[")
    )
    ours, arx = (
        risks(original, original.assign(age=cells), town.policy(), control)["membership"].risk for cells in spellings
    )
    assert ours == arx > 0.4


@pytest.mark.parametrize("release_settings", [{}, {"rows_per_person": 2}])
def test_people_with_several_rows(town, release_settings):
    original, control = (town.people(1500, seed).assign(id=np.arange(1500) % 500 + 500 * seed) for seed in (0, 1))
    policy = town.policy(epsilon=30, id={"role": "id", "treat": "pseudonym"}) | {"release": release_settings}
    for release in (anonlib.release(original, policy), original.drop(columns="id")):
        assert risks(original, release, policy, control)["membership"].risk > 0.9


def test_a_policy_too_coarse_for_the_release_hides_nothing(town, tables):
    original, control = (
        table[["age", "illness"]].assign(age=table.age + table.index / ROWS + i / 1e4)
        for i, table in enumerate(tables[:2])
    )
    policy = town.policy()
    policy["columns"] = {name: policy["columns"][name] for name in original}
    assert risks(original, original, policy, control)["membership"].risk > 0.9


def test_the_interval_covers_the_true_risk_95_times_in_100():
    rng, repeats, member = np.random.default_rng(0), 1500, np.arange(800) < 600
    missed = too_narrow = 0
    for _ in range(repeats):
        ease = rng.random(800)
        hit = rng.random(800) < 0.6 * ease + 0.3 * member
        trial = Contrast("all", np.ones(800, bool), member, ease[:, None], is_subgroup=False).trial("", hit)
        result = worst([trial])
        missed += not result.low <= 0.3 <= result.high
        too_narrow += abs(result.risk - 0.3) > 0.7 * (result.high - result.risk)
    slack = -NormalDist().inv_cdf(DOUBT) * np.sqrt(0.05 * 0.95 / repeats)
    assert abs(missed / repeats - 0.05) < slack < too_narrow / repeats - 0.05


def test_the_few_who_stand_out_in_a_dense_table_raise_no_false_alarm(tmp_path):
    """One row in a hundred survives this noise whole, so no attack can gain much on anyone."""
    table = admissions(np.random.default_rng(0))
    policy = tomllib.loads(draft([table], Options(only=["Age", "Gender", "City", "Disease"], epsilon=8)).text)
    (tmp_path / "key").write_text("7f" * 32)
    for release_id in "abcd":
        release = anonlib.release(table, policy, key_file=tmp_path / "key", release_id=release_id)
        assert anonlib.audit(table, release, policy).passed, release_id
