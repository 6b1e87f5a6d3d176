"""What follows from a release's policy alone: its guarantee and cost, the steps of its ranges, and how much it keeps.

None of it needs a key or data, so `release`, `explain`, `harden` and the audit all judge a policy alike.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NotRequired

import numpy as np

from anonlib.domains import Allowance, marked_columns, written_range
from anonlib.errors import PolicyError
from anonlib.policy import Column, Grid, Policy
from anonlib.policy.loading import VISIT_NUMBER
from anonlib.privacy import ledger
from anonlib.privacy.mechanisms import MAX_CODES, Mechanism, mechanism_for
from anonlib.records import manifest_parts, selection
from anonlib.records.fields import released_columns

STEPS_AT_EPSILON_ONE = 2000  # the noise then spans hundreds of steps, and narrows by e for each further unit of ε
# A release is useless if its average column keeps less than MIN_KEPT_SHARE, and kept share · √rows is below
# MIN_SIGNAL_TO_NOISE. An estimated share of the people is then uncertain by 4 percentage points or more.
MIN_KEPT_SHARE = 0.1
MIN_SIGNAL_TO_NOISE = 25
USELESS_WARNING = "This release is useless for most studies: it keeps next to nothing of the original."


class ReleaseAccount(selection.RowRule):
    """The fields of a release's manifest that follow from the policy alone."""

    epsilon: float | None
    guarantee: str
    columns: dict[str, dict[str, Any]]
    not_covered: list[str]
    epsilon_by_level: NotRequired[dict[str, float]]


def check_releasable(policy: Policy) -> None:
    """Refuse a policy that releases nothing, or would release a quasi-identifier or sensitive column unprotected."""
    released = released_columns(policy)
    if not released:
        raise PolicyError("The policy releases no column. List some beside the id.")
    for column in released:
        if column.role in ("quasi", "sensitive") and not column.epsilons and not column.treat:
            raise PolicyError(
                f'Column "{column.name}" is {column.role} and would be released unprotected. '
                'Give it an epsilon, or a treat (treat = "keep" releases it as it is).'
            )
    if policy.epsilon_by is not None and not any(column.epsilons for column in released):
        raise PolicyError("epsilon_by picks among levels of noise, but no column has an epsilon.")


def column_epsilon(column: Column, level: int) -> Decimal:
    """The ε that a column's noise is sure to meet.

    That is the declared ε, unless the policy sets a sensitivity. A sensitivity below the range gives less noise than ε
    needs, so the mechanism's true ε counts then, rounded up.
    """
    realised = mechanism_for(column, level).epsilon
    if column.sensitivity is None and realised <= column.epsilons[level]:
        return ledger.exact(column.epsilons[level])
    return Decimal(math.ceil(Decimal(realised).scaleb(6))).scaleb(-6)


def person_epsilons(policy: Policy) -> list[Decimal]:
    """The ε of one person's noised cells together, at each privacy level; empty if nothing is noised."""
    noised = [column for column in policy.columns if column.epsilons]
    # Each cell has independent noise, so the ε of all of a person's columns and rows add up.
    return [
        ledger.total(column_epsilon(column, level) * (policy.rows_per_person or 1) for column in noised)
        for level in range(len(noised[0].epsilons) if noised else 0)
    ]


def domains_to_choose(policy: Policy) -> tuple[list[Column], Allowance | None]:
    """The columns whose domains a release chooses privately, and what it may spend on that.

    A release without noise claims no guarantee, so it takes the drafted domains as they stand.
    """
    marked = marked_columns(policy, released_columns(policy)) if policy.has_noise else []
    if not marked:
        return [], None
    epsilon = Fraction(ledger.exact(policy.domain_epsilon))
    return marked, Allowance.of(epsilon, policy.domain_delta, marked, replaces_person=True)


def cost(policy: Policy, allowance: Allowance | None) -> tuple[Decimal, float]:
    """The ε and δ that a release is charged: those of its noise and of its choice of domains together."""
    local = max(person_epsilons(policy), default=Decimal(0))
    return (ledger.total([local, policy.domain_epsilon]), allowance.delta) if allowance else (local, 0.0)


def describe(
    policy: Policy, columns: Iterable[Column] | None = None, allowance: Allowance | None = None
) -> ReleaseAccount:
    """The manifest's account of the release. `columns` orders the released ones, and `allowance` chose its domains."""
    check_releasable(policy)
    released = list(released_columns(policy) if columns is None else columns)
    totals = person_epsilons(policy)
    account: ReleaseAccount = {
        "epsilon": float(max(totals)) if totals else None,
        "guarantee": " ".join([_guarantee(policy, totals), *_about_domains(policy, allowance)]),
        "columns": {column.name: _describe_column(column, policy) for column in released},
        "not_covered": [column.name for column in released if not column.epsilons],
        **selection.describe(policy),
    }
    if policy.visit_number:
        what = f"the order of each person's rows by {policy.visit_number}"
        account["columns"][VISIT_NUMBER] = {"role": "other", "treat": "keep", "what": what}
        account["not_covered"].append(VISIT_NUMBER)
    if policy.epsilon_by is not None:
        account["epsilon_by_level"] = dict(zip(policy.levels, map(float, totals), strict=True))
    return account


