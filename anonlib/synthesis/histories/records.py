"""Histories as flat records, which can be counted and modelled as the rows of a plain table are.

A record stands for one row. It holds the person, the row's place in their history, the row, the row before it, and how
each column moved between the two. Real and simulated histories go through the same code here.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import numpy as np

from anonlib.policy import Column, Grid, Policy
from anonlib.synthesis.axes import MAX_LOOKUP, Axis, axes_of
from anonlib.synthesis.bins import Bins
from anonlib.synthesis.counting import FULL_MASS, TableCounts, histogram
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.histories.joining import Histories, Joined, owners, positions
from anonlib.synthesis.histories.shapes import Course, Shape
from anonlib.synthesis.order import difference_of
from anonlib.synthesis.values import Ordering

View = Callable[[Joined], tuple[Sequence[np.ndarray], np.ndarray | None]]  # it gives codes and masses
Records = dict[int, np.ndarray]  # the bin of each record, for some of the slots of a `Layout`


def masses(sizes: np.ndarray, typical: int) -> np.ndarray:
    """The mass of each record of people who have so many. Rounding down keeps a person's sum within FULL_MASS.

    Someone with fewer than the `typical` number counts for less than a whole person. Most analyses count rows, and this
    brings the tables closer to theirs, with no more noise on the people who matter most to them.
    """
    return np.repeat(FULL_MASS // np.maximum(sizes, max(typical, 1)), sizes).astype(float)


def whole_numbers(name: str, most: int) -> Axis:
    """An axis from 0 to `most`, for something that is derived from the tables.

    As a treated column, it is never compared with others: that most people have fewer visits than years is no order.
    """
    grid = Grid(Decimal(0), Decimal(max(most, 1)))
    return axes_of(Policy(()), [Column(name, domain=grid, treat="count")])[0]


@dataclass(frozen=True)
class Binned:
    axis: Axis
    bins: Bins

    def __len__(self) -> int:
        return len(self.bins)

    def of(self, codes: np.ndarray) -> np.ndarray:
        if self.axis.edges[-1] <= MAX_LOOKUP:
            return self._of_code.take(codes)
        return self.bins.of_cell.astype(np.uint8).take(self.axis.cells_of(codes))

    @cached_property
    def _of_code(self) -> np.ndarray:
        return self.bins.of_cell.astype(np.uint8).repeat(np.diff(self.axis.edges))


def of_people(joined: Joined) -> tuple[list[np.ndarray], None]:
    """The columns of the model of people: their own, and then their number of rows in each table."""
    return [*joined.own, *(histories.sizes.astype(np.uint32) for histories in joined.histories)], None


class RowColumns:
    """The columns of one table of rows as they are modelled.

    A date on one side of the leader is its distance. A rising column has its empty cells filled in, so that it rises
    across them, and one more column at the end says which were empty.
    """

    def __init__(self, place: int, axes: Sequence[Axis], shape: Shape) -> None:
        self.place, self.courses, self.axes, self.typical = place, list(shape.courses), list(axes), shape.typical
        for column in (*shape.followers, *shape.forerunners):
            assert shape.leader is not None
            low, high = (shape.leader, column) if column in shape.followers else (column, shape.leader)
            self.axes[column] = axes[column].as_difference(difference_of(axes, low, high))
        self.rising = [n for n, course in enumerate(self.courses) if course in (Course.RISING, Course.STRICT)]
        self.steps = [whole_numbers(f"{axes[n].name} step", axes[n].domain.size - 1) for n in self.rising]
        self._leader, self._with_gaps = shape.leader, [n for n in self.rising if axes[n].field.column.blank]
        for column in self._with_gaps:
            [self.axes[column]] = axes_of(Policy(()), [replace(axes[column].field.column, blank=False)])
            self.axes.append(whole_numbers(f"{axes[column].name} is empty", 1))
            self.courses.append(Course.FREE)
        constant = [n for n, course in enumerate(self.courses) if course is Course.CONSTANT]
        self.changing = [*self.rising, *(n for n, course in enumerate(self.courses) if course is Course.FREE)]
        self.order = [*constant, *self.changing]  # in which the columns of a row are drawn

    def histories(self, joined: Joined) -> Histories:
        real = joined.histories[self.place]
        codes, is_there = (
            list(real.codes),
            [axis.field.present(own) for axis, own in zip(self.axes, real.codes, strict=False)],
        )
        for column in range(len(codes)):
            if (difference := self.axes[column].difference) and self._leader is not None:
                has_both = is_there[column] & is_there[self._leader]
                distances = difference.codes(real.codes).astype(np.uint32)
                codes[column] = _filled(distances, is_there[column] & ~has_both, has_both, real.sizes)
            elif column in self.rising:
                codes[column] = _filled(codes[column], ~is_there[column], is_there[column], real.sizes)
        return Histories(real.sizes, [*codes, *((~is_there[n]).astype(np.uint8) for n in self._with_gaps)])

    def restored(self, modelled: Histories) -> Histories:
        """The reverse of `histories`."""
        codes = list(modelled.codes)
        Ordering(self.axes, [], []).restore(codes, [])
        for column in reversed(self._with_gaps):
            codes[column] = np.where(codes.pop(), self.axes[column].domain.size, codes[column])
        return Histories(modelled.sizes, codes)

    def masses(self, sizes: np.ndarray) -> np.ndarray:
        return masses(sizes, self.typical)

    def later_rows(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have one before them, and their masses among those."""
        return np.flatnonzero(positions(sizes)), masses(np.maximum(sizes - 1, 0), self.typical - 1)

    def all_rows(self, joined: Joined) -> tuple[list[np.ndarray], np.ndarray]:
        histories = self.histories(joined)
        return histories.codes, self.masses(histories.sizes)

    def all_steps(self, joined: Joined) -> tuple[list[np.ndarray], np.ndarray]:
        histories = self.histories(joined)
        rows, their_masses = self.later_rows(histories.sizes)
        return [self.step(column, histories.codes[column], rows) for column in self.rising], their_masses

    def step(self, column: int, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """How far a rising column is above the row before, in these `rows`. It is empty if the column is."""
        now, before = codes.take(rows), codes.take(rows - 1)
        steps = (np.maximum(now, before) - before).astype(np.uint32)
        steps[now == self.axes[column].domain.size] = self.steps[self.rising.index(column)].domain.size
        return steps


def _filled(codes: np.ndarray, is_wanted: np.ndarray, is_known: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each wanted cell is interpolated between its person's known ones, or takes the nearest. With none, it stays."""
    if not (is_wanted.any() and is_known.any()):
        return codes
    whose, known = owners(sizes), np.flatnonzero(is_known)
    rows = np.flatnonzero(is_wanted & (np.bincount(whose, is_known) > 0).take(whose))
    following = np.searchsorted(known, rows)
    before, after = known.take(following - 1, mode="clip"), known.take(following, mode="clip")
    before = np.where(whose[before] == whose[rows], before, after)
    after = np.where(whose[after] == whose[rows], after, before)
    rise, filled = codes[after].astype(np.int64) - codes[before], codes.copy()
    filled[rows] = codes[before] + rise * (rows - before) // np.maximum(after - before, 1)
    return filled


class Layout:
    """The slots of a record: the person's columns, the numbers of rows before and after, and four for each column.

    Those are its value, its value in the row before, its move and its recall. The move of a rising column is its step.
    That of any other is its new bin, or one more bin that stands for the very same value as before. The recall is the
    value's bin, plus the number of bins if an earlier row of the person was in that bin too.
    """

    def __init__(
        self,
        person: Sequence[Binned],
        places: Binned,
        columns: RowColumns,
        count: int,
        values: Sequence[Binned],
        steps: Sequence[Binned],
    ) -> None:
        self.person, self.places, self.columns, self.values = person, places, columns, values
        self.count = count  # the slot of the person's number of rows in this table
        self.steps = dict(zip(columns.rising, steps, strict=True))
        self.rows_before, self.rows_after, self.given = len(person), len(person) + 1, len(person) + 2
        moves = [len(self.steps[n]) if n in self.steps else len(one) + 1 for n, one in enumerate(values)]
        self.sizes = [*map(len, [*person, places, places, *values, *values]), *moves]
        self.sizes += [2 * len(one) for one in values]
        self.names = [*(one.axis.name for one in person), "rows before", "rows after"]
        self.names += [f"{one.axis.name}{suffix}" for suffix in ("", " before", " move", " recall") for one in values]

    def value(self, column: int) -> int:
        return self.given + column

    def before(self, column: int) -> int:
        return self.given + len(self.values) + column

    def move(self, column: int) -> int:
        return self.given + 2 * len(self.values) + column

    def recall(self, column: int) -> int:
        return self.given + 3 * len(self.values) + column

    def column_of(self, slot: int) -> int:
        return (slot - self.given) % len(self.values)

    def first_rows(self, column: int, histories: Histories) -> np.ndarray:
        """For each bin of a column and each person, the first of their rows in it; past all rows if there is none."""
        people, rows = len(histories.sizes), len(histories.codes[column])
        cells = self.values[column].of(histories.codes[column]) * np.intp(people) + owners(histories.sizes)
        first = np.full(len(self.values[column]) * people, rows)
        np.minimum.at(first, cells, np.arange(rows))
        return first.reshape(-1, people)

    def person_bins(self, codes: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From the codes that `of_people` gives."""
        return [
            one.bins.of_cell.astype(np.uint8).take(one.axis.cells_in(codes, place))
            for place, one in enumerate(self.person)
        ]

    def given_records(self, person: Sequence[np.ndarray], sizes: np.ndarray, rows: np.ndarray | slice) -> Records:
        """What is known of some rows before they are drawn. `person` has the bins of people with `sizes` rows."""
        whose = owners(sizes)[rows]
        before = positions(sizes)[rows]
        records = {slot: bins.take(whose) for slot, bins in enumerate(person)}
        records[self.rows_before] = self.places.of(before)
        records[self.rows_after] = self.places.of(sizes.take(whose) - 1 - before)
        return records

    def records(self, person: Sequence[np.ndarray], histories: Histories) -> Records:
        """Of all rows, without the row before."""
        records = self.given_records(person, histories.sizes, slice(None))
        return records | {self.value(n): self.values[n].of(codes) for n, codes in enumerate(histories.codes)}

    def later_records(self, person: Sequence[np.ndarray], histories: Histories, rows: np.ndarray) -> Records:
        """Of `rows`, each of which must have one before it."""
        records, whose = self.given_records(person, histories.sizes, rows), owners(histories.sizes).take(rows)
        for column, (binned, codes) in enumerate(zip(self.values, histories.codes, strict=True)):
            now, before = codes.take(rows), codes.take(rows - 1)
            records[self.value(column)], records[self.before(column)] = binned.of(now), binned.of(before)
            if column in self.steps:
                records[self.move(column)] = self.steps[column].of(self.columns.step(column, codes, rows))
            elif column in self.columns.changing:
                bins = records[self.value(column)]
                records[self.move(column)] = np.where(now == before, len(binned), bins)
                is_seen = self.first_rows(column, histories)[bins, whose] < rows
                records[self.recall(column)] = bins + is_seen * np.uint16(len(binned))
        return records

    def size(self, table: Columns) -> int:
        return math.prod(self.sizes[slot] for slot in table)

    def cells(self, records: Records, table: Columns) -> np.ndarray:
        """Each record's cell in a table of these slots."""
        cells: np.ndarray = np.zeros(
            len(records[self.rows_before]), np.uint16 if self.size(table) < 2**16 else np.uint32
        )
        for slot in table:
            cells *= self.sizes[slot]
            np.add(cells, records[slot], out=cells, casting="unsafe")
        return cells

    def counts(self, records: Records, their_masses: np.ndarray, tables: Sequence[Columns]) -> np.ndarray:
        counted = [histogram(self.cells(records, table), their_masses, self.size(table)) for table in tables]
        return np.concatenate(counted or [np.zeros(0, np.int64)])


@dataclass(frozen=True)
class Viewed:
    """`counts` of the records that `view` makes of some people."""

    view: View
    counts: TableCounts

    @property
    def length(self) -> int:
        return self.counts.length

    def of(self, joined: Joined) -> np.ndarray:
        return self.counts.of(*self.view(joined))


class RecordCounts:
    """Tables of slots, counted over all rows or over those that have one before them."""

    def __init__(self, layout: Layout, tables: Sequence[Columns], of_later_rows: bool) -> None:
        self._layout, self.tables, self._of_later_rows = layout, list(tables), of_later_rows
        self.sizes = [layout.size(table) for table in tables]
        self.length = sum(self.sizes)

    def of(self, joined: Joined) -> np.ndarray:
        layout = self._layout
        person, histories = layout.person_bins(of_people(joined)[0]), layout.columns.histories(joined)
        if not self._of_later_rows:
            return layout.counts(layout.records(person, histories), layout.columns.masses(histories.sizes), self.tables)
        rows, their_masses = layout.columns.later_rows(histories.sizes)
        return layout.counts(layout.later_records(person, histories, rows), their_masses, self.tables)
