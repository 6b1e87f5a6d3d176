"""The domains of an aggregate's columns that are marked REPLACE: chosen privately, or taken from the query."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from anonlib.aggregation import query as queries
from anonlib.aggregation.derive import Derivation
from anonlib.aggregation.query import AggregateOptions
from anonlib.domains import OTHER, Allowance, marked_columns, people_needed, written_range
from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.policy.domain import fold
from anonlib.policy.loading import DOMAIN_DELTA
from anonlib.policy.model import CHOSEN_KEYS
from anonlib.privacy import ledger
from anonlib.util.arguments import Argument

SHARE_PER_COLUMN = Fraction(1, 6)  # of the query's ε, for choosing one column's domain
LARGEST_SHARE = Fraction(1, 2)  # for all columns together


def to_choose(
    policy: Policy, query: AggregateOptions, derivation: Derivation | None = None
) -> tuple[list[Column], Allowance | None]:
    """The marked columns that the query uses, and the part of its ε and δ that choosing their domains may spend."""
    used = [
        column
        for names in (query.by, query.sum, query.mean, query.variance)
        for column in queries.columns(policy, names)
    ]
    used += [column for _, column, _ in queries.quantiles(policy, query)]
    used += policy.with_role("survey_weight")
    used += derivation.reads if derivation else ()
    for name in derivation.expressions if derivation else ():
        if policy.column(name).from_data:
            raise PolicyError(f'"{name}" is derived, so it needs a public domain. Write one, and delete REPLACE.')
    if not (marked := marked_columns(policy, dict.fromkeys(used))):
        return [], None
    epsilon = Fraction(ledger.exact(query.epsilon)) * min(SHARE_PER_COLUMN * len(marked), LARGEST_SHARE)
    if query.delta is not None:
        return marked, Allowance.of(epsilon, query.delta / 2, marked)
    has_lists = any(isinstance(column.domain, Categories) for column in marked)
    return marked, Allowance.of(epsilon, DOMAIN_DELTA * has_lists, marked)


def people_per_value(policy: Policy, query: AggregateOptions) -> int:
    """About how many people must share a value for it to be listed. 0 if the query has no list to choose."""
    marked, allowance = to_choose(policy, query)
    if allowance is None:
        return 0
    each = allowance.part(Fraction(1, len(marked)))
    return max((people_needed(column, each) for column in marked if isinstance(column.domain, Categories)), default=0)


def with_rate_values(policy: Policy, draft: Policy, query: AggregateOptions) -> Policy:
    """Add the values whose rates are asked for to the domains of the columns that are marked REPLACE in `draft`.

    The analyst named these values, so they are public and cost no ε. A column that is used only for a rate needs no
    other values, and its domain is not chosen.
    """
    domains = {}
    for drafted, texts in queries.rate_values(draft, query).items():
        if drafted.from_data:
            column = policy.column(drafted.name)
            entry = {} if column.from_data else policy.document["columns"][column.name]
            chosen = {key: value for key, value in entry.items() if key in CHOSEN_KEYS}
            widen = _range_with if isinstance(column.domain, Grid) else _list_with
            domains[column.name] = chosen | widen(column, drafted, texts)
    return policy.with_domains(domains) if domains else policy


def _list_with(column: Column, drafted: Column, texts: Sequence[str]) -> dict[str, Any]:
    """The policy keys of a list of categories that includes `texts`."""
    assert isinstance(column.domain, Categories) and isinstance(drafted.domain, Categories)
    if any(fold(text) == fold(drafted.domain.other or "") for text in texts):
        raise PolicyError(
            f'{Argument("rate")}: what "{drafted.domain.other}" holds depends on the list of "{column.name}", which '
            "is marked REPLACE. Make the list public and delete the mark, or ask for another value."
        )
    if column.from_data:
        return {"values": [text.strip() for text in texts], "other": OTHER}
    added = [text.strip() for text in texts if queries.code_of(column, text) is None]
    keys: dict[str, Any] = {"values": [*column.domain.values, *added]}
    if column.hierarchy:
        keys["hierarchy"] = [*column.hierarchy.paths, *([value] for value in added)]
    return keys


def _range_with(column: Column, drafted: Column, texts: Sequence[str]) -> dict[str, Any]:
    """The policy keys of a range that includes `texts`, and a step more on each side, so that nothing is clamped onto
    them.
    """
    assert isinstance(grid := column.domain, Grid) and isinstance(drafted.domain, Grid)
    codes = np.array([queries.code_of(drafted, text) for text in texts])
    named = [Decimal(units).scaleb(-drafted.domain.places) for units in drafted.domain.units(codes).tolist()]
    step = Decimal(1).scaleb(-grid.places) if column.from_data else grid.step
    ends = [min(named) - step, max(named) + step, *(() if column.from_data else (grid.low, grid.high))]
    low, high = grid.low if column.bottom_coded else min(ends), grid.high if column.top_coded else max(ends)
    return written_range(Grid(low, high, step, grid.is_date))
