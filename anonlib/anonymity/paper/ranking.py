"""Vulnerability of quasi-identifiers: how much a random forest leans on each to predict the sensitive value."""

from collections.abc import Sequence

import numpy as np

from anonlib import encoding
from anonlib.anonymity.paper.cleaning import is_number, is_plain
from anonlib.io.readers import Block
from anonlib.policy import Column, Policy
from anonlib.privacy.keys import Prf
from anonlib.util.ragged import by_count

SAMPLE_ROWS = 10_000
MIN_ROWS = 20
TREES = 40
SHUFFLES = 3
MAX_TARGETS = 20
_HASH = Prf(bytes(32))  # it only tells texts apart, so its key is no secret


def codes_of(block: Block, columns: Sequence[Column]) -> np.ndarray:
    """int[row, column]: a domain's codes, or else a hash of the text, which is the same in every block."""
    codes = [
        encoding.encode(block, column)
        if column.domain and is_plain(column)
        else _HASH.texts(encoding.text(block, column))[:, 0].view(np.int64)
        for column in columns
    ]
    return np.column_stack(codes) if codes else np.empty((len(block), 0), np.int64)


def rank(sample: Block, policy: Policy) -> dict[str, float]:
    """The accuracy that the forest loses on held-out rows when a column is shuffled, most vulnerable first.

    It is the mean over the sensitive columns, and 0 without one or with too few rows to learn from. `sample` must be
    in random order.
    """
    quasi, sensitive = policy.with_role("quasi"), policy.with_role("sensitive")
    losses = np.zeros(len(quasi))
    if len(sample) >= MIN_ROWS:
        features = codes_of(sample, quasi)
        for column, target in zip(sensitive, codes_of(sample, sensitive).T, strict=True):
            losses += _importance(features, _coarse(target, is_number(column))) / len(sensitive)
    return {quasi[place].name: float(losses[place]) for place in np.argsort(-losses, kind="stable")}


def attention(ranking: dict[str, float], columns: Sequence[Column]) -> np.ndarray:
    """Each column's weight in the similarity: up to 50% less for a vulnerable one, so that it is generalised sooner."""
    losses = np.maximum([ranking[column.name] for column in columns], 0)
    return np.array([column.weight for column in columns]) * (1 - losses / (2 * losses.max() or 1))


def _importance(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.inspection import permutation_importance

    cut = len(target) * 7 // 10
    forest = RandomForestClassifier(TREES, min_samples_leaf=3, random_state=0).fit(features[:cut], target[:cut])
    return permutation_importance(
        forest, features[cut:], target[cut:], n_repeats=SHUFFLES, random_state=0
    ).importances_mean


def _coarse(target: np.ndarray, ordered: bool) -> np.ndarray:
    """`target` with fewer labels, to bound the forest's memory: numbers become quantiles, and rare categories merge."""
    _, numbers, counts = np.unique(target, return_inverse=True, return_counts=True)
    most = min(MAX_TARGETS, len(target) // 4)
    if len(counts) <= most:
        return numbers
    if ordered:
        return ((np.cumsum(counts) - counts) * most // len(target))[numbers]
    return by_count(counts, most)[numbers]
