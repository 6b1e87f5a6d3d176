"""The distribution of a number or date, from two noisy looks at runs of its cells.

Every count gets the same noise however few people it holds, so counts should be wide where people are few. The first
look has a few dozen public runs. The second cuts each of those into as many parts as its people can fill.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anonlib.privacy.zcdp import cost, scale_for
from anonlib.synthesis import denoising
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.curator import Curator
from anonlib.synthesis.tails import MISFIT, Tail, usual_shape

EVEN_RUNS = 16  # of the first look. Nearer to 0 than the first of them, each run is half as wide as the next
ONE_LOOK_CELLS = 24  # a range with no more cells than this is counted once, cell by cell
FIRST_SHARE, SHORT_FIRST_SHARE = Fraction(1, 3), Fraction(1, 6)  # of the budget of a long range, and of a short one
SHORT_RUN, SHORT_RUN_SIGMAS = 8, 2.5  # a run of so few values, with so many people, is counted value by value
PART_SIGMAS = 3  # people in a part, in units of its noise
LIKELY_SIGMAS = 1  # for a run of the first look to help in placing the tails, if its neighbours do too
CLEAR_SIGMAS = 2.5  # for a heap at 0, and for the people beside a column's heaps, to be more than noise
SPIKE_SIGMAS = 3.5  # above what its neighbours suggest, for a part to keep its noisy count
TAIL_SIGMAS = 50  # people in each tail, in units of the noise, unless that is over half of them
TRACE = 1e-12  # the share of people that is spread over all cells, so that none is impossible


@dataclass(frozen=True)
class Parts:
    """Noisy counts of runs of codes. Part i runs from `edges[i]` to below `edges[i + 1]`."""

    edges: np.ndarray
    noisy: np.ndarray
    variances: np.ndarray
    runs: np.ndarray  # for each part, its run in the first look
    zero: int | None  # the code of 0, if the range has it

    def typical(self) -> np.ndarray:
        """The count that each part would have at the median density of it and its four neighbours."""
        widths = np.diff(self.edges)
        windows = sliding_window_view(np.pad(self.noisy / widths, 2, "reflect"), 5)
        return np.maximum(np.median(windows, axis=1), 0) * widths

    def spikes(self) -> np.ndarray:
        """Which parts stand far above their neighbours."""
        typical = self.typical()
        # In a run that seemed empty, a false spike would be people with values far from everyone's: the bar is higher.
        is_peopled = (typical**2 > self.variances) | (np.bincount(self.runs)[self.runs] > 1)
        sigmas = np.where(is_peopled, SPIKE_SIGMAS, denoising.OFF_SIGMAS)
        sigmas[self.edges[:-1] == self.zero] = CLEAR_SIGMAS
        return self.noisy - typical > np.maximum(sigmas * np.sqrt(self.variances + typical), typical / 2)


@dataclass(frozen=True)
class Looks:
    """What was measured of a range. The last count of each look is that of the empty value."""

    edges: np.ndarray  # of the parts, in codes
    zero: int | None
    runs: np.ndarray  # for each part and then the empty value, its run in the first look
    first: denoising.Noisy
    second: denoising.Noisy | None  # None if each run is one cell
    heaps: np.ndarray  # the codes of exact values that many people share, in parts that are wider
    heap_counts: denoising.Noisy

    @classmethod
    def taken(cls, curator: Curator, table: int, axis: Axis, sigma: Fraction) -> Self:
        """Measure the curator's table of the cells of `axis`, at the cost of one measurement with this `sigma`."""
        no_heaps = np.zeros(0, np.int64), denoising.Noisy(np.zeros(0), 0.0)
        if axis.cells <= ONE_LOOK_CELLS:
            only = denoising.Noisy(curator.measure(table, sigma), float(sigma))
            return cls(axis.edges[:-1], axis.zero, np.arange(axis.cells), only, None, *no_heaps)
        share = FIRST_SHARE if axis.cells > EVEN_RUNS * SHORT_RUN else SHORT_FIRST_SHARE
        coarse, fine = scale_for(cost(sigma) * share), scale_for(cost(sigma) * (1 - share))
        starts = _first_runs(axis)
        first = denoising.Noisy(curator.measure(table, coarse, starts), float(coarse))
        lengths = np.diff(starts, append=axis.cells)
        parts = np.clip((first.counts - first.sigma) / (PART_SIGMAS * float(fine)), 1, lengths).astype(np.int64)
        is_short = np.diff(axis.edges[starts], append=axis.edges[-1]) <= SHORT_RUN
        parts = np.where(is_short & (first.counts > SHORT_RUN_SIGMAS * first.sigma), lengths, parts)
        runs = np.arange(len(starts)).repeat(parts)
        ranks = np.arange(len(runs)) - (np.cumsum(parts) - parts)[runs]
        starts = starts[runs] + ranks * lengths[runs] // parts[runs]
        second = denoising.Noisy(curator.measure(table, fine, starts), float(fine))
        return cls(axis.edges[starts], axis.zero, runs, first, second, *no_heaps)

    def repeated(self, curator: Curator, table: int, axis: Axis, sigma: Fraction) -> Self:
        """With the first look taken once more."""
        return replace(self, first=self.first.averaged(curator.measure(table, sigma, _first_runs(axis)), float(sigma)))

    def perturbed(self, random: np.random.Generator) -> Self:
        second = self.second and self.second.perturbed(random)
        return replace(
            self, first=self.first.perturbed(random), second=second, heap_counts=self.heap_counts.perturbed(random)
        )

    def combined(self) -> tuple[Parts, float, float]:
        """The least-squares estimate of the parts from both looks; the count of the empty value; and its variance."""
        noisy, variances = self.first.counts, np.full(len(self.runs), self.first.sigma**2)
        if self.second:
            own = self.second.sigma**2
            gains = (own / (self.first.sigma**2 + own * np.bincount(self.runs)))[self.runs]
            gaps = self.first.counts - np.bincount(self.runs, self.second.counts)
            noisy, variances = self.second.counts + gains * gaps[self.runs], own * (1 - gains)
        parts = Parts(self.edges, noisy[:-1], variances[:-1], self.runs[:-1], self.zero)
        return parts, float(noisy[-1]), float(variances[-1])

    def estimate(self, axis: Axis, people: float) -> denoising.Estimate:
        """The counts of the cells of `axis`, in which each heap must be a cell by itself."""
        parts, empty, variance = self.combined()
        if empty < (0 if axis.field.column.blank else SPIKE_SIGMAS * np.sqrt(variance)):
            empty = 0.0
        edges = axis.edges[:-1]
        part_of = np.searchsorted(parts.edges, edges[:-1], "right") - 1
        spread_out, heaped, doubt = self._heaps_apart(parts, edges, part_of)
        smooth = _smooth(spread_out, edges, part_of, np.bincount(part_of, heaped * (edges[:-1] != axis.zero)))

        # Heaps and empty values have few counts, and so little noise. What they leave is the best total of the rest.
        rest, noise = people - empty - heaped.sum(), np.sqrt(doubt + 2 * variance)
        is_all_heaps = heaped.sum() > 0 and rest < CLEAR_SIGMAS * noise
        smooth *= 0 if is_all_heaps else max(rest, noise / 2) / max(smooth.sum(), TRACE)
        counts = np.append(smooth + heaped + TRACE * people / len(smooth), empty + denoising.FLOOR * people)
        counts *= people / counts.sum()
        in_part = np.bincount(part_of, counts[:-1])
        variances = (np.minimum(parts.variances, in_part**2 + 1) / in_part)[part_of] * counts[:-1]
        in_run = np.bincount(parts.runs, in_part)
        noise_share = denoising.noise_share(
            in_run, np.sqrt(np.bincount(parts.runs, parts.variances).clip(max=self.first.sigma**2))
        )
        return denoising.Estimate(counts, np.append(variances, variance), noise_share)

    def _heaps_apart(self, parts: Parts, edges: np.ndarray, part_of: np.ndarray) -> tuple[Parts, np.ndarray, float]:
        """The parts without their heaps and spikes; the people of those in each cell; and the variance of their sum."""
        heaped = np.zeros(len(part_of))
        heaped[np.searchsorted(edges, self.heaps)] = np.maximum(self.heap_counts.counts, 0)
        heaps_in = np.bincount(np.searchsorted(parts.edges, self.heaps, "right") - 1, minlength=len(parts.noisy))
        extra = heaps_in * self.heap_counts.sigma**2
        parts = replace(parts, noisy=parts.noisy - np.bincount(part_of, heaped), variances=parts.variances + extra)
        is_spike, typical = parts.spikes(), parts.typical()
        excess = np.where(is_spike, parts.noisy - typical, 0)
        heaped += (excess / np.diff(parts.edges))[part_of] * np.diff(edges)
        return replace(parts, noisy=parts.noisy - excess), heaped, extra.sum() + parts.variances[is_spike].sum()


