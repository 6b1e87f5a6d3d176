"""Tumult Analytics: the count and the mean age by City and Disease at ε = 1, with one row a person.

Its `average` spends half of its budget on a count that it does not show. So that none is wasted, this asks for the two
parts itself: the count, and the sum of the distances from the middle of the range. usage: POLICY TABLE RUNS
"""

import sys
import tomllib
from pathlib import Path

from pyspark.sql import functions as sql
from spark_timing import repeat, session
from tmlt.analytics import AddRowsWithID, KeySet, MaxRowsPerID, PureDPBudget, QueryBuilder, Session

BY = ["City", "Disease"]

if __name__ == "__main__":
    policy, table, runs = sys.argv[1:]
    columns = tomllib.loads(Path(policy).read_text())["columns"]
    low, high = columns["Age"]["range"]
    spark = session(**{"spark.sql.warehouse.dir": f"{table}.warehouse"})  # Tumult stores its results there

    def aggregate() -> object:
        rows = spark.read.parquet(table).select(sql.col("Patient Id").alias("person"), *BY, "Age")
        rows = rows.withColumn("doubled", 2 * rows["Age"] - low - high).drop("Age")  # whole numbers, for exact noise
        private = Session.from_dataframe(PureDPBudget(1), "patients", rows, AddRowsWithID("person"))
        groups = KeySet.from_dict({name: columns[name]["values"] for name in BY})
        grouped, half = QueryBuilder("patients").enforce(MaxRowsPerID(1)).groupby(groups), PureDPBudget(0.5)
        counts = private.evaluate(grouped.count("people"), half)
        sums = private.evaluate(grouped.sum("doubled", low - high, high - low, "total"), half)
        mean = (sql.col("total") / sql.greatest("people", sql.lit(1)) + low + high) / 2
        clamped = sql.least(sql.greatest(mean, sql.lit(low)), sql.lit(high))
        return counts.join(sums, BY).select(*BY, "people", clamped).collect()

    repeat(aggregate, int(runs))
