"""Regions: parts of the table that each meet the criteria as a whole, and so can be searched apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anonlib.anonymity.demands import Demands
from anonlib.anonymity.layout import REGION_BYTES, KanonRows, Layout
from anonlib.anonymity.search.criteria import Closeness, Entropy, Members
from anonlib.anonymity.search.problem import Problem
from anonlib.anonymity.search.splitting import Cuts, split
from anonlib.anonymity.survey import Findings, Tallying, read_tallies, tally_packet
from anonlib.engine.job import Executor, Packet
from anonlib.io.readers import Source
from anonlib.util.progress import Heartbeat

_SMALL, _LARGE = 1 << 17, 1 << 19  # rows: small regions fit the cache, but each block is cut into a packet for each
_REGIONS = 256  # beyond which regions grow from small to large
_CELLS = 1 << 22  # of quasi-identifiers in a region


@dataclass
class Regions:
    cuts: Cuts
    of_part: np.ndarray  # the region of each part that the cuts make
    rows: np.ndarray  # in each region, as the sample estimates them
    text_bytes: np.ndarray  # likewise

    def __len__(self) -> int:
        return len(self.rows)

    def route(self, layout: Layout, rows: KanonRows) -> np.ndarray:
        if len(self) == 1:
            return np.zeros(len(rows), np.uint8)
        return self.of_part.astype(np.min_scalar_type(len(self))).take(self.cuts.route(layout.places(rows)[1]))


class Census(Tallying):
    """Each region's exact count of each sensitive value. No sample can prove that a region meets entropy or t."""

    name = "counting"

    def __init__(self, layout: Layout, regions: Regions) -> None:
        super().__init__(layout)
        self.regions = regions

    def work(self, rows: KanonRows) -> Iterator[Packet]:
        yield tally_packet(self.regions.route(self.layout, rows), self.layout.values(rows))


def region_rows(layout: Layout, rows: int, regions: int | None) -> float:
    """The most rows in a region of a table of `rows`, which is to have at least `regions`."""
    most = min(max(_SMALL, rows / _REGIONS), _LARGE, _CELLS / len(layout.quasi))
    return max(1, min(most, rows / regions)) if regions else most


def plan_regions(
    executor: Executor,
    sources: Sequence[Source],
    layout: Layout,
    demands: Demands,
    found: Findings,
    most: float,
    progress: bool,
) -> Regions:
    """Regions of at most about `most` rows and `REGION_BYTES` of text, where the criteria allow.

    A region holds its share of the sample, so k and l in the sample prove them for the region. Entropy and t are
    counted exactly, and a region that misses them joins the next.
    """
    sample, (axes, codes) = found.sample, layout.places(found.sample)
    people = None if sample.person is None else np.unique(sample.person, return_inverse=True)[1]
    weights = found.weights * (found.rows / max(found.weights.sum(), 1))
    problem = Problem(axes, codes, demands.criteria, demands.sensitive(layout, sample), weights + 1e-6, people)
    loads = weights * np.maximum(1, found.text_bytes * (most / REGION_BYTES))
    with Heartbeat("cutting regions", progress):
        part, cuts = split(axes, codes, loads, most + 0.5, problem.k, problem.hold)
    rows, text_bytes = (np.bincount(part, each, cuts.parts) for each in (weights, weights * found.text_bytes))
    regions = Regions(cuts, np.arange(cuts.parts), rows, text_bytes)
    if len(regions) == 1 or not demands.values:
        return regions
    tallies = read_tallies(executor.collect(Census(layout, regions), sources), len(demands.values))
    of_part = _joined(len(regions), demands, tallies)
    return Regions(cuts, of_part, np.bincount(of_part, rows), np.bincount(of_part, text_bytes))


def _joined(parts: int, demands: Demands, tallies: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each part's region. Neighbours merge until all meet entropy and t, at worst into the whole table, which does."""
    of_part = np.arange(parts)
    while count := of_part[-1]:
        failing = np.zeros(count + 1, bool)
        for criterion in demands.criteria:
            if isinstance(criterion, Entropy | Closeness):
                part, value, rows = tallies[criterion.column]
                codes = np.searchsorted(demands.values[criterion.column], value)
                sensitive = np.broadcast_to(codes, (len(tallies), len(codes)))
                failing |= criterion.shortfall(Members(of_part[part], count + 1, rows, None, sensitive)) > 0
        if not failing.any():
            break
        of_part -= of_part > min(failing.argmax(), count - 1)
    return of_part
