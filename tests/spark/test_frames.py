"""The Python functions on Spark DataFrames, against the same functions on Arrow tables."""

import datetime
import json
import os
import re
import signal
import tomllib
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anonlib
from anonlib.drafting.scan import _Scanner
from tests.mr.support import HEADER, KEY, PLAIN_POLICY, PLANTED, POLICY, holding, people

pytestmark = pytest.mark.spark

NOISED, PLAIN = tomllib.loads(POLICY), tomllib.loads(PLAIN_POLICY)


def table_of(rows):
    """The ids are raw values that no result holds, so they can be searched for."""
    table = pa.table(dict(zip(HEADER, zip(*rows, strict=True), strict=True)))
    return table.set_column(0, "Id", pa.array([f"{PLANTED}-{row[0]}" for row in rows]))


def rows_of(table):
    rows = table.to_pylist() if isinstance(table, pa.Table) else [row.asDict() for row in table.collect()]
    return sorted(rows, key=repr)


@pytest.fixture
def keys(study):
    return {"key_file": study.keys[1], "release_id": "one"}


@pytest.fixture
def frame_of(spark, tmp_path):
    """A table as a DataFrame of two partitions. Each is a Parquet file, and the later rows are in the larger one."""

    def frame_of(table):
        folder = tmp_path / f"table-{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for name, part in (("a", table[: len(table) // 3]), ("b", table[len(table) // 3 :])):
            pq.write_table(part, folder / f"{name}.parquet")
        return spark.read.parquet(str(folder))

    return frame_of


def test_a_release_equals_that_of_other_runners_whatever_the_names_and_types(frame_of, keys):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(n % 300) for n in range(4000)]
    table = table_of(people(4000)).append_column("day.of `birth`", pa.array(days))
    table = table.append_column("Cost", pa.array([Decimal(n) / 4 for n in range(4000)], pa.decimal128(8, 2)))
    table = table.append_column("Weight", pa.array([None if n % 9 == 0 else f"{n % 90},{n % 7}" for n in range(4000)]))
    table = table.append_column("Unread", pa.array([[n] for n in range(4000)]))
    more = {"day.of `birth`": {"role": "other", "treat": "shift", "days": 30}}
    more |= {name: {"role": "other", "range": [0, 1000], "step": 0.5, "epsilon": 9} for name in ("Cost", "Weight")}
    policy = NOISED | {"columns": NOISED["columns"] | more}
    released, expected = (anonlib.release(one, policy, **keys) for one in (frame_of(table), table))
    assert released.columns == expected.column_names
    assert rows_of(released) == rows_of(expected)
    may_differ = {"created": None, "checksum": None}  # a DataFrame's rows have no order, so it has no checksum
    assert anonlib.manifest_of(released) | may_differ == anonlib.manifest_of(expected) | may_differ


def test_a_result_is_stored_and_charged_once_though_tasks_fail_and_the_input_goes(frame_of, study):
    from pyspark import TaskContext

    def failing_once(batches):
        yield from batches
        assert TaskContext.get().attemptNumber() > 0

    policy = study.write("budget.toml", f'{POLICY}[budget]\nepsilon = 5\nledger = "spent"\n'.encode())
    frame = frame_of(table_of(people(3000)))
    released = anonlib.release(frame.mapInArrow(failing_once, frame.schema), policy)
    first = rows_of(released)
    for uri in frame.inputFiles():
        Path(uri.removeprefix("file://")).unlink()
    assert (len(first), rows_of(released.unpersist())) == (3000, first)
    assert anonlib.estimate(released, by="City").shape[0] == 5  # it found the manifest
    with pytest.raises(anonlib.BudgetError):
        anonlib.release(table_of(people(1)), policy)
    assert (study.folder / "spent").read_text().count(anonlib.manifest_of(released)["release_id"]) == 1


