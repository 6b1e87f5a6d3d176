"""Generalisation hierarchies for codes, numbers and dates: one row per value, leaf first."""

import csv
import io
import math
import os
from collections.abc import Sequence
from itertools import cycle, groupby
from pathlib import Path

from anonlib.drafting.domains import date_of
from anonlib.drafting.entry import Entry
from anonlib.drafting.names import words
from anonlib.drafting.options import Options
from anonlib.policy import Grid
from anonlib.util.toml_text import spell

MOST_LEAVES = 100_000

Rows = list[list[str]]


def draft_all(entries: Sequence[Entry], options: Options) -> tuple[dict[str, Rows | str], dict[Path, str]]:
    """The value of each column's `hierarchy` key, and the files to write.

    Without a folder for the files, only codes get a hierarchy, and its rows stand in the policy itself.
    """
    folder = options.hierarchy_folder
    references: dict[str, Rows | str] = {}
    files: dict[Path, str] = {}
    for number, entry in enumerate(entries, 1):
        is_needed = folder is not None or not isinstance(entry.domain, Grid)
        rows = rows_for(entry) if is_needed else None
        if not rows:
            continue
        if folder is None:
            references[entry.name] = rows
            continue
        path = folder.resolve() / f"{number}-{words(entry.name).replace(' ', '-')[:40]}.csv"
        files[path] = _as_csv(rows)
        # A policy's paths are relative to its file. One that goes to standard output needs absolute paths.
        policy = options.output_path
        references[entry.name] = os.path.relpath(path, policy.resolve().parent) if policy else str(path)
    return references, files


def _as_csv(rows: Rows) -> str:
    content = io.StringIO()
    csv.writer(content, delimiter=";", lineterminator="\n").writerows([*row, "*"] for row in rows)
    return "\ufeff" + content.getvalue()  # the byte order mark overrules [input] encoding


def rows_for(entry: Entry) -> Rows | None:
    """The entry's hierarchy; None where the values have no order or structure to build on."""
    domain = entry.domain
    if not isinstance(domain, Grid):
        if not entry.is_code:
            return None
        # Private commands know codes by their having a hierarchy, so they get one even if no prefix merges any.
        codes = [value for value in domain.values if value != domain.other]
        return (for_codes(codes) if codes else None) or [[code] for code in domain.values]
    if domain.size > MOST_LEAVES or entry.length is not None:
        return None
    return for_dates(domain) if domain.is_date else for_numbers(domain)


def for_codes(codes: Sequence[str]) -> Rows | None:
    """Ever shorter prefixes: 02155, 0215*, 021*, 02*, 0*. A point ends a prefix: E11.65, E11*, E1*, E*."""
    stems = [code.split(".")[0] for code in codes]
    has_points = any("." in code for code in codes)
    if has_points:  # ICD-9 lost its leading zeros wherever it was stored as a number
        stems = [stem.zfill(3) if stem.isdigit() else stem for stem in stems]
    elif all(map(str.isdigit, codes)) and len(set(map(len, codes))) > 1:
        return None  # serial numbers, whose first digits mean nothing
    rows, groups = [[code] for code in codes], len(codes)
    for length in range(3 if has_points else 4, 0, -1):
        prefixes = [f"{stem[:length]}*" for stem in stems]
        if 1 < len(set(prefixes)) < groups and "*" not in prefixes:
            groups = len(set(prefixes))
            for row, prefix in zip(rows, prefixes, strict=True):
                row.append(prefix)
    return rows if groups < len(codes) else None


def for_numbers(grid: Grid) -> Rows:
    """Bands of 5, 10, 50, 100, ... steps, each inside one of the next."""
    points = [grid.low + code * grid.step for code in range(grid.size)]
    rows, width, factors = [[spell(point)] for point in points], grid.step, cycle((5, 2))
    while (width := width * next(factors)) < grid.high - grid.low:
        _add_level(rows, [math.floor(point / width) for point in points])
    return rows


def for_dates(grid: Grid) -> Rows:
    """Months, years, five years and decades."""
    dates = [date_of(grid.low + code) for code in range(grid.size)]
    rows = [[date.isoformat()] for date in dates]
    _add_level(rows, [(date.year, date.month) for date in dates])
    for years in (1, 5, 10):
        if dates[0].year // years < dates[-1].year // years:
            _add_level(rows, [date.year // years for date in dates])
    return rows


def _add_level(rows: Rows, bands: Sequence[object]) -> None:
    """Label each run of equal `bands` as a release spells a range."""
    for _, run in groupby(zip(bands, rows, strict=True), key=lambda pair: pair[0]):
        members = [row for _, row in run]
        for row in members:
            row.append(f"{members[0][0]}..{members[-1][0]}")
