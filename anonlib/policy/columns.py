"""Validation of one `[columns.NAME]` table."""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from pathlib import Path

from anonlib.policy.column import DOMAIN_KEYS, Column
from anonlib.policy.domain import Categories, Domain, Grid
from anonlib.policy.hierarchy import Hierarchy
from anonlib.policy.input_settings import InputSettings
from anonlib.policy.section import Section, is_number

ROLES = ("id", "quasi", "sensitive", "other", "survey_weight")
MECHANISMS = ("laplace", "optimal")
TREATMENTS = ("keep", "truncate", "slice", "generalise", "fuzzy", "pseudonym", "shift")
TREATMENT_KEYS = {
    "length": "truncate",
    "group": "slice",
    "level": "generalise",
    "sets": "fuzzy",
    "days": "shift",
    "scope": "pseudonym",
    "as_id": "pseudonym",
}
KEYS = ("role", *DOMAIN_KEYS, "weight", "kanon_step", "epsilon", "sensitivity", "mechanism", "treat", *TREATMENT_KEYS)
MAX_CODES = 2_000_000_000
MAX_DIGITS = 15  # a float64 holds this many exactly
EPOCH = datetime.date(1970, 1, 1)


def parse_column(name: str, section: Section, folder: Path, settings: InputSettings, levels: tuple[str, ...]) -> Column:
    """`levels` are the categories of the column that picks each person's ε, if there is one."""
    section.finish(KEYS)
    role = section.text("role", ROLES)
    if role is None:
        raise section.error('set role to "id", "quasi", "sensitive", "other" or "survey_weight".')
    domain, hierarchy = _domain(section, _hierarchy(section, folder, settings))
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
    if role == "id" and (column.epsilons or domain or column.treat not in (None, "pseudonym")):
        raise section.error('an id takes no domain or noise, and is released only with treat = "pseudonym".')
    if role == "survey_weight":
        is_range = isinstance(domain, Grid) and not domain.is_date and domain.low >= 0
        if column.epsilons or column.treat or not is_range:
            raise section.error("a survey weight takes a range of numbers from 0 up, and no epsilon or treat.")
    if column.epsilons and column.treat:
        raise section.error("set epsilon or treat, not both.")
    if column.epsilons and domain is None:
        raise section.error("noise needs a public domain. Set range, values or hierarchy.")
    if column.sensitivity and not column.epsilons:
        raise section.error("sensitivity needs epsilon.")
    return _with_treatment(column, section)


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


def _hierarchy(section: Section, folder: Path, settings: InputSettings) -> Hierarchy | None:
    rows = section.get("hierarchy")
    if rows is None:
        return None
    if isinstance(rows, str):
        from anonlib.io.readers import read_rows

        return Hierarchy.from_rows(read_rows(folder / rows, settings), f"The hierarchy {rows}")
    if not isinstance(rows, list | tuple) or not all(isinstance(row, list | tuple) for row in rows):
        raise section.error("hierarchy must be a file name, or a list of rows with the leaf first.")
    return Hierarchy.from_rows([[str(cell) for cell in row] for row in rows], f"{section.place}: the hierarchy")


def _domain(section: Section, hierarchy: Hierarchy | None) -> tuple[Domain | None, Hierarchy | None]:
    """The domain, and the hierarchy with its paths in the order of the domain's codes."""
    values, other = section.texts("values"), section.get("other")
    if section.get("range") is not None:
        if values is not None or other is not None:
            raise section.error("set range for numbers and dates, or values and other for categories; not both.")
        grid = _grid(section)
        return grid, hierarchy and _along_grid(section, hierarchy, grid)
    if section.get("step") is not None:
        raise section.error("step needs range.")
    if values is None and hierarchy is None:
        if other is not None:
            raise section.error("other needs values or hierarchy.")
        return None, None

    listed = [value.strip() for value in values] if values is not None else list(hierarchy.leaves if hierarchy else ())
    if not listed or "" in listed or len(set(listed)) < len(listed):
        raise section.error("values must list each category once, and none empty. For empty cells, set blank = true.")
    paths = dict(zip(hierarchy.leaves, hierarchy.paths, strict=True)) if hierarchy else {}
    if other is not None and not isinstance(other, str | int):
        raise section.error('other must be the name of a category, such as "Other", or "" for an empty cell.')
    other = None if other is None else str(other).strip()
    if other:
        listed += [] if other in listed else [other]
        if hierarchy:
            paths.setdefault(other, (*[other] * hierarchy.height, hierarchy.paths[0][-1]))
    if hierarchy:
        for value in listed:
            if value not in paths:
                raise section.error(f'the hierarchy lacks "{value}", which values lists. Add a row for it.')
        hierarchy = Hierarchy.from_rows([paths[value] for value in listed], f"{section.place}: the hierarchy")
    return Categories(tuple(listed), other, section.flag("prefixes")), hierarchy


