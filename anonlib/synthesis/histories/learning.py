"""Sharing ρ among the models of linked tables, and learning each in turn: shapes, people, and then the rows."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations

from anonlib.privacy.keys import Keys
from anonlib.privacy.samplers import Stream
from anonlib.privacy.zcdp import cost, scale_for
from anonlib.synthesis.accounting import Scales
from anonlib.synthesis.counting import SingleCounts, TableCounts
from anonlib.synthesis.curator import Curator, Step
from anonlib.synthesis.histories.joining import Passes
from anonlib.synthesis.histories.records import RowColumns, Viewed, of_people, whole_numbers
from anonlib.synthesis.histories.rows import LearnedRows, RowLearner
from anonlib.synthesis.histories.shapes import Checksum, Shape, ShapeCounts
from anonlib.synthesis.histories.tables import Table
from anonlib.synthesis.learning import Learned, learn

SHAPES, SHAPES_AT_MOST = Fraction(6, 100), Fraction(14, 100)  # of ρ: a first look, and with closer ones
ROW_COLUMN_WEIGHT = 3  # a column of rows gets the ρ of so many columns of people, as it has more relations to keep
COUNT_WEIGHT = 2  # so does a number of rows, since all that is counted by row rests on it


NamedSteps = tuple[str | None, Sequence[Step], Sequence[str]]  # a table, some steps, and the names of their places


@dataclass(frozen=True)
class LearnedHistories:
    people: Learned
    people_scales: Scales
    shapes: dict[str, Shape]  # of each table of rows
    rows: dict[str, LearnedRows]  # of each of those that has columns
    steps: list[NamedSteps]

    def count_slot(self, name: str) -> int:
        """The place of a table's number of rows among the columns of people."""
        return len(self.people.bins) - len(self.shapes) + list(self.shapes).index(name)

    def answers(self) -> str:
        """A digest of all the noisy counts."""
        noisy = (step.noisy for _, steps, _ in self.steps for step in steps if step.noisy is not None)
        return hashlib.sha256(b"".join(counts.astype("<f8").tobytes() for counts in noisy)).hexdigest()


def learn_histories(
    passes: Passes, keys: Keys, rho: Fraction, outcomes: Collection[tuple[str, str]]
) -> LearnedHistories:
    """`outcomes` are the names of tables and of their columns."""
    of_rows = [table for table in passes.tables if not table.is_people]
    own = next((table for table in passes.tables if table.is_people), None)
    shapes, noise_keys, steps = _shapes(passes, of_rows, keys, rho)
    left = rho - sum(cost(step.scale) for _, taken, _ in steps for step in taken)
    for name, shape in shapes.items():
        passes.limit(name, shape.most)

    own_columns = len(own.columns) if own else 0
    row_columns = (
        sum(len(table.columns) for table in of_rows) if own_columns else 0
    )  # each inherits the people's errors
    people_weight = own_columns + COUNT_WEIGHT * len(of_rows) + row_columns // 2
    weights = {table.name: ROW_COLUMN_WEIGHT * len(table.columns) + own_columns for table in of_rows if table.columns}
    each = left / (people_weight + sum(weights.values()))

    axes = [*(own.axes() if own else ()), *(whole_numbers(f"rows of {n}", shape.most) for n, shape in shapes.items())]
    names = [axis.name for axis in axes]
    own_outcomes = [names.index(column) for table, column in outcomes if own and table == own.name]
    foremost = own_outcomes or range(own_columns, len(axes))  # which are measured against all other columns
    required = [pair for pair in combinations(range(len(axes)), 2) if pair[0] in foremost or pair[1] in foremost]
    scales = Scales.of(each * people_weight, [axis.cells for axis in axes], len(required))
    if own_columns:  # a wrong number of rows makes as many wrong rows, so those columns get less noise
        sharper = [scale_for(cost(one) * COUNT_WEIGHT) for one in scales.singles[own_columns:]]
        scales = replace(scales, singles=(*scales.singles[:own_columns], *sharper))
    curator = Curator(noise_keys.within(noise_keys.scope, "people"), scales.rho)

    def count(counts: TableCounts) -> None:
        [total] = passes.count(counts.name, [Viewed(of_people, counts)], None)
        curator.hold(counts.tables, counts.sizes, total)

    count(SingleCounts(keys, axes))
    chains = [[names.index(name) for name in chain] for chain in own.policy.order] if own else []
    kept = [*own_outcomes, *range(own_columns, len(axes))]
    people = learn(curator, axes, scales, required, count, chains, kept)
    steps.append((own.name if own else None, curator.steps, names))

    rows = {}
    for place, table in enumerate(of_rows):
        if table.columns:
            columns = RowColumns(place, table.axes(), shapes[table.name])
            slots = [len(axes) + 2 + n for n, one in enumerate(table.columns) if (table.name, one.name) in outcomes]
            table_keys = noise_keys.within(noise_keys.scope, "table", table.name)
            learner = RowLearner(passes, table.name, columns, table_keys, each * weights[table.name])
            simulations = Stream(keys.prf("simulations", table.name))
            rows[table.name] = learner.learn(people, [*own_outcomes, *slots], simulations)
            steps += [(table.name, *group) for group in rows[table.name].steps]
    return LearnedHistories(people, scales, shapes, rows, steps)


def _shapes(
    passes: Passes, tables: Sequence[Table], keys: Keys, rho: Fraction
) -> tuple[dict[str, Shape], Keys, list[NamedSteps]]:
    """Each table's shape, the keys for all later noise, and the steps that were taken.

    Under a fixed key and release id, draws that two runs shared would cancel, and bare the change in a count. So the
    keys hold a checksum of the data, and any change in any table redraws the noise of all.
    """
    counts = [
        ShapeCounts(place, [axis.field for axis in table.axes()], table.policy.rows_per_person or 1)
        for place, table in enumerate(tables)
    ]
    checksum, *totals = passes.count_first("counting histories", [Checksum(keys), *counts])
    noise_keys = keys.within(keys.scope, checksum.tolist())
    shapes, steps = {}, list[NamedSteps]()
    for table, one, total in zip(tables, counts, totals, strict=True):
        share = rho * len(one.tables) / sum(len(other.tables) for other in counts)
        curator = Curator(noise_keys.within(noise_keys.scope, "shape", table.name), share * SHAPES_AT_MOST)
        curator.hold(one.tables, one.sizes, total)
        shapes[table.name] = Shape.measured(curator, share * SHAPES, one)
        steps.append((table.name, curator.steps, [column.name for column in table.columns]))
    return shapes, noise_keys, steps
