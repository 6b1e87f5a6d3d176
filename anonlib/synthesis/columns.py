"""What noisy counts say of each column by itself, before any two are crossed.

The first pass over the data gives each column's distribution. If that leaves open questions, a second pass answers
them: which exact values the heaps have, which pairs of columns have an order, and how large their differences are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from anonlib.policy import Categories, Grid
from anonlib.privacy.zcdp import cost, scale_for
from anonlib.synthesis import denoising, heaps, order
from anonlib.synthesis.accounting import DIFFERENCES, HEAPS, ORDER, SHARES, TAILS, Scales
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.counting import TableCounts, histogram
from anonlib.synthesis.curator import Columns, Curator
from anonlib.synthesis.denoising import Estimate, Noisy
from anonlib.synthesis.order import Pair
from anonlib.synthesis.ranges import Looks, skew_of

OTHER_SIGMAS = 3.7  # noise alone passes this once in 10,000 times
LONG_TAIL_SKEW = 3.5  # one outer decile is so many times as far from the median as the other. An exponential has 2.7
RANGE_NOISE, LONG_TAIL_NOISE = 1 / 150, 1 / 400  # the noise that a range can bear, as a share of its people
SHARE_NOISE = 1 / 300  # the same for a list, whose shares are then right to within about a point
LEAST_LIKENESS = 1 / 10  # of two spreads. Below it the columns may be in different units, and their order mere chance
LONG_TAIL_WEIGHT = 5  # in sharing out the budget

Count = Callable[[TableCounts], object]  # it passes over the data, and has the curator hold the result


@dataclass(frozen=True)
class Single:
    """A column and its noisy counts."""

    axis: Axis
    noisy: Looks | Noisy

    def estimate(self, people: float, random: np.random.Generator | None = None) -> Estimate:
        """With `random`, one of the other estimates that the noise allows."""
        noisy = self.noisy.perturbed(random) if random else self.noisy
        if isinstance(noisy, Looks):
            return noisy.estimate(self.axis, people)
        counts, domain = denoising.categories(noisy, people), self.axis.domain
        assert isinstance(self.noisy, Noisy) and isinstance(domain, Categories)
        if domain.other and domain.size > 1:  # nobody gets this category unless its count shows that people are in it
            other = domain.values.index(domain.other)
            counts[other] *= self.noisy.counts[other] > OTHER_SIGMAS * noisy.sigma
        counts *= people / counts.sum()
        variances = np.full(len(counts), noisy.sigma**2)
        return Estimate(counts, variances, denoising.noise_share(counts[:-1], noisy.sigma))


@dataclass(frozen=True)
class Survey:
    """All columns, and the pairs of them that have an order."""

    singles: list[Single]
    estimates: list[Estimate]
    people: float
    stated: Sequence[Pair] = ()
    found: Mapping[Pair, float] = field(default_factory=dict)  # with the likeness of the two columns' spreads

    @property
    def axes(self) -> list[Axis]:
        """With heaps as cells by themselves, and with any differences."""
        return [single.axis for single in self.singles]

    @property
    def order(self) -> list[Pair]:
        """The pairs that every row has in order."""
        return [*self.stated, *(pair for pair, likeness in self.found.items() if likeness >= LEAST_LIKENESS)]

    @property
    def loose_order(self) -> list[Pair]:
        """The other pairs. Forcing an age in months above a blood pressure would distort both, so none is forced."""
        return [pair for pair, likeness in self.found.items() if likeness < LEAST_LIKENESS]

    def with_singles(self, changed: Mapping[int, Single]) -> "Survey":
        singles, estimates = [*self.singles], [*self.estimates]
        for place, single in changed.items():
            singles[place], estimates[place] = single, single.estimate(self.people)
        return replace(self, singles=singles, estimates=estimates)


def first_look(curator: Curator, axes: Sequence[Axis], scales: Scales) -> Survey:
    """Measure each column. The first tables that `curator` holds must be the `SingleCounts` of `axes`."""
    singles = [_single(curator, place, axis, scales.singles[place]) for place, axis in enumerate(axes)]
    people = denoising.people(curator.steps)
    return Survey(singles, [single.estimate(people) for single in singles], people)


def closer_look(
    curator: Curator, survey: Survey, scales: Scales, count: Count, chains: Sequence[Sequence[int]], kept: Sequence[int]
) -> Survey:
    """Count noisy columns again. Find heaps and orders, beside the `chains` that are known to rise.

    This may take a pass over the data. A difference takes the place of a column in `kept` only as a last resort.
    """
    survey = _with_sharper_shares(curator, _with_sharper_tails(curator, survey, scales), scales)
    axes, stated = survey.axes, order.stated_pairs(chains)
    candidates = order.short_list(axes, survey.estimates, stated, scales.rho * ORDER)
    alike = sorted(candidates, key=lambda candidate: -candidate.likeness)
    possible = [*stated, *(pair for candidate in alike for pair in candidate.directions)]
    spanned = [pair for pair in possible if order.replaceable(axes, survey.estimates, pair)][: order.MAX_DIFFERENCES]
    closer = CloserCounts(axes, _suspects(survey.singles, scales), candidates, spanned)
    if closer.tables:
        count(closer)

    heaped = {}
    for table, suspects in enumerate(closer.suspects):
        place, looks = suspects.column, survey.singles[suspects.column].noisy
        assert isinstance(looks, Looks)
        sigma = _at_most(scales.singles[place], scales.rho * HEAPS / len(closer.suspects))
        looks = suspects.measured(curator, table, sigma, looks)
        heaped[place] = Single(axes[place].cut_around(looks.heaps), looks)

    found = order.tested(curator, dict(enumerate(candidates, len(closer.suspects))), scales.rho * ORDER)
    survey = replace(survey.with_singles(heaped), stated=stated, found=found)

    spans, wanted = {}, {*spanned} & {*survey.order}
    for number, pair in enumerate(spanned):
        if pair in wanted:
            sigma = _at_most(scales.singles[pair.high], scales.rho * DIFFERENCES / len(wanted))
            table = len(closer.suspects) + len(candidates) + number
            spans[pair] = _single(curator, table, closer.differences[number], sigma)
    differences = {pair: (span.axis, span.estimate(survey.people)) for pair, span in spans.items()}
    return survey.with_singles(
        {
            place: Single(axes[place].as_difference(order.difference_of(axes, *pair)), spans[pair].noisy)
            for place, pair in order.replacements(survey.axes, survey.estimates, differences, kept).items()
        }
    )


def _with_sharper_tails(curator: Curator, survey: Survey, scales: Scales) -> Survey:
    """Count ranges again where the noise would move their mean. A long tail gets more, as a few people decide it."""
    wanted = {}
    for place, (single, estimate) in enumerate(zip(survey.singles, survey.estimates, strict=True)):
        if isinstance(single.noisy, Looks) and single.noisy.second:
            edges = single.axis.edges[:-1]
            counts = np.where(edges[:-1] == single.axis.zero, 0, estimate.counts[:-1])  # zeros say nothing of the tail
            is_long = not 1 / LONG_TAIL_SKEW < skew_of(counts, edges) < LONG_TAIL_SKEW
            sigma = Fraction(max(round(counts.sum() * (LONG_TAIL_NOISE if is_long else RANGE_NOISE)), 1))
            if sigma < scales.singles[place]:
                wanted[place] = single.noisy, sigma, LONG_TAIL_WEIGHT if is_long else 1
    changed, weights = {}, sum(weight for _, _, weight in wanted.values())
    for place, (looks, sigma, weight) in wanted.items():
        axis, sigma = survey.singles[place].axis, _at_most(sigma, scales.rho * TAILS * weight / weights)
        changed[place] = Single(axis, looks.repeated(curator, place, axis, sigma))
    return survey.with_singles(changed)


def _with_sharper_shares(curator: Curator, survey: Survey, scales: Scales) -> Survey:
    """Count lists again where the noise would move a share, such as a disease's prevalence, by a point or more."""
    bearable, changed = Fraction(max(round(survey.people * SHARE_NOISE), 1)), {}
    wanted = {
        place: single.noisy
        for place, single in enumerate(survey.singles)
        if isinstance(single.noisy, Noisy) and single.noisy.sigma > bearable
    }
    for place, noisy in wanted.items():
        lacking = cost(bearable) - cost(scales.singles[place])
        sigma = scale_for(min(lacking, scales.rho * SHARES / len(wanted)))
        changed[place] = Single(survey.axes[place], noisy.averaged(curator.measure(place, sigma), float(sigma)))
    return survey.with_singles(changed)


