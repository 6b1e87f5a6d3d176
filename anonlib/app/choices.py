"""What the user has said about a table, and the policy that follows from it.

A policy is handled as a dict in the shape of its file. It comes from `init` or from a saved file, and `Choices.applied`
makes the few edits for which `init` has no keyword.
"""

import datetime
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomlkit

from anonlib.drafting import DraftedColumn
from anonlib.errors import PolicyError
from anonlib.policy import Budget, Policy
from anonlib.privacy import ledger
from anonlib.util import toml_text

Document = dict[str, Any]
NOISE_KEYS = ("epsilon", "mechanism", "sensitivity")


@dataclass(frozen=True)
class Draft:
    """A policy, and what it does with each column of the file."""

    document: Document
    columns: tuple[DraftedColumn, ...]


@dataclass(frozen=True)
class Choices:
    answers: Mapping[str, Any] = field(default_factory=dict)  # keywords of `init`
    roles: Mapping[str, str | None] = field(default_factory=dict)  # None leaves a column out
    domains: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # those that the user says are public
    saved: Document | None = None  # a policy to start from, in place of a draft

    @property
    def keywords(self) -> dict[str, Any]:
        """For `init`."""
        roles = {name: role for name, role in self.roles.items() if role}
        return {**self.answers, "roles": roles, "leave_out": [name for name in self.roles if name not in roles]}

    def answered(self, arguments: Mapping[str, Any]) -> "Choices":
        """With more keywords of `init`. A column that becomes the id or the weight loses the role that it had."""
        answers = {**self.answers, **arguments}
        roles = {**self.roles, **dict.fromkeys(answers.pop("leave_out", ()))}
        promoted = arguments.get("id"), arguments.get("weight")
        return replace(self, answers=answers, roles={name: roles[name] for name in roles if name not in promoted})

    def applied(self, document: Document) -> Document:
        columns = {name: self._entry(name, entry) for name, entry in document["columns"].items()}
        return document | {"columns": columns}

    def _entry(self, name: str, entry: Document) -> Document:
        if self.roles.get(name) == "other":  # the page says that it is released as it is
            entry = _without(entry, *NOISE_KEYS)
        domain = self.domains.get(name)
        if domain is None or entry["role"] == "id":
            return entry
        # The form starts from the data's values, so the guarantee must say that it rests on the user's word.
        outdated = ("hierarchy",) if domain != domain_of(entry) else ()
        return _without(entry, "REPLACE", *outdated) | dict(domain) | {"declared_public": True}


def domain_of(entry: Mapping[str, Any]) -> Document:
    """A column's range and step, or its values. Empty if it has neither."""
    if "range" in entry:
        return {"range": list(entry["range"]), "step": entry.get("step", 1)}
    values = entry.get("values") or [path[0] for path in entry.get("hierarchy", ())]
    return {"values": list(map(str, values))} if values else {}


def typed_domain(form: Mapping[str, str]) -> Document:
    """The domain in the fields of its form."""
    if "values" in form:
        return {"values": list(dict.fromkeys(filter(None, map(str.strip, form["values"].splitlines()))))}
    low, high = _point(form.get("low", "")), _point(form.get("high", ""))
    if isinstance(low, datetime.date) != isinstance(high, datetime.date):
        raise PolicyError("“Lowest” and “Highest” must both be numbers, or both be dates.")
    if not low < high:
        raise PolicyError("“Lowest” must be below “Highest”.")
    return {"range": [low, high], "step": _point(form.get("step", "1"))}


def _point(text: str) -> Any:
    """A number or a date."""
    for kind in (int, float, datetime.date.fromisoformat):
        try:
            return kind(text.strip())
        except ValueError:
            continue
    raise PolicyError("Write a number such as 18.5, or a date such as 2025-01-31.")


def _without(entry: Mapping[str, Any], *keys: str) -> Document:
    return {key: value for key, value in entry.items() if key not in keys}


def read_saved(path: Path, is_in_place: bool) -> tuple[Document, Budget | None]:
    """A saved policy with its hierarchies inlined, and its budget. One that was uploaded has lost its neighbours."""
    policy = Policy.load(path)
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if policy.budget and not is_in_place and not Path(document["budget"].get("ledger", "")).is_absolute():
        raise PolicyError(
            f"{path.name} keeps its ledger in its own folder, which a browser does not pass on. "
            "Start the app with the table and the policy named after `spsv app`."
        )
    if policy.budget:
        ledger.charges_of(policy.budget)  # refuses a ledger that is damaged, or that would start the budget afresh
    for name, entry in document["columns"].items():
        if "hierarchy" in entry:
            entry["hierarchy"] = policy.document["columns"][name]["hierarchy"]
    return _without(document, "budget"), policy.budget


def as_toml(document: Document, reasons: Mapping[str, str]) -> str:
    """The text of a policy, with the reason for each role."""
    lines = [*toml_text.comment("A policy written by `spsv app`, which can open it again."), ""]
    lines.append(f"version = {document['version']}")
    for section, settings in _without(document, "version", "columns").items():
        lines += toml_text.table([section], _inlined(settings))
    for name, entry in document["columns"].items():
        lines += toml_text.table(["columns", name], _inlined(entry), [reasons.get(name, "")])
    return "\n".join(lines) + "\n"


def _inlined(settings: Mapping[str, Any]) -> Document:
    def inline(value: Any) -> Any:
        if isinstance(value, Mapping):
            table = tomlkit.inline_table()
            table.update(value)
            return table
        return list(map(inline, value)) if isinstance(value, list) else value

    return {key: inline(value) for key, value in settings.items()}
