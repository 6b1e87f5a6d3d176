"""The job that writes the release: mappers route rows to regions, and each region's reducer searches and spells.

Rows come out region by region, each in a keyed random order. A row's place therefore tells only its region, and so
at most which of several classes that are spelled alike it is in; each of those meets the criteria by itself.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from anonlib.anonymity.demands import Demands
from anonlib.anonymity.layout import REGION_BYTES, KanonRows, Layout
from anonlib.anonymity.passes import Pass
from anonlib.anonymity.quasi import numbered
from anonlib.anonymity.regions import Regions
from anonlib.anonymity.search.partition import partition
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.checking import PersonCountCheck, person_count
from anonlib.engine import worker_process
from anonlib.engine.job import Cells, Count, Item, Packet
from anonlib.engine.packets import Shuffle, join, scatter, take
from anonlib.records import fields as released
from anonlib.records import slicing, weights
from anonlib.util import arrays
from anonlib.util.ragged import examples, firsts, order_of, place_in_run, renumber, tuple_numbers

PILE_ROWS = 1 << 19
WORKER_PROCESS_UNITS = 10_000  # a smaller search is over before another process has started


class Region(NamedTuple):
    number: int
    units: KanonRows  # one row for each set of rows that the search moves as one, with the sum of their survey weights
    rows: np.ndarray  # how many rows each unit stands for
    piles: Shuffle  # all rows, each with the number of its unit


class RecodeJob(Pass):
    name = "generalising"

    def __init__(
        self, layout: Layout, demands: Demands, regions: Regions, person_check: PersonCountCheck | None
    ) -> None:
        super().__init__(layout, len(regions))
        self.demands, self.regions, self.person_check = demands, regions, person_check
        self.k, self.header = demands.k, layout.header
        self.shares_cores = len(regions) > 1  # whether other searches run beside each one

    def work(self, rows: KanonRows) -> Iterator[Packet]:
        return scatter(self.regions.route(self.layout, rows), "rows", rows.pack(), (0, 0))

    def reduce(self, region: int, packets: Iterable[Packet]) -> Iterator[Item]:
        with self.gather(region, packets) as rows:
            yield from self.generalise(rows, self.search(rows))

    @contextmanager
    def gather(self, region: int, packets: Iterable[Packet]) -> Iterator[Region]:
        """Collect a region. Its units stay in memory; if it is too large, its rows wait on disk in random piles."""
        with closing(Shuffle()) as waiting:
            found: list[Packet] = []
            sizes: list[np.ndarray] = []
            for pile, rows in enumerate(self._piles(region, packets)):
                chosen, unit = self._units(rows)
                waiting.add(Packet(pile, "rows", (sum(map(len, sizes)) + unit, *rows.pack())))
                units = self.layout.without_text(rows, sensitive=False).take(chosen)
                if (place := self.layout.weight) is not None:
                    units.cells[place] = np.bincount(unit, rows.cells[place])
                found.append(Packet(pile, "units", units.pack()))
                sizes.append(np.bincount(unit))
            yield Region(region, KanonRows.unpack(join(found)), np.concatenate(sizes), waiting)

    def generalise(self, region: Region, classes: Classes) -> Iterator[Item]:
        """The region's rows in keyed random order, each with the cells that cover its class."""
        cells = self._spell(region.units, classes)
        if self.person_check:
            yield from self._attest(self._table(region.units, classes.labels, cells), region.units, fingerprint=False)
        for pile in region.piles.buckets():
            unit, *packed = join(region.piles.drain(pile))
            rows = KanonRows.unpack(packed)
            # Draws broke ties in the search, so the order of the release comes from other ones.
            order = np.argsort(self.layout.keys.prf("kanon order").draws(_digests(rows)))
            rows = rows.take(order)
            table = self._table(rows, classes.labels[unit[order]], cells)
            if self.person_check:
                yield from self._attest(table, rows, fingerprint=True)
            yield table

    def _piles(self, region: int, packets: Iterable[Packet]) -> Iterator[KanonRows]:
        """The region's rows, sliced, and in an order that owes nothing to the input's."""
        load = max(self.regions.rows[region] / PILE_ROWS, self.regions.text_bytes[region] / (2 * REGION_BYTES))
        layout, count = self.layout, min(max(1, math.ceil(load)), 2**16 - 1)
        with closing(Shuffle()) as piles:
            for packet in packets:
                pile = KanonRows.unpack(packet.arrays).draws.astype(np.uint16) % count
                for part in scatter(pile, "rows", packet.arrays, packet.origin):
                    piles.add(part)
            for number in piles.buckets():
                rows = KanonRows.unpack(join(piles.drain(number)))
                rows = rows.take(np.argsort(rows.draws))
                whole = released.Rows(_digests(rows), rows.cells)
                rows.cells = slicing.permute(whole, layout.fields, layout.policy.slice_rows, layout.keys).cells
                yield rows

    def _units(self, rows: KanonRows) -> tuple[np.ndarray, np.ndarray]:
        """A row of each unit, and the unit of each row. Rows that the search could not tell apart share one."""
        columns = [_integers(rows.cells[place]) for place in self.layout.quasi]
        alike = tuple_numbers([*columns, *self.demands.sensitive(self.layout, rows)])
        if rows.person is None:
            # Among identical rows, the first 2k are a unit each, and the rest are spread over k more units.
            order, copy = order_of(alike), np.empty(len(rows), np.int64)
            copy[order] = place_in_run(firsts(alike[order]))
            copy = np.where(copy < 2 * self.k, copy, 2 * self.k + copy % self.k)
        else:
            copy = np.unique(rows.person, return_inverse=True)[1]
        unit = tuple_numbers([alike, copy])
        example = examples(unit)
        return np.sort(example), renumber(example[unit])  # back in the shuffled order

    def search(self, region: Region) -> Classes:
        """Classes that meet the criteria, and lose little."""
        layout, units, rows = self.layout, region.units, region.rows
        axes, codes = zip(*(quasi.locate(units.cells[place]) for place, quasi in layout.quasi.items()), strict=True)
        people = None if units.person is None else np.unique(units.person, return_inverse=True)[1]
        sensitive = self.demands.sensitive(layout, units)
        problem = Problem(axes, np.array(codes, np.int32), self.demands.criteria, sensitive, rows, people)
        if layout.paper is None:
            seed = layout.keys.prf("kanon search").blocks(np.array([[region.number, 0]], np.uint64))
            rng = np.random.default_rng(seed[0])
            is_long = self.shares_cores and len(problem) >= WORKER_PROCESS_UNITS
            return Classes(
                problem, worker_process.call(partition, problem, rng) if is_long else partition(problem, rng)
            )
        plain = np.array([quasi.codes(units.cells[place]) for place, quasi in layout.quasi.items()], np.int64)
        further = (lambda labels: Classes(problem, labels).shortfall() == 0) if len(sensitive) else None
        return Classes(problem, layout.paper.group(plain.T, sensitive.T, people, self.k, further))

    def _spell(self, units: KanonRows, classes: Classes) -> dict[int, pa.DictionaryArray]:
        """Each class's cell in every quasi-identifier, and in the survey weight."""
        rows = classes.problem.rows[classes.units]
        cells = {
            place: quasi.spell(take(units.cells[place], classes.units), classes.starts, rows).dictionary_encode(
                "encode"
            )
            for place, quasi in self.layout.quasi.items()
        }
        if (place := self.layout.weight) is not None:
            # Classes that are spelled alike are one class to a reader, and different means would set them apart.
            alike = tuple_numbers([arrays.to_numpy(spelled.indices) for spelled in cells.values()])
            means = np.bincount(alike[classes.labels], units.cells[place]) / np.bincount(alike, classes.rows)
            cells[place] = arrays.to_arrow(weights.rounded(means)[alike]).dictionary_encode()
        return cells

    def _table(self, rows: KanonRows, labels: np.ndarray, cells: dict[int, pa.DictionaryArray]) -> pa.Table:
        chosen, fields = arrays.to_arrow(labels), self.layout.fields
        columns = [
            cells[place].take(chosen) if place in cells else field.decode(rows.cells[place])
            for place, field in enumerate(fields)
        ]
        return pa.Table.from_arrays(columns, [field.column.name for field in fields]).select(self.header)

    def _attest(self, table: pa.Table, rows: KanonRows, fingerprint: bool) -> Iterator[Count]:
        """The person check's counts. A class may span piles, so units give the people and rows the fingerprint."""
        assert self.person_check is not None and rows.person is not None
        counts = self.person_check.attest(table, rows.person)
        return (count for count in counts if (count.name == person_count.FINGERPRINT) == fingerprint)


def _digests(rows: KanonRows) -> np.ndarray:
    return np.column_stack([rows.draws, rows.draws])


def _integers(cells: Cells) -> np.ndarray:
    return cells.astype(np.int64) if isinstance(cells, np.ndarray) else numbered(cells)[1]
