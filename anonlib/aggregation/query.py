"""What an analyst asks for: the options as given, and the columns and values that they name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import block_of
from anonlib.policy import Categories, Column, Grid, Names, Policy
from anonlib.policy.section import Section, is_number
from anonlib.util import arrays
from anonlib.util.arguments import Argument

BOUNDS = ("groups_per_person", "rows_per_group")
FRACTION_PLACES = 4
Bound: TypeAlias = int | Literal["auto"]
Pairs: TypeAlias = str | Sequence[str] | Mapping[str, object]  # "Age=0.25,0.75", or {"Age": [0.25, 0.75]}


@dataclass(frozen=True)
class AggregateQuery:
    """The analyst's options, as given."""

    epsilon: float
    by: Names = ()
    count: bool = False
    sum: Names = ()
    mean: Names = ()
    variance: Names = ()
    median: Names = ()
    quantile: Pairs = ()
    rate: Pairs = ()
    totals: bool = False
    delta: float | None = None
    groups_per_person: Bound | None = None  # see `with_default_bounds`
    rows_per_group: Bound | None = None
    max_groups: int | None = None
    min_count: int | None = None

    def __post_init__(self) -> None:
        options = Section("The aggregate", vars(self))
        if options.positive("epsilon") is None:
            raise options.error("set epsilon, the privacy loss that it may cost.")
        if self.delta is not None and not (is_number(self.delta) and 0 <= self.delta < 1):
            raise options.error("delta must be below 1 and not negative; a usual value is 1e-8.")
        for name in BOUNDS:
            if name not in self.automatic:
                options.whole(name)
        options.whole("max_groups")
        options.whole("min_count")

    @property
    def automatic(self) -> list[str]:
        return [name for name in BOUNDS if getattr(self, name) == "auto"]

    @property
    def sums_all_rows(self) -> bool:
        """Whether it asks for a sum and sets no bound on a person. Such a sum is expected to cover every row."""
        return bool(self.sum) and self.groups_per_person is None and self.rows_per_group is None

    def with_default_bounds(self, policy: Policy) -> "AggregateQuery":
        """A bound that is not given is 1. For a sum it is `auto`, if the policy says that people have several rows."""
        if self.sums_all_rows and (policy.rows != "merge" or policy.rows_per_person):
            return replace(self, groups_per_person="auto" if self.by else 1, rows_per_group="auto")
        return replace(self, groups_per_person=self.groups_per_person or 1, rows_per_group=self.rows_per_group or 1)


def columns(policy: Policy, names: Names) -> tuple[Column, ...]:
    found = tuple(dict.fromkeys(policy.named(names)))
    if policy.id is not None and policy.id in found:
        raise PolicyError(f'"{policy.id.name}" names the person, so it can be neither grouped by nor added up.')
    if (weight := policy.survey_weight) is not None and weight in found:
        raise PolicyError(f'"{weight.name}" is the survey weight, which every figure uses. Its sum is the count.')
    return found


def quantiles(policy: Policy, query: AggregateQuery) -> Iterator[tuple[str, Column, Decimal]]:
    """The name, column and fraction of each median and quantile."""
    for column in columns(policy, query.median):
        yield f"median_{column.name}", column, Decimal("0.5")
    for column, texts in _pairs(policy, query.quantile, Argument("quantile", "Age=0.25,0.75")).items():
        for fraction in dict.fromkeys(_fraction(part) for text in texts for part in text.split(",")):
            yield f"quantile_{column.name}_{fraction:f}", column, fraction


def rate_values(policy: Policy, query: AggregateQuery) -> dict[Column, list[str]]:
    """The values whose rates are asked for, as the analyst spelled them."""
    found = {}
    for column, texts in _pairs(policy, query.rate, Argument("rate", "Readmitted=yes")).items():
        if column.domain is None:
            raise PolicyError(f'A rate of "{column.name}" needs its values or range in the policy.')
        parts = [part for text in texts for part in ([text] if code_of(column, text) is not None else text.split(","))]
        by_code = {code_of(column, part): part for part in parts}
        if None in by_code:
            raise PolicyError(f'{Argument("rate")}: the policy gives "{column.name}" no value "{by_code[None]}".')
        found[column] = list(by_code.values())
    return found


def rates(policy: Policy, query: AggregateQuery) -> Iterator[tuple[str, Column, int]]:
    """The name, column and code of each rate."""
    for column, texts in rate_values(policy, query).items():
        for code in (code_of(column, text) for text in texts):
            assert column.domain is not None and code is not None
            yield (
                f"rate_{column.name}" + f"_{column.domain.decode(np.array([code]))[0]}" * (len(texts) > 1),
                column,
                code,
            )


def _pairs(policy: Policy, given: Pairs, example: Argument) -> dict[Column, list[str]]:
    pairs: list[tuple[str, object]] = []
    if isinstance(given, Mapping):
        for name, value in given.items():
            pairs += [(str(name), one) for one in (value if isinstance(value, list | tuple | np.ndarray) else [value])]
    else:
        for text in [given] if isinstance(given, str) else map(str, given or ()):
            name, equals, value = text.partition("=")
            if not equals:
                raise PolicyError(f'"{text}" needs a column and a value, as in {example}.')
            pairs.append((name, value))
    found: dict[Column, list[str]] = {}
    for name, value in pairs:
        for column in columns(policy, name):
            found.setdefault(column, []).append(str(value))
    return found


def _fraction(text: str) -> Decimal:
    try:
        fraction = Decimal(text)
        if 0 < fraction < 1 and fraction == round(fraction, FRACTION_PLACES):
            return fraction.normalize()
    except InvalidOperation:
        pass
    raise PolicyError(
        f"{Argument('quantile')} takes fractions between 0 and 1 with at most {FRACTION_PLACES} decimals, such as "
        f'0.25, and not "{text}".'
    )


def code_of(column: Column, text: str) -> int | None:
    """The code of the very value that `text` spells, with no `other`, clamping or rounding to help it."""
    domain, block = column.domain, block_of(pa.table({column.name: arrays.texts([text])}))
    assert domain is not None
    strict = replace(column, domain=Categories(domain.values)) if isinstance(domain, Categories) else column
    try:
        codes = encoding.encode(block, strict)
    except InputError:
        return None
    if isinstance(domain, Grid) and domain.numbers(codes)[0] != encoding.numbers(block, column)[0]:
        return None
    return int(codes[0]) if codes[0] < domain.size else None
