"""The privacy budget ledger: what has been spent on one population, kept between runs.

The file is JSON, replaced whole and atomically under a lock, so a crash leaves the old ledger or the new one. Amounts
are decimal text and are added exactly. Every charge counts, whatever its release id: an id proves nothing about the
data or the query behind it.
"""

import decimal
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from anonlib.errors import SpsvError
from anonlib.policy import Budget, Policy
from anonlib.util.messages import log
from anonlib.util.staging import staged

VERSION = 1
Amount = float | Decimal
_EXACT = decimal.Context(prec=1000)  # enough digits for any sum of floats


class BudgetError(SpsvError):
    """A run would overspend, or the ledger cannot be trusted or written."""


class Overspending(BudgetError):
    """A run costs more than the budget has left."""


@dataclass(frozen=True)
class Cost:
    what: str  # goes into the ledger, so it must hold no data
    epsilon: Amount
    delta: Amount = 0.0


@dataclass(frozen=True)
class Charge:
    time: str
    what: str
    release_id: str
    epsilon: Decimal
    delta: Decimal


def exact(amount: Amount) -> Decimal:
    """The number as the user wrote it: the float 0.1 stands for one tenth."""
    number = amount if isinstance(amount, Decimal) else Decimal(repr(float(amount)))
    if not number.is_finite() or number < 0:
        raise BudgetError("An amount of privacy budget must be a finite number, 0 or above.")
    return number


def total(amounts: Iterable[Amount]) -> Decimal:
    """The exact sum, so that 0.1 and 0.2 fit a budget of 0.3."""
    with decimal.localcontext(_EXACT):
        return sum(map(exact, amounts), Decimal(0))


def spell(amount: Amount) -> str:
    """An amount without trailing zeros."""
    number = exact(amount).normalize(_EXACT)
    return f"{number:f}" if number.adjusted() >= -4 else f"{number:e}"


def spent(charges: Sequence[Charge]) -> tuple[Decimal, Decimal]:
    """The ε and δ of all `charges` together, by basic composition."""
    return total(entry.epsilon for entry in charges), total(entry.delta for entry in charges)


def left(budget: Budget, charges: Sequence[Charge]) -> tuple[Decimal, Decimal]:
    """The ε and δ that may still be spent."""
    epsilon, delta = spent(charges)
    return (
        max(_EXACT.subtract(exact(budget.epsilon), epsilon), Decimal(0)),
        max(_EXACT.subtract(exact(budget.delta), delta), Decimal(0)),
    )


def ensure_affordable(policy: Policy, epsilon: Amount, delta: Amount = 0.0) -> None:
    """Refuse before any work is done. Another run may still spend first, so `charge` checks again."""
    if policy.is_manifest and epsilon:
        raise BudgetError(
            "A manifest has no [budget], so it cannot be the policy of a run that spends epsilon. "
            "Name the policy file that it was made from."
        )
    if policy.budget is not None:
        with _locked(policy.budget.ledger):
            _refuse_overspending(policy.budget, charges_of(policy.budget), exact(epsilon), exact(delta))


def charge(policy: Policy, cost: Cost, release_id: str) -> None:
    """Record a cost durably, or refuse it. `engine.publishing` calls this just before a result is shown."""
    if (budget := policy.budget) is None:
        return
    with _locked(budget.ledger) as path:
        charges = charges_of(budget)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        entry = Charge(now, cost.what, release_id, exact(cost.epsilon), exact(cost.delta))
        _refuse_overspending(budget, charges, entry.epsilon, entry.delta)
        _write(path, [*charges, entry])
    epsilon_left, delta_left = left(budget, [*charges, entry])
    log.info(
        f"Charged epsilon {spell(entry.epsilon)} to the {'' if charges else 'new '}ledger {budget.ledger}: "
        f"{spell(epsilon_left)} of {spell(budget.epsilon)} is left"
        + (f", and delta {spell(delta_left)} of {spell(budget.delta)}." if budget.delta else ".")
    )


