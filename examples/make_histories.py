"""Write two linked tables of invented data to the current folder: patients.csv, and their visits in visits.csv."""

import argparse

import numpy as np
import pandas as pd

PATIENTS, VISITS_EACH = 20_000, 3
DISEASES = ["Asthma", "Flu", "Migraine", "Diabetes", "Heart Problem"]  # from young to old


def tables(random: np.random.Generator, count: int, visits_each: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Older patients come more often. Most visits are for the same disease as the one before."""
    ids, ages = random.permutation(9 * count)[:count] + 100_000, random.triangular(0, 55, 98, count).astype(int)
    patients = pd.DataFrame({"Patient Id": ids, "Age": ages, "Gender": random.choice(["Female", "Male"], count)})
    owners = np.repeat(np.arange(count), random.poisson(visits_each * ages / ages.mean()))
    rows, is_first = len(owners), np.append(True, owners[1:] != owners[:-1])
    fresh = pd.Series((ages[owners] / 20 + random.normal(0, 1.2, rows)).clip(0, 4).astype(int))
    diseases = fresh.where(is_first | (random.random(rows) < 0.3)).ffill().astype(int)
    gaps = pd.Series(np.where(is_first, random.integers(0, 730, rows), random.geometric(1 / 40, rows)))
    admitted = np.datetime64("2022-01-01") + gaps.groupby(owners).cumsum().to_numpy()
    visits = {
        "Patient Id": ids[owners],
        "Admitted": admitted,
        "Discharged": admitted + random.poisson(1 + diseases),
        "Disease": pd.Categorical.from_codes(diseases, DISEASES),
    }
    return patients, pd.DataFrame(visits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", nargs="?", type=int, default=PATIENTS, help="how many (default: %(default)s)")
    parser.add_argument("visits", nargs="?", type=float, default=VISITS_EACH, help="of each (default: %(default)s)")
    given = parser.parse_args()
    made = tables(np.random.default_rng(0), given.patients, given.visits)
    for name, table in zip(("patients", "visits"), made, strict=True):
        table.to_csv(f"{name}.csv", index=False)
