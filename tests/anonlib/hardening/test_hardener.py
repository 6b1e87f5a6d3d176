import json

import pandas as pd
import pytest

import anonlib
from anonlib.attacks import AttackOptions, Auditor
from anonlib.attacks.tables.population import read_population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.errors import PolicyError, SpsvError
from anonlib.hardening.recipes import Recipe
from anonlib.hardening.search import Candidate, Search
from anonlib.policy import Policy
from anonlib.privacy import ledger

QUASI = ["age", "sex", "job", "ward"]


@pytest.fixture(scope="module")
def original(town):
    return town.people(1000, 0)


@pytest.fixture(scope="module")
def control(town):
    return town.people(1000, 1)


def with_budget(policy, tmp_path, epsilon):
    return policy | {"budget": {"epsilon": epsilon, "ledger": str(tmp_path / "ledger")}}


def test_the_release_is_k_anonymous_and_passes_a_later_audit(town, original, control, tmp_path):
    result = anonlib.harden(original, town.policy(), max_risk=0.3, control=control, out=tmp_path)
    search, written = result.report["search"], pd.read_csv(tmp_path / "release.csv", dtype=str)
    assert result.passed and len(written) == len(result.release) == len(original)
    assert written.groupby(QUASI).size().min() >= search["settings"]["k"] > 2
    standing = [c for c in search["candidates"] if c["passed"] and c["confirmed"] is not False]
    assert min(standing, key=lambda c: c["information_loss"])["confirmed"]
    assert anonlib.audit(original, tmp_path / "release.csv", town.policy(), control=control, max_risk=0.3).passed
    assert "Risk against utility" in (tmp_path / "report.html").read_text()
    with pytest.raises(SpsvError, match="already holds"):
        anonlib.harden(original, town.policy(), out=tmp_path)


def test_a_controlled_recipient_gets_k_11(town, original, control):
    result = anonlib.harden(original, town.policy(), control=control, recipient="controlled")
    assert result.passed and result.report["search"]["settings"]["k"] == 11
    assert result.manifest["hardened"]["recipient"] == "controlled"


def test_only_the_published_epsilon_is_charged(town, original, control, tmp_path):
    policy = with_budget(town.policy(epsilon=10), tmp_path, 45)
    result = anonlib.harden(original, policy, max_risk=0.3, control=control, only="noise", out=tmp_path / "out")
    (charge,) = ledger.read(tmp_path / "ledger")
    manifest = json.loads((tmp_path / "out/release.manifest.json").read_text())
    tried = [candidate["epsilon"] for candidate in result.report["search"]["candidates"]]
    assert (float(charge.epsilon), charge.release_id) == (manifest["epsilon"], manifest["release_id"])
    assert manifest["epsilon"] < max(tried) <= 45
    assert manifest["policy"]["columns"]["age"]["epsilon"] == pytest.approx(manifest["epsilon"] / 5)
    assert (
        "does not cover that choice" in manifest["guarantee"] and "does not cover that choice" in result.report.html()
    )


def test_if_nothing_passes_nothing_is_written_or_charged(town, original, control, tmp_path):
    policy = with_budget(town.policy(epsilon=1), tmp_path, 45)
    result = anonlib.harden(original[:200], policy, max_risk=0.001, control=control, only="noise", out=tmp_path / "out")
    assert not result.passed and result.release is None and not ledger.read(tmp_path / "ledger")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["report.html", "report.json"]
    assert result.report.summary().startswith("No release passes")
    statuses = [candidate["status"] for candidate in result.report["search"]["candidates"]]
    assert result.report.html().count("<td>failed") == statuses.count("fail") < len(statuses)

    # The report's own figures come from the other half of the people, so it must quote those that decided.
    search = result.report["search"]
    safest = next(one for one in search["candidates"] if one["epsilon"] == search["settings"]["epsilon"])
    assert f"may be as high as {safest['high']:.1%}, and the limit is 0.1%" in result.report.html()
    safest.update(passed=True, confirmed=False)
    assert "not in the stricter audits that must confirm it" in result.report.summary()


def test_fused_rows_do_not_count_toward_k(town, original, control):
    options = {"max_risk": 0.6, "control": control[:200], "fuse": 0.5}
    with pytest.raises(PolicyError, match='only="kanon"'):
        anonlib.harden(original[:200], town.policy(1), **options)
    result = anonlib.harden(original[:200], town.policy(1), only="kanon", **options)
    k, sizes = result.report["search"]["settings"]["k"], result.release.groupby(QUASI).size()
    assert len(result.release) == result.manifest["rows"] == 300
    assert result.manifest["epsilon"] is None and "ε does not hold" in result.report.summary()
    # The check ran on the real rows alone, and the synthetic ones made no new class.
    assert (result.manifest["check"]["rows"], result.manifest["check"]["k"] >= k) == (200, True)
    assert len(sizes) == result.manifest["check"]["classes"] + bool(result.manifest["check"]["suppressed"])