def test_several_rows_of_a_person_need_an_order_which_then_is_that_of_a_file(frame_of, keys, monkeypatch):
    rows = people(1500) + people(1000, seed=1) + people(500, seed=2)
    table = table_of(rows).append_column("Day", pa.array([None, *(n // 500 for n in range(1, 3000))]))
    table = table.append_column("Minute", pa.array([n % 500 for n in range(3000)]))
    frame = frame_of(table[::-1])
    policy = NOISED | {"release": {"rows": "random"}}
    with pytest.raises(anonlib.InputError, match=r'rows = "random" goes by their order.*anonlib\.order_by'):
        anonlib.release(frame, policy)
    with pytest.raises(anonlib.InputError, match="do not tell apart"):
        anonlib.release(anonlib.order_by(frame, "Minute"), policy)
    monkeypatch.setattr("anonlib.engine.spark.sorting.BUCKET_ROWS", 640)
    released = anonlib.release(anonlib.order_by(frame, "day", "Minute"), policy, **keys)
    assert rows_of(released) == rows_of(anonlib.release(table, policy, **keys))


@pytest.mark.filterwarnings("ignore:The bounds on each person")
def test_an_aggregate_is_the_same_and_has_its_groups_without_any_row(frame_of, keys):
    table = table_of(people(2500) + people(900, seed=1))
    query = {"by": "City", "count": True, "mean": "Age", "epsilon": 1, **keys}
    frame = frame_of(table)
    for ours, theirs in ((frame, table), (frame.limit(0), table[:0])):
        figures = anonlib.aggregate(ours, NOISED, **query)
        assert [row.asDict() for row in figures.collect()] == anonlib.aggregate(theirs, NOISED, **query).to_pylist()


def test_a_synthetic_table_under_chosen_domains_is_the_same(frame_of, keys):
    table = table_of(people(3000))
    policy = PLAIN | {"columns": PLAIN["columns"] | {"Age": PLAIN["columns"]["Age"] | {"REPLACE": True}}}
    ours, theirs = (anonlib.synth(one, policy, epsilon=5, **keys) for one in (frame_of(table), table))
    assert rows_of(ours) == rows_of(theirs)


def test_synthetic_histories_are_the_same(frame_of, keys):
    visits = table_of(people(2000) + people(1500, seed=1)).append_column("Day", pa.array(range(3500)))
    tables, columns = {"patients": table_of(people(2500)), "visits": visits}, PLAIN["columns"]
    policies = {
        "patients": {"version": 1, "columns": {name: columns[name] for name in ("Id", "Age")}},
        "visits": {"version": 1, "columns": {name: columns[name] for name in ("Id", "City")}},
    }
    policies["visits"]["release"] = {"rows_per_person": 5}
    frames = {"patients": frame_of(tables["patients"]), "visits": anonlib.order_by(frame_of(visits[::-1]), "Day")}
    ours, theirs = (anonlib.synth(one, policies, epsilon=5, **keys) for one in (frames, tables))
    assert len(theirs["visits"]) > 3000
    assert [rows_of(ours[name]) for name in tables] == [rows_of(theirs[name]) for name in tables]

    the_wrong_one = {"patients": anonlib.order_by(frames["patients"], "Id"), "visits": frame_of(visits)}
    with pytest.raises(anonlib.InputError, match=r'several rows in "visits".*order_by'):
        anonlib.synth(the_wrong_one, policies, epsilon=5, **keys)


def test_every_pass_of_kanon_sees_the_same_rows_of_a_changing_table(frame_of, keys):
    table = table_of(people(1500))
    changing = frame_of(table).where("cast(java_method('java.lang.Math', 'random') as double) < 0.5")
    policy = PLAIN | {"columns": PLAIN["columns"] | {"Note": NOISED["columns"]["Note"]}}
    released = anonlib.kanon(changing, policy, 5, **keys)
    rows = rows_of(released)
    assert 600 < len(rows) == len({row["Note"] for row in rows}) < 900
    report = anonlib.check(released, PLAIN, original=table)
    assert report["k"] >= 5
    assert report == anonlib.check(pa.Table.from_pylist(rows), PLAIN, original=table)


def test_a_draft_sees_every_row_though_only_a_sample_reaches_the_driver(frame_of, monkeypatch):
    table = table_of(people(3000)).append_column("Weight", pa.array([*(str(40 + n % 60) for n in range(2999)), "unk"]))
    frame = frame_of(table)
    assert anonlib.init(frame).text == anonlib.init(table).text
    sampled, add = [], _Scanner.add
    monkeypatch.setattr("anonlib.drafting.scan.SAMPLE_ROWS", 500)
    monkeypatch.setattr(_Scanner, "add", lambda *found: sampled.append(len(found[2])) or add(*found))
    assert anonlib.init(frame, id="Id").as_policy().input.missing == ("unk",)
    assert 800 < sum(sampled) < 1200


def test_the_risk_report_is_the_same(frame_of, tmp_path):
    table = table_of(people(300))
    here, there = tmp_path / "here.csv", tmp_path / "there.csv"
    ours, theirs = anonlib.risk(frame_of(table), PLAIN, records=there), anonlib.risk(table, PLAIN, records=here)
    assert ours["unique"] > 0
    assert ours | {"choices": None} == theirs | {"choices": None}  # each search has a key of its own
    without_numbers = [sorted(re.sub(r"(?m)^\d+", "", path.read_text()).splitlines()) for path in (here, there)]
    assert without_numbers[0] == without_numbers[1]


def test_errors_name_their_cause_and_no_cell(spark, frame_of):
    rows = people(50)
    rows[7][3] = PLANTED
    frame = frame_of(table_of(rows))
    with pytest.raises(anonlib.InputError, match='the DataFrame: column "City" holds a value') as raised:
        anonlib.release(frame, NOISED)
    assert PLANTED not in str(raised.value)
    with pytest.raises(anonlib.InputError, match='has no column "Age"'):
        anonlib.release(frame.drop("Age"), NOISED)
    with pytest.raises(anonlib.InputError, match='has no column "Day"'):
        anonlib.order_by(frame, "Day")
    with pytest.raises(anonlib.InputError, match="needs numbers, dates or text"):
        anonlib.order_by(frame.selectExpr("array(Age) as Ages"), "Ages")
    with pytest.raises(anonlib.InputError, match="Call order_by last"):
        anonlib.release(anonlib.order_by(frame, "Name", "Age").drop("Name"), NOISED)
    with pytest.raises(anonlib.InputError, match="is a stream"):
        anonlib.release(spark.readStream.format("rate").load(), NOISED)
    with pytest.raises(anonlib.SparkError, match="A Spark job failed with DIVIDE_BY_ZERO"):
        anonlib.release(frame.where("1 / (Age - Age) > 0"), NOISED)


def test_the_text_of_an_unexpected_error_stays_in_the_task(spark):
    from anonlib.engine.spark import tasks

    with pytest.raises(RuntimeError, match="A task failed with ValueError at ") as raised:
        list(tasks.run(lambda: lambda batches: [int(PLANTED)], []))
    assert (PLANTED in str(raised.value), raised.value.__context__) == (False, None)


def test_spark_connect_is_refused(spark):
    from anonlib.engine.spark.executor import SparkExecutor

    remote = type("SparkSession", (), {"__module__": "pyspark.sql.connect.session"})
    with pytest.raises(anonlib.SpsvError, match="does not run over Spark Connect"):
        SparkExecutor(remote())


def test_a_lost_executor_changes_nothing_and_spark_keeps_no_key_or_raw_value(
    spark, spark_home, run_keys, frame_of, keys, monkeypatch
):
    """This comes last, so that it also searches what the other tests left."""
    from anonlib.engine.spark.cluster import Cluster

    def executor_of_task(batches):
        daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
        yield pa.record_batch([[int(daemon.rpartition(")")[2].split()[1])]], ["pid"])

    def after_a_loss(cluster, records, partitions):
        os.kill(executors.pop(), signal.SIGKILL)
        return shuffled(cluster, records, partitions)

    executors = {pid for (pid,) in spark.range(6, numPartitions=6).mapInArrow(executor_of_task, "pid long").collect()}
    assert len(executors) == 2
    table, shuffled = table_of(people(3000)), Cluster.shuffled
    monkeypatch.setattr(Cluster, "shuffled", after_a_loss)
    released = anonlib.release(frame := frame_of(table), NOISED, **keys)
    assert rows_of(released) == rows_of(anonlib.release(table, NOISED, **keys))

    secrets = [
        PLANTED.encode(),
        *(form for key in [bytes.fromhex(KEY), *run_keys] for form in (key, key.hex().encode())),
    ]
    [events] = spark_home.glob("events/*/events_*")
    assert any(
        "spsv" in json.loads(line).get("physicalPlanDescription", "") for line in events.read_text().splitlines()[:-1]
    )
    assert holding([spark_home], secrets) == []
    kept = frame.repartition(2)  # the search can succeed: Spark's own shuffle leaves raw values
    kept.collect()
    assert holding([spark_home], secrets) != []
