"""Classes of at least k similar people, in time near linear in the rows.

Equal rows that are enough by themselves form a class. The rest are sorted so that similar rows lie close, and cut into
windows. In every window at once, the most remote row takes the k - 1 most similar to it, until none are left. Last,
classes that are short of people or fail a criterion join a similar class.
"""

from collections.abc import Callable, Sequence

import numpy as np

from anonlib import entropy
from anonlib.anonymity.paper.cleaning import is_number, is_plain
from anonlib.policy import Column, Grid
from anonlib.util import ragged
from anonlib.util.ragged import distinct, tuple_numbers

ORDER_BITS = 10  # the leading bits of each number, by which similar rows are sorted close together
WINDOW_CLASSES = 64
BATCH_ROWS = 1 << 16  # windows are worked on together, up to about this many rows
NEIGHBOURS = np.array(sorted(range(-16, 16), key=abs))  # offsets of the classes tried as hosts; the nearer wins a tie
ENTROPY_BONUS = 0.1  # in units of cosine, for joining a class whose sensitive values are mixed

Acceptable = Callable[[np.ndarray], np.ndarray]


class Similarity:
    """Cosine similarity between rows, without building their vectors.

    A category is one-hot at each level of its hierarchy, so two that share a parent are closer than others. A number
    is scaled to an angle of 0 to 90 degrees and becomes its cosine and sine, since the cosine similarity ignores
    length. Each column is thus a unit vector, scaled by the root of its weight. The cosine of two rows is the
    weighted mean of their columns' cosines.
    """

    def __init__(self, codes: np.ndarray, columns: Sequence[Column], weights: np.ndarray) -> None:
        self._labels: list[tuple[np.float32, np.ndarray]] = []
        self._angles: list[tuple[np.float32, np.ndarray]] = []
        keys: list[tuple[float, np.ndarray]] = []  # sort keys, each with how fine a distinction it makes
        for column, cells, weight in zip(columns, codes.T, weights / weights.sum(), strict=True):
            if is_number(column):
                assert isinstance(column.domain, Grid)
                scaled = cells / max(column.domain.size - 1, cells.max(initial=0))
                self._angles.append((np.float32(weight), (scaled * np.pi / 2).astype(np.float32)))
                bits = (scaled * (2**ORDER_BITS - 1)).astype(np.uint16)
                keys += [(bit / 2, (bits >> (ORDER_BITS - 1 - bit)) & 1) for bit in range(ORDER_BITS)]
                keys.append((np.inf, cells))
            else:
                levels = _levels(cells, column)
                self._labels += [(np.float32(weight / len(levels)), labels) for labels in levels]
                keys += list(enumerate(levels))
        keys.sort(key=lambda key: (key[0], int(key[1].max(initial=0))))
        self.ranks = tuple_numbers([key for _, key in keys])  # equal for equal rows, and mostly close for similar ones

    def between(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The cosine of each of `rows` with each of `others`; the two are broadcast."""
        total = np.zeros(np.broadcast_shapes(rows.shape, others.shape), np.float32)
        for weight, labels in self._labels:
            total += weight * (labels.take(rows) == labels.take(others))
        for weight, angles in self._angles:
            total += weight * np.cos(angles.take(rows) - angles.take(others))
        return total


def _levels(codes: np.ndarray, column: Column) -> list[np.ndarray]:
    """Each row's label at each level below the root, coarsest first. Missing has a label of its own throughout."""
    levels = []
    if not (column.domain and is_plain(column)):
        codes = np.unique(codes, return_inverse=True)[1]
    elif column.hierarchy:
        for level in range(column.hierarchy.height - 1, 0, -1):
            labels = np.unique([*column.hierarchy.labels(level), ""], return_inverse=True)[1]
            levels.append(labels.take(codes, mode="clip"))
    return [labels.astype(np.min_scalar_type(labels.max(initial=0))) for labels in (*levels, codes)]


def group(
    similarity: Similarity,
    k: int,
    people: np.ndarray | None = None,
    sensitive: np.ndarray | None = None,
    acceptable: Acceptable | None = None,
) -> np.ndarray:
    """Each row's class, numbered from 0. All rows together must hold k people and be acceptable.

    `people` numbers each row's person. `acceptable` takes such classes and says which meet the further criteria on
    `sensitive`, int[row, column].
    """
    ranks = similarity.ranks
    classes = ranks.copy()
    rare = np.flatnonzero(_people_in(ranks, people)[ranks] < k)
    rare = rare[np.argsort(ranks[rare], kind="stable")]
    for rows in _windows(rare[: len(rare) // k * k], k):
        members = _group_windows(similarity, rows, k)
        classes[members] = len(ranks) + members[:, :1]
    return _merge_failing(similarity, classes, k, people, sensitive, acceptable)


def _people_in(classes: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """How many people each class holds."""
    if people is None:
        return np.bincount(classes)
    span = int(people.max()) + 1
    return np.bincount(distinct(classes * span + people.astype(np.int64)) // span)


def _windows(rows: np.ndarray, k: int) -> list[np.ndarray]:
    """`rows` as batches of [window, place], each window holding a multiple of k."""
    width = k * WINDOW_CLASSES
    whole = len(rows) // width * width
    windows, per_batch = rows[:whole].reshape(-1, width), BATCH_ROWS // width + 1
    batches = [windows[start : start + per_batch] for start in range(0, len(windows), per_batch)]
    return [*batches, rows[None, whole:]] if whole < len(rows) else batches


def _group_windows(similarity: Similarity, rows: np.ndarray, k: int) -> np.ndarray:
    """The classes of some windows, as rows [class, member]. In turn, the most remote row takes its k - 1 nearest."""
    classes = []
    closeness = similarity.between(rows, rows[:, :1])
    while rows.shape[1]:
        remote = np.take_along_axis(rows, closeness.argmin(axis=1)[:, None], axis=1)
        closeness = similarity.between(rows, remote)
        order = np.argsort(-closeness, axis=1, kind="stable")  # stable, so that equal rows stay together
        classes.append(np.take_along_axis(rows, order[:, :k], axis=1))
        rows, closeness = (np.take_along_axis(each, order[:, k:], axis=1) for each in (rows, closeness))
    return np.concatenate(classes)


def _merge_failing(
    similarity: Similarity,
    classes: np.ndarray,
    k: int,
    people: np.ndarray | None,
    sensitive: np.ndarray | None,
    acceptable: Acceptable | None,
) -> np.ndarray:
    """Merge failing classes into others until none fails. While many fail, half stay put as hosts for the rest."""
    rng = np.random.default_rng(0)
    while True:
        classes = ragged.renumber(classes)
        examples = ragged.examples(classes)
        failing = _people_in(classes, people) < k
        bonus = np.zeros(len(examples))
        if acceptable is not None:
            failing |= ~acceptable(classes)
            for values in () if sensitive is None else sensitive.T:
                bonus += ENTROPY_BONUS * entropy.by_class(classes, values)
        if not failing.any() or len(examples) == 1:
            return classes
        # Failing classes can be each other's hosts only if some of them stay where they are.
        moves = failing & (rng.random(len(failing)) >= min(0.5, 4 * failing.mean()))
        if moves.any() and not moves.all():
            classes = _hosts(similarity, examples, moves, bonus)[classes]


def _hosts(similarity: Similarity, examples: np.ndarray, moves: np.ndarray, bonus: np.ndarray) -> np.ndarray:
    """For each class, itself, or if it moves the most similar of the nearby classes that stay."""
    ranks = similarity.ranks[examples]
    movers, stayers = np.flatnonzero(moves), np.flatnonzero(~moves)
    stayers = stayers[np.argsort(ranks[stayers], kind="stable")]
    nearby = stayers.take(np.searchsorted(ranks[stayers], ranks[movers])[:, None] + NEIGHBOURS, mode="clip")
    scores = similarity.between(examples[movers, None], examples[nearby]) + bonus[nearby]
    hosts = np.arange(len(examples))
    hosts[movers] = nearby[np.arange(len(movers)), scores.argmax(axis=1)]
    return hosts
