import json
import math
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import anonlib
from anonlib.engine.job import Packet
from anonlib.engine.packets import from_bytes, to_bytes
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import block_of
from anonlib.policy import InputSettings, Policy
from anonlib.privacy.keys import Keys
from anonlib.privacy.mechanisms import mechanism_for
from anonlib.releasing.job import ReleaseJob
from mr.job import MRRelease

FALSE_FAILURE = 1e-6
ID = {"role": "id"}
KEEP = {"role": "other"}


def policy(release=None, **columns):
    return {"version": 1, "release": release or {}, "columns": columns}


def noised(epsilon, **domain):
    return {"role": "quasi", "epsilon": epsilon, **(domain or {"range": [0, 9]})}


def rows_of(frame):
    return sorted(map(tuple, frame.astype(object).where(frame.notna(), "").to_numpy().tolist()), key=str)


def laplace_shares(true, top, epsilon):
    """The paper's noise on the grid 0..top, worked out here apart from the product: geometric, then clamped."""
    steps = np.arange(-400 * top, 400 * top + 1)
    weights = np.exp(-np.abs(steps) * epsilon / top)
    return np.bincount(np.clip(true + steps, 0, top), weights) / weights.sum()


def fits(codes, shares):
    return stats.chisquare(np.bincount(codes, minlength=len(shares)), shares * len(codes)).pvalue > FALSE_FAILURE


@pytest.fixture
def key(tmp_path):
    (tmp_path / "key").write_text("7f" * 32)
    return {"key_file": tmp_path / "key", "release_id": "one"}


