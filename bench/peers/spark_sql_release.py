"""The release of the patients' policy in Spark SQL: merge each person's rows, add noise, shuffle.

Its noise is unfit for real use. usage: POLICY TABLE RUNS OUTPUT
"""

import sys
import tomllib
from pathlib import Path

from spark_timing import repeat, session


def noised(code: str, top: int) -> str:
    return f"cast(least({top}, greatest(0, rint({code} + {top} * (ln(rand()) - ln(rand()))))) as int)"


def statement(columns: dict) -> str:
    """Values become codes before the merge, and `rint` stands for `round`. Either is several times as fast."""
    released, merged = [f"{noised('Age', columns['Age']['range'][1])} as Age"], ["last(Age, true) as Age"]
    for name, column in columns.items():
        if values := column.get("values"):
            listed = f"array({', '.join(map(repr, values))})"
            merged.append(f"last(cast(array_position({listed}, {name}) - 1 as byte), true) as {name}")
            released.append(f"{listed}[{noised(name, len(values) - 1)}] as {name}")
    people = f"select {', '.join(merged)} from patients group by `Patient Id`"
    return f"select {', '.join(released)} from ({people}) order by rand()"


if __name__ == "__main__":
    policy, table, runs, output = sys.argv[1:]
    spark, query = session(), statement(tomllib.loads(Path(policy).read_text())["columns"])

    def release() -> None:
        spark.read.parquet(table).createOrReplaceTempView("patients")
        spark.sql(query).write.mode("overwrite").parquet(output)

    repeat(release, int(runs))
