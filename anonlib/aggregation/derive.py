"""Columns that an analyst derives from a row, to group by or to add up.

If the analyst's hook saw a block of data, it could copy one person's value into other people's rows, and the bounds on
each person would not hold. So the hook sees no data. It returns Arrow expressions, and Arrow's projection evaluates
them, which accepts only functions of a single row.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.errors import PolicyError
from anonlib.io.readers import Block, block_of
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.util import arrays

SPARE_NAME = "(spsv: spare)"  # a name that no column or category has


class Row:
    """What a hook is given: `row["Age"]` is an expression for that column of any one row."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.read: dict[str, Column] = {}

    def __getitem__(self, name: str) -> pc.Expression:
        column = self._policy.column(name)
        self.read[column.name] = column
        return pc.field(column.name)


Hook = Callable[[Row], Mapping[str, pc.Expression]]


@dataclass(frozen=True)
class Derivation:
    """The expressions that a hook returned, and the columns that they read."""

    reads: tuple[Column, ...]
    expressions: dict[str, pc.Expression]  # by the name of the policy's column that each fills

    @classmethod
    def of(cls, hook: Hook | None, policy: Policy) -> Self:
        row = Row(policy)
        returned = hook(row) if hook else {}
        if not isinstance(returned, Mapping) or not all(isinstance(one, pc.Expression) for one in returned.values()):
            raise PolicyError('derive must return a dict of Arrow expressions, such as {"Old": row["Age"] >= 65}.')
        expressions = {policy.column(name).name: expression for name, expression in returned.items()}
        if policy.id is not None and policy.id.name in expressions:
            raise PolicyError(f'"{policy.id.name}" names the person, so it cannot be derived.')
        derivation = cls(tuple(row.read.values()), expressions)
        for field in derivation._schema() if expressions else ():
            expressions[field.name] = _fitted(expressions[field.name], field.type, policy.column(field.name))
        return derivation

    def describe(self) -> dict[str, str]:
        return {name: str(expression) for name, expression in self.expressions.items()}

    def apply(self, block: Block) -> Block:
        """The derived columns of `block`."""
        try:
            return block_of(self._project(block), name="the derived table")
        except pa.ArrowException:  # its message may quote a cell
            raise PolicyError(
                f"derive failed on a row of {block.source.name}. Make its expressions hold for any value: look for a "
                "cast, a division or an overflow."
            ) from None

    def _schema(self) -> pa.Schema:
        """The types of the derived columns. They are found on an empty row, so Arrow's error can quote no data."""
        empty_row = pa.table({name: arrays.texts([None]) for name in [SPARE_NAME, *(one.name for one in self.reads)]})
        try:
            return self._project(block_of(empty_row)).schema
        except pa.ArrowException as error:
            raise PolicyError(
                f"derive cannot be worked out row by row: {str(error).splitlines()[0]}. Name columns as row[...], "
                "and use functions of one row."
            ) from None

    def _project(self, block: Block) -> pa.Table:
        from pyarrow import acero

        cells = {column.name: _typed(block, column) for column in self.reads}
        table = pa.table(cells or {SPARE_NAME: pa.nulls(len(block))})
        project = acero.ProjectNodeOptions(list(self.expressions.values()), list(self.expressions))
        steps = [acero.Declaration("table_source", acero.TableSourceNodeOptions(table))]
        steps.append(acero.Declaration("project", project))
        return acero.Declaration.from_sequence(steps).to_table(use_threads=False)  # one thread keeps the rows' order


def _fitted(expression: pc.Expression, kind: pa.DataType, column: Column) -> pc.Expression:
    """`expression`, cast to its column's type. Text is refused for a range, as its parsing may depend on other rows."""
    if not isinstance(column.domain, Grid):
        return expression
    if column.domain.is_date:
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            return expression
    elif pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return expression.cast(pa.float64(), safe=False)
    wanted = "dates" if column.domain.is_date else "numbers"
    raise PolicyError(f'derive gives {kind} for "{column.name}", whose range calls for {wanted}. Add a cast.')


def encode_derived(block: Block, column: Column) -> np.ndarray:
    """The codes of a derived column. An unlisted category counts as missing, as an error would reveal that a row had
    it.
    """
    domain = column.domain
    if not isinstance(domain, Categories) or domain.other is not None:
        return encoding.encode(block, column)
    lenient = replace(column, domain=Categories((*domain.values, SPARE_NAME), SPARE_NAME))
    return np.minimum(encoding.encode(block, lenient), domain.size)


def _typed(block: Block, column: Column) -> pa.Array:
    """Categories as the policy spells them, numbers and dates as they stand, anything else as text."""
    if isinstance(column.domain, Categories):
        return column.domain.decode(encoding.encode(block, column))
    if not isinstance(column.domain, Grid):
        return encoding.text(block, column)
    if column.domain.is_date:
        return encoding.dates(block, column)
    numbers = encoding.numbers(block, column, infinite=True)
    return arrays.to_arrow(numbers, ~np.isnan(numbers))
