"""What a synthetic table guarantees, for the manifest and in plain words. It sees noisy answers alone."""

from collections.abc import Sequence
from dataclasses import replace

from anonlib.policy import Policy
from anonlib.policy.column import DOMAIN_KEYS
from anonlib.privacy import ledger
from anonlib.privacy.zcdp import cost
from anonlib.records import manifest_parts, selection
from anonlib.reports.manifests import SynthOrder, SynthStep
from anonlib.synthesis.accounting import Scales, split_budget
from anonlib.synthesis.axes import axes_of, synthetic_columns
from anonlib.synthesis.columns import Survey
from anonlib.synthesis.curator import Step
from anonlib.util.arguments import Argument

HISTORIES = "With rows_per_person the rows are histories, which need about twice as many people as is said here."
SHOWN_ORDERS = 6
_COARSENING = ("treat", "length", "level", "sets")


def used(policy: Policy) -> Policy:
    """The policy as the manifest gives it: the id, the domains, what coarsens them, and the rules."""
    entries = {}
    for column in policy.columns:
        if column.domain or column.role == "id":
            keys = ("role", *DOMAIN_KEYS, *(_COARSENING if column.domain and not column.keeps_values else ()))
            entries[column.name] = {k: v for k, v in policy.document["columns"][column.name].items() if k in keys}
    document = {"version": policy.document["version"], "release": {"rows": policy.rows}, "columns": entries}
    rules = {"never": [rule.written for rule in policy.never], "order": [list(chain) for chain in policy.order]}
    if any(rules.values()):
        document["synth"] = {key: listed for key, listed in rules.items() if listed}
    columns = tuple(column for column in policy.columns if column.name in entries)
    return replace(policy, columns=columns, epsilon_by=None, document=document)


def neighbours(policy: Policy) -> str:
    return f"adding or removing {'all rows of one person' if policy.id else 'one row, which counts as a person'}"


def guarantee(policy: Policy, epsilon: float, delta: float) -> list[str]:
    return [
        f"The table is differentially private with epsilon {ledger.spell(epsilon)} and delta {ledger.spell(delta)}, "
        f"for {neighbours(policy)}.",
        *manifest_parts.declared_public(policy),
    ]


def steps(taken: Sequence[Step], header: Sequence[str]) -> list[SynthStep]:
    return [
        {
            "step": "select" if step.noisy is None else "measure",
            "columns": [header[column] for column in step.columns],
            "cells": step.cells,
            "scale": str(step.scale),
            "rho": float(cost(step.scale)),
        }
        for step in taken
    ]


def order(survey: Survey) -> list[SynthOrder]:
    names = [axis.name for axis in survey.axes]
    follows = {(gap.low, gap.high): axis.name for axis in survey.axes if (gap := axis.difference)}
    return [
        {
            "low": names[pair.low],
            "high": names[pair.high],
            "stated": pair in survey.stated,
            "follows": follows.get(pair),
        }
        for pair in survey.order
    ]


def order_found(pairs: Sequence[SynthOrder]) -> list[str]:
    found = [f"{pair['low']} <= {pair['high']}" for pair in pairs if not pair["stated"]]
    if len(found) > SHOWN_ORDERS:
        found[SHOWN_ORDERS:] = [f"and {len(found) - SHOWN_ORDERS} more in the manifest"]
    return [f"Noisy counts show next to no exception to this order, so every row has it: {'; '.join(found)}."] * bool(
        found
    )


def mostly_noise(survey: Survey) -> list[str]:
    estimates = zip(survey.axes, survey.estimates, strict=True)
    return [axis.name for axis, estimate in estimates if estimate.noise_share > 1 / 2]


def noise_warning(names: Sequence[str]) -> str:
    return (
        f"The distribution of these columns is mostly noise: {', '.join(names)}. Give them fewer values, list fewer "
        f"columns, or raise {Argument('epsilon')}."
    )


def released(rows: int, copies: int) -> str:
    table = f"{rows:,} synthetic row{'s' * (rows != 1)}"
    if copies == 1:
        return f"Released {table}."
    return f'Released {copies} copies of {table}. Analyse each "copy" by itself, and combine them with anonlib.pool.'


def one_row(policy: Policy) -> list[str]:
    return [f"Each person counts once, with {selection.rule(replace(policy, rows_per_person=None))}."] * bool(policy.id)


def too_small(people: int, scales: Scales, epsilon: float) -> str:
    return (
        f"The table is too small for epsilon {ledger.spell(epsilon)}: it has about {people:,} people, and these "
        f"columns need {scales.people_needed:,}. Expect mostly noise. List fewer columns, or raise "
        f"{Argument('epsilon')}."
    )


def forecast(policy: Policy, people: int, epsilon: float, delta: float) -> list[str]:
    """For `spsv explain`."""
    axes = axes_of(policy, synthetic_columns(policy))
    _, rho = split_budget(
        epsilon, delta, [axis.field.column for axis in axes if axis.field.column.from_data], len(axes)
    )
    scales = Scales.of(rho, [axis.cells for axis in axes], required=0)
    enough = f"That is enough: these columns need about {scales.people_needed:,} people."
    return [
        f"Invented rows with these columns: {', '.join(axis.name for axis in axes)}.",
        *guarantee(used(policy), epsilon, delta),
        f"Each measured count gets noise of about {float(scales.measure):,.1f}, among {people:,} people.",
        too_small(people, scales, epsilon) if people < scales.people_needed else enough,
        *[HISTORIES] * ((policy.rows_per_person or 1) > 1),
    ]
