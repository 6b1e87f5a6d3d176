"""The accounting, the noise as an attacker sees it, and what can reach the result."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import optimize, stats

import anonlib
from anonlib.engine.local import LocalExecutor
from anonlib.privacy import ledger, samplers
from anonlib.privacy.keys import Keys
from anonlib.privacy.zcdp import cost
from anonlib.synthesis import columns, counting
from anonlib.synthesis.accounting import rho_for
from anonlib.synthesis.curator import Curator

pytestmark = pytest.mark.filterwarnings("ignore:The table is too small")


def log_delta(rho, epsilon):
    """Canonne, Kamath and Steinke's bound, by another route than the code's."""

    def bound(log_over):
        alpha = 1 + math.exp(log_over)
        return (alpha - 1) * (alpha * rho - epsilon) - log_over + alpha * math.log1p(-1 / alpha)

    return optimize.minimize_scalar(bound, bounds=(-12, 20), method="bounded").fun


@pytest.mark.parametrize("delta", [1e-30, 1e-9, 0.01])
@pytest.mark.parametrize("epsilon", [0.01, 1, 1000])
def test_rho_is_all_that_epsilon_and_delta_allow(epsilon, delta):
    rho = float(rho_for(epsilon, delta))
    assert log_delta(rho, epsilon) <= math.log(delta) < log_delta(rho * 1.001, epsilon)


@pytest.mark.parametrize(("epsilon", "outcome"), [(0.01, None), (1, None), (1, "illness"), (1000, None)])
def test_every_draw_is_in_the_manifest_and_their_rho_adds_up(town, synth, monkeypatch, epsilon, outcome):
    drawn, noise, choice = [], samplers.discrete_gaussian, samplers.exponential_choice
    monkeypatch.setattr(samplers, "discrete_gaussian", lambda *a: drawn.append(("measure", a[1])) or noise(*a))
    monkeypatch.setattr(samplers, "exponential_choice", lambda *a: drawn.append(("select", a[2])) or choice(*a))
    manifest = anonlib.manifest_of(synth(town.people(5000, 0), town.policy(), epsilon=epsilon, outcome=outcome))
    assert drawn == [(step["step"], Fraction(step["scale"])) for step in manifest["steps"]]
    spent, allowed = sum(1 / (2 * scale**2) for _, scale in drawn), rho_for(epsilon, 1e-9)
    assert spent <= allowed
    assert spent > allowed * Fraction(999, 1000) or manifest["too_small"]
    if outcome:
        first_round = [step["step"] for step in manifest["steps"]].index("select")
        assert [step["columns"][1] for step in manifest["steps"][first_round - 4 : first_round]] == [outcome] * 4


def test_the_curator_refuses_to_overspend():
    curator = Curator(Keys.make(), Fraction(1, 4))
    curator.hold([(0,)], [2], np.array([5, 5]))
    curator.measure(0, Fraction(2))
    curator.select(np.zeros(2), np.zeros(1), Fraction(2), lambda _: True)
    with pytest.raises(RuntimeError):
        curator.measure(0, Fraction(10**6))


def test_a_person_moves_a_score_by_at_most_one(monkeypatch):
    scores, random = [], np.random.default_rng(0)
    monkeypatch.setattr(samplers, "exponential_choice", lambda _, found, *__: scores.append(found) or 0)
    counts, expected = random.integers(9, size=400), random.uniform(0, 9, 400)
    for added in (0, np.tile([0, 1, 0, 0], 100)):
        curator = Curator(Keys.make(), Fraction(1))
        curator.hold([(n, n + 1) for n in range(100)], [4] * 100, counts + added)
        curator.select(expected, np.full(100, 2.5), Fraction(1), lambda _: True)
    assert scores[0].dtype == np.int64 and set(scores[1] - scores[0]) == {-1, 1}


@pytest.mark.parametrize("fault", [None, "half the noise", "steps uncharged"])
def test_an_attacker_with_the_noisy_counts_stays_within_epsilon_unless_the_code_is_broken(
    synth, curators, monkeypatch, fault
):
    """The likelihood-ratio test must keep P(says in | in) - e^ε P(says in | out) <= δ.

    Target i has the row (i, i), so targets share no cell, and each run is 40 independent trials. δ is large so that a
    breach shows in few trials. By Hoeffding's bound, correct code exceeds the margin once in a million keys.
    """
    epsilon, delta, values, runs = 0.5, 0.2, 40, 60
    noise, measure = samplers.discrete_gaussian, Curator.measure

    def uncharged(self, table, sigma):
        left = self._left
        for _ in range(4):
            self._left = left
            noisy = measure(self, table, sigma)
        return noisy

    if fault == "half the noise":
        monkeypatch.setattr(samplers, "discrete_gaussian", lambda draws, sigma, n: noise(draws, sigma / 2, n))
    elif fault:
        monkeypatch.setattr(Curator, "measure", uncharged)
    column = {"role": "quasi", "values": [*map(str, range(values))]}
    policy, others = {"version": 1, "columns": {"a": column, "b": column}}, np.indices((values, values)).reshape(2, -1)

    def says_in(targets):
        a, b = np.hstack([others.repeat(2, axis=1), [targets, targets]]).astype(int)
        for run in range(runs):
            synth(pa.table({"a": a, "b": b}), policy, epsilon=epsilon, delta=delta, rows=1, release_id=run)
            ratio = np.zeros(values)
            for step in curators[-1].steps:
                if step.kind == "measure":
                    is_pair = len(step.columns) == 2
                    excess = step.noisy[:: values + 1] - 2 if is_pair else step.noisy[:values] - 2 * values
                    ratio += (excess - 0.5) / float(step.scale) ** 2
            yield ratio > [[epsilon], [epsilon / 4]]  # the best cuts for the stated noise, and for half of it

    inside, outside = (np.mean([*says_in(targets)], axis=(0, 2)) for targets in (range(values), []))
    gap = max(inside - math.exp(epsilon) * outside)
    margin = math.sqrt(math.log(2e6) * (1 + math.exp(2 * epsilon)) / (2 * values * runs))
    assert (gap <= delta + margin) == (fault is None)


@pytest.mark.parametrize("fault", [None, "half the noise", "counted twice"])
def test_tails_heaps_orders_and_codes_tell_neighbours_apart_no_better_than_rho_allows(
    stays, synth, curators, monkeypatch, fault
):
    """An attacker's best test between two Gaussian answers depends only on their distance, in units of the noise.

    One run is recorded, and its answers are replayed for the table with one more person, so both are asked the same.
    """
    (table, policy), noise, measure, exact = stays, samplers.discrete_gaussian, Curator.measure, []
    if fault == "counted twice":
        monkeypatch.setattr(columns, "histogram", lambda *given: 2 * counting.histogram(*given))

    def drawn(stream, sigma, count):
        drawn.last = noise(stream, sigma / 2 if fault == "half the noise" else sigma, count)
        return drawn.last

    def recorded(self, *given):
        noisy = measure(self, *given)
        exact.append(noisy - drawn.last)
        if self is not curators[0]:
            self.steps[-1] = curators[0].steps[len(self.steps) - 1]
        return self.steps[-1].noisy

    def replayed(self, *_):
        self.steps.append(step := curators[0].steps[len(self.steps)])
        self._left -= cost(step.scale)
        return self._tables.index(step.columns)

    monkeypatch.setattr(samplers, "discrete_gaussian", drawn)
    monkeypatch.setattr(Curator, "measure", recorded)
    manifest = synth(table, policy, epsilon=0.3, rows=1).attrs["manifest"]
    monkeypatch.setattr(Curator, "select", replayed)
    synth(pd.concat([table, table[:1].assign(cost=9e6)]), policy, epsilon=0.3, rows=1)

    steps = [step for step in curators[0].steps if step.kind == "measure"]
    times = Counter(step.columns for step in steps)
    assert manifest["order"][0]["follows"] and times[0, 1] >= 4  # two tests of the order, two looks at the difference
    assert times[2,] >= 3 and times[3,] >= 3 and times[4,] == 2  # the tail, the heaps and a list are counted again
    without, beside = exact[: len(steps)], exact[len(steps) :]
    errors = [(step.noisy - counts) / float(step.scale) for step, counts in zip(steps, without, strict=True)]
    distances = [np.linalg.norm(one - other) for one, other in zip(without, beside, strict=True)]
    is_noisy_enough = all(stats.chi2.cdf(error @ error, len(error)) > 1e-7 for error in errors)
    assert (set(distances) == {1} and is_noisy_enough) == (fault is None)
    assert sum(cost(step.scale) for step in curators[0].steps) <= rho_for(0.3, 1e-9)


def test_given_the_same_answers_any_table_gives_the_same_result(town, synth, curators, monkeypatch):
    """So neither the rows nor their number reach the model, the manifest, or the size and order of the last job."""
    jobs, stage = [], LocalExecutor.stage

    def watched(self, job, sources):
        jobs.append((job.buckets, [(source.size, source.estimated_rows) for source in sources]))
        return stage(self, job, sources)

    def result(rows, seed):
        table = town.people(rows, seed).assign(id=np.arange(rows) // (1 + seed))
        made = synth(table, town.policy(id={"role": "id"}), epsilon=1)
        return made.to_csv(), made.attrs["manifest"] | {"created": ""}, jobs[-1]

    monkeypatch.setattr(LocalExecutor, "stage", watched)
    first = result(70_000, 0)

    def replayed(self, *_):
        self.steps.append(step := curators[0].steps[len(self.steps)])
        self._left -= cost(step.scale)
        return self._tables.index(step.columns) if step.kind == "select" else step.noisy

    monkeypatch.setattr(Curator, "measure", replayed)
    monkeypatch.setattr(Curator, "select", replayed)
    assert result(7, 1) == first


def test_a_person_with_a_million_rows_adds_one_to_each_table(synth, monkeypatch):
    held, hold = [], Curator.hold

    def watched(self, tables, cells, counts):
        held.extend(np.add.reduceat(counts[: sum(cells)], np.cumsum([0, *cells[:-1]])))
        hold(self, tables, cells, counts)

    monkeypatch.setattr(Curator, "hold", watched)
    ids = np.append(np.zeros(10**6, int), np.arange(1, 3000))
    a, b = np.random.default_rng(0).integers(4, size=(2, len(ids)))
    listed = {"id": {"role": "id"}} | dict.fromkeys("ab", {"role": "quasi", "range": [0, 3]})
    for release in ({}, {"rows": "random"}, {"rows": "last", "rows_per_person": 1}):
        synth(pa.table({"id": ids, "a": a, "b": b}), {"version": 1, "release": release, "columns": listed}, epsilon=1)
    assert len(held) >= 9 and set(held) == {3000}


def test_under_one_key_and_id_a_change_redraws_the_noise_of_counts_that_it_leaves_alone(town, synth, curators):
    table = town.people(2000, 0)
    swapped = table.assign(sex=table["sex"].to_numpy()[::-1])  # every single column has the same counts
    results = [synth(rows, town.policy(), epsilon=1) for rows in (table, table[::-1], swapped)]
    pd.testing.assert_frame_equal(results[0], results[1])
    assert not np.array_equal(curators[0].steps[0].noisy, curators[2].steps[0].noisy)


def test_no_two_steps_share_draws():
    curator = Curator(Keys.make(), Fraction(1))
    curator.hold([(0,), (1,)], [50, 50], np.zeros(100, np.int64))
    assert len({curator.measure(table, Fraction(100)).tobytes() for table in (0, 0, 1)}) == 3


def test_the_ledger_is_charged_and_can_refuse(town, synth, tmp_path):
    policy = town.policy() | {"budget": {"epsilon": 1.5, "delta": 1e-6, "ledger": str(tmp_path / "a.ledger")}}
    synth(town.people(100, 0), policy, epsilon=1)
    for asked in ({"epsilon": 1}, {"epsilon": 0.1, "delta": 1e-6}):
        with pytest.raises(anonlib.BudgetError):
            synth(town.people(100, 0), policy, **asked)
    [charge] = ledger.read(tmp_path / "a.ledger")
    assert (charge.what, float(charge.epsilon), float(charge.delta)) == ("synth", 1, 1e-9)
