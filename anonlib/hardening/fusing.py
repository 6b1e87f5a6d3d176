"""Adding synthetic rows to a k-anonymous release. They join classes that already hold k real people."""

import numpy as np
import pyarrow as pa

from anonlib.attacks import generators
from anonlib.attacks.attacker.linking import link
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.published import read_published
from anonlib.attacks.tables.release import read_release
from anonlib.errors import PolicyError
from anonlib.policy.section import is_number
from anonlib.records import weights
from anonlib.util.arguments import Argument


def check(share: float, kind: str, population: Population) -> None:
    if not (is_number(share) and 0 <= share <= 1):
        raise PolicyError("fuse is a share of the real rows, from 0 to 1.")
    if share and kind != "kanon":
        raise PolicyError(
            f"Synthetic rows come from the true values, and would void ε. Leave out {Argument('fuse')}, "
            f"or give {Argument('only', 'kanon')}."
        )
    listed = {column.name for column in population.pick(population.listed)}
    for column in population.policy.without_survey_weight().columns if share else ():
        is_plain = column.name in listed and (column.role == "quasi" or column.treat in (None, "keep"))
        if not is_plain and (column.role != "id" or column.treat):
            raise PolicyError(
                f'Synthetic rows cannot fill "{column.name}", which is treated or names people. '
                "Leave that column out of the policy, or add no synthetic rows."
            )


def fuse(table: pa.Table, population: Population, share: float) -> pa.Table:
    """`table` plus `share` times as many synthetic rows, shuffled with an unseeded generator.

    Every cell of a synthetic row is a copy of some released cell, so its spelling does not give it away.
    """
    rng = np.random.default_rng()
    model = generators.train("cart", population.original.rows, population.columns, rng)
    invented = model.sample(max(1, round(share * table.num_rows)), rng)
    release = read_release(read_published(table, population.policy), population)
    columns, classes = release.readings[""]
    priors = [np.sort(population.original.rows[:, i]) for i in release.known]
    hosts = classes.example[link(invented[:, release.known], columns, priors, classes).best]
    order = rng.permutation(table.num_rows + len(invented))
    fused = {}
    for i, cells in enumerate(release.literal):
        donors = hosts
        if i not in release.known:
            codes, rows = np.unique(cells.first[cells.of_rows], return_index=True)
            donors = rows[np.minimum(np.searchsorted(codes, invented[:, i]), len(rows) - 1)]
        fused[cells.column.name] = table[cells.column.name].take(np.append(np.arange(table.num_rows), donors)[order])
    if weight := population.policy.survey_weight:  # scaled down, or the added rows would inflate the population
        released = table[weight.name].cast(pa.float64()).to_numpy()[np.append(np.arange(table.num_rows), hosts)[order]]
        fused[weight.name] = weights.rounded(released * table.num_rows / len(order))
    return pa.table(fused).select(table.column_names)
