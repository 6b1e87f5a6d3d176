import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from anonlib.policy import Budget, Policy
from anonlib.privacy import ledger
from anonlib.privacy.ledger import BudgetError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "people.ledger"


def budget(path, epsilon=1.0, delta=0.0):
    return Policy((), budget=Budget(epsilon, delta, path))


def in_a_process(path, code):
    start = (
        "import os, pathlib, sys; from anonlib.privacy import ledger\n"
        "from anonlib.policy import Budget, Policy\n"
        "policy = Policy((), budget=Budget(1.0, 0.0, pathlib.Path(sys.argv[1])))\n"
    )
    return subprocess.Popen([sys.executable, "-c", start + code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_ten_tenths_fit_one_and_nothing_more_does(path):
    for _ in range(10):
        ledger.charge(budget(path), ledger.Cost("release", 0.1, 0), "same id")
    assert ledger.spent(ledger.read(path)) == (1, 0)
    with pytest.raises(BudgetError, match="costs epsilon 1e-300, and 0 of 1 is left"):
        ledger.charge(budget(path), ledger.Cost("release", 1e-300, 0), "same id")
    assert len(ledger.read(path)) == 10


def test_tiny_amounts_are_not_lost_beside_large_ones(path):
    ledger.charge(budget(path), ledger.Cost("release", 1e-40, 0), "a")
    with pytest.raises(BudgetError, match="overspend"):
        ledger.ensure_affordable(budget(path), 1.0)
    assert ledger.total([0.1, 0.2]) == Decimal("0.3")


def test_delta_has_its_own_limit(path):
    ledger.charge(budget(path, delta=1e-6), ledger.Cost("aggregate", 0.1, 1e-6), "a")
    with pytest.raises(BudgetError, match="costs delta 1e-9"):
        ledger.charge(budget(path, delta=1e-6), ledger.Cost("aggregate", 0.1, 1e-9), "b")


@pytest.mark.parametrize("amount", [-0.5, float("nan"), float("inf")])
def test_no_amount_gives_budget_back(path, amount):
    with pytest.raises(BudgetError, match="finite"):
        ledger.charge(budget(path), ledger.Cost("release", amount, 0), "a")


def test_asking_spends_nothing_and_no_budget_means_no_limit(path):
    ledger.ensure_affordable(budget(path), 1.0)
    ledger.charge(Policy(()), ledger.Cost("release", 1e9, 0.5), "a")
    assert not path.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"0.7"', '"0.1"'),
        lambda text: json.dumps(json.loads(text) | {"charges": []}),
        lambda text: "[]",
        lambda text: "\0" * len(text),
    ],
)
def test_a_damaged_ledger_is_refused_and_left_as_it_is(path, damage):
    ledger.charge(budget(path), ledger.Cost("release", 0.7, 0), "a")
    path.write_text(damaged := damage(path.read_text()))
    with pytest.raises(BudgetError, match="damaged"):
        ledger.charge(budget(path), ledger.Cost("release", 0.1, 0), "b")
    assert path.read_text() == damaged


def test_version_1_opens_and_a_later_one_is_refused(path):
    stored = (
        '{"version": 1, "charges": [{"time": "2027-01-02T08:00:00Z", "what": "release", "release_id": "a", '
        '"epsilon": "0.25", "delta": "1e-8"}], '
        '"sha256": "62289a591e7b29f903c2bc20e16f200c146f6c4c939fc3468d234548e9ad83ba"}'
    )
    path.write_text(stored)
    assert ledger.spent(ledger.read(path)) == (Decimal("0.25"), Decimal("1e-8"))
    path.write_text(stored.replace('"version": 1', '"version": 2'))
    with pytest.raises(BudgetError, match="later version"):
        ledger.read(path)


def test_a_missing_folder_is_refused_before_any_work(tmp_path):
    with pytest.raises(BudgetError, match="folder exists"):
        ledger.ensure_affordable(budget(tmp_path / "unmounted" / "ledger"), 0.1)


def test_a_link_shares_the_ledger_and_its_mode_is_kept(path):
    ledger.charge(budget(path), ledger.Cost("release", 0.5, 0), "a")
    path.chmod(0o660)
    (link := path.with_name("link")).symlink_to(path)
    ledger.charge(budget(link), ledger.Cost("release", 0.5, 0), "b")
    assert len(ledger.read(path)) == 2
    assert path.stat().st_mode & 0o777 == 0o660


def test_racing_processes_never_overspend_or_lose_a_charge(path):
    code = (
        "print(flush=True); sys.stdin.read(); paid = 0\n"
        "for _ in range(30):\n"
        "    try: ledger.charge(policy, ledger.Cost('release', 0.02, 0), 'a'); paid += 1\n"
        "    except ledger.BudgetError: pass\n"
        "print(paid)"
    )
    racers = [in_a_process(path, code) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        paid = list(pool.map(lambda racer: int(racer.communicate()[0]), racers))
    assert sum(paid) == len(ledger.read(path)) == 50


@pytest.mark.parametrize(("syncs_before_crash", "charges"), [(0, 1), (1, 2)])
def test_a_crash_leaves_the_old_ledger_or_the_new_and_frees_the_lock(path, syncs_before_crash, charges):
    ledger.charge(budget(path), ledger.Cost("release", 0.25, 0), "a")
    code = (
        f"steps = [lambda: None] * {syncs_before_crash} + [lambda: os._exit(9)]\n"
        "os.fsync = lambda file: steps.pop(0)()\n"
        "ledger.charge(policy, ledger.Cost('release', 0.25, 0), 'b')"
    )
    crashing = in_a_process(path, code)
    crashing.communicate()
    assert crashing.returncode == 9
    assert len(ledger.read(path)) == charges
    ledger.charge(budget(path), ledger.Cost("release", 0.25, 0), "c")
    assert len(ledger.read(path)) == charges + 1
    assert sorted(file.name for file in path.parent.glob("people*")) == ["people.ledger", "people.ledger.lock"]