def skew_of(counts: np.ndarray, edges: np.ndarray) -> float:
    """How many times farther the top decile is from the median than the bottom decile is."""
    below = np.append(0, np.cumsum(counts + TRACE))
    lower, upper = np.diff(np.interp(np.array([0.1, 0.5, 0.9]) * below[-1], below, edges))
    return float(upper / lower)


def _first_runs(axis: Axis) -> np.ndarray:
    """The first cell of each run. Zero, the two ends and the empty value are runs by themselves."""
    size = axis.domain.size
    cuts = [np.arange(EVEN_RUNS) * size // EVEN_RUNS, np.array([1, size - 1, size])]
    if axis.zero is not None:
        octaves = size // EVEN_RUNS >> np.arange(1, (size // EVEN_RUNS).bit_length() + 1)
        cuts += [axis.zero + 1 + octaves, axis.zero - octaves]
    return np.unique(np.searchsorted(axis.edges, np.clip(np.concatenate(cuts), 0, size)))


def _smooth(parts: Parts, edges: np.ndarray, part_of: np.ndarray, heaped: np.ndarray) -> np.ndarray:
    """The people in each cell: the bulk as its neighbours suggest, and each tail by a curve.

    `heaped` has the people of each part who are left out of `parts`. They count only towards the column's skew.
    """
    widths, run_noise = np.diff(parts.edges), np.sqrt(np.bincount(parts.runs, parts.variances))
    in_run = np.bincount(parts.runs, parts.noisy)
    expected = denoising.local_means(parts.noisy, parts.variances, widths) + TRACE
    expected *= (np.maximum(in_run, TRACE) / np.bincount(parts.runs, expected))[parts.runs]
    centres = (parts.edges[:-1] + parts.edges[1:]) / 2
    densities = np.log((expected + np.sqrt(parts.variances) / 4) / widths)
    shape = np.exp(np.interp((edges[:-1] + edges[1:]) / 2, centres, densities)) * np.diff(edges)

    clear = expected * _clear_runs(in_run / run_noise)[parts.runs]
    skew = skew_of(clear + heaped, parts.edges)
    in_tail = np.zeros(len(widths), bool)
    for outwards in (1, -1):
        places, start, tail = _tail(parts, clear, outwards, skew**outwards)
        if tail is not None:
            cells = np.flatnonzero(np.isin(part_of, places))[::outwards]
            curve = tail.counts(np.abs(edges[cells + (outwards < 0)] - start))
            shape[cells] = curve + TRACE * np.diff(edges)[cells] / widths[part_of[cells]]
            expected[places], in_tail[places] = np.bincount(part_of, shape)[places], True

    trust = expected * denoising.spread(parts.noisy, expected, parts.variances)
    trust = np.where(in_tail, np.maximum(trust, (MISFIT * expected) ** 2), trust)
    errors = parts.noisy - expected
    is_off = errors**2 > denoising.OFF_SIGMAS**2 * parts.variances
    counts = np.maximum(expected + errors * np.where(is_off, 1, trust / (trust + parts.variances)), 0)
    return shape * (counts / np.bincount(part_of, shape))[part_of]


def _clear_runs(sigmas: np.ndarray) -> np.ndarray:
    """The runs that surely hold people, and those that likely do and are joined to one of them by others like them."""
    is_likely = sigmas >= min(LIKELY_SIGMAS, sigmas.max())
    stretch = np.cumsum(~is_likely)
    in_stretch = np.bincount(stretch, sigmas * is_likely) / np.sqrt(np.bincount(stretch, is_likely) + TRACE)
    return is_likely & (in_stretch >= min(denoising.OFF_SIGMAS, in_stretch.max()))[stretch]


def _tail(parts: Parts, clear: np.ndarray, outwards: int, skew: float) -> tuple[np.ndarray, int, Tail | None]:
    """The parts of the upper (1) or lower (-1) tail, from the inside out; the code of its threshold; and its curve."""
    places = np.arange(len(clear))[::outwards]
    beyond = np.cumsum(clear[places][::-1])[::-1]
    wanted = min(TAIL_SIGMAS * np.sqrt(parts.variances.min()), beyond[0] / 2)
    first = int(np.argmax(beyond - clear[places] / 2 <= wanted)) if beyond[-1] / 2 <= wanted else len(places)
    places, beyond = places[first:], beyond[first:]
    if len(places) < 2:
        return places, 0, None
    inner = parts.edges[places + (outwards < 0)]
    distances = np.abs(inner - inner[0])
    median = np.interp(-beyond[0] / 2, -beyond, distances) if beyond[0] > 0 else distances[1] / 2
    usual = usual_shape(skew, (beyond[0] + TRACE) / (clear.sum() + TRACE))
    tail = Tail.fitted(distances, parts.noisy[places], parts.variances[places], max(float(median), 0.5), usual)
    return places, int(inner[0]), tail
