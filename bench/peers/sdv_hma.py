"""SDV's HMA, which has no privacy: sdv_hma.py PEOPLE EVENTS OUT_FOLDER

Numbers of more than two values are given as numerical, which suits its Gaussian copulas. The rest is its defaults.
"""

import sys
from pathlib import Path

import pandas as pd
from sdv.metadata import Metadata
from sdv.multi_table import HMASynthesizer


def kind(cells: pd.Series) -> str:
    if cells.name == "id":
        return "id"
    return "numerical" if pd.api.types.is_numeric_dtype(cells) and cells.nunique() > 2 else "categorical"


def main(people: str, events: str, output: str) -> None:
    real = {"people": pd.read_csv(people), "events": pd.read_csv(events)}
    tables = {name: {"columns": {one: {"sdtype": kind(table[one])} for one in table}} for name, table in real.items()}
    link = {
        "parent_table_name": "people",
        "parent_primary_key": "id",
        "child_table_name": "events",
        "child_foreign_key": "id",
    }
    described = {"tables": tables | {"people": {**tables["people"], "primary_key": "id"}}, "relationships": [link]}
    synthesizer = HMASynthesizer(Metadata.load_from_dict(described), verbose=False)
    synthesizer.fit(real)
    made = synthesizer.sample(len(real["people"]), "people")
    for name, table in made.items():
        for column in table.columns.drop("id"):  # a number goes to the nearest real value, as the scores are by value
            if kind(real[name][column]) == "numerical":
                values = pd.Index(sorted(real[name][column].unique()))
                table[column] = values[values.get_indexer(table[column], method="nearest")]
    order = made["events"].columns.drop("id")[0]  # HMA has no order of rows, so they are sorted by their time
    made["events"] = made["events"].sort_values(["id", order], kind="stable")
    for name, table in made.items():
        table.to_csv(Path(output) / f"{name}.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
