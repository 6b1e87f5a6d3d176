"""With a survey weight, synthetic rows stand for the population, and a person still counts as one at most."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.synthesis.accounting import rho_for
from anonlib.synthesis.counting import FULL_MASS
from anonlib.synthesis.curator import Curator

COLUMNS = {
    "stratum": {"role": "quasi", "values": ["town", "country"]},
    "ill": {"role": "sensitive", "values": ["no", "yes"]},
    "w": {"role": "survey_weight", "range": [0, 100_000]},
}
POLICY = {"version": 1, "columns": COLUMNS}


@pytest.fixture
def survey():
    """A tenth of those asked live in town. They stand for 69% of the population, and half of them are ill."""
    in_town = np.arange(20_000) % 10 == 0
    ill = in_town & (np.arange(20_000) % 20 == 0)
    stratum, weight = np.where(in_town, "town", "country"), np.where(in_town, 2000, 100)
    return pd.DataFrame({"stratum": stratum, "ill": np.where(ill, "yes", "no"), "w": weight})


@pytest.mark.parametrize(("epsilon", "error"), [(1, 0.04), (1000, 0.001)])
def test_rows_stand_for_the_population_under_a_range_that_is_far_too_wide(survey, synth, epsilon, error):
    made = synth(survey, POLICY, epsilon=epsilon)
    assert list(made) == ["stratum", "ill"] and len(made) == pytest.approx(len(survey), rel=error)
    assert (made["stratum"] == "town").mean() == pytest.approx(20 / 29, abs=error)
    assert (made["ill"] == "yes").mean() == pytest.approx(10 / 29, abs=error)
    manifest = anonlib.manifest_of(made)
    assert manifest["survey_weight"] == "w" and 1700 < manifest["weight_cap"] < 3000
    spent = sum(1 / (2 * Fraction(step["scale"]) ** 2) for step in manifest["steps"])
    assert 0.999 < spent / rho_for(epsilon, 1e-9) <= 1


def test_no_weight_counts_for_more_than_one_person_or_less_than_none(survey, synth, monkeypatch):
    held, hold = [], Curator.hold

    def watched(self, tables, cells, counts):
        held.extend(np.add.reduceat(counts[: sum(cells)], np.cumsum([0, *cells[:-1]])))
        hold(self, tables, cells, counts)

    monkeypatch.setattr(Curator, "hold", watched)
    totals = []
    for weight in (0, 1e30, -1e30, np.nan):
        table = survey.assign(w=np.append(weight, survey["w"][1:]))
        synth(table, POLICY, epsilon=1)
        totals.append(np.array(held))
        held.clear()
    assert [(one - totals[0]).tolist() for one in totals[1:]] == [[0, *[FULL_MASS] * 3], [0] * 4, [0] * 4]


def test_noise_and_selection_grow_with_the_unit(monkeypatch):
    seen = []
    monkeypatch.setattr(samplers, "exponential_choice", lambda _, scores, scale, __: seen.append((scores, scale)) or 0)
    curator = Curator(Keys.make(), Fraction(1), FULL_MASS)
    curator.hold([(0,)], [10_000], np.full(10_000, 3 * FULL_MASS))
    noisy = curator.measure(0, Fraction(10))
    assert noisy.mean() == pytest.approx(3, abs=0.6) and noisy.std() == pytest.approx(10, abs=0.45)  # six errors each
    curator.select(np.full(10_000, 2.5), np.ones(1), Fraction(4), lambda _: True)
    assert seen == [([4999 * FULL_MASS], 4 * FULL_MASS)]


def test_a_person_has_one_weight_whatever_their_rows(survey, synth):
    fragments = pd.concat([survey, survey.assign(w=np.nan)]).assign(id=np.tile(survey.index, 2))
    made = synth(fragments, {"version": 1, "columns": COLUMNS | {"id": {"role": "id"}}}, epsilon=1000)
    assert len(made) == pytest.approx(len(survey), abs=20)
    assert (made["stratum"] == "town").mean() == pytest.approx(20 / 29, abs=0.001)


def test_settings_that_name_the_weight_are_refused(survey, synth):
    with pytest.raises(anonlib.PolicyError, match="no survey weight"):
        synth(survey, POLICY, epsilon=1, outcome="w")
    with pytest.raises(anonlib.PolicyError, match="no survey weight"):
        synth(survey, POLICY | {"synth": {"never": [{"w": "0..5", "ill": "yes"}]}}, epsilon=1)


def test_a_drafted_range_of_weights_is_chosen_privately(survey, synth):
    columns = COLUMNS | {"w": COLUMNS["w"] | {"range": [0, 7], "REPLACE": True}}
    made = synth(survey, {"version": 1, "columns": columns}, epsilon=10)
    assert anonlib.manifest_of(made)["domains"]["chosen"] == ["w"]
    assert (made["stratum"] == "town").mean() == pytest.approx(20 / 29, abs=0.02)
