"""Drawing people's rows in turn: each column of a row given the person, the row before, and the columns drawn so far.

A column is drawn from a few options. The log of an option's chance is a sum of `Factor`s, one for each table of counts
that the column must keep. Tasks run this, so the logs are integers, and every machine draws the same rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from anonlib.privacy.samplers import Stream
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.histories.joining import Histories
from anonlib.synthesis.histories.nearness import Nearness
from anonlib.synthesis.histories.records import Binned, Layout, Records
from anonlib.synthesis.histories.room import Room
from anonlib.synthesis.histories.shapes import Course
from anonlib.synthesis.sampling import draw_of_cells

LOG_UNIT = 64  # logarithms are integers, in units of 1 / LOG_UNIT
IMPOSSIBLE = 1 << 24  # taken off the log of an option that breaks a rule
QUANTILES = 2**13  # of each bin of a rising column, and of its steps
BLOCK = 2**13  # so many people are drawn together: the chances of their options fit in the processor's cache
TRIES = 16  # of a rising value, in all its bins together
REDRAWS = 4  # of a value that should differ from the one before, and came out the same


@dataclass
class Factor:
    given: Columns  # slots that are known before the draw
    subject: int  # the slot of the column's value, move or recall
    logs: np.ndarray  # for each bin of the subject and each cell of `given`


class Options(NamedTuple):
    """What one column may be in some rows. Each array has a line for each option, and a column for each row.

    In a first row the options are the bins of the value, and in a later one those of the move.
    """

    bins: np.ndarray | None  # of the value; None if option i is bin i
    codes: np.ndarray | None = None  # None if they are drawn afterwards
    penalties: np.ndarray | None = None  # taken off the logs, for breaking a rule or leaving little room
    recalls: np.ndarray | None = None


class Place(NamedTuple):
    """Where some rows stand in their histories."""

    rows_before: np.ndarray
    rows_after: np.ndarray


class Past(NamedTuple):
    """What one column was in the earlier rows of some people."""

    codes: np.ndarray  # in the last of them
    is_seen: np.ndarray  # for each bin and each person, whether any was in that bin


class Values:
    """Draws a code within a bin."""

    def __init__(self, binned: Binned) -> None:
        draw, edges = draw_of_cells(0, binned.bins), binned.axis.edges
        self._bins, self._ends, self._stretches = len(binned), draw.ends, np.diff(draw.ends, prepend=0)
        self._codes, self._widths = edges.take(draw.values), np.diff(edges).take(draw.values)
        self._dtype = np.int32 if edges[-1] < 2**30 else np.int64  # it holds the sum of two codes
        self.has_choice = np.bincount((draw.ends - 1).clip(0) >> 32, self._widths * (self._stretches > 0)) > 1

    def at(self, bins: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The codes at `points` below 2³² in these bins. A cell of several codes shares its stretch evenly."""
        points = (bins.astype(np.int64) << 32) + points
        places = np.searchsorted(self._ends, points, "right")
        if self._widths.max() == 1:
            return self._codes.take(places)
        stretches = self._stretches.take(places)
        within = points - self._ends.take(places) + stretches
        return self._codes.take(places) + within * self._widths.take(places) // stretches

    def in_every_bin(self, rows: int, stream: Stream) -> np.ndarray:
        """A code for each bin and each row. That is many draws, so they come from a table of quantiles."""
        return self._quantiles.take(_uniform(stream, rows) % QUANTILES, axis=1)

    @cached_property
    def _quantiles(self) -> np.ndarray:
        middles = (2 * np.arange(QUANTILES) + 1) * (2**31 // QUANTILES)
        return self.at(np.arange(self._bins)[:, None], middles).astype(self._dtype)


class Chain:
    def __init__(self, layout: Layout, rooms: dict[int, Room]) -> None:
        """`rooms` has that of each rising column."""
        self.layout, self._rooms = layout, rooms
        self.first: list[list[Factor]] = [[] for _ in layout.values]  # of each column, in a person's first row
        self.later: list[list[Factor]] = [[] for _ in layout.values]
        self.nearness: dict[int, Nearness | None] = {}  # of the columns that move freely
        self._values = dict(enumerate(map(Values, layout.values)))
        self._steps = {column: Values(one) for column, one in layout.steps.items()}
        self._exp = np.rint(2**22 * np.exp(-np.arange(16 * LOG_UNIT + 1) / LOG_UNIT)).astype(np.int32)

    def simulate(self, person: Sequence[np.ndarray], sizes: np.ndarray, stream: Stream) -> Histories:
        """The rows of people with these bins and numbers of rows."""
        starts, longest_first = np.cumsum(sizes) - sizes, np.argsort(-sizes, kind="stable")
        codes = [np.empty(sizes.sum(), np.min_scalar_type(one.axis.domain.size)) for one in self.layout.values]
        for some in np.split(longest_first, range(BLOCK, len(sizes), BLOCK)):
            self._fill(codes, [bins.take(some) for bins in person], starts.take(some), sizes.take(some), stream)
        return Histories(sizes, codes)

    def _fill(
        self,
        codes: Sequence[np.ndarray],
        person: Sequence[np.ndarray],
        starts: np.ndarray,
        lengths: np.ndarray,
        stream: Stream,
    ) -> None:
        """Draw the first row of some people, then the second, and so on. The longest histories must come first."""
        layout = self.layout
        last: dict[int, np.ndarray] = {}
        is_seen = [np.zeros((len(one), len(lengths)), bool) for one in layout.values]
        for position in range(lengths.max(initial=0)):
            alive = np.count_nonzero(lengths > position)
            rows, place = starts[:alive] + position, Place(np.array([position]), lengths[:alive] - 1 - position)
            records = {slot: bins[:alive] for slot, bins in enumerate(person)}
            records[layout.rows_before] = layout.places.of(place.rows_before).repeat(alive)
            records[layout.rows_after] = layout.places.of(place.rows_after)
            last = {column: before[:alive] for column, before in last.items()}
            records |= {layout.before(column): layout.values[column].of(before) for column, before in last.items()}
            for column in layout.columns.order:
                past = Past(last[column], is_seen[column][:, :alive]) if position else None
                last[column] = codes[column][rows] = self.draw(column, records, past, place, stream)
                is_seen[column][records[layout.value(column)], np.arange(alive)] = True

    def draw(self, column: int, records: Records, past: Past | None, place: Place, stream: Stream) -> np.ndarray:
        """A column's codes in some rows, given its `past` if it has one. This adds its slots to `records`."""
        layout = self.layout
        if past and layout.columns.courses[column] is Course.CONSTANT:
            codes = past.codes
        else:
            options = self.options(column, past, place, stream)
            picks = self._pick(self.logs(column, records, options), stream)
            if options.codes is not None:
                codes = _in_each_row(options.codes, picks)
            elif past is None:
                codes = self._values[column].at(picks, _uniform(stream, len(picks)))
            else:
                codes = self._moved(column, past.codes, picks, stream)
            records[layout.move(column)] = picks
        records[layout.value(column)] = layout.values[column].of(codes)
        return codes

    def options(self, column: int, past: Past | None, place: Place, stream: Stream) -> Options:
        binned = self.layout.values[column]
        if column in self._steps:
            return self._rising_options(column, past.codes if past else None, place, stream)
        if past is None:
            return Options(None)
        every = np.broadcast_to(np.arange(len(binned), dtype=np.uint8)[:, None], past.is_seen.shape)
        bins = np.vstack([every, binned.of(past.codes)])
        is_seen = np.vstack([past.is_seen, np.ones(len(past.codes), bool)])
        return Options(bins, recalls=bins + is_seen * np.uint16(len(binned)))

    def _rising_options(self, column: int, before: np.ndarray | None, place: Place, stream: Stream) -> Options:
        """Each option gets its value at once. Where bins are few and wide, it is picked from several tries."""
        bins = len(self.layout.values[column] if before is None else self.layout.steps[column])
        tries = [self._try(column, before, place, stream) for _ in range(max(TRIES // bins, 1))]
        codes, penalties = tries[0]
        if len(tries) > 1:
            all_codes, all_penalties = (np.stack(parts).reshape(len(tries), -1) for parts in zip(*tries, strict=True))
            codes = _in_each_row(all_codes, self._pick(-all_penalties, stream)).reshape(codes.shape)
            penalties = self._of_mean_chance(all_penalties).reshape(codes.shape)
        return Options(None if before is None else self.layout.values[column].of(codes), codes, penalties)

    def _try(
        self, column: int, before: np.ndarray | None, place: Place, stream: Stream
    ) -> tuple[np.ndarray, np.ndarray]:
        """A code from each bin for each row, and its penalty. It must leave room for the other rows, and not fall."""
        room, least_step = self._rooms[column], int(self.layout.columns.courses[column] is Course.STRICT)
        wanted = (self._values if before is None else self._steps)[column].in_every_bin(len(place.rows_after), stream)
        lowest = np.zeros(len(place.rows_after), wanted.dtype)
        if before is not None:
            wanted += before.astype(wanted.dtype)
            lowest += np.minimum(
                before.astype(wanted.dtype) + least_step, self.layout.values[column].axis.domain.size - 1
            )
        highest = np.maximum(room.highest - least_step * place.rows_after, lowest)
        is_possible = (lowest <= wanted) & (wanted <= highest.astype(wanted.dtype))
        # If no option is possible, the row takes some of its share of the room, so that no date becomes a heap.
        share = (highest - lowest) // (place.rows_after + 1) + 1
        codes = np.where(is_possible, wanted, (lowest + wanted[0] % share).astype(wanted.dtype))
        crowding = room.penalties(room.highest - codes, place.rows_after)
        if before is None and place.rows_before.any():  # a fit draws later rows without their past
            crowding += room.penalties(codes - room.lowest, place.rows_before)
        penalties = np.minimum(crowding * LOG_UNIT, IMPOSSIBLE // 2).astype(np.int32)
        return codes, np.where(is_possible, penalties, np.int32(IMPOSSIBLE))

    def _of_mean_chance(self, penalties: np.ndarray) -> np.ndarray:
        """For each column of `penalties`, the penalty whose chance is the mean of theirs."""
        least = penalties.min(axis=0)
        chances = self._exp.take(penalties - least, mode="clip").sum(axis=0) // len(penalties)
        return least + np.searchsorted(-self._exp, -chances).astype(np.int32)

    def logs(self, column: int, records: Records, options: Options) -> np.ndarray:
        """The log of each option's chance in each row, less a constant of the row."""
        layout = self.layout
        value, move, rows = layout.value(column), layout.move(column), len(records[layout.rows_before])
        sums = {slot: np.zeros((layout.sizes[slot], rows), np.int32) for slot in (value, move)}
        for factor in (self.first if options.bins is None else self.later)[column]:
            if options.recalls is not None and factor.subject == layout.recall(column):  # nothing is given in it
                sums[move] += factor.logs[:, 0].take(options.recalls)
            else:
                sums[factor.subject] += factor.logs.take(layout.cells(records, factor.given), axis=1)
        logs = sums[value] if options.bins is None else sums[move]
        if options.recalls is not None:  # option i is bin i, but for the last
            logs[:-1] += sums[value]
            logs[-1] += _in_each_row(sums[value], records[layout.before(column)])
        elif options.bins is not None:
            logs += _in_each_row(sums[value], options.bins)
        if options.penalties is not None:
            logs -= options.penalties
        return logs

    def _pick(self, logs: np.ndarray, stream: Stream) -> np.ndarray:
        ends = self._exp.take(logs.max(axis=0) - logs, mode="clip")
        for before, option in pairwise(ends):  # several times faster than `cumsum` along this axis
            option += before
        points = (_uniform(stream, logs.shape[1]) * ends[-1] >> 32).astype(np.int32)
        return (ends <= points).sum(axis=0, dtype=np.uint8)

    def _moved(self, column: int, before: np.ndarray, moves: np.ndarray, stream: Stream) -> np.ndarray:
        """The last move keeps the value. Any other gives a different one, in its bin."""
        codes, rows = before.copy(), np.flatnonzero(moves < len(self.layout.values[column]))
        values, nearness = self._values[column], self.nearness.get(column)
        for _ in range(REDRAWS):
            bins, points = moves.take(rows), _uniform(stream, len(rows))
            codes[rows] = values.at(bins, nearness.points(before.take(rows), bins, points) if nearness else points)
            if not len(rows := rows[(codes[rows] == before[rows]) & values.has_choice.take(bins)]):
                break
        return codes


def _uniform(stream: Stream, count: int) -> np.ndarray:
    """Integers below 2³², four from each block of the stream."""
    return stream.words((count + 1) // 2).view("<u4")[:count].astype(np.int64)


def _in_each_row(table: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """For each row, the entries at its `lines` in its own column of `table`."""
    rows = table.shape[1]
    return table.reshape(-1).take(lines * np.intp(rows) + np.arange(rows))
