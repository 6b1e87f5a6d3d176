"""A survey weight on Spark, against the same functions on a table in memory."""

import numpy as np
import pandas as pd
import pytest

import anonlib

pytestmark = pytest.mark.spark

COLUMNS = {"age": {"role": "quasi", "range": [0, 99]}, "w": {"role": "survey_weight", "range": [0, 50]}}
POLICY = {"version": 1, "columns": COLUMNS}


def test_risk_and_kanon_read_the_weight(spark):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(100, size=300), "w": rng.uniform(1, 50, 300)})
    frame = spark.createDataFrame(table)
    assert anonlib.risk(frame, POLICY)["population"] == anonlib.risk(table, POLICY)["population"]
    released = [float(row.w) for row in anonlib.kanon(frame, POLICY, 5).collect()]
    assert sum(released) == pytest.approx(table.w.sum(), rel=0.005) and len(set(released)) <= 60
