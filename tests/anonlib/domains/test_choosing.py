"""The domains that come out, and what each command says of them."""

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.domains.scales import Scale
from anonlib.errors import InputError, PolicyError
from anonlib.privacy import ledger

ALONE = dict.fromkeys(["Id", "Age", "Seen", "Disease", "Cost"])


@pytest.fixture
def domain_of(draft, run):
    """The domain that a release chooses for one column."""

    def choose(cells, entry, epsilon=1):
        sections = {"release": {"domain_epsilon": epsilon}}
        policy = draft(100, sections, **ALONE, x={"role": "quasi"} | entry)
        return run("release", pd.DataFrame({"x": cells}), policy)[1]["policy"]["columns"]["x"]

    return choose


@pytest.mark.parametrize("scale", [Scale(False, 0), Scale(True, 0)])
def test_every_value_lies_between_the_edges_of_its_key(scale):
    sizes = np.unique(np.geomspace(1, scale.limits[1], 5000).astype(np.int64))
    units = np.concatenate([-sizes[::-1], [0], sizes])
    keys = scale.keys(units.astype(float))
    assert (np.diff(keys) >= 0).all()
    assert (scale.first_units(keys) <= units).all() and (units < scale.first_units(keys + 1)).all()


@pytest.mark.parametrize(
    ("low", "high"), [(1930, 2005), (0, 10), (-40, -3), (-500, 9000), (7, 7), (10**9, 10**9 + 10**7)]
)
def test_a_range_fits_its_people_closely(domain_of, low, high):
    first, last = domain_of(np.random.default_rng(0).integers(low, high + 1, 20_000), {"range": [0, 1]})["range"]
    assert first <= low and high <= last and last - first <= 1.5 * (high - low) + 1


def test_a_range_of_dates_fits_closely_and_ignores_one_far_date(domain_of):
    days = (np.datetime64("2021-01-01") + np.random.default_rng(0).integers(0, 1095, 20_000)).astype(str)
    first, last = domain_of([*days, "1900-01-01", "9999-12-31"], {"range": ["2000-01-01", "2001-01-01"]})["range"]
    assert "2020-09" < first <= "2021-01-01" and "2023-12-31" <= last < "2024-04"


def test_a_huge_epsilon_reaches_every_value(patients, draft, run):
    table = patients()
    table.loc[:1, "Disease"], table.loc[2, "Cost"], table.loc[3, "Age"] = "Rare", 1_234_567.89, None
    columns = run("synth", table, draft(), epsilon=5000)[1]["policy"]["columns"]
    assert columns["Disease"]["values"] == ["Asthma", "Flu", "Gout", "Rare"]
    assert columns["Cost"]["range"][1] >= 1_234_567.89 and columns["Cost"]["step"] == 0.01
    assert columns["Age"]["blank"] and columns["Age"]["step"] == 1 and "blank" not in columns["Cost"]


def test_people_with_a_rare_value_are_not_lost_although_the_choice_misses_them(patients, draft, run):
    table = patients(9000)
    table.loc[:59, "Disease"] = [f"Rare {number % 6}" for number in range(60)]
    figures, manifest = run("aggregate", table, draft(), by="Disease", epsilon=1)
    assert manifest["domains"]["lists"]["Disease"]["other_share"] == 0
    assert figures.set_index("Disease")["count"]["Other"] == pytest.approx(60, abs=15)