def _single(curator: Curator, table: int, axis: Axis, sigma: Fraction) -> Single:
    if axis.is_range:
        return Single(axis, Looks.taken(curator, table, axis, sigma))
    return Single(axis, Noisy(curator.measure(table, sigma), float(sigma)))


def _at_most(sigma: Fraction, rho: Fraction) -> Fraction:
    """`sigma`, or more noise if that would cost more than `rho`."""
    return sigma if cost(sigma) <= rho else scale_for(rho)


def _suspects(singles: Sequence[Single], scales: Scales) -> list[heaps.Suspects]:
    def within(places: Sequence[int], most: int) -> list[heaps.Suspects]:
        found = []
        for place in places:
            grid, looks = singles[place].axis.domain, singles[place].noisy
            if isinstance(grid, Grid) and isinstance(looks, Looks):
                found.append(heaps.Suspects.of(place, grid, looks, float(scales.singles[place]), most))
        return [suspects for suspects in found if len(suspects.codes)]

    places = [suspects.column for suspects in within(range(len(singles)), heaps.MAX_VALUES)]
    return within(places, heaps.MAX_VALUES // max(len(places), 1))


class CloserCounts:
    """The tables of the second pass: suspected heaps, then comparisons of two columns, then differences."""

    name = "counting heaps and orders"

    def __init__(
        self,
        axes: Sequence[Axis],
        suspects: Sequence[heaps.Suspects],
        candidates: Sequence[order.Candidate],
        spanned: Sequence[Pair],
    ) -> None:
        self.suspects = suspects
        self._compared = [order.difference_of(axes, one.first, one.second) for one in candidates]
        self.differences = [axes[pair.high].as_difference(order.difference_of(axes, *pair)) for pair in spanned]
        self.tables: list[Columns] = [(one.column,) for one in suspects]
        self.tables += [*((one.first, one.second) for one in candidates), *spanned]
        self.sizes = [one.cells for one in suspects] + [order.EMPTY + 1] * len(candidates)
        self.sizes += [axis.cells for axis in self.differences]
        self.length = sum(self.sizes)

    def of(self, codes: Sequence[np.ndarray], masses: np.ndarray | None) -> np.ndarray:
        counts = [histogram(one.cells_of(codes[one.column]), masses, one.cells) for one in self.suspects]
        counts += [histogram(order.comparison(one, codes), masses, order.EMPTY + 1) for one in self._compared]
        counts += [histogram(axis.cells_in(codes, 0), masses, axis.cells) for axis in self.differences]
        return np.concatenate(counts)
