"""SP-SV's side of the Spark benchmark, timed as its peers are.

usage: POLICY TABLE RUNS [OUTPUT]. With OUTPUT it writes a release there, and otherwise gives counts and means by group.
"""

import sys

from spark_timing import repeat, session

import anonlib

if __name__ == "__main__":
    policy, table, runs, *output = sys.argv[1:]
    spark = session()

    def release() -> None:
        anonlib.release(spark.read.parquet(table), policy).write.mode("overwrite").parquet(*output)

    def aggregate() -> object:
        by = ["City", "Disease"]
        figures = anonlib.aggregate(spark.read.parquet(table), policy, by, count=True, mean="Age", epsilon=1)
        return figures.select(*by, "count", "mean_Age").collect()

    repeat(release if output else aggregate, int(runs))