def point_of(value: object) -> tuple[Decimal, bool] | None:
    """A number, or a date as days since 1970, and whether it is a date."""
    if is_number(value):
        return Decimal(str(value)), False
    if isinstance(value, str):
        try:
            value = datetime.date.fromisoformat(value)
        except ValueError:
            return None
    return (Decimal(value.toordinal() - EPOCH.toordinal()), True) if isinstance(value, datetime.date) else None


def _grid(section: Section) -> Grid:
    ends = section.get("range")
    first, last = map(point_of, ends) if isinstance(ends, list | tuple) and len(ends) == 2 else (None, None)
    if first is None or last is None or first[1] != last[1]:
        raise section.error("range must be two finite numbers, as [0, 99], or two dates, as [1920-01-01, 2030-12-31].")
    grid = Grid(first[0], last[0], Decimal(str(section.positive("step") or 1)).normalize(), first[1])
    if grid.low >= grid.high:
        raise section.error("min-range should be smaller than max-range: write range = [min, max] with min below max.")
    if grid.is_date and grid.places:
        raise section.error("the step of a date is a whole number of days.")
    if grid.step > grid.high - grid.low:
        raise section.error(f"step ({grid.step:f}) is wider than the range. Set a smaller step.")
    if grid.size > MAX_CODES or max(abs(grid.low), abs(grid.high)).scaleb(grid.places) >= 10**MAX_DIGITS:
        raise section.error(
            f"a range holds at most {MAX_CODES:,} steps, of numbers up to {MAX_DIGITS} digits. "
            "Narrow it, or set a larger step."
        )
    return grid


def _along_grid(section: Section, hierarchy: Hierarchy, grid: Grid) -> Hierarchy:
    paths = {}
    for path in hierarchy.paths:
        try:
            point = point_of(path[0]) if grid.is_date else (Decimal(path[0]), False)
        except InvalidOperation:
            point = None
        if point is None or not point[0].is_finite():
            raise section.error(f'the hierarchy\'s leaf "{path[0]}" is not a number or a YYYY-MM-DD date of the range.')
        paths[point[0]] = path
    points = [grid.low + code * grid.step for code in range(min(grid.size, len(paths) + 1))]
    for point_on_grid in points:
        if point_on_grid not in paths:
            lacking = EPOCH + datetime.timedelta(int(point_on_grid)) if grid.is_date else f"{point_on_grid:f}"
            raise section.error(f"the hierarchy lacks {lacking}, which is in the range. Add a row for it.")
    return Hierarchy(tuple(paths[point] for point in points))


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
            return replace(column, days=section.whole("days", most=36_500) or 365)
    return column


def _fuzzy_sets(section: Section) -> tuple[tuple[str, tuple[float, float, float, float]], ...]:
    sets = []
    for label, corners in section.child("sets").entries.items():
        numeric = isinstance(corners, list | tuple) and len(corners) in (3, 4) and all(map(is_number, corners))
        if not numeric or list(corners) != sorted(corners):
            raise section.error(f'the set "{label}" must be three rising numbers (a triangle) or four (a trapezoid).')
        sets.append((label, (float(corners[0]), float(corners[1]), float(corners[-2]), float(corners[-1]))))
    if not sets:
        raise section.error("fuzzy needs sets, such as sets = { young = [0, 0, 25, 45], old = [25, 45, 99, 99] }.")
    return tuple(sets)
