"""PipelineDP, on Google's library: figures of Age, or the rate of women, by City and Disease.

usage: POLICY TABLE EPSILON RUNS FIGURES. Prints one JSON list of [city, disease, *figures] a run.
"""

import csv
import itertools
import json
import sys
import tomllib
from pathlib import Path

import pipeline_dp

KINDS = pipeline_dp.Metrics
METRICS = {
    "sums": {"count": KINDS.COUNT, "sum": KINDS.SUM, "mean": KINDS.MEAN},
    "median": {"percentile_50": KINDS.PERCENTILE(50)},
    "quartiles": {"percentile_25": KINDS.PERCENTILE(25), "percentile_75": KINDS.PERCENTILE(75)},
    "variance": {"variance": KINDS.VARIANCE},
    "rate": {"mean": KINDS.MEAN},
}


def aggregate(columns: dict, table: Path, epsilon: float, figures: str) -> list[list]:
    low, high = (0, 1) if figures == "rate" else columns["Age"]["range"]
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=epsilon, total_delta=0)
    parameters = pipeline_dp.AggregateParams(
        metrics=list(METRICS[figures].values()),
        noise_kind=pipeline_dp.NoiseKind.LAPLACE,
        max_partitions_contributed=1,
        max_contributions_per_partition=1,
        min_value=low,
        max_value=high,
    )
    with table.open(newline="") as file:
        rows = csv.reader(file)
        person, city, disease, age, sex = map(next(rows).index, ("Patient Id", "City", "Disease", "Age", "Gender"))
        extractors = pipeline_dp.DataExtractors(
            privacy_id_extractor=lambda row: row[person],
            partition_extractor=lambda row: (row[city], row[disease]),
            value_extractor=(lambda row: int(row[sex] == "Female")) if figures == "rate" else lambda row: int(row[age]),
        )
        groups = list(itertools.product(columns["City"]["values"], columns["Disease"]["values"]))
        engine = pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend())
        result = engine.aggregate(rows, parameters, extractors, public_partitions=groups)
        accountant.compute_budgets()
        return [[*group, *(getattr(found, name) for name in METRICS[figures])] for group, found in result]


if __name__ == "__main__":
    policy, table, epsilon, runs, figures = sys.argv[1:]
    for _ in range(int(runs)):
        columns = tomllib.loads(Path(policy).read_text())["columns"]
        print(json.dumps(aggregate(columns, Path(table), float(epsilon), figures)))
