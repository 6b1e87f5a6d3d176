"""The table that is open: the user's choices, the draft that follows them, and who can be singled out."""

import os
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anonlib
from anonlib.app.charts import Chart
from anonlib.app.choices import Choices, Document, Draft, domain_of
from anonlib.app.reading import Reading, Sample, read
from anonlib.app.tasks import Answers, Task
from anonlib.drafting import Question
from anonlib.errors import PolicyError
from anonlib.policy import Policy
from anonlib.reports.risk import RiskCounts


@dataclass(frozen=True)
class Line:
    """One column, as its page shows it."""

    key: str  # names it in forms, so that a page left open on an earlier file changes nothing in this one
    name: str
    role: str | None
    reason: str
    entry: Document  # in the policy; empty if the draft leaves it out
    chart: Chart | None

    @property
    def domain(self) -> Document:
        return domain_of(self.entry)

    @property
    def share_outside(self) -> float:
        """The least share of the rows that lies outside a public range."""
        if self.chart is None or "range" not in self.entry or self.entry.get("REPLACE"):
            return 0
        return self.chart.share_outside(*self.entry["range"])

    @property
    def is_released(self) -> bool:
        return self.role is not None and (self.role != "id" or "treat" in self.entry)


class OpenTable:
    """Each change of the choices starts a new draft. Until that is ready, `lines` shows the change over the last."""

    def __init__(self, paths: Sequence[Path], folder: Path, choices: Choices) -> None:
        self.paths, self.folder, self.choices = list(paths), folder, choices
        self.sample: Sample | None = None
        self.draft: Draft | None = None
        self.question: Question | None = None
        self.problems: dict[str, str] = {}  # by the field beside which each belongs
        self.has_unseen_refusal = False
        self.task: Task[Reading] | None = None
        self._drafted = choices  # the choices behind `draft`
        self._field, self._serial = "file", secrets.token_hex(3)
        self._counts = Answers[RiskCounts](anonlib.risk_counts)
        self.change(choices, "file")

    @property
    def name(self) -> str:
        return self.paths[0].name + f" and {len(self.paths) - 1} more" * (len(self.paths) > 1)

    @property
    def is_settled(self) -> bool:
        return self.draft is not None and self.task is None and self.question is None

    @property
    def document(self) -> Document:
        assert self.draft is not None
        return self.choices.applied(self.draft.document)

    def change(self, choices: Choices, field: str) -> None:
        """Draft again. A refusal is shown beside `field`; if that is "file", there is no draft to fall back on."""
        self.cancel()
        self.choices, self._field, self.question = choices, field, None
        if field == "file":
            self.draft, self.problems = None, {}
        counting = []
        if self.draft:  # the user is waiting for the count, and the draft would take the processor from it
            with suppress(PolicyError):
                counting = self._counts.ask((self.paths, self._counted_policy(is_settled=False)))
        self.task = Task("Reading the file", self.folder, read, self.paths, choices, self.sample, after=counting)

    def set_roles(self, roles: Mapping[str, str | None]) -> None:
        self.change(replace(self.choices, roles={**self.choices.roles, **roles}), "columns")

    def set_domains(self, domains: Mapping[str, Mapping[str, Any] | None]) -> None:
        """Declare domains public. None takes that back."""
        assert self.draft is not None
        declared = {name: domain for name, domain in {**self.choices.domains, **domains}.items() if domain}
        choices = replace(self.choices, domains=declared)
        Policy.load(choices.applied(self.draft.document))
        self.choices = choices

    def cancel(self) -> None:
        if self.task:
            self.task.cancel()
        self.task = None

    def close(self) -> None:
        self.cancel()
        self._counts.close()

    def refresh(self) -> None:
        """Take in the draft, if it has finished."""
        if self.task is None or not self.task.is_done():
            return
        task, self.task = self.task, None
        try:
            reading = task.result()
        except anonlib.SpsvError as error:
            reading = Reading(None, problem=str(error))
        if reading.problem and self.draft:
            self._take_back(reading.problem)
            return
        self.sample, self.question = reading.sample or (self.sample if self.draft else None), reading.question
        if reading.draft:
            self.draft, self._drafted = reading.draft, self.choices
        elif reading.problem:
            self.problems["file"] = self.without_folders(reading.problem)

    def _take_back(self, problem: str) -> None:
        """Undo the role that the draft refused, and try the other changes again. Failing that, undo them all."""
        self.has_unseen_refusal = True
        new = dict(self.choices.roles.items() - self._drafted.roles.items())
        line = next((line for line in self.lines() if line.name in new and problem.startswith(f'"{line.name}"')), None)
        if line is None:
            self.problems[self._field] = f"That change was undone. {self.without_folders(problem)}"
            self.choices = replace(self._drafted, domains=self.choices.domains)
            return
        self.problems[line.key] = self.without_folders(problem)
        del new[line.name]
        self.change(replace(self.choices, roles={**self._drafted.roles, **new}), self._field)

    def without_folders(self, message: str) -> str:
        """A message with the file's name in place of its path, which for an upload means nothing to the user."""
        return message.replace(f"{self.paths[0].parent}{os.sep}", "")

    def lines(self) -> list[Line]:
        assert self.draft is not None and self.sample is not None
        entries, lines = self.document["columns"], []
        for place, (column, chart) in enumerate(zip(self.draft.columns, self.sample.charts, strict=True)):
            role, reason = self._role_of(column.name) or (column.role, column.reason)
            reason = re.sub(r" For `spsv [^.]*\.", "", reason)  # advice on how to draft for one command
            reason = reason.replace("`spsv kanon` rounds", "true rows round")
            entry = entries.get(column.name, {}) if role else {}
            lines.append(Line(f"c{self._serial}-{place}", column.name, role, reason, entry, chart))
        return lines

    def reasons(self) -> dict[str, str]:
        return {line.name: line.reason for line in self.lines()}

    def _role_of(self, name: str) -> tuple[str | None, str] | None:
        """The role and reason of a column, where the draft's own would be out of date or would name a keyword."""
        roles, answers, before = self.choices.roles, self.choices.answers, self._drafted.answers
        if name in roles and roles[name] is None:
            return None, "You left it out."
        if name in roles and roles[name] != self._drafted.roles.get(name):
            return roles[name], "You gave it this role."
        for keyword, role in (("id", "id"), ("weight", "survey_weight")):
            if answers.get(keyword) == name != before.get(keyword):
                return role, "You gave it this role."
        return None

    def holder(self, role: str) -> str | None:
        """The column that is the "id" or the "survey_weight", as last chosen."""
        keyword = {"id": "id", "survey_weight": "weight"}[role]
        if keyword in self.choices.answers:
            return self.choices.answers[keyword]
        return next((line.name for line in self.lines() if line.role == role), None)

    def counts(self) -> RiskCounts | None:
        """How many people can be singled out under the roles as they now stand. None while that is being counted."""
        return self._counts.to((self.paths, self._counted_policy(self.is_settled)))[0]

    def _counted_policy(self, is_settled: bool) -> Document:
        """The id and the quasi-identifiers alone, which need no new draft."""
        if not (released := [line for line in self.lines() if line.role]):
            raise PolicyError("Every column is left out.")
        if is_settled:
            quasi = {column.name for column in Policy.load(self.document).without_noise().with_role("quasi")}
        else:
            quasi = {line.name for line in released if line.role == "quasi"}
        columns = {name: {"role": "quasi"} for name in sorted(quasi)}
        if person := self.holder("id"):
            columns[person] = {"role": "id"}
        columns = columns or {released[0].name: {"role": "other"}}
        return {"version": 1, "input": self.document.get("input", {}), "columns": columns}
