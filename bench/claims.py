"""An invented table of insurance claims, unlike the tables that the peers are compared on.

People have several rows, far apart; ids are long; there are dates, a wide range of money, long lists of codes, gaps,
and quoted free text.
"""

import binascii
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

ROWS_A_PERSON = 3
POSTCODES = [f"{area}{district}{street:02}" for area in range(10, 18) for district in range(6) for street in range(25)]
DIAGNOSES = [f"{chapter}{number:02}" for chapter in "ACEFGIJKMN" for number in range(30)]
SEXES, PLANS = ["F", "M"], ["Basic", "Silver", "Gold", "Platinum", "Staff"]
NOTES = ["", "Follow-up in 2 weeks", 'Said "no pain", sent home', "Referred by Dr Müller, cardiology", "Repeat"]
FIRST_BIRTH, LAST_BIRTH = np.datetime64("1925-01-01"), np.datetime64("2024-12-31")

DOMAINS: dict[str, dict[str, Any]] = {
    "Born": {"role": "quasi", "range": [str(FIRST_BIRTH), str(LAST_BIRTH)]},
    "Sex": {"role": "quasi", "values": SEXES},
    "Postcode": {"role": "quasi", "hierarchy": [[code, f"{code[:3]}**", f"{code[:2]}***"] for code in POSTCODES]},
    "Plan": {"role": "quasi", "values": PLANS},
    "Nights": {"role": "quasi", "range": [0, 60]},
    "Diagnosis": {"role": "sensitive", "values": DIAGNOSES},
    "Amount": {"role": "other", "range": [0, 50_000]},
}


def write_policy(path: Path) -> Path:
    columns = {name: domain | {"epsilon": 2, "mechanism": "optimal"} for name, domain in DOMAINS.items()}
    path.write_text(json.dumps({"version": 1, "columns": {"Member": {"role": "id"}, **columns}}))
    return path


def write_table(path: Path, rows: int) -> Path:
    rng, people = np.random.default_rng(rows), max(1, rows // ROWS_A_PERSON)

    def skewed(values: list[str], count: int) -> np.ndarray:
        chances = 1 / (rng.permutation(len(values)) + 3)
        return rng.choice(len(values), count, p=chances / chances.sum())

    person = (people * rng.random(rows) ** 1.3).astype(int)
    days_old = rng.triangular(0, 20_000, (LAST_BIRTH - FIRST_BIRTH).astype(int), people).astype(int)
    nights = rng.geometric(0.3, rows) - 1
    diagnosis = (skewed(DIAGNOSES, rows) + days_old[person] // 7000 * 30) % len(DIAGNOSES)
    table = {
        "Claim": rng.permutation(rows),
        "Member": pa.array(np.frombuffer(binascii.hexlify(rng.bytes(12 * people)), "S24"), pa.string()).take(person),
        "Born": (LAST_BIRTH - days_old)[person],
        "Sex": pa.array(SEXES).take(rng.integers(2, size=people)[person]),
        "Postcode": pa.array(POSTCODES).take(skewed(POSTCODES, people)[person]),
        "Plan": pa.array(PLANS).take(skewed(PLANS, people)[person]),
        "Nights": pa.array(nights, mask=rng.random(rows) < 0.02),
        "Diagnosis": pa.array(DIAGNOSES).take(diagnosis),
        "Amount": np.round((nights + 1) * rng.lognormal(5.5, 0.9, rows), 2),
        "Note": pa.array(NOTES).take(skewed(NOTES, rows)),
    }
    pyarrow.csv.write_csv(pa.table(table), path)
    return path
