"""Vulnerability of quasi-identifiers: how much a random forest relies on each to predict the sensitive value.

`FirstPass` draws the sample that the forest learns from. On the way, it collects the totals that cleaning needs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.anonymity.paper.cleaning import Cleaner, added_up, is_number, is_plain, values
from anonlib.anonymity.paper.noising import Noiser
from anonlib.engine import packets as packing
from anonlib.engine.job import Job, Packet
from anonlib.io.readers import Block, block_of
from anonlib.policy import Column, Policy
from anonlib.privacy.keys import Prf
from anonlib.util import arrays
from anonlib.util.ragged import by_count

SAMPLE_ROWS = 10_000
SAMPLE_MARGIN = 8  # the estimate of the table's rows may be this many times too high before the sample shrinks
MIN_ROWS = 20  # to train a forest on
TREES = 40
SHUFFLES = 3  # of each column
MAX_TARGETS = 20  # labels that a forest learns to predict
_HASH = Prf(bytes(32))  # it only tells texts apart, so its key is no secret


class FirstPass(Job):
    """The sample is taken after the noise, so the ranking never sees a true value of a noised column."""

    name = "sampling for cleaning and ranking"
    buckets = 1

    def __init__(self, policy: Policy, cleaner: Cleaner | None, noiser: Noiser, estimated_rows: int) -> None:
        self.columns = cleaner.columns if cleaner else policy.columns
        self._sampled = policy.with_role("quasi", "sensitive")
        self._cleaner, self._noiser = cleaner, noiser
        self._share = SAMPLE_MARGIN * SAMPLE_ROWS / max(estimated_rows, 1)

    def map(self, block: Block) -> Iterator[Packet]:
        kept = np.ones(len(block), bool)
        if self._cleaner:
            kept = self._cleaner.rows_to_keep(block)[0]
            yield from self._cleaner.observe(block, kept)
        draws = self._noiser.digests(block)[:, 0] / 2.0**64
        rows = np.flatnonzero(kept & (draws < self._share))
        noised = self._noiser.noise(block)
        cells = [draws, *(values(noised, column) for column in self._sampled)]
        yield Packet(0, "sample", tuple(packing.take(column, rows) for column in cells))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        samples: list[Packet] = []
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for packet in packets:
            if packet.kind == "sample":
                samples.append(packet)
            elif packet.kind.startswith("rest"):
                totals[packet.kind].update(added_up([packet]))
            else:
                yield packet
        for kind, total in totals.items():
            yield Packet(bucket, kind, (arrays.texts(list(total)), np.array(list(total.values()), np.int64)))
        draws, *cells = packing.join(samples)
        rows = np.argsort(draws)[:SAMPLE_ROWS]
        yield Packet(bucket, "sample", tuple(packing.take(column, rows) for column in cells))

    def sample(self, packets: Iterable[Packet]) -> Block:
        """The sample among the job's results, in random order."""
        cells = next(packet.arrays for packet in packets if packet.kind == "sample")
        return block_of(pa.Table.from_arrays(list(cells), [column.name for column in self._sampled]))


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
            losses += _importance(features, _fewer_labels(target, is_number(column))) / len(sensitive)
    return {quasi[place].name: float(losses[place]) for place in np.argsort(-losses, kind="stable")}


def similarity_weights(ranking: dict[str, float], columns: Sequence[Column]) -> np.ndarray:
    """Each column's weight in the similarity: up to 50% less for a vulnerable one, so that it is generalised sooner."""
    losses = np.maximum([ranking[column.name] for column in columns], 0)
    return np.array([column.weight for column in columns]) * (1 - losses / (2 * losses.max() or 1))


def _importance(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.inspection import permutation_importance

    training_rows = len(target) * 7 // 10
    forest = RandomForestClassifier(TREES, min_samples_leaf=3, random_state=0).fit(
        features[:training_rows], target[:training_rows]
    )
    return permutation_importance(
        forest, features[training_rows:], target[training_rows:], n_repeats=SHUFFLES, random_state=0
    ).importances_mean


def _fewer_labels(target: np.ndarray, ordered: bool) -> np.ndarray:
    """`target` with fewer labels, to bound the forest's memory: numbers become quantiles, and rare categories merge."""
    _, numbers, counts = np.unique(target, return_inverse=True, return_counts=True)
    most = min(MAX_TARGETS, len(target) // 4)
    if len(counts) <= most:
        return numbers
    if ordered:
        return ((np.cumsum(counts) - counts) * most // len(target))[numbers]
    return by_count(counts, most)[numbers]
