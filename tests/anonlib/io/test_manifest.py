"""What travels with a result, and that it stays with that result."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.errors import InputError, PolicyError
from anonlib.io.manifest import manifests_of
from anonlib.io.readers import files
from anonlib.io.writers import write_table
from anonlib.privacy.keys import write_key
from anonlib.privacy.ledger import BudgetError

COLUMNS = {
    "id": {"role": "id"},
    "age": {"role": "quasi", "range": [0, 99], "epsilon": 1},
    "pay": {"role": "sensitive", "range": [0, 7777], "epsilon": 1},
}
POLICY = {"version": 1, "columns": COLUMNS}
TABLE = pd.DataFrame({"id": range(300), "age": np.arange(300) % 90, "pay": np.arange(300) * 3})
OPERATIONS = {
    "release": anonlib.release,
    "kanon": lambda table, policy, **keys: anonlib.kanon(table, policy, 3, **keys),
    "aggregate": lambda table, policy, **keys: anonlib.aggregate(table, policy, mean="pay", epsilon=1, **keys),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_result_carries_its_manifest_and_nothing_else(name, summary):
    table = TABLE.copy()
    table.attrs["private"] = 1
    assert list(OPERATIONS[name](table, POLICY).attrs) == ["manifest"]
    assert list(OPERATIONS[name](pa.Table.from_pandas(table), POLICY).schema.metadata) == [b"manifest"]
    assert "300 rows" in summary()


def test_an_estimate_carries_nothing():
    assert anonlib.estimate(anonlib.release(TABLE, POLICY), by="age").attrs == {}


DRAFT = {"version": 1, "columns": COLUMNS | {"pay": COLUMNS["pay"] | {"REPLACE": True}}}


def test_a_domain_from_the_data_qualifies_the_guarantee_of_true_cells():
    manifest = anonlib.kanon(TABLE, DRAFT, 3).attrs["manifest"]
    assert manifest["domains_from_data"] == ["pay"] and "pay came from the data" in manifest["guarantee"]
    manifest = anonlib.kanon(TABLE, POLICY, 3).attrs["manifest"]
    assert manifest["domains_from_data"] == [] and "from the data" not in manifest["guarantee"]


@pytest.mark.parametrize("name", ["release", "aggregate"])
def test_a_private_result_holds_no_domain_from_the_data(name):
    table = pd.concat([TABLE] * 100).assign(id=range(30_000))
    manifest = OPERATIONS[name](table, DRAFT).attrs["manifest"]
    assert manifest["domains_from_data"] == [] and manifest["domains"]["chosen"] == ["pay"]
    assert manifest["policy"]["columns"]["pay"]["range"] != [0, 7777] and "from the data" not in manifest["guarantee"]


def test_a_manifest_holds_only_the_columns_that_were_used():
    manifest = anonlib.aggregate(TABLE, POLICY, by="age", epsilon=1).attrs["manifest"]
    assert "pay" not in json.dumps(manifest) and "7777" not in json.dumps(manifest["policy"])
    assert [column.name for column in anonlib.Policy.load(manifest).columns] == ["id", "age"]


def test_the_fingerprint_follows_the_key_file_alone(tmp_path):
    for name in "ab":
        write_key(tmp_path / name)
    a, same, b, fresh = (
        OPERATIONS[name](TABLE, POLICY, key_file=key and tmp_path / key).attrs["manifest"]["key_fingerprint"]
        for name, key in (("release", "a"), ("kanon", "a"), ("release", "b"), ("release", None))
    )
    assert a == same != b and fresh is None and a[:8] not in (tmp_path / "a").read_text()


@pytest.mark.parametrize("name", ["release", "kanon"])
@pytest.mark.parametrize("ids", [["id"], []])
def test_releases_under_different_policies_do_not_line_up(tmp_path, name, ids):
    """Two unrelated orders agree in one place on average, and in 12 or more with a chance of 1e-9."""
    write_key(tmp_path / "key")

    def order(**more):
        columns = {name: COLUMNS[name] for name in (*ids, "age")} | {"row": {"role": "other"}} | more
        table, keys = TABLE.assign(row=TABLE.id), {"key_file": tmp_path / "key", "release_id": "q1"}
        return OPERATIONS[name](table, {"version": 1, "columns": columns}, **keys).row

    assert order().equals(order())
    assert (order() == order(pay=COLUMNS["pay"])).sum() < 12


def test_a_manifest_is_no_policy_for_spending_epsilon():
    manifest = anonlib.release(TABLE, POLICY).attrs["manifest"]
    for spend in (anonlib.release, OPERATIONS["aggregate"], anonlib.harden):
        with pytest.raises(BudgetError, match="manifest"):
            spend(TABLE, manifest)
    assert len(anonlib.kanon(TABLE, manifest, 3)) == 300


def write(path, release_id):
    write_table(pa.table({"a": [release_id]}), path, {"manifest_version": 1, "release_id": release_id})


def found(path):
    return [manifest["release_id"] for manifest in manifests_of(files.expand([path]))]


@pytest.mark.parametrize("names", [("r.csv", "r.parquet"), ("r.parquet", "r.csv"), ("r.csv", "r.CSV")])
def test_results_of_one_stem_keep_their_own_manifests(tmp_path, names):
    first, second = (tmp_path / name for name in names)
    for path, release_id in (first, "1"), (second, "2"), (second, "3"), (first, "4"):
        write(path, release_id)
    assert (found(first), found(second), len(list(tmp_path.iterdir()))) == (["4"], ["3"], 4)


def test_a_manifest_follows_its_files_content(tmp_path):
    write(tmp_path / "r.csv", "1")
    (tmp_path / "r.csv").rename(tmp_path / "s.csv")
    write(tmp_path / "r.parquet", "2")  # the first result is only elsewhere, so its manifest stays
    (tmp_path / "r.manifest.json").rename(tmp_path / "s.manifest.json")
    assert found(tmp_path / "s.csv") == ["1"]
    (tmp_path / "s.csv").write_text("a\n2\n")
    assert found(tmp_path / "s.csv") == []
    with pytest.raises(PolicyError, match="other content"):
        anonlib.estimate(tmp_path / "s.csv")


def test_a_manifest_that_names_no_file_is_kept_and_is_not_guessed_at(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "stored/v1", tmp_path / "v1")
    own = found(folder / "release.csv")
    write(folder / "release.parquet", "2")
    assert len(own) == 1 and found(folder / "release.csv") == own and found(folder / "release.parquet") == ["2"]
    (folder / "release.parquet.manifest.json").unlink()
    assert found(folder / "release.parquet") == []


@pytest.mark.parametrize(
    "key", ["manifest_version", "kind", "rows", "header", "columns", "guarantee", "policy", "file"]
)
@pytest.mark.parametrize("wrong", [-1.5, [[]], {"age": {"declared_epsilon": "x"}}])
def test_a_manifest_with_wrong_types_is_refused(key, wrong):
    release = anonlib.release(TABLE, POLICY)
    release.attrs["manifest"][key] = wrong
    if not (key == "file" and isinstance(wrong, dict)):
        with pytest.raises((InputError, PolicyError)):
            anonlib.estimate(release, by="age")
