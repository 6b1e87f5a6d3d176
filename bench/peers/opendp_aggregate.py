"""OpenDP's Polars path: count and sum of Age by City and Disease, and their ratio as the mean.

usage: POLICY TABLE EPSILON RUNS [id]. Prints one JSON list of [city, disease, count, sum, mean] a run. With `id` it
bounds each Patient Id to one row; without, it takes each row for a person.
"""

import itertools
import json
import sys
import tomllib
from pathlib import Path

import opendp.prelude as dp
import polars as pl

KEYS = ["City", "Disease"]


def aggregate(columns: dict, table: str, epsilon: float, by_id: bool) -> list[list]:
    context = dp.Context.compositor(
        data=pl.scan_csv(table),
        privacy_unit=dp.unit_of(contributions=1, identifier="Patient Id" if by_id else None),
        privacy_loss=dp.loss_of(epsilon=epsilon),
        split_evenly_over=1,
        margins=[dp.polars.Margin(by=KEYS, max_length=100_000_000)],
    )
    groups = pl.LazyFrame(list(itertools.product(*(columns[key]["values"] for key in KEYS))), KEYS, orient="row")
    query = context.query()
    if by_id:
        query = query.truncate_per_group(1)
    age = pl.col("Age").fill_null(0).dp.sum(tuple(columns["Age"]["range"]))  # type: ignore[attr-defined]
    result = query.group_by(KEYS).agg(dp.len(), age).with_keys(groups).release().collect()
    rows = result.select(*KEYS, "len", "Age").rows()
    return [[city, disease, count, total, total / max(count, 1)] for city, disease, count, total in rows]


if __name__ == "__main__":
    dp.enable_features("contrib")
    policy, table, epsilon, runs, *by_id = sys.argv[1:]
    for _ in range(int(runs)):
        columns = tomllib.loads(Path(policy).read_text())["columns"]
        print(json.dumps(aggregate(columns, table, float(epsilon), bool(by_id))))
