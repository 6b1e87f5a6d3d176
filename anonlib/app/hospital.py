"""The invented hospital: admissions, saved as a hospital's spreadsheet would export them."""

from typing import TextIO

import numpy as np
import pandas as pd

PATIENTS = 20_000
CITIES = ["Bangalore", "Mysuru", "Belgaum", "Ballari", "Davanagere", "Udupi"]
DISEASES = ["Asthma", "Flu", "Migraine", "Diabetes", "Heart Problem"]  # from young to old


def admissions(random: np.random.Generator, count: int = PATIENTS) -> pd.DataFrame:
    ages = random.triangular(0, 55, 98, count).astype(int)
    numbers = pd.Series(random.permutation(900_000)[:count] + 100_000).astype(str)
    patients = pd.DataFrame(
        {
            "Patient Id": "P" + numbers,
            "Name": "Patient " + numbers,
            "Phone": "555-" + numbers,
            "Age": ages,
            "Gender": random.choice(["Female", "Male"], count),
            "City": random.choice(CITIES, count, p=[0.4, 0.2, 0.15, 0.1, 0.1, 0.05]),
            "Disease": np.take(DISEASES, (ages / 20 + random.normal(0, 1.2, count)).astype(int), mode="clip"),
        }
    )
    stays = pd.concat([patients, patients.sample(frac=0.2, random_state=random)])  # some came back
    days = pd.to_timedelta(random.integers(0, 365, len(stays)), unit="D")
    return stays.assign(Admitted=(pd.Timestamp("2025-01-01") + days).strftime("%d/%m/%Y"))


def export(file: TextIO, count: int = PATIENTS) -> None:
    """Write the table under a title line. It is the same every time."""
    file.write("Admissions 2025 (invented data)\n\n")
    admissions(np.random.default_rng(0), count).to_csv(file, sep=";", index=False, lineterminator="\n")
