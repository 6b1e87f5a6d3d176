"""The releases that `harden` may try, and how each is made.

A recipe holds the settings of one release. A ladder is a list of recipes, from the weakest protection to the strongest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from anonlib.anonymity import KanonOptions, Unattainable, run_kanon
from anonlib.attacks import Population, generators, link, read_published, read_release
from anonlib.engine.local import LocalExecutor
from anonlib.errors import PolicyError
from anonlib.hardening.options import Kind
from anonlib.io.writers import Memory
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records import weights
from anonlib.records.fields import released_columns
from anonlib.releasing import coarsened, description, run_release
from anonlib.synthesis import DELTA, MAX_COLUMNS, MAX_EPSILON, MIN_EPSILON, SynthOptions, run_synth
from anonlib.util.arguments import Argument

K_VALUES = (2, 3, 4, 5, 7, 11, 14, 20, 28, 40, 55, 75, 100, 140, 200, 280, 400, 600, 1000, 2000, 5000)
EPSILON_SCALES = (1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.32, 0.25, 0.18, 0.12, 0.08, 0.04, 0.01)
MIN_L = 2  # a class with one sensitive value gives it away, however large the class is
MIN_ENTROPIES = (None, 0.5)


@dataclass(frozen=True)
class Recipe:
    scale: float = 1  # multiplies each column's ε
    k: int | None = None  # set for a k-anonymous release
    l: int | None = None  # noqa: E741
    entropy: float | None = None
    synth: SynthOptions | None = None  # set for a synthetic table. With neither this nor k, the release has noise

    def policy(self, policy: Policy) -> Policy:
        """`policy` with its ε scaled, and with no budget: a candidate is not published, so it costs nothing."""
        columns = {name: _scaled(entry, self.scale) for name, entry in policy.document["columns"].items()}
        return replace(Policy.load({**policy.document, "columns": columns}), input=policy.input)

    def is_met_by(self, other: "Recipe", manifest: dict[str, Any]) -> bool:
        """Whether `other` is this recipe without its entropy, and gave a release (`manifest`) that meets it anyway."""
        adds_only_entropy = self.entropy is not None and other == replace(self, entropy=None)
        return adds_only_entropy and not PrivacyCriteria(entropy=self.entropy).failures(manifest["check"])

    def cost(self, policy: Policy) -> tuple[Decimal, float]:
        """The ε and δ of a noised release, with its choice of domains."""
        scaled = coarsened(self.policy(policy))
        return description.cost(scaled, description.domains_to_choose(scaled)[1])


def _scaled(entry: dict[str, Any], scale: float) -> dict[str, Any]:
    def times(epsilon: float) -> float:
        return float(ledger.exact(epsilon) * ledger.exact(scale))

    if scale == 1:  # even 1.0 for 1 would change the keys, and the command could not repeat the release
        return entry
    match entry.get("epsilon"):
        case None:
            return entry
        case dict() as by_level:
            return entry | {"epsilon": {level: times(epsilon) for level, epsilon in by_level.items()}}
    return entry | {"epsilon": times(entry["epsilon"])}


def kanon_ladders(people: int, min_k: int) -> list[list[Recipe]]:
    """For each entropy, a ladder of k that rises from `min_k` to half of the people."""
    start = int(min(max(min_k, K_VALUES[0]), people / 2))
    ks = [start, *(k for k in K_VALUES if start < k <= people / 2)]
    return [[Recipe(k=k, l=MIN_L, entropy=entropy) for k in ks] for entropy in MIN_ENTROPIES]


def noise_ladder(policy: Policy) -> list[Recipe]:
    """Falling ε, from the policy's own or from the largest that its budget allows."""
    return [Recipe(scale) for scale in _affordable_scales(policy)]


def synthetic_ladder(policy: Policy, outcome: str | None) -> list[Recipe]:
    """Falling ε, from the smallest total that the policy gives a person, or from 1 if it gives none.

    It raises if a synthetic table cannot replace the policy's release, or if the budget is used up.
    """
    columns = released_columns(policy)
    if policy.rows_per_person or len(columns) > MAX_COLUMNS or not all(column.domain for column in columns):
        raise PolicyError("Synthetic rows need one row a person, and a range or values for every released column.")
    max_epsilon = min([*(description.person_epsilons(coarsened(policy)) or [Decimal(1)]), Decimal(MAX_EPSILON)])
    ledger.ensure_affordable(policy, max_epsilon * ledger.exact(EPSILON_SCALES[-1]), DELTA)
    left = ledger.left(policy.budget, ledger.charges_of(policy.budget))[0] if policy.budget else max_epsilon
    epsilons = (max_epsilon * ledger.exact(scale) for scale in EPSILON_SCALES)
    return [Recipe(synth=SynthOptions(epsilon=float(e), outcome=outcome)) for e in epsilons if MIN_EPSILON <= e <= left]


