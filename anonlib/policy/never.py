"""`[synth]`: what no synthetic row may have. `never` lists combinations of values, and `order` chains of columns."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Any

from anonlib.errors import PolicyError
from anonlib.policy.column import Column
from anonlib.policy.domain import Categories, Grid, fold
from anonlib.policy.domain_parser import point_of
from anonlib.policy.section import Section

Span = tuple[int, int]  # the codes from the first to below the second


@dataclass(frozen=True)
class Rule:
    """It rules out a row whose code is in one of the spans, in every one of its columns."""

    spans: tuple[tuple[str, tuple[Span, ...]], ...]
    written: Mapping[str, Any] = field(compare=False)  # as JSON, for the manifest


def parse_order(section: Section, columns: Sequence[Column]) -> tuple[tuple[str, ...], ...]:
    """Chains of names. In a row, no value of a chain is above a later one. Call this before `parse_rules`."""
    chains = section.get("order")
    if chains is None:
        return ()
    if not isinstance(chains, list | tuple) or not all(isinstance(one, list | tuple) and one[1:] for one in chains):
        raise section.error('order must be lists of two columns or more, such as [["Admitted", "Discharged"]].')
    named = {fold(column.name): column for column in columns if column.is_ordered}
    parsed, earlier = [], TopologicalSorter[str]()
    for chain in chains:
        if unknown := [name for name in chain if fold(str(name)) not in named]:
            raise section.error(f'order names "{unknown[0]}". It takes columns that keep their range.')
        listed = [named[fold(str(name))] for name in chain]
        for low, high in combinations(listed, 2):
            assert isinstance(low.domain, Grid) and isinstance(high.domain, Grid)
            if low.domain.is_date != high.domain.is_date:
                raise section.error(f'order compares "{low.name}" with "{high.name}", and only one is a date.')
            if low.domain.low > high.domain.high and not (low.from_data or high.from_data):
                raise section.error(f'order puts "{low.name}" before "{high.name}", but its whole range is above.')
            earlier.add(high.name, low.name)
        parsed.append(tuple(column.name for column in listed))
    try:
        earlier.prepare()
    except CycleError as error:
        raise section.error(f'order puts "{error.args[1][0]}" before itself. Remove one of its places.') from None
    return tuple(parsed)


def order_within(chains: Sequence[Sequence[str]], columns: Sequence[Column]) -> tuple[tuple[str, ...], ...]:
    """The chains without the columns that were left out."""
    names = {column.name for column in columns}
    shortened = (tuple(name for name in chain if name in names) for chain in chains)
    return tuple(chain for chain in shortened if len(chain) > 1)


def parse_rules(section: Section, columns: Sequence[Column]) -> tuple[Rule, ...]:
    rules = section.get("never")
    section.finish()
    if rules is None:
        return ()
    if not isinstance(rules, list | tuple) or not all(isinstance(rule, Mapping) and rule for rule in rules):
        raise section.error('never must be a list of rules, such as [{ age = "0..14", marital = "Married" }].')
    named = {fold(column.name): column for column in columns if column.domain and column.keeps_values}
    parsed = []
    for rule in rules:
        spans: dict[str, tuple[Span, ...]] = {}
        for name, given in rule.items():
            if (column := named.get(fold(str(name)))) is None:
                raise section.error(f'never names "{name}". It takes columns that keep their range or values.')
            values = given if isinstance(given, list | tuple) else [given]
            if not values or column.name in spans:
                raise section.error(f'a rule of never must name "{column.name}" once, with one value or more.')
            spans[column.name] = tuple(_span(section, column, value) for value in values)
        parsed.append(Rule(tuple(spans.items()), json.loads(json.dumps(dict(rule), default=str))))
    return tuple(parsed)


def rules_within(rules: Sequence[Rule], columns: Sequence[Column]) -> tuple[Rule, ...]:
    """The rules again, for columns whose domains have changed. A value that no row can now have needs no rule."""
    named = {fold(column.name): column for column in columns}

    def is_possible(name: str, value: object) -> bool:
        try:
            return fold(name) in named and bool(_span(Section("", {}), named[fold(name)], value))
        except PolicyError:
            return False

    narrowed = []
    for rule in rules:
        listed = {name: given if isinstance(given, list) else [given] for name, given in rule.written.items()}
        possible = {name: [one for one in values if is_possible(name, one)] for name, values in listed.items()}
        if all(possible.values()):
            narrowed.append(rule.written if possible == listed else possible)
    return parse_rules(Section("[synth]", {"never": narrowed}), columns)


def _span(section: Section, column: Column, value: object) -> Span:
    domain, text = column.domain, str(value).strip()
    assert domain is not None
    if not text and column.blank:
        return domain.size, domain.size + 1
    if isinstance(domain, Categories):
        codes = [code for code, one in enumerate(domain.values) if one == text]
        codes += [code for code, one in enumerate(domain.values) if fold(one) == fold(text)]
        if not codes:
            raise section.error(f'never gives "{column.name}" the value "{text}", which its values do not list.')
        return codes[0], codes[0] + 1
    first, dots, last = text.partition("..")
    low = _point(first, domain) if first or not dots else domain.low
    high = low if not dots else _point(last, domain) if last else domain.high
    if low is not None and high is not None:
        start = max(math.ceil((low - domain.low) / domain.step), 0)
        stop = min(math.floor((high - domain.low) / domain.step) + 1, domain.size)
        if start < stop:
            return start, stop
    raise section.error(
        f'never gives "{column.name}" "{text}", which is no part of its range. Write one value, or "first..last".'
    )


def _point(text: str, grid: Grid) -> Decimal | None:
    if grid.is_date:
        return found[0] if (found := point_of(text.strip())) else None
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return min(max(number, grid.low - 1), grid.high + 1) if number.is_finite() else None
