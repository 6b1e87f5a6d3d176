"""The first pass: a sample that regions are cut from, and exact counts of the sensitive values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anonlib.anonymity.layout import REGION_BYTES, KanonRows, Layout, Pass
from anonlib.engine.job import Collected, Count, Packet
from anonlib.engine.packets import join
from anonlib.privacy.criteria import EMPTY_VALUE, PrivacyCriteria
from anonlib.records import selection
from anonlib.util.grouping import RunningSums, sum_by_key
from anonlib.util.ragged import firsts, place_in_run, tuple_numbers

SAMPLE, VALUE_COUNTS = "sample", "value counts"  # kinds of packet
ROWS = "rows selected"
_LEAST_SAMPLE_PER_REGION = 1000  # rows


@dataclass
class Findings:
    rows_read: int
    rows: int  # that the release will have
    sample: KanonRows
    weights: np.ndarray  # how many rows each sampled row stands for; 0 for one that was not drawn at random
    text_bytes: np.ndarray  # what each sampled row held before its text was left out
    values: list[np.ndarray]  # only with entropy or t: each sensitive column's distinct values, in order
    counts: list[np.ndarray]  # and how many rows hold each


class ValueCounts(NamedTuple):
    """How many rows of each region hold each value of one sensitive column, in order of region and value."""

    regions: np.ndarray
    values: np.ndarray
    rows: np.ndarray


class CountingPass(Pass):
    """A pass whose results go to the driver. Its reducer adds up counts of values, and lets other packets through."""

    is_preliminary = True

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, 1)

    def count_values(self, regions: np.ndarray, values: list[np.ndarray]) -> Packet:
        """Rows by sensitive column, region and value, from each row's region and its value in each column."""
        column = np.repeat(np.arange(len(values), dtype=np.uint64), len(regions))
        region = np.tile(regions.astype(np.uint64), len(values))
        value = np.concatenate([one.astype(np.uint64) for one in values])
        return Packet(0, VALUE_COUNTS, sum_by_key((column, region, value, np.ones(len(value), np.int64))))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        sums, has_counts = RunningSums(), False
        for packet in packets:
            if packet.kind == VALUE_COUNTS:
                sums.add(packet.arrays)
                has_counts = True
            else:
                yield packet
        if has_counts:
            yield Packet(0, VALUE_COUNTS, sums.total())

    def value_counts(self, found: Collected) -> list[ValueCounts]:
        """The counts of each sensitive column, from this pass's results."""
        column, region, value, rows = join(packet for packet in found.packets if packet.kind == VALUE_COUNTS)
        order = np.lexsort((value, region))
        of_each_column = (order[column[order] == number] for number in range(len(self.layout.sensitive)))
        return [ValueCounts(region[own].astype(np.int64), value[own], rows[own]) for own in of_each_column]


class Sampling(CountingPass):
    """Draws rows at random, and adds a few more so that if the table has k people and l values, the sample does too.

    `demands` relies on this: it refuses a table as unattainable by looking at the sample alone.
    """

    name = "sampling"

    def __init__(self, layout: Layout, criteria: PrivacyCriteria, rate: float, for_bands: bool = False) -> None:
        super().__init__(layout)
        self.criteria, self.rate, self.for_bands = criteria, min(rate, 1.0), for_bands
        self._counts_values = criteria.entropy is not None or criteria.t is not None

    def work(self, rows: KanonRows) -> Iterator[Packet | Count]:
        yield Count(ROWS, len(rows))
        values = self.layout.sensitive_values(rows) if self.criteria.l or self._counts_values else []
        sizes = rows.text_bytes()  # long rows fill a region sooner, so more of them are sampled
        rates = np.clip(sizes * (sample_per_region(self.criteria) / REGION_BYTES), self.rate, 1)
        weights = (_as_fraction(rows.draws) < rates) / rates
        chosen = weights > 0
        chosen[self._rows_that_show_k_and_l(rows, values)] = True
        if self.for_bands:
            for index, quasi in self.layout.quasi.items():
                chosen[quasi.rows_needed_for_bands(rows.cells[index])] = True
        sample = self.layout.without_text(rows.take(np.flatnonzero(chosen)), sensitive=True)
        yield Packet(0, SAMPLE, (weights[chosen], sizes[chosen], *sample.pack()))
        if self._counts_values:
            yield self.count_values(np.zeros(len(rows), np.int64), values)

    def _rows_that_show_k_and_l(self, rows: KanonRows, values: list[np.ndarray]) -> np.ndarray:
        k, l = self.criteria.k or 1, self.criteria.greatest_l  # noqa: E741
        if rows.person is None:
            person, found = np.arange(len(rows)), [np.arange(min(k, len(rows)))]
        else:  # people are sampled as well as rows, or one person's many rows would crowd everyone else out
            people, first_rows, person = np.unique(rows.person, return_index=True, return_inverse=True)
            found = [first_rows[: max(k, np.count_nonzero(_as_fraction(people) < self.rate))]]
        if l:
            found += [_rows_that_show_l(column, person, l) for column in values]
        return np.concatenate(found)

    def findings(self, found: Collected) -> Findings:
        weights, sizes, *packed = join(packet for packet in found.packets if packet.kind == SAMPLE)
        sample = KanonRows.unpack(packed)
        order = np.argsort(sample.draws)  # packets arrive in any order
        counted = self.value_counts(found) if self._counts_values else []
        return Findings(
            rows_read=found.counts[selection.READ],
            rows=found.counts[ROWS],
            sample=sample.take(order),
            weights=weights[order],
            text_bytes=sizes[order],
            values=[column.values for column in counted],
            counts=[column.rows for column in counted],
        )


def sample_per_region(criteria: PrivacyCriteria) -> int:
    """Enough rows to place a region's cuts, and to show k people and l values on both sides of each."""
    return max(_LEAST_SAMPLE_PER_REGION, 8 * (criteria.k or 1), 8 * criteria.greatest_l)


def _rows_that_show_l(values: np.ndarray, person: np.ndarray, l: int) -> np.ndarray:  # noqa: E741
    """Up to l² rows, among which l people can supply a different value each if they can among all the rows.

    Keeping l people for each value, and then l values for each person, preserves a matching of size l. With no more
    than l pairs at any value or person, any l² pairs hold such a matching (Kőnig's theorem).
    """
    value = np.unique(values, return_inverse=True)[1]
    pairs = np.unique(tuple_numbers([value, person]), return_index=True)[1]  # a row for each, in order of value
    pairs = pairs[(place_in_run(firsts(value[pairs])) < l) & (values[pairs] != EMPTY_VALUE)]
    pairs = pairs[np.argsort(person[pairs], kind="stable")]
    return pairs[place_in_run(firsts(person[pairs])) < l][: l * l]


def _as_fraction(words: np.ndarray) -> np.ndarray:
    """Random 64-bit words as uniform numbers from 0 to below 1."""
    return (words >> np.uint64(32)) / 2.0**32