def test_with_no_bounds_given_a_person_counts_in_each_of_their_groups(patients, draft, run):
    table = patients(30_000).assign(Id=lambda rows: rows["Id"] // 6)
    result, _ = run("aggregate", table, draft(sections={"release": {"rows": "random"}}), epsilon=100, by="Disease")
    np.testing.assert_allclose(result["count"], table.groupby("Disease")["Id"].nunique(), atol=2)


@pytest.mark.filterwarnings("ignore:The bounds")
def test_at_a_huge_epsilon_figures_are_those_of_the_raw_rows(patients, draft, run):
    table = patients().assign(Id=lambda rows: rows["Id"] // 6)
    policy = draft(sections={"release": {"rows": "random"}})
    result, _ = run("aggregate", table, policy, epsilon=1e6, by="Disease", sum="Cost", quantile="Cost=0.75")
    groups = table.groupby("Disease")["Cost"]
    np.testing.assert_allclose(result["sum_Cost"], groups.sum(), rtol=1e-4)
    np.testing.assert_allclose(result["quantile_Cost_0.75"], groups.quantile(0.75), rtol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_minority_far_above_the_zeros_is_in_the_sum(draft, run, seed):
    costs = np.append(np.zeros(19_700), np.random.default_rng(seed).lognormal(9, 1, 300).round(2))
    policy = draft(**ALONE, x={"role": "sensitive", "range": [0, 1], "step": 0.01})
    result, _ = run("aggregate", pd.DataFrame({"x": costs}), policy, epsilon=1, sum="x")
    assert result["sum_x"][0] == pytest.approx(costs.sum(), rel=0.5)


def test_a_sum_stops_if_only_the_zeros_can_be_seen(draft, run):
    table = pd.DataFrame({"x": [0] * 5000 + [3000] * 20, "Age": 40})
    policy = draft(Id=None, Seen=None, Disease=None, Cost=None, x={"role": "other", "range": [0, 1]})
    with pytest.raises(anonlib.NothingClear, match='"x", or any but 0'):
        run("aggregate", table, policy, epsilon=1, sum="x")
    assert run("aggregate", table, policy, epsilon=1, median="x")[0]["median_x"][0] == 0
    assert run("aggregate", table[:5000], policy, epsilon=1e4, sum="x")[0]["sum_x"][0] == pytest.approx(0, abs=1)


def test_a_coded_end_stays(domain_of):
    ages = np.random.default_rng(0).integers(30, 100, 9000)
    domain = domain_of(np.where(ages > 89, "> 89", ages), {"range": [0, 90], "top_coded": True})
    assert 20 <= domain["range"][0] <= 30 and domain["range"][1] == 90 and domain["top_coded"]


def test_rare_codes_go_under_their_prefix_and_the_rest_into_other(draft, run, summary):
    codes = ["E11.9"] * 3000 + [f"E11.{n}" for n in range(10, 90)] * 20 + [f"J{n}5" for n in range(10, 99)] * 20
    codes += [f"{chr(0x410 + n)}{n}" for n in range(30)] * 25
    entry = {"role": "sensitive", "hierarchy": [["A10", "A*"], ["B10", "B*"]], "other": "Rest"}
    result, manifest = run("release", pd.DataFrame({"x": codes}), draft(40, **ALONE, x=entry))
    assert result["x"].value_counts().to_dict() == {"E11.9": 3000, "J*": 1780, "E11*": 1600, "Rest": 750}
    assert manifest["domains"]["lists"]["x"]["other_share"] == pytest.approx(750 / len(codes), abs=0.02)
    assert "% were cut to a prefix and about 1" in summary() and '% were put in "Rest"' in summary()


def test_a_column_of_which_nothing_is_clear_is_left_out_with_a_notice(patients, draft):
    table, policy = patients().assign(Disease=lambda rows: rows["Id"] // 3), draft()
    with pytest.warns(UserWarning, match="too few people share any of their values, or any but 0: Disease"):
        result = anonlib.release(table, policy)
    manifest = anonlib.manifest_of(result)
    assert list(result) == ["Age", "Seen", "Cost"] and "Disease" not in manifest["policy"]["columns"]
    assert manifest["epsilon"] == 3 and manifest["domains"]["left_out"] == ["Disease"]
    for operation, named in ((anonlib.aggregate, {"by": "Disease"}), (anonlib.synth, {"outcome": "Disease"})):
        with pytest.raises(InputError, match='any value of "Disease"'):
            operation(table, policy, epsilon=1, **named)


@pytest.mark.parametrize("rows", [0, 20])
def test_a_table_of_which_nothing_is_clear_stops_the_run(patients, draft, rows):
    with pytest.raises(InputError, match="too few people.*delete their REPLACE lines"):
        anonlib.synth(patients(rows), draft(), epsilon=1)


def test_a_release_states_and_charges_the_two_costs(patients, draft, run, tmp_path):
    budget = {"epsilon": 10, "ledger": str(tmp_path / "spent.ledger")}
    with pytest.raises(ledger.BudgetError, match=r"Set delta under \[budget\]"):
        run("release", patients(), draft(sections={"budget": budget}))
    guarantee = run("release", patients(), draft(sections={"budget": budget | {"delta": 1e-6}}))[1]["guarantee"]
    assert "locally differentially private with epsilon 4 in total" in guarantee
    assert "ranges and values is differentially private with epsilon 1 and delta 1e-9" in guarantee
    assert list(map(float, ledger.spent(ledger.read(tmp_path / "spent.ledger")))) == [5, 1e-9]


@pytest.mark.parametrize("operation", ["release", "synth", "aggregate"])
def test_a_domain_that_is_declared_public_costs_nothing_and_rests_on_that_word(operation, patients, draft, run):
    policy = draft()
    for entry in list(policy["columns"].values())[1:]:
        entry["declared_public"] = entry.pop("REPLACE")
    options = {"release": {}, "synth": {"epsilon": 1}, "aggregate": {"epsilon": 1, "by": "Disease"}}[operation]
    manifest = run(operation, patients(), policy, **options)[1]
    assert "domains" not in manifest and "Huntington" in manifest["policy"]["columns"]["Disease"]["values"]
    assert "rests on the word of the policy's author" in manifest["guarantee"]


def test_a_rate_of_a_named_value_needs_no_choice(patients, draft, run):
    table = patients(50)
    result, manifest = run("aggregate", table, draft(), epsilon=1e9, rate=["Disease=flu", "Age=30"])
    assert result["rate_Disease"].item() == pytest.approx((table["Disease"] == "Flu").mean())
    assert result["rate_Age"].item() == pytest.approx((table["Age"] == 30).mean())
    assert "domains" not in manifest and manifest["policy"]["columns"]["Disease"]["values"] == ["flu"]
    with pytest.raises(PolicyError, match="depends on the list"):
        run("aggregate", table, draft(), epsilon=1, rate="Disease=Other")


def test_rules_hold_under_the_chosen_domains(patients, draft, run):
    never = [{"Age": "20..50", "Disease": ["Flu", "Huntington"]}, {"Disease": "Huntington"}]
    made, manifest = run("synth", patients(), draft(sections={"synth": {"never": never}}), epsilon=1)
    assert not (made["Age"].between(20, 50) & (made["Disease"] == "Flu")).any()
    assert manifest["policy"]["synth"]["never"] == [{"Age": ["20..50"], "Disease": ["Flu"]}]


def test_labels_that_were_read_from_the_data_are_refused(patients, draft, run):
    policy = draft()
    hierarchy = [["Flu", "Lungs"], ["Asthma", "Lungs"], ["Gout", "Joints"]]
    policy["columns"]["Disease"] = {"role": "sensitive", "treat": "generalise", "hierarchy": hierarchy, "REPLACE": True}
    with pytest.raises(PolicyError, match="delete the mark"):
        run("release", patients(), policy)


def test_estimate_takes_the_domains_from_the_manifest(patients, draft, run):
    table, policy = patients(), draft(6)
    released = run("release", table, policy)[0]
    for given in (None, policy):
        counts = anonlib.estimate(released, given, by="Disease").set_index("Disease")["count"]
        np.testing.assert_allclose(counts, table["Disease"].value_counts()[counts.index], atol=40)
    released.attrs.clear()
    with pytest.raises(PolicyError, match="only its manifest"):
        anonlib.estimate(released, policy, by="Disease")
