"""Majeed and Hwang's two attacks on groups. A useful release should show what they find, so neither is in the verdict.

Both ask how much closer a release's contingency tables are to the original's than those of another sample would be.
That baseline needs no control. If the release were another sample of the same population, the rows in each cell of the
two tables together would be split between the tables at random, as in a permutation test.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import gammaln

from anonlib.attacks.attacker.context import AttackContext
from anonlib.attacks.result import Trial
from anonlib.attacks.utility import metrics
from anonlib.policy import Categories
from anonlib.util.ragged import firsts, spans, tuple_keys
from anonlib.util.threads import in_parallel

MAX_TABLES, MIN_TABLES = 30, 4
MAX_COUNTED_ROWS = 10_000_000  # over all tables of one attack, so a large release gets fewer tables
SUPER_MAJOR, MAJOR = 0.5, 0.05  # the shares of the people from which Majeed and Hwang give a value these names


def distribution(context: AttackContext) -> Iterator[Trial]:
    """Learn how sensitive values are spread within small groups."""
    groups = [group for size in (1, 2) for group in combinations(context.population.quasi, size)]
    tables = [(sensitive, *group) for sensitive in context.sensitive_columns() for group in groups]
    yield _closeness(context, "sensitive values, within groups", tables)


def distribution_details(context: AttackContext) -> dict[str, Any]:
    """Majeed and Hwang's Figure 8: each sensitive column in the original, the release and the synthetic table."""
    population, by_column = context.population, []
    tables = {"original": population.original.rows, "release": context.rebuilt, "synthetic": context.background.table}
    for sensitive in context.sensitive_columns():
        column, real = population.columns[sensitive], tables["original"][:, [sensitive]]
        values = [
            {"value": label, **{name: float(np.mean(table[:, sensitive] == code)) for name, table in tables.items()}}
            for code, label in population.common_values(sensitive).items()
        ]
        apart = {
            name: metrics.distances(real, tables[name][:, [sensitive]], [column]).one_way
            for name in ("release", "synthetic")
        }
        by_column.append({"column": column.name, "distance": apart, "values": values})
    return {"columns": by_column}


def group(context: AttackContext) -> Iterator[Trial]:
    """Learn the sizes of the groups that quasi-identifiers form (V-B)."""
    tables = [group for size in (1, 2) for group in combinations(context.population.quasi, size)]
    yield _closeness(context, "sizes of groups", tables)


def group_details(context: AttackContext) -> dict[str, Any]:
    """Majeed and Hwang's Table 3: each dominant value, and whether the attacker's tables give it the same status."""
    population, dominant = context.population, []
    for i in population.quasi:
        if not isinstance(population.columns[i].domain, Categories):
            continue
        for code, label in population.common_values(i).items():
            people, synthetic, release = (
                float(np.mean(table[:, i] == code))
                for table in (population.original.records, context.background.table, context.rebuilt)
            )
            if people >= MAJOR:
                dominant.append(
                    {
                        "column": population.columns[i].name,
                        "value": label,
                        "status": _status(people),
                        "people": people,
                        "found_in_synthetic": _status(synthetic) == _status(people),
                        "found_in_release": _status(release) == _status(people),
                    }
                )
    return {"dominant": dominant}


def _status(share: float) -> str:
    return "super-major" if share >= SUPER_MAJOR else "major" if share >= MAJOR else "minor"


def _closeness(context: AttackContext, scope: str, tables: Sequence[tuple[int, ...]]) -> Trial:
    """The trial on `tables`, each a tuple of columns to count by. Success = 1 - mean total variation distance."""
    original, rebuilt = context.population.original.rows, context.rebuilt
    max_tables = int(np.clip(MAX_COUNTED_ROWS // (len(original) + len(rebuilt)), MIN_TABLES, MAX_TABLES))
    tables = tables[:: 1 + len(tables) // max_tables]
    both = {i: np.concatenate([original[:, i], rebuilt[:, i]], dtype=np.int32) for i in set().union(*tables)}
    measured = in_parallel(partial(distances, originals=len(original)), ([both[i] for i in one] for one in tables))
    found, expected, spread = np.mean(list(measured), axis=0)
    if not expected:  # everyone has the same values
        return Trial(scope, 1.0, 1.0, 0.0, 0.0, len(original), len(rebuilt))
    # The mean of the standard deviations bounds that of the mean, however the tables depend on each other.
    ratio = found / expected
    error = min(ratio, 1) * spread / expected
    return Trial(
        scope, float(1 - found), float(1 - expected), float(1 - ratio), float(error), len(original), len(rebuilt)
    )


def distances(columns: Sequence[np.ndarray], originals: int) -> tuple[float, float, float]:
    """A permutation test of the total variation distance between the first `originals` rows and the rest.

    Returns the distance, and its mean and standard deviation over random splits of the rows.
    """
    ours, together = _counts(tuple_keys(columns), originals)
    if len(together) == 1:
        return 0.0, 0.0, 0.0
    rows = len(columns[0])

    def gap(ours: np.ndarray, together: np.ndarray) -> np.ndarray:
        return np.abs(ours / originals - (together - ours) / (rows - originals)) / 2

    sizes, cells = np.unique(together, return_counts=True)
    size, outcomes, chances = _splits(sizes, originals, rows)
    gaps = gap(outcomes, sizes[size])
    means = np.bincount(size, chances * gaps)
    variances = np.bincount(size, chances * (gaps - means[size]) ** 2)
    # The correlation of two cells' gaps is at most the square of the correlation of their counts. So the product of two
    # cells' factors bounds their covariance.
    covariance_factors = np.sqrt(variances) * sizes / (rows - sizes)
    variance = cells @ variances + (cells @ covariance_factors) ** 2 - cells @ covariance_factors**2
    return float(gap(ours, together).sum()), float(cells @ means), math.sqrt(max(variance, 0))


def _counts(keys: np.ndarray, originals: int) -> tuple[np.ndarray, np.ndarray]:
    """For each key that occurs, its rows among the first `originals`, and among all."""
    if keys.max() < len(keys):
        together = np.bincount(keys)
        return np.bincount(keys[:originals], minlength=len(together))[together > 0], together[together > 0]
    keys = (2 * keys).astype(np.int32 if keys.max() < 1 << 30 else np.int64)
    keys[:originals] += 1
    keys.sort()
    borders = np.append(np.flatnonzero(firsts(keys >> 1)), len(keys))
    return np.diff(np.cumsum(keys & 1)[borders[1:] - 1], prepend=0), np.diff(borders)


def _splits(sizes: np.ndarray, originals: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hypergeometric distribution of the original's share of a cell, for cells of each of the `sizes`.

    Returns three arrays with an entry for each outcome: its position in `sizes`, its count, and its probability.
    """
    middle, reach = sizes * originals / rows, 4 * np.sqrt(sizes) + 1  # eight deviations, or more
    fewest = np.maximum(middle - reach, np.maximum(0, sizes - (rows - originals))).astype(np.int64)
    most = np.minimum(middle + reach, np.minimum(sizes, originals)).astype(np.int64)
    counts, size = spans(fewest, most - fewest + 1)

    def log_ways(total: int, chosen: np.ndarray) -> np.ndarray:
        return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)

    ways = log_ways(originals, counts) + log_ways(rows - originals, sizes[size] - counts)
    return size, counts, np.exp(ways - log_ways(rows, sizes)[size])
