"""The options of an aggregate, and the columns and values that they name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.aggregation.derive import Hook
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import block_of
from anonlib.policy import Categories, Column, Grid, Names, Policy
from anonlib.privacy.options import KeyOptions
from anonlib.util import arrays
from anonlib.util.arguments import Argument
from anonlib.util.options import Number, Option, Whole

BOUNDS = ("groups_per_person", "rows_per_group")
FRACTION_PLACES = 4
COUNT = Whole(most=2**31)
Bound: TypeAlias = int | Literal["auto"]
Pairs: TypeAlias = str | Sequence[str] | Mapping[str, object]  # "Age=0.25,0.75", or {"Age": [0.25, 0.75]}


class WholeOrAuto:
    """The check of a bound on each person."""

    def allows(self, value: Any) -> bool:
        return value == "auto" or COUNT.allows(value)

    def __str__(self) -> str:
        return f'{COUNT}, or "auto"'


def _parse_bound(text: str) -> Bound:
    try:
        return "auto" if text.lower() == "auto" else int(text)
    except ValueError:
        raise ValueError("write a whole number, or auto") from None


def _columns_option(help: str) -> Option:
    return Option(help, "A,B", gather=list)


def _bound_option(help: str, metavar: str, short: str | None = None) -> Option:
    return Option(f"{help}, or auto (default: 1)", metavar, WholeOrAuto(), short, _parse_bound)


@dataclass(frozen=True)
class AggregateOptions(KeyOptions):
    by: Annotated[Names, _columns_option("columns to group by (default: one group)")] = ()
    _: KW_ONLY
    epsilon: Annotated[float, Option("the privacy loss of the whole result", "E", Number(above=0))]
    count: Annotated[bool, Option("count each group (the default, without another figure)")] = False
    sum: Annotated[Names, _columns_option("columns to add up; each needs a range")] = ()
    mean: Annotated[Names, _columns_option("columns to average; each needs a range")] = ()
    variance: Annotated[Names, _columns_option("columns whose variance to give; each needs a range")] = ()
    median: Annotated[Names, _columns_option("columns whose median to give; each needs a range")] = ()
    quantile: Annotated[Pairs, Option("quantiles of a column with a range", "A=0.25,0.75", gather=list)] = ()
    rate: Annotated[Pairs, Option("the share of rows that have this value, from 0 to 1", "A=VALUE", gather=list)] = ()
    totals: Annotated[bool, Option("add every subtotal and the total; counts then add up, from 0")] = False
    delta: Annotated[
        float | None,
        Option("allow groups with no domain, and Gaussian noise if it is less", "D", Number(least=0, below=1)),
    ] = None
    groups_per_person: Annotated[Bound | None, _bound_option("the most groups a person is in", "n", "-n")] = None
    rows_per_group: Annotated[Bound | None, _bound_option("the most rows of a person in a group", "r")] = None
    max_groups: Annotated[
        int | None, Option("release only the N groups with the largest noisy counts", "N", COUNT, "-N")
    ] = None
    min_count: Annotated[
        int | None, Option("leave a group's figures empty if it has fewer people, by a noisy count", "N", COUNT)
    ] = None
    derive: Hook | None = None

    @property
    def auto_bounds(self) -> list[str]:
        """The names of the bounds that are to be chosen privately."""
        return [name for name in BOUNDS if getattr(self, name) == "auto"]

    @property
    def sums_all_rows(self) -> bool:
        """Whether a sum is asked for with no bound on a person. The analyst then expects it to cover every row."""
        return bool(self.sum) and self.groups_per_person is None and self.rows_per_group is None

    def with_default_bounds(self, policy: Policy) -> Self:
        """A bound that is not given is 1, unless the policy says that people have several rows.

        They may then be in several groups, so that bound is `auto`. For a sum, the bound on their rows is `auto` too.
        """
        has_several_rows = policy.rows != "merge" or policy.rows_per_person is not None
        groups: Bound = "auto" if has_several_rows and self.by else 1
        rows: Bound = "auto" if has_several_rows and self.sums_all_rows else 1
        return replace(
            self, groups_per_person=self.groups_per_person or groups, rows_per_group=self.rows_per_group or rows
        )


def columns(policy: Policy, names: Names) -> tuple[Column, ...]:
    """The policy's columns for `names`, without repeats. The id and the survey weight are refused."""
    found = tuple(dict.fromkeys(policy.named(names)))
    if policy.id is not None and policy.id in found:
        raise PolicyError(f'"{policy.id.name}" names the person, so it can be neither grouped by nor added up.')
    if (weight := policy.survey_weight) is not None and weight in found:
        raise PolicyError(f'"{weight.name}" is the survey weight, which every figure uses. Its sum is the count.')
    return found


def quantiles(policy: Policy, query: AggregateOptions) -> Iterator[tuple[str, Column, Decimal]]:
    """The name, column and fraction of each median and quantile."""
    for column in columns(policy, query.median):
        yield f"median_{column.name}", column, Decimal("0.5")
    for column, texts in _pairs(policy, query.quantile, Argument("quantile", "Age=0.25,0.75")).items():
        for fraction in dict.fromkeys(_fraction(part) for text in texts for part in text.split(",")):
            yield f"quantile_{column.name}_{fraction:f}", column, fraction


def rate_values(policy: Policy, query: AggregateOptions) -> dict[Column, list[str]]:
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


def rates(policy: Policy, query: AggregateOptions) -> Iterator[tuple[str, Column, int]]:
    """The name, column and code of each rate."""
    for column, texts in rate_values(policy, query).items():
        for code in (code_of(column, text) for text in texts):
            assert column.domain is not None and code is not None
            suffix = f"_{column.domain.decode(np.array([code]))[0]}" if len(texts) > 1 else ""
            yield f"rate_{column.name}{suffix}", column, code


def _pairs(policy: Policy, given: Pairs, example: Argument) -> dict[Column, list[str]]:
    """For each column, the values that `given` pairs with it. `example` shows the right form in an error."""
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
    """The code of exactly the value that `text` spells. None if it would need `other`, clamping or rounding."""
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
