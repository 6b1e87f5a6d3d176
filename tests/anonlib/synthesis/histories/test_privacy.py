"""A person with all their rows counts as one, and the noise of all tables adds up to one ε and one charge."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.privacy import ledger, samplers
from anonlib.synthesis.accounting import rho_for
from anonlib.synthesis.counting import FULL_MASS
from anonlib.synthesis.curator import Curator
from anonlib.synthesis.histories import records, rows
from anonlib.synthesis.histories.shapes import Course, Shape

pytestmark = pytest.mark.filterwarnings("ignore:.*The table is too small")


@pytest.mark.parametrize("is_marked", [False, True])
def test_every_draw_is_in_the_manifest_and_their_rho_adds_up(clinic, synth, monkeypatch, is_marked):
    drawn, noise, choice = [], samplers.discrete_gaussian, samplers.exponential_choice
    monkeypatch.setattr(samplers, "discrete_gaussian", lambda *a: drawn.append(a[1]) or noise(*a))
    monkeypatch.setattr(samplers, "exponential_choice", lambda *a: drawn.append(a[2]) or choice(*a))
    policies = clinic.policies()
    for table, column in (("patients", "age"), ("visits", "ward")):
        policies[table]["columns"][column]["REPLACE"] = is_marked
    manifest = anonlib.manifest_of(synth(clinic.tables(5000), policies, epsilon=2, outcome="age")["visits"])
    stated = [Fraction(step["scale"]) for step in manifest["steps"]]
    if not is_marked:
        assert sorted(stated) == sorted(scale / FULL_MASS if scale > 10**5 else scale for scale in drawn)
    domains = [table["domains"] for table in manifest["tables"].values() if "domains" in table]
    assert len(domains) == 2 * is_marked and sum(one["delta"] for one in domains) == pytest.approx(5e-10 * is_marked)
    spent = sum(1 / (2 * scale**2) for scale in stated) + sum(one["rho"] for one in domains)
    assert 0.97 < spent / rho_for(2, 5e-10 if is_marked else 1e-9) <= 1


class _Measured(Exception):
    """The run has gone far enough."""


@pytest.mark.parametrize("is_bounded", [True, False])
def test_a_person_with_thousands_of_rows_is_not_seen_unless_their_weight_is_unbounded(
    synth, curators, monkeypatch, is_bounded
):
    """The attacker sees the noisy count of a drug that only the target takes, and says "in" if it is over 5σ.

    Without the target that happens with a chance of 3e-7, so under ε = 1 it does with them too, up to a factor of e.
    """

    def stop(*_):
        raise _Measured

    monkeypatch.setattr(rows, "_simulated_people", stop)
    if not is_bounded:
        monkeypatch.setattr(records, "masses", lambda sizes, _: np.full(sizes.sum(), float(FULL_MASS)))
    others = pd.DataFrame({"id": np.arange(500).repeat(300), "drug": np.tile(["a", "b"], 75_000)})
    target = pd.DataFrame({"id": [-1] * 3000, "drug": "rare"})
    columns = {"id": {"role": "id"}, "drug": {"role": "sensitive", "values": ["rare", "a", "b"]}}
    policy = {"version": 1, "release": {"rows_per_person": 5000}, "columns": columns}

    def says_in(table, run):
        with pytest.raises(_Measured):
            synth(table, policy, epsilon=1, release_id=run)
        [step] = curators[-3].steps  # the last three are those of the rows, their steps and their moves
        return step.noisy[0] > 5 * step.scale

    assert not any(says_in(others, run) for run in range(4))
    assert [says_in(pd.concat([others, target]), run) for run in range(4)] == [not is_bounded] * 4


def test_a_person_moves_every_table_of_counts_by_one_at_most(clinic, synth, monkeypatch):
    """The second run gets the answers of the first, so it holds the same tables. Its rows must be the same too."""
    answers, held = [], []
    hold, measure, select = Curator.hold, Curator.measure, Curator.select

    def watched(self, tables, cells, counts):
        held.extend(np.split(counts[: sum(cells)] / self._unit, np.cumsum(cells[:-1], dtype=int)))
        hold(self, tables, cells, counts)

    def recorded(method):
        return lambda self, *given: answers.append((method(self, *given), self.steps[-1])) or answers[-1][0]

    def replayed(self, *_):
        answer, step = answers.pop(0)
        self.steps.append(step)
        self._left -= 1 / (2 * step.scale**2)
        return answer

    monkeypatch.setattr(Curator, "hold", watched)
    monkeypatch.setattr(Curator, "measure", recorded(measure))
    monkeypatch.setattr(Curator, "select", recorded(select))
    real = clinic.tables(2000)
    first, without = synth(real, clinic.policies(), epsilon=5), [*held]
    held.clear()
    monkeypatch.setattr(Curator, "measure", replayed)
    monkeypatch.setattr(Curator, "select", replayed)
    target = {"patients": pd.DataFrame({"id": [1], "age": "old"}), "visits": real["visits"].assign(patient=1)}
    second = synth({name: pd.concat([real[name], target[name]]) for name in real}, clinic.policies(), epsilon=5)
    changes = [np.abs(after - before).sum() for before, after in zip(without, held, strict=True)]
    assert len(target["visits"]) > 3000 and len(changes) > 50 and min(changes) > 0.999 and max(changes) <= 1
    for name in real:
        pd.testing.assert_frame_equal(first[name], second[name])


def test_under_one_key_and_id_a_change_in_one_table_redraws_the_noise_of_all(clinic, synth, curators):
    real, noisy = clinic.tables(300), []
    changed = real | {"visits": real["visits"].assign(ward=real["visits"]["ward"].replace({"C": "D", "D": "C"}))}
    for tables in (real, real | {"patients": real["patients"][::-1]}, changed):
        synth(tables, clinic.policies(), epsilon=1)
        noisy.append([curator.steps[0].noisy.tolist() for curator in curators])
        curators.clear()
    assert noisy[0] == noisy[1] and all(one != other for one, other in zip(noisy[0], noisy[2], strict=True))


def test_the_shape_of_one_persons_history_does_not_show(clinic, synth, monkeypatch):
    shapes, measured = [], Shape.measured
    monkeypatch.setattr(Shape, "measured", lambda *given: shapes.append(measured(*given)) or shapes[-1])
    real = clinic.tables(5000)
    odd = real["visits"].assign(patient=1000)  # thousands of rows, in which the insurer changes
    synth(real | {"visits": pd.concat([real["visits"], odd])}, clinic.policies(), epsilon=2)
    assert shapes[0].most < 24 and shapes[0].courses[-1] is Course.CONSTANT


def test_each_ledger_is_charged_once_and_can_refuse(clinic, synth, tmp_path):
    budget = {"budget": {"epsilon": 1.5, "delta": 1e-6, "ledger": str(tmp_path / "a.ledger")}}
    policies = {name: policy | budget for name, policy in clinic.policies().items()}
    synth(clinic.tables(100), policies, epsilon=1)
    with pytest.raises(anonlib.BudgetError):
        synth(clinic.tables(100), policies | {"patients": clinic.policies()["patients"]}, epsilon=1)
    [charge] = ledger.read(tmp_path / "a.ledger")
    assert (charge.what, float(charge.epsilon), float(charge.delta)) == ("synth", 1, 1e-9)
