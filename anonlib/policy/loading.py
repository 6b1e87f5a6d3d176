"""From a policy file, a manifest or a dict to the validated fields of a `Policy`."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anonlib.errors import PolicyError
from anonlib.policy.column import Column, parse_column
from anonlib.policy.domain import Categories, fold
from anonlib.policy.input_settings import InputSettings
from anonlib.policy.never import parse_order, parse_rules
from anonlib.policy.section import Section, is_number

VERSION = 1
ROW_RULES = ("merge", "first", "last", "random")
SLICE_ROWS = 10
DOMAIN_EPSILON, DOMAIN_DELTA = 1.0, 1e-9
MOST_ROWS_PER_PERSON = 1_000_000
VISIT_NUMBER = "visit_number"  # a key of [release], and the column that it adds
_TOO_DEEP = "has lists or tables nested far too deeply."


@dataclass(frozen=True)
class Budget:
    """The `[budget]` section: the most that all releases together may spend, and the file that records it."""

    epsilon: float
    delta: float
    ledger: Path
    ledger_is_named: bool = True  # False if the ledger's name is derived from the policy's file name


def read_fields(source: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Policy` for this source."""
    try:
        if isinstance(source, Mapping):
            return _parse(source, "The policy", None)
        return _parse(read_document(Path(source), "policy"), str(source), Path(source).absolute())
    except RecursionError:
        raise PolicyError(f"The policy {_TOO_DEEP}") from None


