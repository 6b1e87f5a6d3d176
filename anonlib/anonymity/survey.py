"""The first pass: a sample that regions are cut from, and exact counts of the sensitive values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from anonlib.anonymity.layout import EMPTY, REGION_BYTES, KanonRows, Layout
from anonlib.anonymity.passes import Pass
from anonlib.engine.job import Collected, Count, Packet
from anonlib.engine.packets import join
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.util.ragged import examples, firsts, place_in_run, tuple_numbers

SAMPLE, TALLY, ROWS = "sample", "tally", "rows selected"
_SAMPLED = 1000  # rows for each region


@dataclass
class Findings:
    rows: int
    sample: KanonRows
    weights: np.ndarray  # how many rows each sampled row stands for; 0 for those that were picked as evidence
    text_bytes: np.ndarray  # what each sampled row held before its text was left out
    values: list[np.ndarray]  # for entropy and t: each sensitive column's distinct values, in order
    counts: list[np.ndarray]  # and how many rows hold each


class Tallying(Pass):
    """A pass for the driver, whose reducer adds up tallies and lets other packets through."""

    is_preliminary = True

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, 1)

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        tallies: list[Packet] = []
        for packet in packets:
            if packet.kind != TALLY:
                yield packet
            else:
                tallies = [*tallies, packet] if len(tallies) < 32 else [_added([*tallies, packet])]
        if tallies:
            yield _added(tallies)


class Survey(Tallying):
    """Samples random rows, plus evidence rows so that if the table has k people and l values, the sample does too."""

    name = "surveying"

    def __init__(self, layout: Layout, criteria: PrivacyCriteria, rate: float, landmarks: bool = False) -> None:
        super().__init__(layout)
        self.criteria, self.rate, self.landmarks = criteria, min(rate, 1.0), landmarks

    def work(self, rows: KanonRows) -> Iterator[Packet | Count]:
        yield Count(ROWS, len(rows))
        values = self.layout.values(rows) if self.criteria.l or needs_tallies(self.criteria) else []
        sizes = rows.text_bytes()  # long rows fill a region sooner, so more of them are sampled
        rates = np.clip(sizes * (sampled_rows(self.criteria) / REGION_BYTES), self.rate, 1)
        weights = (_fraction(rows.draws) < rates) / rates
        chosen = weights > 0
        chosen[self._evidence(rows, values)] = True
        for place, quasi in self.layout.quasi.items() if self.landmarks else ():
            chosen[quasi.landmarks(rows.cells[place])] = True
        sample = self.layout.without_text(rows.take(np.flatnonzero(chosen)), sensitive=True)
        yield Packet(0, SAMPLE, (weights[chosen], sizes[chosen], *sample.pack()))
        if needs_tallies(self.criteria):
            yield tally_packet(np.zeros(len(rows), np.int64), values)

    def _evidence(self, rows: KanonRows, values: list[np.ndarray]) -> np.ndarray:
        k, l = self.criteria.k or 1, self.criteria.greatest_l  # noqa: E741
        if rows.person is None:
            person, found = np.arange(len(rows)), [np.arange(min(k, len(rows)))]
        else:  # people are sampled as well as rows, or one person's many rows would crowd everyone else out
            people, first_rows, person = np.unique(rows.person, return_index=True, return_inverse=True)
            found = [first_rows[: max(k, np.count_nonzero(_fraction(people) < self.rate))]]
        for column in values if l else ():
            # With at most l pairs for any value or person, l * l pairs are enough to give l people a value each.
            value = np.unique(column, return_inverse=True)[1]
            pairs = np.unique(tuple_numbers([value, person]), return_index=True)[1]
            pairs = pairs[(place_in_run(firsts(value[pairs])) < l) & (column[pairs] != EMPTY)]
            pairs = pairs[np.argsort(person[pairs], kind="stable")]
            found.append(pairs[place_in_run(firsts(person[pairs])) < l][: l * l])
        return np.concatenate(found)

    def findings(self, found: Collected) -> Findings:
        weights, sizes, *packed = join(packet for packet in found.packets if packet.kind == SAMPLE)
        order = np.argsort(packed[0])
        tallies = read_tallies(found, len(self.layout.sensitive)) if needs_tallies(self.criteria) else []
        values, counts = [tally[1] for tally in tallies], [tally[2] for tally in tallies]
        sample = KanonRows.unpack(packed).take(order)
        return Findings(found.counts[ROWS], sample, weights[order], sizes[order], values, counts)


def sampled_rows(criteria: PrivacyCriteria) -> int:
    """For each region: enough to place the cuts, and to prove k people on both sides of each."""
    return max(_SAMPLED, 8 * (criteria.k or 1), 8 * criteria.greatest_l)


def needs_tallies(criteria: PrivacyCriteria) -> bool:
    return criteria.entropy is not None or criteria.t is not None


def read_tallies(found: Collected, columns: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Region, value and rows, in that order, for each sensitive column."""
    column, region, value, rows = join(packet for packet in found.packets if packet.kind == TALLY)
    return [(region[column == one], value[column == one], rows[column == one]) for one in range(columns)]


def _fraction(words: np.ndarray) -> np.ndarray:
    return (words >> np.uint64(32)) / 2.0**32


def tally_packet(region: np.ndarray, values: list[np.ndarray]) -> Packet:
    column = np.repeat(np.arange(len(values)), len(region))
    value = np.concatenate([one.astype(np.uint64) for one in values])
    return _added([Packet(0, TALLY, (column, np.tile(region, len(values)), value, np.ones(len(value), np.int64)))])


def _added(tallies: list[Packet]) -> Packet:
    column, region, value, rows = join(tallies)
    key = tuple_numbers([column, region, np.unique(value, return_inverse=True)[1]])
    one, total = examples(key), np.bincount(key, rows).astype(np.int64)
    return Packet(0, TALLY, (column[one], region[one], value[one], total))
