"""What a policy says of one column."""

from dataclasses import dataclass

from anonlib.policy.domain import Domain, Grid
from anonlib.policy.hierarchy import Hierarchy

DOMAIN_KEYS = (
    "range",
    "step",
    "values",
    "hierarchy",
    "other",
    "prefixes",
    "blank",
    "REPLACE",
    "declared_public",
    "bottom_coded",
    "top_coded",
)


@dataclass(frozen=True)
class Column:
    """One `[columns.NAME]` table; docs/policy.md explains each key."""

    name: str
    role: str = "other"
    domain: Domain | None = None
    hierarchy: Hierarchy | None = None  # its paths are in the order of the domain's codes
    blank: bool = False  # missing is an outcome of the noise, with the code `domain.size`
    epsilons: tuple[float, ...] = ()  # one ε, or one per level of `Policy.epsilon_by`; empty without noise
    sensitivity: float | None = None  # in the column's own units
    mechanism: str = "laplace"
    weight: float = 1.0
    treat: str | None = None
    length: int | None = None  # truncate
    group: str | None = None  # slice
    level: int | None = None  # generalise
    sets: tuple[tuple[str, tuple[float, float, float, float]], ...] = ()  # fuzzy: label and trapezoid
    days: int | None = None  # shift
    scope: str | None = None  # pseudonym
    from_data: bool = False  # REPLACE: the domain was read from the data
    declared_public: bool = False  # read from the data, and the user says that it is public
    bottom_coded: bool = False  # the range's low end is written as standing for all below
    top_coded: bool = False
    as_id: bool = False  # pseudonym: read as the id is, so that 7.0 is 7
    kanon_step: float | None = None  # replaces the range's step where no noise is added

    @property
    def epsilon(self) -> float | None:
        """The largest declared ε of this column, or None without noise."""
        return max(self.epsilons, default=None)

    @property
    def keeps_values(self) -> bool:
        """Whether its treatment leaves values of its own domain, if perhaps in other rows."""
        return self.treat in (None, "keep", "slice")

    @property
    def is_ordered(self) -> bool:
        """Whether it is released as numbers or dates along its range."""
        return isinstance(self.domain, Grid) and self.keeps_values
