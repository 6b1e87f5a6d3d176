"""Real tables, taken from `init` to each kind of result with no optional setting, and held against their raw rows.

Most checks use an ε so large that noise explains nothing. Whatever is still wrong there is a fault.
"""

import pandas as pd
import pytest

import anonlib

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LARGE_EPSILON = 1000
MOST_LISTED_VALUES = 12  # a column with more distinct numbers is an amount


@pytest.fixture(scope="module", params=["credit", "flchain", "nmes", "rand-costs"])
def path(request, shared):
    """Each of these tables has one row a person and no survey weight."""
    return shared / "data/tables" / f"{request.param}.csv.gz"


@pytest.fixture(scope="module")
def raw(path):
    return pd.read_csv(path)


@pytest.fixture(scope="module")
def policy(path):
    return anonlib.init(path, no_id=True, no_weight=True)


@pytest.fixture(scope="module")
def synthetic(path, policy):
    return anonlib.synth(path, policy, epsilon=LARGE_EPSILON)


def drafted(policy):
    return [column.name for column in policy.columns if column.role]


def amounts(raw, policy):
    numbers = raw[drafted(policy)].select_dtypes("number")
    return numbers.loc[:, numbers.nunique() > MOST_LISTED_VALUES]


def test_the_draft_keeps_every_short_list_and_is_the_same_from_parquet(raw, policy, tmp_path):
    short_lists = {name for name, cells in raw.items() if 1 < cells.nunique() <= 30 and cells.count() >= 500}
    assert short_lists <= set(drafted(policy))
    raw.to_parquet(tmp_path / "t.parquet")
    assert drafted(anonlib.init(tmp_path / "t.parquet", no_id=True, no_weight=True)) == drafted(policy)


def test_the_mean_of_the_most_skewed_amount_is_right(path, raw, policy):
    name = amounts(raw, policy).skew().abs().idxmax()
    result = anonlib.aggregate(path, policy, mean=name, epsilon=LARGE_EPSILON)
    assert result[f"mean_{name}"][0] == pytest.approx(raw[name].mean(), abs=0.02 * raw[name].std())


def test_synthetic_rows_hold_no_category_that_nobody_has(raw, policy, synthetic):
    lists = raw[drafted(policy)].select_dtypes(exclude=["number", "bool"])
    for name, cells in lists.items():
        invented = set(synthetic[name].dropna()) - set(cells)
        assert not invented or (invented == {"Other"} and cells.value_counts().min() < 10), name


def test_synthetic_amounts_keep_their_mean(raw, policy, synthetic):
    for name, cells in amounts(raw, policy).items():
        five_standard_errors = 5 * cells.std() / cells.count() ** 0.5
        assert pd.to_numeric(synthetic[name]).mean() == pytest.approx(cells.mean(), abs=five_standard_errors), name


def test_a_release_keeps_every_person(path, raw, policy):
    assert len(anonlib.release(path, policy)) == len(raw)


def test_kanon_hides_everyone_and_the_raw_rows_do_not_pass_an_audit(path, raw):
    plain = anonlib.init(path, no_id=True, no_weight=True, no_noise=True)
    quasi = [column.name for column in plain.columns if column.role == "quasi"]
    released = anonlib.kanon(path, plain, 11)
    assert len(released) == len(raw) and released.groupby(quasi, dropna=False).size().min() >= 11
    shuffled = raw[drafted(plain)].sample(frac=1, random_state=0)
    assert not anonlib.audit(path, shuffled, plain, targets=200).passed
