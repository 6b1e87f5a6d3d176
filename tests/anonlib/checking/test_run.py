"""The check against a brute-force oracle, on tables small enough to count by hand."""

import itertools
import math
import pickle
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest

import anonlib
from anonlib.checking import diversity, job, tally
from anonlib.engine import packets
from anonlib.engine.local import LocalExecutor
from anonlib.errors import InputError, PolicyError

COLUMNS = {
    "age": {"role": "quasi", "range": [0, 100]},
    "job": {
        "role": "quasi",
        "hierarchy": [["nurse", "care"], ["doctor", "care"], ["clerk", "office"], ["boss", "office"]],
    },
    "disease": {"role": "sensitive"},
    "pay": {"role": "sensitive", "range": [0, 50]},
    "id": {"role": "id"},
}


def policy(*names, **changes):
    return {"version": 1, "columns": {name: COLUMNS[name] for name in names} | changes}


def check(columns, **options):
    return anonlib.check(pa.table(columns), policy(*columns), **options)


def random_table(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(30, 200))

    def pick(*values):
        return [values[i] for i in rng.choice(len(values), rows, p=rng.dirichlet(np.full(len(values), 8)))]

    return {
        "age": pick("0..40", "41..100", "*"),
        "job": pick("care", None, "*"),
        "disease": pick("flu", "gout", "mumps", None),
        "pay": pick(1, 2, 10, 11, 40, None),
        "id": pick(*range(rng.integers(3, 25))),
    }


def most_values_from_different_people(pairs):
    """By Hall's theorem: all values, less the worst shortfall of people behind any set of them."""
    values = list({value for value, _ in pairs})
    subsets = (set(some) for size in range(len(values) + 1) for some in itertools.combinations(values, size))
    return len(values) - max(len(some) - len({who for value, who in pairs if value in some}) for some in subsets)


def oracle(table):
    ids = table.get("id", range(len(table["age"])))
    classes = defaultdict(list)
    for row, key in enumerate(zip(table["age"], table["job"], strict=True)):
        classes[key].append(row)
    suppressed = classes.pop(("*", "*"), [])
    sizes = [len({ids[row] for row in rows}) for rows in classes.values()]
    sensitive = {}
    for name in ("disease", "pay"):
        overall = Counter(table[name])
        values = sorted(overall, key=lambda value: (value is None, value))
        q = np.array([overall[value] for value in values]) / len(ids)
        found = []
        for rows in classes.values():
            p = np.array([sum(table[name][row] == value for row in rows) for value in values]) / len(rows)
            t = abs(np.cumsum(p - q)).sum() / (len(q) - 1) if name == "pay" else abs(p - q).sum() / 2
            held = [(table[name][row], ids[row]) for row in rows if table[name][row] is not None]
            mix = [count / len(held) for count in Counter(value for value, _ in held).values()]
            entropy = -sum(share * math.log2(share) for share in mix) / math.log2(len(overall.keys() - {None}))
            found.append((most_values_from_different_people(set(held)), entropy, t))
        ls, entropies, ts = zip(*found, strict=True)
        sensitive[name] = {"l": min(ls), "entropy": min(entropies), "t": max(ts)}
    return sizes, len(suppressed), sensitive


def assert_agrees(report, table):
    sizes, suppressed, sensitive = oracle(table)
    assert (report["k"], report["classes"], report["suppressed"]) == (min(sizes), len(sizes), suppressed)
    assert report["class_sizes"] == {
        "min": min(sizes),
        "median": np.median(sizes),
        "mean": pytest.approx(np.mean(sizes)),
        "max": max(sizes),
        "histogram": {str(size): count for size, count in Counter(sizes).items()},
    }
    assert report["sensitive"] == {name: pytest.approx(figures) for name, figures in sensitive.items()}
    for name, worst in (("l", min), ("entropy", min), ("t", max)):
        assert report[name] == pytest.approx(worst(figures[name] for figures in sensitive.values()))
    assert report["prosecutor_risk"] == report["journalist_risk"] == pytest.approx(1 / min(sizes))
    assert report["marketer_risk"] == pytest.approx(len(sizes) / sum(sizes))


