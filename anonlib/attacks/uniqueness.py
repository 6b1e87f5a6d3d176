"""Who is unique in a population, judged from a sample of it (after Rocher, Hendrickx and de Montjoye 2019).

A model fitted to the sample gives each row a probability p. Among N people, nobody else then has that row with
probability (1 - p) ** (N - 1). The model is an average of latent-class mixtures: within a class, columns are
independent. Averaging mixtures of several sizes, each cutting the numbers differently, needs no tuning to the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from anonlib.attacks.utility.metrics import auc, by_frequency
from anonlib.errors import InputError
from anonlib.policy import Column, Grid

__all__ = ["Mixture", "auc", "fit", "is_unique"]

ENSEMBLE_SIZE = 6  # mixtures that are averaged
EM_ROUNDS = 40
PRIOR_ROWS = 2.0  # each latent class also holds this many rows of the overall distribution
MAX_CATEGORIES = 200
MAX_ROWS = 10_000  # of a larger sample, only so many are used
BATCH_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class _Bins:
    """A column's codes in few bins, and how the sample is spread within each."""

    seen: np.ndarray  # the sample's codes, ascending
    counts: np.ndarray  # of each
    edges: np.ndarray | None  # for numbers, the first code of each bin after the first
    bin_of_seen: np.ndarray
    widths: np.ndarray  # codes of the domain in each bin

    @classmethod
    def fit(cls, cells: np.ndarray, column: Column, number_bins: int) -> "_Bins":
        assert column.domain is not None
        missing = column.domain.size
        seen, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
        if isinstance(column.domain, Grid):
            cuts = np.quantile(cells, np.linspace(0, 1, number_bins + 1)[1:-1], method="higher")
            edges = np.union1d(cuts[cuts > 0], [missing])
            return cls(seen, counts, edges, np.searchsorted(edges, seen, "right"), np.diff([0, *edges, missing + 1]))
        bins = by_frequency(inverse, np.arange(len(seen)), MAX_CATEGORIES)
        return cls(seen, counts, None, bins, np.append(np.bincount(bins), max(1, missing + 1 - len(seen))))

    def locate(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's bin, and its probability within the bin. Categories that the sample lacks share the last bin.

        Codes that were not seen get a share that grows with the number that were (Witten-Bell smoothing).
        """
        at = np.minimum(np.searchsorted(self.seen, cells), len(self.seen) - 1)
        found = self.seen[at] == cells
        if self.edges is None:
            bins = np.where(found, self.bin_of_seen[at], len(self.widths) - 1)
        else:
            bins = np.searchsorted(self.edges, cells, "right")
        rows = np.bincount(self.bin_of_seen, self.counts, len(self.widths))
        distinct_codes = np.maximum(np.bincount(self.bin_of_seen, minlength=len(self.widths)), 1)
        return bins, (found * self.counts[at] + (distinct_codes / self.widths)[bins]) / (rows + distinct_codes)[bins]


@dataclass(frozen=True, eq=False)
class _LatentClassModel:
    columns: list[_Bins]
    log_shares: np.ndarray  # of each latent class
    log_chances: np.ndarray  # [bin of any column, latent class]

    def probability(self, codes: np.ndarray) -> np.ndarray:
        one_hot, within = _one_hot(self.columns, codes)
        return np.exp(one_hot @ self.log_chances + self.log_shares).sum(axis=1) * within


@dataclass(frozen=True, eq=False)
class Mixture:
    """The average of several latent-class models."""

    models: list[_LatentClassModel]

    def probability(self, codes: np.ndarray) -> np.ndarray:
        """For each row, the chance that a person picked at random has exactly those codes."""
        total = np.zeros(len(codes))
        for start in range(0, len(codes), BATCH_ROWS):
            batch = codes[start : start + BATCH_ROWS].astype(np.int64)
            total[start : start + BATCH_ROWS] = np.mean([model.probability(batch) for model in self.models], axis=0)
        return total

    def uniqueness(self, codes: np.ndarray, population: int) -> np.ndarray:
        """The chance that nobody else in the population has the row."""
        return np.exp((population - 1) * np.log1p(-self._bounded(codes)))

    def _bounded(self, codes: np.ndarray) -> np.ndarray:
        return np.clip(self.probability(codes), 1e-300, 1 - 1e-15)


def fit(sample: np.ndarray, columns: Sequence[Column], rng: np.random.Generator) -> Mixture:
    """Model the population from which the rows of `sample` were drawn at random."""
    if not sample.size:
        raise InputError("Uniqueness cannot be estimated without a row and a quasi-identifier.")
    if len(sample) > MAX_ROWS:
        sample = sample[rng.choice(len(sample), MAX_ROWS, replace=False)]
    sample = sample.astype(np.int64)
    root = len(sample) ** (1 / 3)
    models = []
    for size in np.linspace(0.7, 1.6, ENSEMBLE_SIZE):
        columns_in_bins = [_Bins.fit(sample[:, i], c, max(2, round(size * root))) for i, c in enumerate(columns)]
        models.append(_expectation_maximisation(columns_in_bins, sample, max(1, round(size * root)), rng))
    return Mixture(models)


def is_unique(codes: np.ndarray) -> np.ndarray:
    """Whether each row occurs once."""
    _, inverse, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
    return counts[inverse.ravel()] == 1


def _one_hot(columns: list[_Bins], codes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """A row's bins as ones in a sparse matrix, and the probability of its codes given those bins."""
    bins, within = zip(*(column.locate(codes[:, i]) for i, column in enumerate(columns)), strict=True)
    starts = np.cumsum([0, *(len(column.widths) for column in columns)])
    places = (np.column_stack(bins) + starts[:-1]).ravel()
    rows = np.arange(0, len(places) + 1, len(columns))
    return sparse.csr_array((np.ones(len(places)), places, rows), (len(codes), starts[-1])), np.prod(within, axis=0)


def _expectation_maximisation(
    columns: list[_Bins], sample: np.ndarray, classes: int, rng: np.random.Generator
) -> _LatentClassModel:
    one_hot, _ = _one_hot(columns, sample)
    sizes = [len(column.widths) for column in columns]
    overall = (one_hot.sum(axis=0) + 1 / np.repeat(sizes, sizes)) / (len(sample) + 1)
    responsibilities = rng.dirichlet(np.full(classes, 0.1), len(sample))
    for _ in range(EM_ROUNDS):
        rows = responsibilities.sum(axis=0) + PRIOR_ROWS
        log_shares = np.log(rows / rows.sum())
        log_chances = np.log((one_hot.T @ responsibilities + PRIOR_ROWS * overall[:, None]) / rows)
        fits = one_hot @ log_chances + log_shares
        responsibilities = np.exp(fits - fits.max(axis=1, keepdims=True))
        responsibilities /= responsibilities.sum(axis=1, keepdims=True)
    return _LatentClassModel(columns, log_shares, log_chances)
