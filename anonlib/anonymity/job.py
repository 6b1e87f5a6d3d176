"""The job that writes the release. Mappers send each row to its region, whose reducer forms and spells the classes.

Rows come out region by region, each in a keyed random order. A row's position therefore tells only its region. At most
that says which of several classes that look alike it is in, and each of those meets the criteria by itself.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from anonlib.anonymity.demands import Demands
from anonlib.anonymity.layout import REGION_BYTES, KanonRows, Layout, Pass
from anonlib.anonymity.method import SearchTask
from anonlib.anonymity.quasi import numbered
from anonlib.anonymity.regions import Regions
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.engine.job import Cells, Count, Item, Packet
from anonlib.engine.packets import Shuffle, join, scatter, take
from anonlib.records import fields as released
from anonlib.records import slicing, weights
from anonlib.util import arrays
from anonlib.util.ragged import examples, firsts, order_of, place_in_run, renumber, tuple_numbers

PILE_ROWS = 1 << 19  # a region with more rows is dealt at random into piles, of which one at a time is in memory
MAX_PILES = 2**16 - 1


class PersonCheck(Protocol):
    """The checker's count of people. Only this job knows whose rows a class holds, so the job must call it."""

    def count_people(self, table: pa.Table, people: np.ndarray) -> Iterator[Count]: ...

    def fingerprint(self, table: pa.Table) -> Iterator[Count]: ...


class Region(NamedTuple):
    number: int
    units: KanonRows  # one row for each set of rows that the search moves as one, with the sum of their survey weights
    rows: np.ndarray  # how many rows each unit stands for
    piles: Shuffle  # all rows, each with the number of its unit


