"""Finding what lies near a unit. Only points in one neighbourhood are compared, which keeps the search near linear."""

from collections.abc import Iterator, Sequence

import numpy as np

from anonlib.anonymity.search.axes import Axis
from anonlib.anonymity.search.problem import Classes
from anonlib.anonymity.search.splitting import split, with_tie_break
from anonlib.util.ragged import order_of
from anonlib.util.threads import checkpoint

_SAMPLE_PER_NEIGHBOURHOOD = 64  # points from which its borders are drawn
_NEIGHBOURHOOD_CLASSES = 256
_BATCH_PAIRS = 1 << 16  # compared at once, so that they stay in the processor's cache


def neighbourhoods(axes: Sequence[Axis], codes: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """A number for each point, shared by roughly `size` that lie near each other. Borders differ between calls."""
    count = codes.shape[1]
    if count <= 1.5 * size:
        return np.zeros(count, np.int64)
    axes, codes = with_tie_break(axes, codes, rng.integers(0, 1 << 16, (count,)))
    sample = rng.choice(count, min(count, count * _SAMPLE_PER_NEIGHBOURHOOD // size), replace=False)
    sampled_size = size * len(sample) / count
    _, cuts = split(
        axes, codes.take(sample, axis=1), np.ones(len(sample)), 1.5 * sampled_size, max(1, int(sampled_size / 2))
    )
    return cuts.route(codes)


def batches(asking: np.ndarray, offered: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of positions in `asking` and in `offered` that share a neighbourhood. Both hold neighbourhood numbers."""
    count = int(offered.max()) + 1
    groups = (
        np.split(order_of(side), np.cumsum(np.bincount(side, minlength=count))[:-1]) for side in (asking, offered)
    )
    for askers, offers in zip(*groups, strict=True):
        step = max(64, _BATCH_PAIRS // max(len(offers), 1))
        for start in range(0, len(askers), step):
            checkpoint()
            yield askers[start : start + step], offers


def cheapest_hosts(
    classes: Classes, units: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `units`, the `count` other classes nearby whose loss it would raise least.

    The result is a list of pairs: the guest, as a position in `units`, and the class that could be its host.
    """
    problem = classes.problem
    one_unit_each = classes.units[classes.starts + rng.integers(classes.sizes)]
    size = max(_NEIGHBOURHOOD_CLASSES, 8 * _BATCH_PAIRS // len(units))
    area = neighbourhoods(problem.axes, problem.codes.take(one_unit_each, axis=1), size, rng)
    rows, loss = classes.rows.astype(np.float32), (classes.rows * classes.costs).astype(np.float32)
    guests, hosts = [], []
    for asking, offered in batches(area[classes.labels[units]], area):
        added = classes.boxes.take(offered).cost_with(problem.codes.take(units[asking], axis=1))
        added *= rows[offered] + 1
        added -= loss[offered]
        guest, best = np.arange(len(asking)), np.searchsorted(offered, classes.labels[units[asking]])
        # `best` begins as each unit's own class, so that this is the first to be ruled out.
        for _ in range(min(count, len(offered) - 1)):
            added[guest, best] = np.inf
            best = added.argmin(axis=1)
            guests.append(asking)
            hosts.append(offered[best])
    return np.concatenate(guests), np.concatenate(hosts)
