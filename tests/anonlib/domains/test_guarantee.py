"""What the choice of domains may depend on, and how much noise it has."""

import json
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from anonlib import Policy
from anonlib.domains import Allowance
from anonlib.domains.counting import DomainJob
from anonlib.engine.local import LocalExecutor
from anonlib.privacy import samplers, zcdp
from anonlib.privacy.keys import Keys
from anonlib.privacy.noise import Share

FALSE_FAILURE = 1e-6
OPERATIONS = {
    "release": {},
    "synth": {"epsilon": 1},
    "aggregate": {"epsilon": 1, "by": "Disease", "mean": "Cost", "median": "Seen", "rate": "Disease=Flu"},
}
CODES = {"role": "quasi", "hierarchy": [["K10", "K*"], ["K11", "K*"], ["L10", "L*"]]}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_result_owes_nothing_to_the_drafted_domains(operation, patients, draft, run):
    redrafted = draft(
        Age={"role": "quasi", "range": [0, 7], "blank": True},
        Seen={"role": "quasi", "range": ["1990-01-01", "2030-01-01"]},
        Disease={"role": "sensitive", "values": ["Flu", "Gout", "Zika"], "other": "OTHER", "blank": True},
        Cost={"role": "sensitive", "range": [3, 90_000], "step": 0.05},
    )
    (one, said), (other, also_said) = (
        run(operation, patients(), policy, **OPERATIONS[operation]) for policy in (draft(), redrafted)
    )
    pd.testing.assert_frame_equal(one, other)
    assert said | {"created": None} == also_said | {"created": None}
    assert said["domains_from_data"] == [] and "REPLACE" not in json.dumps(said)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_ten_patients_do_not_get_their_disease_named(operation, patients, draft, run):
    table = patients()
    table.loc[:9, "Disease"] = "Huntington"
    result, manifest = run(operation, table, draft(), **OPERATIONS[operation])
    assert "Huntington" not in result.to_csv() + json.dumps(manifest)
    assert set(result["Disease"]) == {"Asthma", "Flu", "Gout"}


def test_one_person_does_not_decide_the_spelling(patients, draft, run):
    table = patients()
    table.loc[0, "Disease"] = "FLU"
    manifest = run("synth", table, draft(), epsilon=1000)[1]
    assert manifest["policy"]["columns"]["Disease"]["values"] == ["Asthma", "Flu", "Gout"]
    assert manifest["domains"]["lists"]["Disease"]["other_share"] == 0  # FLU is read as Flu


@pytest.mark.parametrize("all_rows", [False, True])
def test_a_person_with_thousands_of_rows_has_their_votes_and_no_more(all_rows, patients, draft):
    table, policy = patients(300), Policy.load(draft())
    crowd = patients(3000, seed=1).assign(Id=-1, Disease=lambda rows: rows.index.astype(str))
    crowd.loc[::7, "Cost"] = None

    def counts(rows):
        job = DomainJob(policy, Keys(bytes(32), "test"), policy.columns[1:], all_rows, 10**7)
        with LocalExecutor() as executor:
            histograms, _ = job.histograms(executor.collect(job, executor.open([rows], policy.input)).packets)
        return [(pd.Series([*one.counts, one.empty], [*one.keys, "empty"]), one.votes) for one in histograms]

    for (before, votes), (after, _) in zip(counts(table), counts(pd.concat([table, crowd])), strict=True):
        change = after.sub(before, fill_value=0)
        assert change.min() >= 0 and change.sum() == votes


