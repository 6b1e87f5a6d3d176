import warnings

import numpy as np
import pandas as pd
import pytest

import anonlib

DRAFTED = {
    "Id": {"role": "id"},
    "Age": {"role": "quasi", "range": [20, 60], "step": 10},
    "Seen": {"role": "quasi", "range": ["2020-01-01", "2020-12-31"]},
    "Disease": {"role": "sensitive", "values": ["Asthma", "Flu", "Huntington"], "other": "Other"},
    "Cost": {"role": "sensitive", "range": [0, 500], "step": 0.01},
}


@pytest.fixture
def patients():
    def make(count=6000, seed=0):
        random = np.random.default_rng(seed)
        table = {
            "Id": np.arange(count),
            "Age": random.integers(18, 90, count),
            "Seen": (np.datetime64("2021-01-01") + random.integers(0, 1095, count)).astype(str),
            "Disease": random.choice(["Asthma", "Flu", "Gout"], count).astype(object),
            "Cost": np.where(random.random(count) < 0.5, 0, random.lognormal(5.5, 1.5, count)).round(2),
        }
        return pd.DataFrame(table)

    return make


@pytest.fixture
def draft():
    """A policy in which every domain is marked. Its domains are wrong for `patients`, which must not matter."""

    def make(epsilon=1, sections=None, **changes):
        mark = {"REPLACE": True, "epsilon": epsilon, "mechanism": "optimal"}
        columns = {name: keys for name, keys in (DRAFTED | changes).items() if keys}
        marked = {name: keys if keys["role"] == "id" else mark | keys for name, keys in columns.items()}
        return {"version": 1, "columns": marked, **(sections or {})}

    return make


@pytest.fixture
def run(tmp_path):
    """An operation under a fixed key. Returns its table and its manifest."""
    (tmp_path / "key").write_text("5a" * 32)

    def call(operation, table, policy, release_id="one", **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            keys = {"key_file": tmp_path / "key", "release_id": release_id}
            result = getattr(anonlib, operation)(table, policy, **keys, **options)
        return result, anonlib.manifest_of(result)

    return call
