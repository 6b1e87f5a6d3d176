import numpy as np
import pandas as pd
import pytest


class Clinic:
    """Patients and their visits, with known relations. The visits are not in the order of their dates."""

    @staticmethod
    def tables(people=3000, seed=0):
        random = np.random.default_rng(seed)
        is_old = random.random(people) < 0.4
        sizes = np.where(random.random(people) < 0.2, 0, random.integers(1, np.where(is_old, 8, 3)))
        owners = np.repeat(np.arange(people), sizes)
        is_first = np.append(True, owners[1:] != owners[:-1])
        # A ward is drawn anew at a fifth of the later visits, and old people are mostly in the first.
        drawn = np.where(is_old[owners] & (random.random(len(owners)) < 0.7), 0, random.integers(4, size=len(owners)))
        wards = pd.Series(drawn).where(is_first | (random.random(len(owners)) < 0.2)).ffill().astype(int)
        gaps = np.where(is_first, random.integers(600, size=len(owners)), random.integers(1, 30, size=len(owners)))
        admitted = np.datetime64("2020-01-01") + pd.Series(gaps).groupby(owners).cumsum().to_numpy()
        visits = {
            "patient": owners + 1000,
            "admitted": admitted.astype(str),
            "discharged": (admitted + random.integers(5, size=len(owners))).astype(str),
            "ward": np.array(list("ABCD"))[wards],
            "insurer": random.choice(["state", "private"], people)[owners],
        }
        patients = {"id": np.arange(people) + 1000, "age": np.where(is_old, "old", "young")}
        return {"patients": pd.DataFrame(patients), "visits": pd.DataFrame(visits).sample(frac=1, random_state=seed)}

    @staticmethod
    def policies():
        day = {"role": "quasi", "range": ["2020-01-01", "2022-12-31"]}
        patients = {"id": {"role": "id"}, "age": {"role": "quasi", "values": ["young", "old"]}}
        visits = {
            "patient": {"role": "id"},
            "admitted": day,
            "discharged": day,
            "ward": {"role": "sensitive", "values": list("ABCD")},
            "insurer": {"role": "quasi", "values": ["state", "private"]},
        }
        return {
            "patients": {"version": 1, "columns": patients},
            "visits": {"version": 1, "release": {"rows_per_person": 10_000}, "columns": visits},
        }


@pytest.fixture(scope="session")
def clinic():
    return Clinic