class RecodeJob(Pass):
    name = "generalising"

    def __init__(self, layout: Layout, demands: Demands, regions: Regions, person_check: PersonCheck | None) -> None:
        super().__init__(layout, len(regions))
        self.demands, self.regions, self.person_check = demands, regions, person_check
        self.k, self.header = demands.k, layout.header

    def work(self, rows: KanonRows) -> Iterator[Packet]:
        return scatter(self.regions.route(self.layout, rows), "rows", rows.pack(), (0, 0))

    def reduce(self, region: int, packets: Iterable[Packet]) -> Iterator[Item]:
        with self.gather(region, packets) as rows:
            yield from self.generalise(rows, self.search(rows))

    @contextmanager
    def gather(self, region: int, packets: Iterable[Packet]) -> Iterator[Region]:
        """Collect a region. Its units stay in memory; if it is too large, its rows wait on disk in random piles."""
        with closing(Shuffle()) as waiting:
            unit_packets: list[Packet] = []
            unit_sizes: list[np.ndarray] = []
            for pile, rows in enumerate(self._piles(region, packets)):
                chosen, unit = self._units(rows)
                earlier_units = sum(map(len, unit_sizes))
                waiting.add(Packet(pile, "rows", (earlier_units + unit, *rows.pack())))
                units = self.layout.without_text(rows, sensitive=False).take(chosen)
                if (index := self.layout.weight) is not None:
                    units.cells[index] = np.bincount(unit, rows.cells[index])
                unit_packets.append(Packet(pile, "units", units.pack()))
                unit_sizes.append(np.bincount(unit))
            yield Region(region, KanonRows.unpack(join(unit_packets)), np.concatenate(unit_sizes), waiting)

    def search(self, region: Region) -> Classes:
        """Classes that meet the criteria, and lose little."""
        layout, units = self.layout, region.units
        columns = [(quasi, units.cells[index]) for index, quasi in layout.quasi.items()]
        axes, codes = zip(*(quasi.search_axis(cells) for quasi, cells in columns), strict=True)
        people = None if units.person is None else np.unique(units.person, return_inverse=True)[1]
        sensitive = self.demands.sensitive_codes(layout, units)
        problem = Problem(axes, np.array(codes, np.int32), self.demands.criteria, sensitive, region.rows, people)
        [seed] = layout.keys.prf("kanon search").blocks(np.array([[region.number, 0]], np.uint64))
        task = SearchTask(
            problem,
            self.k,
            np.random.default_rng(seed),
            domain_codes=lambda: np.array([quasi.domain_codes(cells) for quasi, cells in columns], np.int64),
            shares_cores=len(self.regions) > 1,
        )
        return Classes(problem, layout.method.form_classes(task))

    def generalise(self, region: Region, classes: Classes) -> Iterator[Item]:
        """The region's rows in keyed random order, each with the cells that cover its class."""
        cells = self._spell(region.units, classes)
        # A class may span piles, so people are counted on the units, which are all in memory.
        if self.person_check:
            assert region.units.person is not None
            unit_table = self._table(region.units, classes.labels, cells)
            yield from self.person_check.count_people(unit_table, region.units.person)
        for pile in region.piles.buckets():
            unit, *packed = join(region.piles.drain(pile))
            rows = KanonRows.unpack(packed)
            # The rows' own draws broke ties in the search, so the order of the release must come from other ones.
            order = np.argsort(self.layout.keys.prf("kanon order").draws(_digests(rows)))
            table = self._table(rows.take(order), classes.labels[unit[order]], cells)
            if self.person_check:
                yield from self.person_check.fingerprint(table)
            yield table

    def _piles(self, region: int, packets: Iterable[Packet]) -> Iterator[KanonRows]:
        """The region's rows after the policy's slicing, in an order that does not depend on the input's."""
        load = max(self.regions.rows[region] / PILE_ROWS, self.regions.text_bytes[region] / (2 * REGION_BYTES))
        layout, count = self.layout, min(max(1, math.ceil(load)), MAX_PILES)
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
        columns = [_integers(rows.cells[index]) for index in self.layout.quasi]
        alike = tuple_numbers([*columns, *self.demands.sensitive_codes(self.layout, rows)])
        if rows.person is None:
            # Among identical rows, the first 2k are a unit each, and the rest are spread over k more units. The search
            # counts a unit as one person, so it can only underrate a class, and its work stays bounded.
            order, copy = order_of(alike), np.empty(len(rows), np.int64)
            copy[order] = place_in_run(firsts(alike[order]))
            copy = np.where(copy < 2 * self.k, copy, 2 * self.k + copy % self.k)
        else:
            # A unit is the identical rows of one person.
            copy = np.unique(rows.person, return_inverse=True)[1]
        unit = tuple_numbers([alike, copy])
        example = examples(unit)
        return np.sort(example), renumber(example[unit])  # back in the shuffled order

    def _spell(self, units: KanonRows, classes: Classes) -> dict[int, pa.DictionaryArray]:
        """Each class's cell in every quasi-identifier, and in the survey weight."""
        rows = classes.problem.rows[classes.units]
        cells = {}
        for column, quasi in self.layout.quasi.items():
            texts = quasi.spell(take(units.cells[column], classes.units), classes.starts, rows)
            cells[column] = texts.dictionary_encode(null_encoding="encode")
        if (index := self.layout.weight) is not None:
            # Classes that are spelled alike are one class to a reader, and different means would set them apart.
            alike = tuple_numbers([arrays.to_numpy(spelled.indices) for spelled in cells.values()])
            means = np.bincount(alike[classes.labels], units.cells[index]) / np.bincount(alike, classes.rows)
            cells[index] = arrays.to_arrow(weights.rounded(means)[alike]).dictionary_encode()
        return cells

    def _table(self, rows: KanonRows, labels: np.ndarray, cells: dict[int, pa.DictionaryArray]) -> pa.Table:
        chosen, fields = arrays.to_arrow(labels), self.layout.fields
        columns = [
            cells[index].take(chosen) if index in cells else field.decode(rows.cells[index])
            for index, field in enumerate(fields)
        ]
        return pa.Table.from_arrays(columns, [field.column.name for field in fields]).select(self.header)


def _digests(rows: KanonRows) -> np.ndarray:
    """The draws in the two-word shape that keyed functions take."""
    return np.column_stack([rows.draws, rows.draws])


def _integers(cells: Cells) -> np.ndarray:
    return cells.astype(np.int64) if isinstance(cells, np.ndarray) else numbered(cells)[1]
