"""Which classes could take a unit in cheaply."""

from collections.abc import Iterator

import numpy as np

from anonlib.anonymity.search.problem import Classes
from anonlib.anonymity.search.splitting import neighbourhoods
from anonlib.util.ragged import order_of
from anonlib.util.threads import checkpoint

_CLASSES = 256  # in a neighbourhood
_PAIRS = 1 << 16  # compared at once, so that they stay in the processor's cache


def batches(asking: np.ndarray, offered: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of positions in `asking` and in `offered` that share a neighbourhood. Both hold neighbourhood numbers."""
    count = int(offered.max()) + 1
    groups = (
        np.split(order_of(side), np.cumsum(np.bincount(side, minlength=count))[:-1]) for side in (asking, offered)
    )
    for askers, offers in zip(*groups, strict=True):
        step = max(64, _PAIRS // max(len(offers), 1))
        for start in range(0, len(askers), step):
            checkpoint()
            yield askers[start : start + step], offers


def cheapest_hosts(
    classes: Classes, units: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a position in `units` and one of the `count` other classes nearby whose loss it would raise least."""
    problem = classes.problem
    someone = classes.units[classes.starts + rng.integers(classes.sizes)]
    size = max(_CLASSES, 8 * _PAIRS // len(units))
    area = neighbourhoods(problem.axes, problem.codes.take(someone, axis=1), size, rng)
    rows, loss = classes.rows.astype(np.float32), (classes.rows * classes.costs).astype(np.float32)
    guests, hosts = [], []
    for asking, offered in batches(area[classes.labels[units]], area):
        added = classes.boxes.take(offered).cost_with(problem.codes.take(units[asking], axis=1))
        added *= rows[offered] + 1
        added -= loss[offered]
        each, best = np.arange(len(asking)), np.searchsorted(offered, classes.labels[units[asking]])
        for _ in range(min(count, len(offered) - 1)):
            added[each, best] = np.inf
            best = added.argmin(axis=1)
            guests.append(asking)
            hosts.append(offered[best])
    return np.concatenate(guests), np.concatenate(hosts)
