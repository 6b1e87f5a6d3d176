"""OpenDP's Polars path: figures of Age, or the rate of women, by City and Disease.

usage: POLICY TABLE EPSILON RUNS FIGURES [id]. Prints one JSON list of [city, disease, *figures] a run. With `id` it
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


def aggregate(columns: dict, table: str, epsilon: float, figures: str, by_id: bool) -> list[tuple]:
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
    low, high = columns["Age"]["range"]
    age = pl.col("Age").fill_null(0).dp  # type: ignore[attr-defined]
    woman = (pl.col("Gender") == "Female").cast(pl.Int64).fill_null(0).dp  # type: ignore[attr-defined]
    fractions = {"median": [0.5], "quartiles": [0.25, 0.75]}.get(figures)
    if fractions:
        asked = [age.quantile(one, list(range(low, high + 1))).alias(str(one)) for one in fractions]
        shown = [pl.col(str(one)) for one in fractions]
    else:
        asked = [dp.len(), (woman.sum((0, 1)) if figures == "rate" else age.sum((low, high))).alias("sum")]
        mean = (pl.col("sum") / pl.col("len").clip(1)).alias("mean")
        shown = [mean] if figures == "rate" else [pl.col("len"), pl.col("sum"), mean]
    return query.group_by(KEYS).agg(*asked).with_keys(groups).release().collect().select(*KEYS, *shown).rows()


if __name__ == "__main__":
    dp.enable_features("contrib")
    policy, table, epsilon, runs, figures, *by_id = sys.argv[1:]
    for _ in range(int(runs)):
        columns = tomllib.loads(Path(policy).read_text())["columns"]
        print(json.dumps(aggregate(columns, table, float(epsilon), figures, bool(by_id))))
