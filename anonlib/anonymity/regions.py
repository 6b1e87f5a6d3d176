"""Regions: parts of the table that each meet the criteria as a whole, and so can be searched apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anonlib.anonymity.demands import Demands
from anonlib.anonymity.layout import REGION_BYTES, KanonRows, Layout
from anonlib.anonymity.sampling import CountingPass, Findings, ValueCounts
from anonlib.anonymity.search.criteria import Closeness, Entropy, Members
from anonlib.anonymity.search.problem import Problem
from anonlib.anonymity.search.splitting import Cuts, split
from anonlib.engine.job import Executor, Packet
from anonlib.io.readers import Source
from anonlib.util.progress import Heartbeat

# Small regions fit the processor's cache, but every block is cut into a packet for each region. So regions are small
# until there are `_MANY_REGIONS` of them, and then they grow.
_SMALL_REGION_ROWS = 1 << 17
_LARGE_REGION_ROWS = 1 << 19
_MANY_REGIONS = 256
_MOST_REGION_CELLS = 1 << 22  # rows × quasi-identifiers


@dataclass
class Regions:
    cuts: Cuts
    of_part: np.ndarray  # the region of each part that the cuts make
    rows: np.ndarray  # in each region, as the sample estimates them
    text_bytes: np.ndarray  # likewise

    def __len__(self) -> int:
        return len(self.rows)

    def route(self, layout: Layout, rows: KanonRows) -> np.ndarray:
        """The region of each row."""
        if len(self) == 1:
            return np.zeros(len(rows), np.uint8)
        return self.of_part.astype(np.min_scalar_type(len(self))).take(self.cuts.route(layout.points(rows)[1]))


class CountByRegion(CountingPass):
    """Each region's exact count of each sensitive value. No sample can prove that a region meets entropy or t."""

    name = "counting"

    def __init__(self, layout: Layout, regions: Regions) -> None:
        super().__init__(layout)
        self.regions = regions

    def work(self, rows: KanonRows) -> Iterator[Packet]:
        yield self.count_values(self.regions.route(self.layout, rows), self.layout.sensitive_values(rows))


def region_rows(layout: Layout, rows: int, regions: int | None) -> float:
    """The most rows that a region may have, if a table of `rows` is to be cut into at least `regions`."""
    most = min(
        max(_SMALL_REGION_ROWS, rows / _MANY_REGIONS), _LARGE_REGION_ROWS, _MOST_REGION_CELLS / len(layout.quasi)
    )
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

    The sampled rows of a region are rows of it, so if they meet k and l, the region does. More rows can spoil
    entropy and t, so those are counted exactly in a further pass, and a region that misses them joins its neighbour.
    """
    sample, (axes, codes) = found.sample, layout.points(found.sample)
    people = None if sample.person is None else np.unique(sample.person, return_inverse=True)[1]
    weights = found.weights * (found.rows / max(found.weights.sum(), 1))
    problem = Problem(axes, codes, demands.criteria, demands.sensitive_codes(layout, sample), weights + 1e-6, people)
    # A row with much text counts as several, so that one limit bounds both rows and bytes.
    loads = weights * np.maximum(1, found.text_bytes * (most / REGION_BYTES))
    with Heartbeat("cutting regions", progress):
        part, cuts = split(axes, codes, loads, most + 0.5, problem.k, problem.meets_criteria)
    rows, text_bytes = (np.bincount(part, each, cuts.parts) for each in (weights, weights * found.text_bytes))
    regions = Regions(cuts, np.arange(cuts.parts), rows, text_bytes)
    if len(regions) == 1 or not demands.values:
        return regions
    counting = CountByRegion(layout, regions)
    counts = counting.value_counts(executor.collect(counting, sources))
    of_part = _merge_failing_parts(len(regions), demands, counts)
    return Regions(cuts, of_part, np.bincount(of_part, rows), np.bincount(of_part, text_bytes))


def _merge_failing_parts(parts: int, demands: Demands, counts: list[ValueCounts]) -> np.ndarray:
    """Each part's region. Neighbours merge until all meet entropy and t, at worst into the whole table, which does."""
    of_part = np.arange(parts)
    while last := of_part[-1]:
        failing = np.zeros(last + 1, bool)
        for criterion in demands.criteria:
            if isinstance(criterion, Entropy | Closeness):
                part, value, rows = counts[criterion.column]
                codes = np.searchsorted(demands.values[criterion.column], value)
                sensitive = np.broadcast_to(codes, (len(counts), len(codes)))
                failing |= criterion.shortfall(Members(of_part[part], last + 1, rows, None, sensitive)) > 0
        if not failing.any():
            break
        # The first region that fails joins the next one or, if it is the last, the one before.
        of_part -= of_part > min(failing.argmax(), last - 1)
    return of_part