def charges_of(budget: Budget) -> list[Charge]:
    """A budget's charges. Refuses a new default ledger beside another, or a renamed policy would reset the budget."""
    if not budget.ledger_is_named and not budget.ledger.exists() and (others := _ledgers_in(budget.ledger.parent)):
        raise BudgetError(
            f"This policy's ledger would be {budget.ledger}, which does not exist, and {others[0]} stands beside it. "
            f'Under [budget], set ledger = "{others[0]}" if they are about the same people, or '
            f'ledger = "{budget.ledger.name}" to start a new budget.'
        )
    return read(budget.ledger)


def _ledgers_in(folder: Path) -> list[str]:
    """The ledgers in `folder`: files named *.ledger, and any non-empty ledger with a lock file beside it."""
    found = {path.name for path in folder.glob("*.ledger")}
    for lock in folder.glob("*.lock"):
        with suppress(BudgetError):
            found |= {lock.stem} if read(lock.with_suffix("")) else set()
    return sorted(found)


def read(path: Path) -> list[Charge]:
    """The charges so far. Only a file that does not exist is an empty ledger."""
    try:
        document = json.loads(path.read_bytes())
        if document["version"] > VERSION:
            raise BudgetError(f"The budget ledger {path} was written by a later version of spsv. Upgrade spsv.")
        if document["sha256"] != _checksum(document["charges"]):
            raise ValueError("checksum")
        return [
            Charge(row["time"], row["what"], row["release_id"], Decimal(row["epsilon"]), Decimal(row["delta"]))
            for row in document["charges"]
        ]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise BudgetError(f"Cannot read the budget ledger {path}: {error.strerror}. Check [budget] ledger.") from None
    except (ValueError, KeyError, TypeError, ArithmeticError, RecursionError):
        raise BudgetError(
            f"The budget ledger {path} is damaged or was edited, so what has been spent is unknown. "
            "Restore it from a backup."
        ) from None


def _refuse_overspending(budget: Budget, charges: Sequence[Charge], epsilon: Decimal, delta: Decimal) -> None:
    if delta and not budget.delta:
        raise BudgetError(
            f"This run costs delta {spell(delta)}, and the privacy budget has none. Set delta under [budget], such as "
            "delta = 1e-6."
        )
    amounts = zip(("epsilon", "delta"), (epsilon, delta), left(budget, charges), strict=True)
    for name, cost, available in amounts:
        if cost > available:
            raise Overspending(
                f"This run would overspend the privacy budget: it costs {name} {spell(cost)}, and "
                f"{spell(available)} of {spell(getattr(budget, name))} is left in {budget.ledger}. "
                f"Ask for less, or raise {name} under [budget]."
            )


def _checksum(rows: object) -> str:
    return hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()


@contextmanager
def _locked(ledger: Path) -> Iterator[Path]:
    """The ledger's real path, while no other run can change it. The system frees the lock if its holder dies."""
    import filelock  # not at the top, since a cluster's nodes load this module and lack the library

    path = Path(os.path.realpath(ledger))  # all links to one ledger share its lock, and none is replaced
    try:
        with Path(f"{path}.lock").open("ab") as lock:
            filelock.lock_descriptor(lock.fileno())
            try:
                yield path
            finally:
                filelock.unlock_descriptor(lock.fileno())
    except OSError as error:
        raise BudgetError(
            f"Cannot write the budget ledger {ledger}: {error.strerror}. Check [budget] ledger, and that its folder "
            "exists and is writable."
        ) from None


def _write(path: Path, charges: Sequence[Charge]) -> None:
    rows = [vars(entry) | {"epsilon": spell(entry.epsilon), "delta": spell(entry.delta)} for entry in charges]
    with staged(path) as unfinished, unfinished.open("w", encoding="ascii") as file:
        json.dump({"version": VERSION, "charges": rows, "sha256": _checksum(rows)}, file, indent=1)
        file.write("\n")
        file.flush()
        os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, unfinished)
    if sys.platform == "win32":  # where a folder cannot be opened
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # if the published rows survive a power cut, the charge must too
    finally:
        os.close(folder)