def read_document(path: Path, what: str) -> Mapping[str, Any]:
    """Parse a TOML or JSON file. `what` says what kind of file it is, for messages."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except OSError as error:
        raise PolicyError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except UnicodeError:
        raise PolicyError(f"{path} is not UTF-8 text, as TOML requires. Save it as UTF-8.") from None
    except ValueError as error:
        raise PolicyError(f"{path} is not a valid {what} file: {error}.") from None
    except RecursionError:
        raise PolicyError(f"The {what} {path} {_TOO_DEEP}") from None


def _parse(document: Mapping[str, Any], place: str, path: Path | None) -> dict[str, Any]:
    top = Section(place, document)
    if "manifest_version" in document:
        if "policy" not in document and "tables" in document:
            raise top.error("it is the manifest of several tables. Name the policy of one of them.")
        top = Section(place, document.get("policy"))
    version = top.get("version")
    if type(version) is not int or version < VERSION:
        raise top.error(f"put version = {VERSION} on the first line.")
    if version > VERSION:
        raise top.error(f"version {version} is newer than this SP-SV reads ({VERSION}). Upgrade SP-SV.")

    release, listed, budget = top.child("release"), top.child("columns"), _budget(top, path)
    settings = InputSettings.parse(top.child("input"), expected=listed.entries)
    synth = top.child("synth")
    top.finish()
    rows_per_person = release.whole("rows_per_person", most=MOST_ROWS_PER_PERSON)
    rows = release.text("rows", ROW_RULES) or ("first" if rows_per_person else "merge")
    epsilon_by = release.text("epsilon_by")
    slice_rows = release.whole("slice_rows", least=2, most=1000) or SLICE_ROWS
    visit_number = release.text(VISIT_NUMBER)
    domain_epsilon = release.positive("domain_epsilon") or DOMAIN_EPSILON
    domain_delta = release.positive("domain_delta") or DOMAIN_DELTA
    release.finish()
    if domain_delta >= 1:
        raise release.error("domain_delta must be below 1. Keep it far below 1 / people.")
    folder = path.parent if path else Path()

    def column(name: str, levels: tuple[str, ...]) -> Column:
        section = Section(f'{place}, column "{name}"', listed.entries[name])
        return parse_column(name, section, folder, settings, levels)

    levels: tuple[str, ...] = ()
    if epsilon_by is not None:
        level_column = column(epsilon_by, ()) if epsilon_by in listed.entries else None
        if level_column is None or not isinstance(level_column.domain, Categories) or level_column.treat != "keep":
            raise release.error('epsilon_by must name a listed column that has values and treat = "keep".')
        levels = level_column.domain.values
    columns = tuple(column(name, levels) for name in listed.entries)
    _check_across_columns(columns, rows, rows_per_person, top)
    if visit_number is not None:
        _check_visit_number(visit_number, columns, rows_per_person, release)
    hierarchies = [entry.get("hierarchy") for entry in listed.entries.values()]
    hierarchy_files = [folder / name for name in hierarchies if isinstance(name, str)]
    return {
        "columns": columns,
        "input": settings,
        "rows": rows,
        "rows_per_person": rows_per_person,
        "epsilon_by": epsilon_by,
        "slice_rows": slice_rows,
        "visit_number": visit_number,
        "domain_epsilon": domain_epsilon,
        "domain_delta": domain_delta,
        "budget": budget,
        "order": parse_order(synth, columns),
        "never": parse_rules(synth, columns),
        "document": _public_document(columns, top.entries),
        "files": tuple(filter(None, [path, *hierarchy_files, budget.ledger if budget else None])),
        "is_manifest": "manifest_version" in document,
    }


def _budget(top: Section, path: Path | None) -> Budget | None:
    section = top.child("budget")
    if "budget" not in top.entries:
        return None
    epsilon, delta, ledger = section.positive("epsilon"), section.get("delta") or 0, section.text("ledger")
    section.finish()
    if epsilon is None:
        raise section.error("set epsilon, the most that all releases together may spend.")
    if not (is_number(delta) and 0 <= delta < 1):
        raise section.error("delta must be at least 0 and below 1.")
    if ledger:
        return Budget(epsilon, float(delta), (path.parent if path else Path.cwd()) / ledger)
    if path is None:
        raise section.error("set ledger, the file that records what was spent.")
    return Budget(epsilon, float(delta), path.resolve().with_suffix(".ledger"), ledger_is_named=False)


def _check_across_columns(columns: Sequence[Column], rows: str, rows_per_person: int | None, top: Section) -> None:
    ids = sum(column.role == "id" for column in columns)
    if not columns:
        raise top.error("it lists no columns. Add a [columns.NAME] table for each; `spsv init` drafts them.")
    names: dict[str, str] = {}
    for column in columns:
        if names.setdefault(fold(column.name), column.name) != column.name:
            raise top.error(f'"{names[fold(column.name)]}" and "{column.name}" name the same column. Remove one.')
        if column.treat == "shift" and not ids:
            raise top.error(f'"{column.name}" is shifted per person, so one column needs role = "id".')
    if ids > 1:
        raise top.error('only one column may have role = "id". Give the others role = "other", or leave them out.')
    if sum(column.role == "survey_weight" for column in columns) > 1:
        raise top.error('only one column may have role = "survey_weight". Leave the others out.')
    if rows_per_person is not None and not ids:
        raise top.error('rows_per_person needs a column with role = "id".')
    if rows != "merge" and not ids:
        raise top.error('rows picks among the rows of one person, so one column needs role = "id".')
    if rows_per_person is not None and rows == "merge":
        raise top.error('rows_per_person keeps whole rows. Set rows to "first", "last" or "random", or leave it out.')
    if rows_per_person is not None and any(column.treat == "slice" for column in columns):
        raise top.error("slice shuffles cells between people, so it needs one row each. Remove rows_per_person.")
    if len({column.days for column in columns if column.treat == "shift"}) > 1:
        raise top.error("all shifted columns need the same days, so that a person has one offset.")


def _check_visit_number(name: str, columns: Sequence[Column], rows_per_person: int | None, release: Section) -> None:
    dates = next((column for column in columns if column.name == name), None)
    if dates is None or dates.epsilons or rows_per_person is None:
        raise release.error("visit_number needs rows_per_person, and must name a listed column of dates with no noise.")
    if any(fold(column.name) == VISIT_NUMBER for column in columns):
        raise release.error("visit_number adds a column of that name, and the policy already lists one. Remove either.")


def _public_document(columns: Sequence[Column], entries: Mapping[str, Any]) -> dict[str, Any]:
    """The policy as a manifest holds it. Hierarchies are written out, and file names and `[input]` are left out."""
    listed = {}
    for column in columns:
        listed[column.name] = dict(entries["columns"][column.name])
        if column.hierarchy:
            listed[column.name]["hierarchy"] = column.hierarchy.paths
    document = {"version": VERSION, "release": dict(entries.get("release", {})), "columns": listed}
    return json.loads(json.dumps(document, default=str))
