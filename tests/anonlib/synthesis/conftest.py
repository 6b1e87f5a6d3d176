import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.synthesis.curator import Curator


@pytest.fixture
def synth(tmp_path):
    """`anonlib.synth` under a fixed key, so that a test gives the same verdict every time."""
    (key := tmp_path / "key").write_text("5eed" * 16)
    return lambda *given, **options: anonlib.synth(*given, **{"key_file": key, "release_id": "one"} | options)


@pytest.fixture
def curators(monkeypatch):
    """The curator of each run so far."""
    made, start = [], Curator.__init__
    monkeypatch.setattr(Curator, "__init__", lambda self, *given: made.append(self) or start(self, *given))
    return made


@pytest.fixture(scope="session")
def stays():
    """Hospital stays that need every kind of measurement, and their policy: two dates, a tail, heaps and codes."""
    random, rows = np.random.default_rng(0), 30_000
    codes = [f"{letter}{family}{digit}" for letter in "AB" for family in range(8) for digit in range(5)]
    code = random.choice(codes, rows)
    admitted = np.datetime64("2021-01-01") + random.integers(1000, size=rows)
    table = {
        "admitted": admitted,
        "discharged": admitted + random.geometric(0.2, rows),
        "cost": np.where(random.random(rows) < 0.6, 0, random.lognormal(5.5, 1.5, rows)).round(2),
        "tariff": random.choice([15_000, 25_000, 40_000, 90_000], rows),
        "sex": np.where(np.char.startswith(code, "B3"), "F", random.choice(["F", "M"], rows)),
        "code": code,
    }
    days = {"role": "quasi", "range": ["2020-01-01", "2024-12-31"]}
    columns = {
        "admitted": days,
        "discharged": days,
        "cost": {"role": "sensitive", "range": [0, 10**7], "step": 0.01},
        "tariff": {"role": "other", "range": [0, 200_000]},
        "sex": {"role": "quasi", "values": ["F", "M"]},
        "code": {"role": "sensitive", "hierarchy": [[one, f"{one[:2]}*", f"{one[0]}*"] for one in codes]},
    }
    return pd.DataFrame(table), {"version": 1, "columns": columns}