def sentences(account: ReleaseAccount) -> list[str]:
    """`describe` in plain words: a line for each column, then the guarantee and its limits."""
    lines = [f"  {name}: {entry['what']}" for name, entry in account["columns"].items()]
    lines.append(account["guarantee"])
    if account["not_covered"] and account["epsilon"] is not None:
        lines.append(f"Not covered by epsilon, and so open to linking: {', '.join(account['not_covered'])}.")
    return lines


def _about_domains(policy: Policy, allowance: Allowance | None) -> list[str]:
    if allowance is None:
        return manifest_parts.domain_caveat(policy)
    delta = f" and delta {ledger.spell(allowance.delta)}" if allowance.delta else ""
    return [
        f"Apart from that, the choice of ranges and values is differentially private with epsilon "
        f"{ledger.spell(policy.domain_epsilon)}{delta}, for replacing one person.",
        *manifest_parts.declared_public(policy),
    ]


def _by_level(policy: Policy, epsilons: list[Decimal]) -> str:
    if len(set(epsilons)) == 1:
        return ledger.spell(epsilons[0])
    return ", ".join(f"{ledger.spell(e)} ({level})" for e, level in zip(epsilons, policy.levels, strict=True))


def _describe_column(column: Column, policy: Policy) -> dict[str, Any]:
    if not column.epsilons:
        return {"role": column.role, "treat": column.treat or "keep", "what": manifest_parts.treatment(column)}
    epsilons, noise = [], []
    for level in range(len(column.epsilons)):
        epsilons.append(column_epsilon(column, level))
        entry = mechanism_for(column, level).describe()
        noise.append(entry | {"epsilon": float(epsilons[-1]), "realised_epsilon": entry["epsilon"]})
    what = f"{column.mechanism} noise, epsilon {_by_level(policy, epsilons)}"
    if float(max(epsilons)) > max(column.epsilons):
        what += f" (not the declared {max(column.epsilons):g}: its sensitivity is below its range)"
    levels = {"levels": dict(zip(policy.levels, noise, strict=True))} if policy.epsilon_by is not None else {}
    return {"role": column.role, **noise[epsilons.index(max(epsilons))], **levels, "what": what}


def _guarantee(policy: Policy, totals: list[Decimal]) -> str:
    if not totals:
        return "No column has noise, so no formal guarantee holds for this release."
    figure = f"locally differentially private with epsilon {_by_level(policy, totals)} in total"
    if policy.id is None:
        return f"The noised cells of each row are {figure}. Each row counts as a person, and their number is public."
    if policy.rows_per_person in (None, 1):
        return f"The noised cells of each person are {figure}. The number of people is public."
    return (
        f"The noised cells of each person, over up to {policy.rows_per_person:,} rows, are {figure}. "
        "How many rows each person has is not protected."
    )


def coarsened(policy: Policy, chosen: Collection[str] = ()) -> Policy:
    """The policy with steps that suit its noise. `chosen` names the columns whose ranges were chosen privately.

    A mechanism is a table with an entry for each value, so a very fine grid is slow, and gains nothing once the noise
    spans many steps. A step that the user wrote changes only if the range has more values than any mechanism takes.
    """
    domains = {}
    for column in policy.columns:
        if column.epsilon is None or not isinstance(grid := column.domain, Grid) or grid.is_date:
            continue
        is_drafted = column.name in chosen or column.from_data or column.declared_public
        wanted = STEPS_AT_EPSILON_ONE * math.exp(min(max(column.epsilon - 1, 0), math.log(MAX_CODES)))
        most = min(wanted + 1, MAX_CODES) if is_drafted else MAX_CODES
        if grid.size > most:
            domains[column.name] = _with_fewer_steps(column, grid, most)
    return policy.with_domains(domains) if domains else policy


def _with_fewer_steps(column: Column, grid: Grid, most: float) -> dict[str, Any]:
    step = grid.step * Decimal(10) ** math.ceil(math.log10((grid.size - 1) / (most - 1)))
    # Both ends move to a multiple of the step: outwards, unless the end stands for everything beyond it.
    low = (math.ceil if column.bottom_coded else math.floor)(grid.low / step) * step
    high = (math.floor if column.top_coded else math.ceil)(grid.high / step) * step
    marks = {key: True for key, is_set in (("blank", column.blank), ("REPLACE", column.from_data)) if is_set}
    return written_range(Grid(low, high, step)) | marks


def kept_share(mechanism: Mechanism) -> float:
    """How much of a value gets through the noise, from 0 to 1.

    It is the largest gap in P(released < t) between the lowest and the highest true value, for t just above the lowest
    value or in the middle of the range.
    """
    if mechanism.size < 2:
        return 0.0
    ends, edges = np.array([[0], [mechanism.size - 1]]), np.array([1, mechanism.size // 2])
    lowest, highest = mechanism.below(ends, edges)
    return float(np.abs(lowest - highest).max())


def is_useless(kept: Sequence[float], rows: int) -> bool:
    """Whether columns with these `kept_share`s keep almost nothing, and the rows are too few to make up for that."""
    mean = sum(kept) / len(kept)
    return mean < MIN_KEPT_SHARE and mean * math.sqrt(rows) < MIN_SIGNAL_TO_NOISE