@pytest.mark.parametrize("with_id", [True, False])
def test_noise_through_the_whole_job_has_the_declared_scale_and_no_other(with_id, key):
    table = pd.DataFrame({"id": np.arange(90_000) // (1 + with_id), "a": 3, "b": 3})
    ids = {"id": ID} if with_id else {}
    released = anonlib.release(table, policy(**ids, a=noised(2.0), b=noised(2.0)), **key)
    assert fits(released.a, laplace_shares(3, 9, 2.0))
    assert not any(fits(released.a, laplace_shares(3, 9, 2.0 * off)) for off in (0.7, 1.3))
    assert stats.chi2_contingency(pd.crosstab(released.a, released.b)).pvalue > FALSE_FAILURE


def test_a_missing_cell_is_protected_like_a_value(key, summary):
    table = pd.DataFrame({"a": [None] * 40_000, "b": [None] * 40_000, "c": 1})
    columns = policy(a=noised(2.0), b=noised(2.0) | {"blank": True}, c=KEEP)
    released = anonlib.release(table, columns, **key)
    assert fits(released.a, np.mean([laplace_shares(true, 9, 2.0) for true in range(10)], axis=0))
    assert fits(released.b.fillna(10).astype(int), mechanism_for(Policy.load(columns).column("b")).matrix()[10])
    assert "a was empty, or read as empty, in 40,000 rows" in summary()
    assert "empty" not in json.dumps(released.attrs["manifest"])


def by_hand(job, blocks, passes, chance):
    """Run a job as Hadoop may: the combiner `passes` times on arbitrary shares, and packets in any order."""
    buckets, script = defaultdict(list), MRRelease(["--policy", "unread"])
    script.stages = job
    for block in blocks:
        for item in script.mapper(block.origin, block):
            if isinstance(item, Packet):
                buckets[item.bucket].append(from_bytes(to_bytes(item)))
    rows = []
    for bucket, packets in sorted(buckets.items()):
        for share in passes:
            chance.shuffle(packets)
            cut = round(share * len(packets))
            packets = [*script.combiner(bucket, packets[:cut]), *packets[cut:]]
        chance.shuffle(packets)
        rows += [
            row for item in script.reducer(bucket, packets) if isinstance(item, pa.Table) for row in item.to_pylist()
        ]
    return rows


@pytest.mark.parametrize("passes", [[1], [1, 1, 1], [0.5], [0.3, 0.6, 0.5]])
def test_noise_is_applied_exactly_once_however_the_combiner_runs(passes):
    chance = random.Random(0)
    loaded = Policy.load(policy(id=ID, a=noised(1.0), b=noised(1.0) | {"blank": True}, c=KEEP))
    blocks = []
    for offset in range(9):
        cells = {name: chance.choices([*"0123456789", *[None] * 8], k=300) for name in "abc"}
        table = pa.table({"id": [str(chance.randrange(900)) for _ in range(300)], **cells})
        block = block_of(table, InputSettings())
        blocks.append(replace(block, source=replace(block.source, index=offset // 3), offset=offset % 3))
    jobs = [ReleaseJob(loaded, Keys(bytes(32), "one"), loaded.columns[1:], rows) for rows in (1, 200_000)]
    assert [job.buckets > 1 for job in jobs] == [False, True]
    assert by_hand(jobs[1], blocks, passes, chance) == by_hand(jobs[0], blocks, [], chance)


def test_fragments_merge_attribute_by_attribute(tmp_path):
    (tmp_path / "1.csv").write_text("id,a,b,c\np,1,x,5\nq,2,y,\np,3,,\n")
    (tmp_path / "2.csv").write_text("c,id,b,a\n,p,z,\n7, q ,,\n,r,,4\n")
    columns = policy(id=ID, a=noised(500.0), b=KEEP, c=KEEP | {"range": [0, 9]})
    released = anonlib.release([tmp_path / "1.csv", tmp_path / "2.csv"], columns)
    assert rows_of(released) == [(2, "y", 7), (3, "z", 5), (4, "", "")]


def test_one_person_with_most_of_the_rows_is_merged_in_the_mapper():
    table = pa.table({"id": ["heavy"] * 50_000 + ["light"], "a": [*map(str, range(50_001))]})
    loaded = Policy.load(policy(id=ID, a=KEEP))
    job = ReleaseJob(loaded, Keys.make(), loaded.columns[1:], 10**7)
    block = block_of(table, InputSettings())
    assert sum(len(item.arrays[0]) for item in job.map(block) if isinstance(item, Packet)) == 2
    assert sorted(row["a"] for row in by_hand(job, [block], [], random.Random(0))) == ["49999", "50000"]


@pytest.mark.parametrize("release", [{}, {"rows_per_person": 9}, None])
def test_output_order_says_nothing_about_input_order(release):
    table = pd.DataFrame({"id": np.arange(30_000) // (3 if release else 1), "place": np.arange(30_000)})
    columns = policy(place=KEEP) if release is None else policy(release, id=ID, place=KEEP)
    first, second = (anonlib.release(table, columns).place.astype(int).to_numpy() for _ in range(2))
    assert sorted(first) == list(range(30_000))
    for other in (np.arange(30_000), second, np.roll(first, 1)):
        assert stats.pearsonr(first, other).pvalue > FALSE_FAILURE


def test_key_and_release_id_fix_the_rows_and_any_changed_parameter_changes_the_draws(key):
    table = pd.DataFrame({"id": range(5000), "tag": range(5000), "a": 50})

    def run(column, frame=table, **changes):
        released = anonlib.release(frame, policy(id=ID, tag=KEEP, a=column), **(key | changes))
        return released.sort_values("tag").a.to_numpy()

    column = noised(10.0, range=[0, 99])
    assert (run(column) == run(column, table[::-1])).all()
    for other in (
        run(column, release_id="two"),
        run(column, key_file=None),
        run(column, table.assign(a=51)),
        run(column | {"epsilon": 10.01}),
        run(column | {"range": [0, 100]}),
        run(column | {"sensitivity": 98}),
        run(column | {"mechanism": "optimal", "epsilon": 2.0}),
    ):
        assert stats.pearsonr(run(column), other).pvalue > FALSE_FAILURE


def test_only_listed_columns_come_out_in_input_order_and_the_manifest_says_what_holds():
    table = pa.table({"c": ["x"], "name": ["Asha"], "id": ["p-1"], "b": [1], "a": [2]})
    released = anonlib.release(table, policy(id=ID, a=noised(0.1), b=noised(0.2) | {"sensitivity": 3}, c=KEEP))
    manifest = json.loads(released.schema.metadata[b"manifest"])
    assert released.column_names == manifest["header"] == ["c", "b", "a"]
    assert manifest["columns"]["a"]["epsilon"] == 0.1
    assert manifest["columns"]["b"]["epsilon"] == pytest.approx(0.6, abs=1e-5)
    assert manifest["epsilon"] == pytest.approx(0.7, abs=1e-5)
    assert (manifest["not_covered"], manifest["rows"]) == (["c"], 1)
    assert "Asha" not in str(released.schema.metadata) and "p-1" not in str(released.schema.metadata)


def test_every_row_of_a_person_gets_its_own_noise_up_to_the_bound(key, summary):
    table = pd.DataFrame({"id": np.arange(80_000) % 20_000, "visit": np.arange(80_000) // 20_000, "a": 3})
    columns = policy({"rows_per_person": 3}, id=ID | {"treat": "pseudonym"}, visit=KEEP, a=noised(2.0))
    with pytest.warns(UserWarning, match="Left out: 20,000 rows"):
        released = anonlib.release(table, columns, **key)
    visits = released.pivot(index="id", columns="visit", values="a")
    assert list(visits.columns) == ["0", "1", "2"] and len(visits) == 20_000
    assert fits(released.a, laplace_shares(3, 9, 2.0))
    assert stats.chi2_contingency(pd.crosstab(visits["0"], visits["1"])).pvalue > FALSE_FAILURE
    assert released.attrs["manifest"]["epsilon"] == 6
    assert "Left out: 20,000 rows" in summary()


def test_each_person_gets_the_epsilon_of_their_latest_level_and_none_means_the_least(key):
    ids = np.arange(60_000)
    levels = np.array(["open", "strict", None])[ids % 3]
    table = pd.concat([pd.DataFrame({"id": ids, "a": 3, "level": None}), pd.DataFrame({"id": ids, "level": levels})])
    level = KEEP | {"values": ["open", "strict"], "treat": "keep"}
    columns = policy({"epsilon_by": "level"}, id=ID, level=level, a=noised({"open": 4.0, "strict": 1.0}))
    released = anonlib.release(table, columns, **key)
    assert released.level.value_counts().to_dict() == {"strict": 40_000, "open": 20_000}
    for name, epsilon in (("open", 4.0), ("strict", 1.0)):
        assert fits(released.a[released.level == name], laplace_shares(3, 9, epsilon))
    assert released.attrs["manifest"]["epsilon_by_level"] == {"open": 4.0, "strict": 1.0}


def test_dates_are_noised_on_their_grid(key):
    table = pd.DataFrame({"day": ["2020-01-04"] * 30_000})
    released = anonlib.release(table, policy(day=noised(2.0, range=["2020-01-01", "2020-01-10"])), **key)
    assert fits((pd.to_datetime(released.day) - pd.Timestamp("2020-01-01")).dt.days, laplace_shares(3, 9, 2.0))


@pytest.mark.parametrize("size", [254, 255, 256, 70_000])
def test_codes_at_the_edge_of_their_type_survive(size):
    table = pd.DataFrame({"a": [0, size - 1, math.nan], "b": "x"})
    column = noised(1e9, range=[0, size - 1], blank=True, mechanism="optimal")
    assert rows_of(anonlib.release(table, policy(a=column, b=KEEP))) == [("", "x"), (0, "x"), (size - 1, "x")]


def test_a_table_with_no_rows_gives_a_release_with_none(tmp_path):
    (tmp_path / "t.csv").write_text("id,a\n")
    released = anonlib.release(tmp_path / "t.csv", policy(id=ID, a=noised(1.0)))
    assert list(released.columns) == ["a"] and len(released) == 0


def test_what_cannot_be_released_safely_is_refused():
    table = pd.DataFrame({"id": ["p", None], "a": [1, 2]})
    with pytest.raises(PolicyError, match='"a" is sensitive'):
        anonlib.release(table, policy(a={"role": "sensitive"}))
    with pytest.raises(InputError, match='id column "id" is empty'):
        anonlib.release(table, policy(id=ID, a=noised(1.0)))


def test_a_release_is_charged_and_one_that_would_overspend_is_refused(tmp_path):
    budget = {"budget": {"epsilon": 0.6, "ledger": str(tmp_path / "ledger")}}
    table, columns = pd.DataFrame({"a": [1], "b": [2]}), policy(a=noised(0.1), b=noised(0.2)) | budget
    with pytest.raises(InputError):
        anonlib.release(table[["a"]], columns)
    for _ in range(2):
        assert len(anonlib.release(table, columns)) == 1
    with pytest.raises(anonlib.SpsvError, match="budget"):
        anonlib.release(table, columns)


def test_the_summary_counts_cells_that_were_clamped_or_folded(summary):
    table = pd.DataFrame({"a": [1, 50, -3], "b": ["x", "y", "z"]})
    anonlib.release(table, policy(a=noised(1.0), b=noised(1.0, values=["x"], other="y")))
    said = summary()
    assert "a: 2 of its cells were outside the range" in said and "b: 1 of its cells were not listed" in said