@pytest.mark.parametrize(
    ("operation", "columns", "several_rows"), [("release", 1, False), ("release", 12, True), ("aggregate", 1, True)]
)
def test_the_histograms_spend_what_the_manifest_says(operation, columns, several_rows, draft, run, monkeypatch):
    """Each draw of noise is priced from its scale, with the sensitivity that the neighbour relation gives."""
    random = np.random.default_rng(0)
    table = {"Id": range(9000)}
    entries = dict.fromkeys(["Age", "Seen", "Disease", "Cost"])
    for number in range(columns):
        table |= {f"n{number}": random.integers(50, 90, 9000), f"c{number}": random.choice(["K10", "L10"], 9000)}
        entries |= {f"n{number}": {"role": "quasi", "range": [0, 9]}, f"c{number}": CODES}
    drawn, measure = [], Allowance.measure

    def spy(allowance, stream, counts, votes=1):
        drawn.append((allowance.noise(votes), votes))
        return measure(allowance, stream, counts, votes)

    monkeypatch.setattr(Allowance, "measure", spy)
    sections = {"release": {"rows_per_person": 2}} if several_rows else {}
    options = {"epsilon": 3, "by": "c0", "mean": "n0"} if operation == "aggregate" else {}
    said = run(operation, pd.DataFrame(table), draft(sections=sections, **entries), **options)[1]["domains"]
    cells = 2 if operation == "release" else 1  # a replaced person leaves one cell and joins another
    assert said["epsilon"] == 1 and 0 < said["delta"] <= 1e-9 and len(drawn) == 7 * columns
    assert {votes for _, votes in drawn} == ({1, 2} if several_rows else {1})
    if "rho" in said:
        spent = sum(cells * votes**2 / (2 * noise.scale**2) for noise, votes in drawn)
        assert 0.999 * said["rho"] < spent <= said["rho"] == float(zcdp.rho_for(1, 0.5e-9))
    else:
        assert 0.999 < sum(cells * votes / noise.scale for noise, votes in drawn) <= 1
    assert ("rho" in said) is (operation == "release")


@pytest.mark.parametrize("rho", [None, Fraction(1, 200)])
def test_each_count_gets_noise_of_its_scale(rho):
    allowance, count = Allowance(Fraction(1, 10), rho, 1e-9, replaces_person=True), 200_000
    noisy = allowance.measure(samplers.Stream(Keys(bytes(32), "test").prf("noise")), np.full(count, 7), votes=2)
    variance = 2 * 4 / (2 * rho) if rho else 2 * (2 * 2 * 10) ** 2
    assert abs(noisy.mean() - 7) < 5 * math.sqrt(variance / count)
    assert abs(noisy.var() / variance - 1) < 5 * math.sqrt(5 / count)  # Laplace noise has a kurtosis of 6


@pytest.mark.parametrize("rho", [None, Fraction(1, 1000), Fraction(1, 2), Fraction(20), Fraction(900)])
@pytest.mark.parametrize("delta", [1e-3, 1e-12])
def test_a_value_of_one_person_reaches_the_threshold_with_a_chance_below_delta(rho, delta):
    allowance = Allowance(Fraction(1, 3), rho, delta)
    noise, scale = np.arange(-3000, 3001), float(allowance.noise().scale)
    chances = np.exp(-(noise**2) / (2 * scale**2) if rho else -np.abs(noise) / scale)
    chances /= chances.sum()
    assert chances[1 + noise >= allowance.threshold].sum() <= delta < chances[3 + noise >= allowance.threshold].sum()


@pytest.mark.parametrize("entry", [{"role": "quasi", "values": ["a"]}, CODES])
def test_values_and_prefixes_of_single_people_come_out_as_rarely_as_delta_says(entry, draft, run):
    """At δ = 0.5 they are seen. Each of these people has a value and two prefixes that nobody else has."""
    alone = [chr(0x4E00 + number) + "123" for number in range(2000)]
    sections = {"release": {"domain_delta": 0.5}}
    policy = draft(sections=sections, Id=None, Age=None, Seen=None, Cost=None, Disease=entry)
    manifest = run("release", pd.DataFrame({"Disease": alone}), policy)[1]
    assert 0 < len(manifest["policy"]["columns"]["Disease"]["values"]) <= stats.binom.isf(FALSE_FAILURE, 2000, 0.5)


def test_any_change_in_the_rows_redraws_the_noise(patients, draft, run, monkeypatch):
    drawn, draw = [], Share.draw
    monkeypatch.setattr(Share, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    policy = draft(Seen=None, Disease=None, Cost=None)
    for table in (patients(), patients(), patients().iloc[1:]):
        run("release", table, policy)
    assert (drawn[0] == drawn[3]).all() and (drawn[0] != drawn[6]).mean() > 0.5
