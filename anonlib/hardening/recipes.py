"""The releases that `harden` may try, as ladders: lists of recipes from weakest to strongest protection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from anonlib.anonymity import KanonOptions, Unattainable, run_kanon
from anonlib.engine.local import LocalExecutor
from anonlib.errors import PolicyError
from anonlib.io.writers import Memory
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records.fields import released_columns
from anonlib.releasing import coarsened, description, run_release
from anonlib.synthesis.accounting import DELTA, MAX_EPSILON, MIN_EPSILON
from anonlib.synthesis.axes import MAX_COLUMNS
from anonlib.synthesis.run import SynthOptions
from anonlib.synthesis.run import run as synth
from anonlib.util.arguments import Argument

KS = (2, 3, 4, 5, 7, 11, 14, 20, 28, 40, 55, 75, 100, 140, 200, 280, 400, 600, 1000, 2000, 5000)
FAMILIES = ("noise", "synth", "kanon")
SCALES = (1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.32, 0.25, 0.18, 0.12, 0.08, 0.04, 0.01)
LEAST_L = 2  # a class with one sensitive value gives it away, however large the class is
ENTROPIES = (None, 0.5)


@dataclass(frozen=True)
class Recipe:
    scale: float = 1  # of each column's ε
    k: int | None = None  # None is noise alone
    l: int | None = None  # noqa: E741
    entropy: float | None = None
    synth: SynthOptions | None = None

    def policy(self, policy: Policy) -> Policy:
        """`policy` with its ε scaled, and with no budget: a candidate is not published, so it costs nothing."""
        columns = {name: _scaled(entry, self.scale) for name, entry in policy.document["columns"].items()}
        return replace(Policy.load({**policy.document, "columns": columns}), input=policy.input)

    def is_met_by(self, other: "Recipe", manifest: dict[str, Any]) -> bool:
        """Whether the release that `other` made, with this `manifest`, has the same k and this recipe's entropy."""
        is_tighter = self.entropy is not None and other == replace(self, entropy=None)
        return is_tighter and not PrivacyCriteria(entropy=self.entropy).failures(manifest["check"])

    def cost(self, policy: Policy) -> tuple[Decimal, float]:
        """The ε and δ of a noised release, with its choice of domains."""
        scaled = coarsened(self.policy(policy))
        return description.cost(scaled, description.domains_to_choose(scaled)[1])


def _scaled(entry: dict[str, Any], scale: float) -> dict[str, Any]:
    def times(epsilon: float) -> float:
        return float(ledger.exact(epsilon) * ledger.exact(scale))

    match entry.get("epsilon"):
        case None:
            return entry
        case dict() as by_level:
            return entry | {"epsilon": {level: times(epsilon) for level, epsilon in by_level.items()}}
    return entry | {"epsilon": times(entry["epsilon"])}


def family(policy: Policy, only: str | None) -> str:
    """The kind of release to make. A policy's ε is given up only when `only` says so."""
    if only not in (None, *FAMILIES):
        raise PolicyError(f"only must be {' or '.join(FAMILIES)}.")
    return only or ("noise" if policy.has_noise else "kanon")


def ladders(policy: Policy, people: int, kind: str, least_k: int) -> list[list[Recipe]]:
    """The ladders to search: one of falling ε for noise, or one of k, rising from `least_k`, for each entropy."""
    if kind == "synth":
        return []
    if kind == "noise":
        return [[Recipe(scale) for scale in _affordable_scales(policy)]]
    start = int(min(max(least_k, KS[0]), people / 2))
    ks = [start, *(k for k in KS if start < k <= people / 2)]
    return [[Recipe(k=k, l=LEAST_L, entropy=entropy) for k in ks] for entropy in ENTROPIES]


def synthetic_ladder(policy: Policy, outcome: str | None) -> list[Recipe]:
    """Falling ε, from the least that the policy gives a person, or 1. Raises if `synth` cannot stand in for it."""
    columns = released_columns(policy)
    if policy.rows_per_person or len(columns) > MAX_COLUMNS or not all(column.domain for column in columns):
        raise PolicyError("Synthetic rows need one row a person, and a range or values for every released column.")
    most = min([*(description.person_epsilons(coarsened(policy)) or [Decimal(1)]), Decimal(MAX_EPSILON)])
    ledger.ensure_affordable(policy, most * ledger.exact(SCALES[-1]), DELTA)
    left = ledger.left(policy.budget, ledger.charges_of(policy.budget))[0] if policy.budget else most
    epsilons = (most * ledger.exact(scale) for scale in SCALES)
    return [Recipe(synth=SynthOptions(epsilon=float(e), outcome=outcome)) for e in epsilons if MIN_EPSILON <= e <= left]


def _affordable_scales(policy: Policy) -> Sequence[float]:
    if not policy.has_noise:
        raise PolicyError("No column has an epsilon, so there is no noise to tighten.")
    try:
        description.check_releasable(policy)
    except PolicyError as error:
        raise PolicyError(f"{error} For k-anonymity with no epsilon, give {Argument('only', 'kanon')}.") from None
    ledger.ensure_affordable(policy, *Recipe(SCALES[-1]).cost(policy))
    if policy.budget is None:
        return SCALES
    left, _ = ledger.left(policy.budget, ledger.charges_of(policy.budget))
    return [scale for scale in SCALES if Recipe(scale).cost(policy)[0] <= left]


def make(recipe: Recipe, inputs: Sequence[Any], policy: Policy, keys: Keys) -> Memory | None:
    """A candidate, in memory only; None if the table cannot meet its criteria."""
    memory = Memory()
    with LocalExecutor(memory) as executor:
        try:
            if recipe.synth:
                synth(executor, inputs, replace(policy, budget=None), keys, recipe.synth)
            elif recipe.k is None:
                run_release(executor, inputs, recipe.policy(policy), keys)
            else:
                options = KanonOptions(recipe.k, l=recipe.l, entropy=recipe.entropy)
                run_kanon(executor, inputs, recipe.policy(policy), keys, options)
        except Unattainable:
            return None
    return memory
