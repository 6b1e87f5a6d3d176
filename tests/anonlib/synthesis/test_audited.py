"""`audit` and `harden` with synthetic rows."""

import pytest

import anonlib
from anonlib.privacy import ledger


def test_the_audit_passes_invented_rows_but_not_real_ones_under_their_manifest(town, synth):
    real, options = town.people(3000, 0), {"control": town.people(3000, 1), "max_risk": 0.2, "targets": 500}
    made = synth(real, town.policy(1), epsilon=1, rows=3000)
    report = anonlib.audit(real, made, town.policy(1), **options)
    assert report.passed and report["epsilon"] == 1 and not report["notes"]
    assert report["utility"]["information_loss"] == pytest.approx(report["utility"]["distance"]["two_way"])
    assert {column["done"] for column in report["columns"]} == {"invented"} and "delta 1e-9" in report.html()
    copied = real.copy()
    copied.attrs = made.attrs
    assert anonlib.audit(real, copied, town.policy(1), **options)["verdict"]["status"] == "fail"


@pytest.mark.parametrize("delta", [1e-6, 0])
def test_harden_tries_them_beside_noise_if_the_budget_has_a_delta(town, tmp_path, delta):
    policy = town.policy(1) | {"budget": {"epsilon": 9, "delta": delta, "ledger": str(tmp_path / "ledger")}}
    policy["synth"] = {"never": [{"age": "..30", "job": "judge"}]}
    result = anonlib.harden(town.people(2000, 0), policy, control=town.people(2000, 1), max_risk=0.5, targets=300)
    assert {one["synth"] for one in result.report["search"]["candidates"]} == {False, bool(delta)}
    [charge] = ledger.read(tmp_path / "ledger")
    assert (result.manifest["kind"], float(charge.delta)) == (("synth", 1e-9) if delta else ("release", 0))
    assert charge.epsilon == result.manifest["epsilon"] == 5
    if delta:
        assert result.release.query("age <= 30 and job == 'judge'").empty
        assert "synthetic rows, ε = 5" in result.report.summary()
    else:
        with pytest.raises(anonlib.BudgetError):
            anonlib.harden(town.people(100, 0), policy, only="synth")


def test_rows_from_the_true_values_are_never_fused_with_them(town):
    with pytest.raises(anonlib.PolicyError, match="would void ε"):
        anonlib.harden(town.people(100, 0), town.policy(), only="synth", fuse=0.5)