def test_confirmation_uses_people_that_the_search_did_not(town, original, control):
    population = read_population(Policy.load(town.policy()), original, control.assign(age=18 + control.index % 72))
    auditor, release = (
        Auditor(population, AttackOptions(), print),
        ParsedRelease.exact(population, population.original.rows),
    )
    first, second = (set(auditor.context(release, half).targets.person) - {-1} for half in (0, 1))
    assert len(first) == len(second) == 500 and not first & second


def test_the_search_moves_on_from_a_candidate_that_is_not_confirmed():
    def attempt(recipe):
        needed = 5 if recipe.l else 20
        loss = recipe.k + (16.5 if recipe.l else 0)
        verdict = {"passed": recipe.k >= needed, "high": 0}
        return None if recipe.k > 35 else Candidate(recipe, None, {"check": {"l": recipe.l or 1}}, loss, verdict)

    search = Search([[Recipe(k=k, l=diversity) for k in range(2, 50)] for diversity in (None, 2)], attempt)
    proposed = []
    for candidate, _ in zip(search.proposals(), range(4), strict=False):
        candidate.confirmed = False
        proposed.append((candidate.recipe.k, candidate.recipe.l))
    assert proposed == [(20, None), (21, None), (5, 2), (22, None)] and len(search.candidates) < 25


def test_a_release_that_is_diverse_unasked_is_not_made_again():
    made = []

    def attempt(recipe):
        made.append((recipe.k, recipe.entropy))
        manifest = {"check": {"entropy": 0.5 if recipe.entropy or recipe.k >= 5 else 0}}
        return Candidate(recipe, None, manifest, recipe.k, {"passed": recipe.k >= 6, "high": 0})

    search = Search([[Recipe(k=k, entropy=least) for k in range(2, 8)] for least in (None, 0.5)], attempt)
    assert next(search.proposals()).recipe == Recipe(k=6)
    assert made == [(5, None), (7, None), (6, None)] and len(search.candidates) == 3


def test_a_ladder_that_loses_too_much_throughout_costs_two_attempts():
    made = []

    def attempt(recipe):
        made.append(recipe)
        manifest, loss = {"check": {"entropy": recipe.entropy or 0}}, recipe.k + 100 * bool(recipe.entropy)
        return Candidate(recipe, None, manifest, loss, {"passed": recipe.k >= 6, "high": 0})

    search = Search([[Recipe(k=k, entropy=least) for k in range(2, 50)] for least in (None, 0.5)], attempt)
    assert next(search.proposals()).recipe == Recipe(k=6)
    assert [recipe.k for recipe in made if recipe.entropy] == [26, 2]


def test_an_epsilon_is_never_dropped_unasked(town, original, control):
    options = {"max_risk": 0.5, "control": control}
    result = anonlib.harden(original, town.policy(epsilon=0.05), **options)  # k-anonymity would lose far less
    assert result.manifest["kind"] in ("release", "synth") and result.manifest["epsilon"] == 0.25
    partly_noised = town.policy(epsilon=1, sex={"role": "quasi", "values": ["F", "M"]})
    with pytest.raises(PolicyError, match='only="kanon"'):
        anonlib.harden(original, partly_noised, **options)
    result = anonlib.harden(original, partly_noised, only="kanon", **options)
    assert {candidate["l"] for candidate in result.report["search"]["candidates"]} == {2}
    assert result.release.groupby(QUASI, dropna=False)["illness"].nunique().min() >= 2


def marked(policy):
    return policy | {"columns": {name: entry | {"REPLACE": True} for name, entry in policy["columns"].items()}}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_marked_domains_are_chosen_privately_and_charged(town, tmp_path):
    policy = marked(with_budget(town.policy(epsilon=1), tmp_path, 5.9))
    policy["budget"]["delta"] = 1e-9
    table = town.people(3000, 0).assign(illness=lambda rows: rows["illness"].mask(rows.index < 10, "huntington"))
    policy["columns"]["illness"]["values"].append("huntington")
    result = anonlib.harden(table, policy, only="noise")
    [charge] = ledger.read(tmp_path / "ledger")
    assert "huntington" not in json.dumps(result.manifest) and result.manifest["epsilon"] < 5
    assert (float(charge.epsilon), float(charge.delta)) == (pytest.approx(result.manifest["epsilon"] + 1), 1e-9)


def test_a_table_too_small_for_any_domain_says_so(town):
    with pytest.raises(SpsvError, match="No candidate release.*too few people"):
        anonlib.harden(town.people(45, 0), marked(town.policy(epsilon=1)))