@pytest.mark.parametrize("with_id", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_agrees_with_brute_force(seed, with_id):
    table = {name: cells for name, cells in random_table(seed).items() if with_id or name != "id"}
    assert_agrees(check(table), table)


@pytest.mark.parametrize(("with_id", "broadcast"), [(False, 10**12), (False, 0), (True, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_blocks_buckets_and_combiners_change_nothing(seed, with_id, broadcast, monkeypatch):
    monkeypatch.setattr(job, "BUCKET_ROWS", 20)
    monkeypatch.setattr(job, "MAX_BROADCAST_VALUES", broadcast)
    monkeypatch.setattr(tally, "LEAST_ROWS_TO_MERGE", 4)
    plain_map, plain_collect = job.CheckJob.map, LocalExecutor.collect

    def combined(self, block):
        for item in plain_map(self, block):
            yield from self.combine([packets.from_bytes(packets.to_bytes(item))]) if len(item) == 4 else [item]

    monkeypatch.setattr(job.CheckJob, "map", combined)
    monkeypatch.setattr(
        LocalExecutor, "collect", lambda self, j, s: plain_collect(self, pickle.loads(pickle.dumps(j)), s)
    )
    table = {name: cells for name, cells in random_table(seed).items() if with_id or name != "id"}
    whole = pa.table(table)
    report = anonlib.check([whole.slice(start, 25) for start in range(0, len(whole), 25)], policy(*table))
    assert_agrees(report, table)
    assert report["ncp"] == check(table)["ncp"]


def test_a_class_one_short_of_k_fails():
    ages = ["0..9"] * 5 + ["10..19"] * 5
    assert check({"age": ages}, k=5)["passed"]
    assert check({"age": ages[1:]}, k=5)["failures"] == ["k is 4, below 5"]


def test_k_and_l_count_people():
    table = {"age": ["1"] * 4, "disease": ["flu", "gout", "mumps", "flu"], "id": ["a", "a", "a", "b"]}
    report = check(table, k=3)
    assert (report["k"], report["l"], report["unit"], report["passed"]) == (2, 2, "people", False)
    report = anonlib.check(pa.table(table).drop_columns("id"), policy(*table))
    assert (report["k"], report["l"], report["unit"]) == (4, 3, "rows")
    assert "count rows, not people" in report["notes"][0]


def test_the_id_is_found_under_any_spelling_that_the_reader_accepts():
    table = pa.table({"age": ["1", "1"], "patient_id": [7, 7]})
    assert anonlib.check(table, policy("age", **{"Patient Id": {"role": "id"}}))["k"] == 1


def test_matching_needs_long_alternating_paths():
    people = np.repeat(np.arange(60, dtype=np.uint64), 2)[1:]
    values = np.repeat(np.arange(60, dtype=np.uint64), 2)[:-1]
    one_class = np.ones(len(people), np.uint64)
    assert diversity.least_l_in_people((one_class, one_class, values, people, one_class)) == 60


def test_one_huge_class_is_held_in_bounded_memory():
    running, one_class = tally.RunningTally(diversity.thinned), np.ones(50_000, np.uint64)
    for start in range(0, 500_000, 50_000):
        people = np.arange(start, start + 50_000, dtype=np.uint64)
        running.add((one_class, one_class, people % np.uint64(3), people, one_class.view(np.int64)))
    assert len(running.total()[0]) == 3 * diversity.EXACT_UP_TO
    assert diversity.least_l_in_people(running.total()) == 3


@pytest.mark.parametrize("factor", [0, 1])
def test_keys_that_mix_to_the_same_word_or_top_bits_stay_apart(factor, monkeypatch):
    monkeypatch.setattr(tally, "mix", lambda words: words[0] * np.uint64(factor))
    keys, counts = tally.added((np.array([1, 2, 1, 2, 3], np.uint64), np.ones(5, np.int64)))
    assert dict(zip(keys.tolist(), counts.tolist(), strict=True)) == {1: 2, 2: 2, 3: 1}


def test_many_wide_columns_do_not_overflow_the_class_key():
    cells = np.tile(np.arange(256), 2)
    table = {f"q{i}": cells for i in range(12)} | {"q0": np.arange(512) % 512}
    assert anonlib.check(pa.table(table), policy(**{name: {"role": "quasi"} for name in table}))["classes"] == 512


def test_the_papers_example_of_entropy():
    assert check({"age": ["1"] * 3, "disease": ["a", "a", "b"]})["entropy"] == pytest.approx(0.918, abs=1e-3)


def test_the_t_closeness_papers_example():
    """Li, Li and Venkatasubramanian: salaries of 3, 4 and 5 among 3 to 11 are at 0.375."""
    table = {"age": list("111222333"), "pay": [3, 4, 5, 6, 8, 11, 7, 9, 10]}
    assert check(table)["t"] == 0.375
    assert check(table, t=0.375)["passed"]
    assert not check(table, t=0.374)["passed"]


def test_two_spellings_of_a_sensitive_value_are_one():
    assert check({"age": ["1"] * 3, "disease": ["Flu", "flu ", "FLU"], "pay": ["5", "5.0", "5"]})["sensitive"] == {
        name: {"l": 1, "entropy": 0, "t": 0} for name in ("disease", "pay")
    }


def test_a_generalised_sensitive_number_keeps_its_order():
    ranges = {"age": list("112233"), "pay": ["0..4", "5..9", "10..19", "20..29", "30..39", "40"]}
    assert check(ranges)["t"] == check(ranges | {"pay": [1, 2, 3, 4, 5, 6]})["t"]
    with pytest.raises(InputError, match='row 2: column "pay"') as caught:
        check({"age": ["1", "1"], "pay": ["1", "secret"]})
    assert "secret" not in str(caught.value)


def test_suppressed_rows_stand_apart_unless_they_are_all():
    report = check({"age": ["1", "1", "*"], "disease": ["a", "b", "*"]})
    assert (report["k"], report["entropy"], report["t"]) == (2, 1, 0)
    assert report["suppressed_class"] == {"k": 1, "l": None, "entropy": None, "t": None}
    report = check({"age": ["*"] * 3, "disease": list("aab")}, k=4)
    assert (report["k"], report["l"], report["ncp"], report["passed"]) == (3, 2, 100, False)


def test_loss():
    table = {"age": ["10..30", "5", "*", "[0, 11["], "job": ["care", "nurse", "*", "{nurse|clerk|boss}"]}
    assert check(table)["ncp_by_column"] == {"age": 32.5, "job": 56.25}
    original = pa.table({"age": [1] * 5, "job": ["nurse", "clerk", "boss", "boss", "boss"]})
    assert check(table, original=original)["ncp_by_column"] == {"age": 46, "job": 60}
    with pytest.raises(InputError, match="more rows than the original"):
        check(table, original=original.slice(3))


def test_cells_that_the_policy_cannot_explain_still_form_classes():
    report = check({"job": ["pilot", "pilot", "nurse", "nurse"]})
    assert (report["k"], report["ncp"], report["unreadable_cells"]) == (2, 50, {"job": 2})
    table, open_ended = pa.table({"zip": ["{1|2}", "{1|2}", "3", "4"]}), policy(zip={"role": "quasi"})
    assert anonlib.check(table, open_ended)["ncp"] is None
    assert anonlib.check(table, open_ended, original=pa.table({"zip": list("1234")}))["ncp"] == 25


def test_a_raw_file_is_read_as_the_policy_describes_it(tmp_path):
    (tmp_path / "raw.txt").write_text("1,5;?\n1,5;flu\n2,5;flu\n2,5;gout\n")
    rules = policy("age", "disease") | {"input": {"columns": ["age", "disease"], "decimal": ",", "delimiter": ";"}}
    report = anonlib.check(tmp_path / "raw.txt", rules, raw=True)
    assert (report["rows"], report["k"], report["l"], report["ncp"]) == (4, 2, 2, 0)


def test_risk_in_a_larger_population():
    report = check({"age": ["1", "2", "2"]}, population=300)
    p, q = 0.01, 0.99
    single, pair = -p / q * math.log(p), p / q + (p / q) ** 2 * math.log(p)
    assert report["prosecutor_risk"] == 1
    assert report["journalist_risk"] == pytest.approx(single)
    assert report["marketer_risk"] == pytest.approx((single + 2 * pair) / 3)
    assert check({"age": ["1", "2", "2"]}, population=3)["marketer_risk"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": 2.5},
        {"t": math.nan},
        {"entropy": 2},
        {"l": 2},
        {"population": 1},
        {"quasi": ["x"]},
        {"quasi": []},
    ],
)
def test_bad_options(options):
    with pytest.raises(PolicyError):
        check({"age": ["1", "1"]}, **options)


def test_no_rows_is_an_error_not_a_pass():
    with pytest.raises(InputError, match="no rows"):
        check({"age": pa.array([], pa.string())}, k=2)