def _affordable_scales(policy: Policy) -> Sequence[float]:
    if not policy.has_noise:
        raise PolicyError("No column has an epsilon, so there is no noise to tighten.")
    try:
        description.check_releasable(policy)
    except PolicyError as error:
        raise PolicyError(f"{error} For k-anonymity with no epsilon, give {Argument('only', 'kanon')}.") from None
    ledger.ensure_affordable(policy, *Recipe(EPSILON_SCALES[-1]).cost(policy))
    if policy.budget is None:
        return EPSILON_SCALES
    left, _ = ledger.left(policy.budget, ledger.charges_of(policy.budget))
    return [scale for scale in EPSILON_SCALES if Recipe(scale).cost(policy)[0] <= left]


def make(recipe: Recipe, inputs: Sequence[Any], policy: Policy, keys: Keys) -> Memory | None:
    """A candidate, in memory only; None if the table cannot meet its criteria."""
    memory = Memory()
    with LocalExecutor(memory) as executor:
        try:
            if recipe.synth:
                run_synth(executor, inputs, replace(policy, budget=None), keys, recipe.synth)
            elif recipe.k is None:
                run_release(executor, inputs, recipe.policy(policy), keys)
            else:
                options = KanonOptions(recipe.k, l=recipe.l, entropy=recipe.entropy)
                run_kanon(executor, inputs, recipe.policy(policy), keys, options)
        except Unattainable:
            return None
    return memory


def check_fusable(kind: Kind, population: Population) -> None:
    """Refuse `fuse` where synthetic rows would break a guarantee, or would stand out from the real ones."""
    if kind != "kanon":
        raise PolicyError(
            f"Synthetic rows come from the true values, and would void ε. Leave out {Argument('fuse')}, "
            f"or give {Argument('only', 'kanon')}."
        )
    listed = {column.name for column in population.pick(population.listed)}
    for column in population.policy.without_survey_weight().columns:
        is_plain = column.name in listed and (column.role == "quasi" or column.treat in (None, "keep"))
        if not is_plain and (column.role != "id" or column.treat):
            raise PolicyError(
                f'Synthetic rows cannot fill "{column.name}", which is treated or names people. '
                "Leave that column out of the policy, or add no synthetic rows."
            )


def fuse(table: pa.Table, population: Population, share: float) -> pa.Table:
    """A k-anonymous `table` plus `share` times as many synthetic rows, in an order that no seed can repeat.

    Each synthetic row joins a class that already holds k real people. Each of its cells is a copy of some released
    cell, so its spelling does not give it away.
    """
    rng = np.random.default_rng()
    model = generators.train("cart", population.original.rows, population.columns, rng)
    invented = model.sample(max(1, round(share * table.num_rows)), rng)
    release = read_release(read_published(table, population.policy), population)
    columns, classes = release.readings[""]
    priors = [np.sort(population.original.rows[:, i]) for i in release.known]
    # For each synthetic row, a real row of the class that fits it best.
    hosts = classes.example[link(invented[:, release.known], columns, priors, classes).best]
    order = rng.permutation(table.num_rows + len(invented))
    fused = {}
    for i, cells in enumerate(release.literal):
        donors = hosts
        if i not in release.known:  # copy a released cell that has the invented value, or the next higher one
            codes, rows = np.unique(cells.first[cells.of_rows], return_index=True)
            donors = rows[np.minimum(np.searchsorted(codes, invented[:, i]), len(rows) - 1)]
        fused[cells.column.name] = table[cells.column.name].take(np.append(np.arange(table.num_rows), donors)[order])
    if weight := population.policy.survey_weight:  # scaled down, or the added rows would inflate the population
        released = table[weight.name].cast(pa.float64()).to_numpy()[np.append(np.arange(table.num_rows), hosts)[order]]
        fused[weight.name] = weights.rounded(released * table.num_rows / len(order))
    return pa.table(fused).select(table.column_names)
