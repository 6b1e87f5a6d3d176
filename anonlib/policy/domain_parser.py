"""Reads the keys of a `[columns.NAME]` table that give the column's domain and hierarchy."""

import datetime
from decimal import Decimal, InvalidOperation
from pathlib import Path

from anonlib.policy.domain import EPOCH, MAX_CODES, MAX_DIGITS, Categories, Domain, Grid, Hierarchy
from anonlib.policy.input_settings import InputSettings
from anonlib.policy.section import Section, is_number


def parse_domain(section: Section, folder: Path, settings: InputSettings) -> tuple[Domain | None, Hierarchy | None]:
    """The domain, and the hierarchy with its paths in the order of the domain's codes.

    A hierarchy that is given as a file name is looked for in `folder`.
    """
    hierarchy = _read_hierarchy(section, folder, settings)
    values, other = section.texts("values"), section.get("other")
    if section.get("range") is not None:
        if values is not None or other is not None:
            raise section.error("set range for numbers and dates, or values and other for categories; not both.")
        grid = _grid(section)
        return grid, hierarchy and _in_grid_order(section, hierarchy, grid)
    if section.get("step") is not None:
        raise section.error("step needs range.")
    if values is not None:
        return _categories(section, [value.strip() for value in values], hierarchy)
    if hierarchy is not None:
        return _categories(section, list(hierarchy.leaves), hierarchy)
    if other is not None:
        raise section.error("other needs values or hierarchy.")
    return None, None


def _read_hierarchy(section: Section, folder: Path, settings: InputSettings) -> Hierarchy | None:
    rows = section.get("hierarchy")
    if rows is None:
        return None
    if isinstance(rows, str):
        from anonlib.io.readers import read_rows

        return Hierarchy.from_rows(read_rows(folder / rows, settings), f"The hierarchy {rows}")
    if not isinstance(rows, list | tuple) or not all(isinstance(row, list | tuple) for row in rows):
        raise section.error("hierarchy must be a file name, or a list of rows with the leaf first.")
    return Hierarchy.from_rows([[str(cell) for cell in row] for row in rows], f"{section.place}: the hierarchy")


def _categories(
    section: Section, values: list[str], hierarchy: Hierarchy | None
) -> tuple[Categories, Hierarchy | None]:
    if not values or "" in values or len(set(values)) < len(values):
        raise section.error("values must list each category once, and none empty. For empty cells, set blank = true.")
    other = section.get("other")
    if other is not None and not isinstance(other, str | int):
        raise section.error('other must be the name of a category, such as "Other", or "" for an empty cell.')
    other = None if other is None else str(other).strip()
    if other and other not in values:
        values = [*values, other]
    if hierarchy:
        hierarchy = _in_listed_order(section, hierarchy, values, other)
    return Categories(tuple(values), other, section.flag("prefixes")), hierarchy


def _in_listed_order(section: Section, hierarchy: Hierarchy, values: list[str], other: str | None) -> Hierarchy:
    paths = dict(zip(hierarchy.leaves, hierarchy.paths, strict=True))
    if other:  # unless the hierarchy places it, the catch-all category keeps its label at every level below the root
        root = hierarchy.paths[0][-1]
        paths.setdefault(other, (*[other] * hierarchy.height, root))
    for value in values:
        if value not in paths:
            raise section.error(f'the hierarchy lacks "{value}", which values lists. Add a row for it.')
    return Hierarchy.from_rows([paths[value] for value in values], f"{section.place}: the hierarchy")


def point_of(value: object) -> tuple[Decimal, bool] | None:
    """`value` as (its position on a grid, whether it is a date). A date's position is its days since 1970."""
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


def _in_grid_order(section: Section, hierarchy: Hierarchy, grid: Grid) -> Hierarchy:
    paths = {}
    for path in hierarchy.paths:
        try:
            point = point_of(path[0]) if grid.is_date else (Decimal(path[0]), False)
        except InvalidOperation:
            point = None
        if point is None or not point[0].is_finite():
            raise section.error(f'the hierarchy\'s leaf "{path[0]}" is not a number or a YYYY-MM-DD date of the range.')
        paths[point[0]] = path
    # One point more than there are leaves is enough to find a gap, however large the grid is.
    points = [grid.low + code * grid.step for code in range(min(grid.size, len(paths) + 1))]
    for point_on_grid in points:
        if point_on_grid not in paths:
            lacking = EPOCH + datetime.timedelta(int(point_on_grid)) if grid.is_date else f"{point_on_grid:f}"
            raise section.error(f"the hierarchy lacks {lacking}, which is in the range. Add a row for it.")
    return Hierarchy(tuple(paths[point] for point in points))
