"""What a release is still good for: how far its distributions moved, and how well a model trained on it predicts.

Tables are matrices of codes, rows by columns, with `domain.size` for missing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from anonlib.errors import InputError
from anonlib.policy import Column, Grid
from anonlib.reports.audit import ModelScores
from anonlib.util.ragged import by_count

DISTANCE_BINS = 10
DEPENDENCE_BINS = 16
TARGET_BINS = 4
MAX_FEATURES = 16
MAX_TARGET_CLASSES = 10  # a boosted model grows one tree per class and round
MAX_FEATURE_CLASSES = 250  # scikit-learn's limit on a categorical feature is 255
MAX_TRAINING_ROWS = 30_000
DENSE_CELLS = 1 << 20  # up to this many codes or pairs of them, an array has an entry for each


@dataclass(frozen=True)
class Distances:
    """Total variation distances, from 0 (the same distribution) to 1 (nothing in common)."""

    one_way: float  # mean over columns
    two_way: float  # mean over pairs of columns; with a single column, its own distance
    by_column: dict[str, float]


@dataclass(frozen=True)
class Scores:
    """Precision, recall, F1 and AUC are means over the classes that the test rows hold."""

    accuracy: float
    precision: float
    recall: float
    f1: float
    auc: float | None  # None when the test rows are all of one class


def binning(real: np.ndarray, column: Column, bins: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from codes to classes: a category is its own class, and numbers are cut at quantiles of `real`.

    A number that spans several quantiles, such as the 0 of an amount that few people have, gets a class to itself,
    and the other numbers are cut at their own quantiles. Missing is a class too.
    """
    if not isinstance(column.domain, Grid):
        return lambda codes: codes.astype(np.int64)
    missing = column.domain.size
    present = real[real < missing].astype(np.int64)
    values, counts = np.unique(present, return_counts=True)
    alone = values if len(values) <= bins else values[counts * bins >= len(present)]
    rest = present[~np.isin(present, alone)]
    shares = np.linspace(0, 1, max(2, round(bins * len(rest) / max(1, len(present)))) + 1)[1:-1]
    cuts = np.quantile(rest, shares, method="higher") if len(rest) else rest
    edges = np.unique(np.concatenate([alone, alone + 1, cuts, [missing]]))
    if missing >= DENSE_CELLS:
        return lambda codes: np.searchsorted(edges, codes, side="right")
    return np.repeat(np.arange(len(edges) + 1), np.diff([0, *edges, missing + 1])).take


def by_frequency(reference: np.ndarray, cells: np.ndarray, most: int) -> np.ndarray:
    """Each cell's rank by frequency in `reference`, from 0 for the commonest. Rarer ones share the rank `most` - 1."""
    counts = np.bincount(reference, minlength=int(cells.max()) + 1)
    return by_count(counts, most)[cells]


