"""Combinations that nobody has, and those that are only rare."""

import numpy as np
import pandas as pd


def test_a_family_of_codes_that_only_women_have_goes_to_women(stays, synth):
    made = synth(*stays, epsilon=1)
    is_man, is_of_women = made["sex"] == "M", made["code"].str.startswith("B3")
    assert is_man[is_of_women].mean() < 0.05 and 0.47 < is_man[~is_of_women].mean() < 0.53


def test_a_label_follows_its_code(synth):
    random, shares = np.random.default_rng(0), 1 / np.arange(1, 41)
    labels = {f"K{code}": f"ailment {one}" for code, one in enumerate(random.permutation(40))}
    table = pd.DataFrame({"code": random.choice([*labels], 50_000, p=shares / shares.sum())})
    table = table.assign(label=table["code"].map(labels), sex=random.choice(["F", "M"], len(table)))
    columns = {name: {"role": "quasi", "values": sorted(set(cells))} for name, cells in table.items()}
    made = synth(table, {"version": 1, "columns": columns}, epsilon=1)
    assert (made["code"].map(labels) != made["label"]).mean() < 0.01


def test_an_outcome_that_is_rare_in_a_group_does_not_become_impossible(synth):
    """Two groups have the outcome in about ten people, which the noise cannot tell from none."""
    random = np.random.default_rng(0)
    group = random.integers(20, size=40_000)
    table = pd.DataFrame({"group": group, "ill": random.random(len(group)) < np.where(group < 2, 0.005, 0.5)})
    columns = {name: {"role": "quasi", "values": sorted(map(str, set(cells)))} for name, cells in table.items()}
    made = synth(table.astype(str), {"version": 1, "columns": columns}, epsilon=0.5, outcome="ill", rows=400_000)
    assert (made["ill"] == "True").groupby(made["group"]).any().all()
