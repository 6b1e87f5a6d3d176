"""One `[columns.NAME]` table of a policy: what it says, and how it is read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from anonlib.policy.domain import Categories, Domain, Grid, Hierarchy
from anonlib.policy.domain_parser import parse_domain
from anonlib.policy.input_settings import InputSettings
from anonlib.policy.section import Section, is_number

ROLES = ("id", "quasi", "sensitive", "other", "survey_weight")
MECHANISMS = ("laplace", "optimal")
TREATMENTS = ("keep", "truncate", "slice", "generalise", "fuzzy", "pseudonym", "shift")
TREATMENT_KEYS = {  # each key, and the treatment that it configures
    "length": "truncate",
    "group": "slice",
    "level": "generalise",
    "sets": "fuzzy",
    "days": "shift",
    "scope": "pseudonym",
    "as_id": "pseudonym",
}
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
KEYS = ("role", *DOMAIN_KEYS, "weight", "kanon_step", "epsilon", "sensitivity", "mechanism", "treat", *TREATMENT_KEYS)
DEFAULT_SHIFT_DAYS = 365
MAX_SHIFT_DAYS = 36_500

FuzzySet = tuple[str, tuple[float, float, float, float]]  # a label, and the four corners of its trapezoid


@dataclass(frozen=True)
class Column:
    """One `[columns.NAME]` table; docs/policy.md explains each key."""

    name: str
    role: str = "other"
    domain: Domain | None = None
    hierarchy: Hierarchy | None = None  # its paths are in the order of the domain's codes
    blank: bool = False  # noise treats "missing" as one more value, with the code `domain.size`
    epsilons: tuple[float, ...] = ()  # one ε, or one per level of `Policy.epsilon_by`; empty without noise
    sensitivity: float | None = None  # in the column's own units
    mechanism: str = "laplace"
    weight: float = 1.0
    treat: str | None = None
    length: int | None = None  # for truncate: how many characters are kept
    group: str | None = None  # for slice: columns of one group are shuffled together
    level: int | None = None  # for generalise: the level of the hierarchy that is released
    sets: tuple[FuzzySet, ...] = ()  # for fuzzy
    days: int | None = None  # for shift: the largest offset
    scope: str | None = None  # for pseudonym
    from_data: bool = False  # REPLACE: the domain was read from the data
    declared_public: bool = False  # read from the data, and the user says that it is public
    bottom_coded: bool = False  # the low end of the range is written to mean "this or less"
    top_coded: bool = False  # the high end of the range is written to mean "this or more"
    as_id: bool = False  # for pseudonym: cells are normalised as ids are, so that 7.0 equals 7
    kanon_step: float | None = None  # replaces the range's step where no noise is added

    @property
    def epsilon(self) -> float | None:
        """The largest declared ε of this column, or None without noise."""
        return max(self.epsilons, default=None)

    @property
    def keeps_values(self) -> bool:
        """Whether its released cells are still values of its domain. Slicing only moves them between rows."""
        return self.treat in (None, "keep", "slice")

    @property
    def is_ordered(self) -> bool:
        """Whether it is released as numbers or dates along its range."""
        return isinstance(self.domain, Grid) and self.keeps_values


def parse_column(name: str, section: Section, folder: Path, settings: InputSettings, levels: tuple[str, ...]) -> Column:
    """Read and check one column. `levels` are the privacy levels of `[release] epsilon_by`, if that is set."""
    section.finish(KEYS)
    role = section.text("role", ROLES)
    if role is None:
        raise section.error('set role to "id", "quasi", "sensitive", "other" or "survey_weight".')
    domain, hierarchy = parse_domain(section, folder, settings)
    column = Column(
        name,
        role,
        domain,
        hierarchy,
        blank=section.flag("blank"),
        epsilons=_epsilons(section, levels),
        sensitivity=section.positive("sensitivity"),
        mechanism=section.text("mechanism", MECHANISMS) or Column.mechanism,
        weight=section.positive("weight") or Column.weight,
        kanon_step=section.positive("kanon_step"),
        treat=section.text("treat", TREATMENTS),
        from_data=section.flag("REPLACE"),
        declared_public=section.flag("declared_public"),
        bottom_coded=section.flag("bottom_coded"),
        top_coded=section.flag("top_coded"),
    )
    _check_keys_that_need_a_domain(column, section)
    _check_role(column, section)
    _check_noise(column, section)
    return _with_treatment(column, section)


def _check_keys_that_need_a_domain(column: Column, section: Section) -> None:
    domain = column.domain
    if column.from_data and column.declared_public:
        raise section.error("REPLACE says that the domain is not public, and declared_public that it is. Delete one.")
    if (column.from_data or column.declared_public) and domain is None:
        mark = "REPLACE" if column.from_data else "declared_public"
        raise section.error(f"{mark} marks a range, values or hierarchy that came from the data, and there is none.")
    if section.flag("prefixes") and not isinstance(domain, Categories):
        raise section.error("prefixes needs values or hierarchy.")
    if (column.bottom_coded or column.top_coded) and not isinstance(domain, Grid):
        raise section.error("bottom_coded and top_coded say how the ends of a range are written. Set range.")
    if column.kanon_step and (not isinstance(domain, Grid) or domain.is_date):
        raise section.error("kanon_step needs a range of numbers.")


def _check_role(column: Column, section: Section) -> None:
    domain = column.domain
    if column.role == "id" and (column.epsilons or domain or column.treat not in (None, "pseudonym")):
        raise section.error('an id takes no domain or noise, and is released only with treat = "pseudonym".')
    if column.role == "survey_weight":
        is_range = isinstance(domain, Grid) and not domain.is_date and domain.low >= 0
        if column.epsilons or column.treat or not is_range:
            raise section.error("a survey weight takes a range of numbers from 0 up, and no epsilon or treat.")


def _check_noise(column: Column, section: Section) -> None:
    if column.epsilons and column.treat:
        raise section.error("set epsilon or treat, not both.")
    if column.epsilons and column.domain is None:
        raise section.error("noise needs a public domain. Set range, values or hierarchy.")
    if column.sensitivity and not column.epsilons:
        raise section.error("sensitivity needs epsilon.")


def _epsilons(section: Section, levels: tuple[str, ...]) -> tuple[float, ...]:
    by_level = section.get("epsilon")
    if not isinstance(by_level, Mapping):
        epsilon = section.positive("epsilon")
        return () if epsilon is None else (epsilon,) * max(1, len(levels))
    if not levels:
        raise section.error("an epsilon per level needs [release] epsilon_by, the column that holds the levels.")
    if set(by_level) != set(levels):
        raise section.error(f"epsilon must give a figure for each of the levels {', '.join(levels)}, and no other.")
    table = section.child("epsilon")
    return tuple(table.positive(level) or 0.0 for level in levels)


def _with_treatment(column: Column, section: Section) -> Column:
    for key, treatment in TREATMENT_KEYS.items():
        if section.get(key) is not None and column.treat != treatment:
            raise section.error(f'{key} belongs to treat = "{treatment}".')
    match column.treat:
        case "truncate":
            if section.get("length") is None:
                raise section.error("truncate needs length, the number of characters to keep.")
            return replace(column, length=section.whole("length"))
        case "slice":
            return replace(column, group=section.text("group") or column.name)
        case "generalise":
            if column.hierarchy is None:
                raise section.error("generalise needs a hierarchy.")
            return replace(column, level=section.whole("level", most=column.hierarchy.height) or 1)
        case "fuzzy":
            return replace(column, sets=_fuzzy_sets(section))
        case "pseudonym" | "shift" if column.domain:
            raise section.error(f"{column.treat} takes no range, values or hierarchy.")
        case "pseudonym":
            return replace(column, scope=section.text("scope"), as_id=section.flag("as_id"))
        case "shift":
            return replace(column, days=section.whole("days", most=MAX_SHIFT_DAYS) or DEFAULT_SHIFT_DAYS)
    return column


def _fuzzy_sets(section: Section) -> tuple[FuzzySet, ...]:
    sets = []
    for label, corners in section.child("sets").entries.items():
        numeric = isinstance(corners, list | tuple) and len(corners) in (3, 4) and all(map(is_number, corners))
        if not numeric or list(corners) != sorted(corners):
            raise section.error(f'the set "{label}" must be three rising numbers (a triangle) or four (a trapezoid).')
        sets.append((label, (float(corners[0]), float(corners[1]), float(corners[-2]), float(corners[-1]))))
    if not sets:
        raise section.error("fuzzy needs sets, such as sets = { young = [0, 0, 25, 45], old = [25, 45, 99, 99] }.")
    return tuple(sets)