def joint_counts(first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The rows, or their total weight, in each pair of classes; in no set order, and in memory linear in the rows."""
    cells = first * (second.max() + 1) + second
    return np.bincount(cells if cells.max() < DENSE_CELLS else np.unique(cells, return_inverse=True)[1], weights)


def in_classes(codes: np.ndarray, columns: Sequence[Column]) -> list[np.ndarray]:
    """Each column as classes, fine enough to show how it depends on the others."""
    return [binning(cells, column, DEPENDENCE_BINS)(cells) for cells, column in zip(codes.T, columns, strict=True)]


def best_predictors(classes: list[np.ndarray], candidates: np.ndarray, target: np.ndarray, most: int) -> np.ndarray:
    """The `most` candidates, as places in `classes`, that tell most about `target`."""
    if len(candidates) <= most:
        return candidates
    scores = np.array([_dependence(classes[candidate], target) for candidate in candidates])
    return candidates[np.argsort(-scores, kind="stable")[:most]]


def distances(real: np.ndarray, other: np.ndarray, columns: Sequence[Column]) -> Distances:
    """How far the one- and two-column distributions of `other` lie from those of `real`."""
    _require_rows(real, other)
    weights = np.repeat([1 / len(real), -1 / len(other)], [len(real), len(other)])
    classes = [
        binning(real[:, i], column, DISTANCE_BINS)(np.concatenate([real[:, i], other[:, i]]))
        for i, column in enumerate(columns)
    ]

    def distance(first: np.ndarray, second: np.ndarray) -> float:
        return round(float(np.abs(joint_counts(first, second, weights)).sum() / 2), 9)

    singles = [distance(cells, np.zeros_like(cells)) for cells in classes]
    pairs = [distance(*pair) for pair in combinations(classes, 2)] or singles
    by_column = {column.name: single for column, single in zip(columns, singles, strict=True)}
    return Distances(float(np.mean(singles)), float(np.mean(pairs)), by_column)


def model_scores(
    train: np.ndarray, test: np.ndarray, columns: Sequence[Column], target: int, rng: np.random.Generator
) -> Scores:
    """Train boosted trees on `train` to predict column `target` from the others, and score them on `test`.

    The classes depend on `test` alone, so models trained on different tables are set the same task.
    """
    _require_rows(train, test)
    if len(train) > MAX_TRAINING_ROWS:
        train = train[rng.choice(len(train), MAX_TRAINING_ROWS, replace=False)]
    classify = binning(test[:, target], columns[target], TARGET_BINS)
    truth, labels = classify(test[:, target]), classify(train[:, target])
    truth, labels = (by_frequency(truth, cells, MAX_TARGET_CLASSES) for cells in (truth, labels))
    varying = np.setdiff1d(np.flatnonzero(np.ptp(train, axis=0)), [target])
    features = best_predictors(in_classes(train, columns), varying, labels, MAX_FEATURES)
    chances = np.zeros((len(test), MAX_TARGET_CLASSES))
    if len(features) and np.ptp(labels):
        kept = [columns[i] for i in features]
        chances[:, np.unique(labels)] = _predict(train[:, features], labels, test[:, features], kept, rng)
    else:
        chances[:] = np.bincount(labels, minlength=MAX_TARGET_CLASSES) / len(labels)
    return _score(truth, chances)


def scores_entry(scores: Scores) -> ModelScores:
    return {
        "accuracy": scores.accuracy,
        "precision": scores.precision,
        "recall": scores.recall,
        "f1": scores.f1,
        "auc": scores.auc,
    }


def auc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """The chance that a true case scores above a false one, ties counting half; None without both kinds of case."""
    truth = truth.astype(bool)
    hits, misses = scores[truth], np.sort(scores[~truth])
    if not len(hits) or not len(misses):
        return None
    beaten = np.searchsorted(misses, hits, "left") + np.searchsorted(misses, hits, "right")
    return float(beaten.mean() / (2 * len(misses)))


def _require_rows(*tables: np.ndarray) -> None:
    if not all(table.size for table in tables):
        raise InputError("Utility cannot be measured on a table with no rows or no columns.")


def _dependence(first: np.ndarray, second: np.ndarray) -> float:
    """Mutual information, less what chance gives to columns with many values (the Miller-Madow correction)."""

    def entropy(counts: np.ndarray) -> float:
        shares = counts[counts > 0] / len(first)
        return -shares @ np.log(shares) + (len(shares) - 1) / (2 * len(first))

    return entropy(np.bincount(first)) + entropy(np.bincount(second)) - entropy(joint_counts(first, second))


def _predict(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, columns: Sequence[Column], rng: np.random.Generator
) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier

    def features(table: np.ndarray) -> np.ndarray:
        """Numbers stay codes, with missing above them all."""
        return np.column_stack(
            [
                by_frequency(train[:, i], table[:, i], MAX_FEATURE_CLASSES) if is_category else table[:, i]
                for i, is_category in enumerate(categorical)
            ]
        )

    categorical = [not isinstance(column.domain, Grid) for column in columns]
    model = HistGradientBoostingClassifier(
        max_iter=30 if labels.max() < 2 else 15,  # with more classes, a round grows a tree for each
        learning_rate=0.25,
        max_leaf_nodes=16,
        min_samples_leaf=int(np.clip(len(train) // 20, 1, 20)),
        l2_regularization=1.0,
        early_stopping=False,
        categorical_features=categorical,
        random_state=int(rng.integers(2**31)),
    )
    with threadpool_limits(1, "openmp"):  # its threads spin at every split, which is very slow on a busy machine
        return model.fit(features(train), labels).predict_proba(features(test))


def _score(truth: np.ndarray, chances: np.ndarray) -> Scores:
    guesses, present = chances.argmax(axis=1), np.unique(truth)
    right, guessed, actual = (
        np.bincount(cells, minlength=chances.shape[1])[present] for cells in (truth[guesses == truth], guesses, truth)
    )
    areas = [area for label in present if (area := auc(chances[:, label], truth == label)) is not None]
    return Scores(
        accuracy=float(right.sum() / len(truth)),
        precision=float(np.mean(right / np.maximum(guessed, 1))),
        recall=float(np.mean(right / actual)),
        f1=float(np.mean(2 * right / (guessed + actual))),
        auc=float(np.mean(areas)) if areas else None,
    )
