"""The audit's report: building the content of report.json, and offering it as a Python value, a summary and a page."""

import datetime
from dataclasses import replace
from typing import Any, Literal, cast, overload

import anonlib
from anonlib.attacks.auditor import LAST_LOOK_SCALE, Auditor, Findings
from anonlib.attacks.report import words
from anonlib.attacks.report.advice import advise
from anonlib.attacks.result import Result
from anonlib.attacks.rules import Rule, evaluate_rules, mine_rules
from anonlib.attacks.tables.cells import ReleasedClasses
from anonlib.attacks.utility import columns, of_release
from anonlib.attacks.verdict import DECIDING, ON_INDIVIDUALS, is_under_limit
from anonlib.reports.audit import Attack, AuditDocument, AuditedColumn, AuditedFile, Rules, Search, Utility, Verdict
from anonlib.reports.pages import framed, render
from anonlib.util.messages import printable

REPORT_VERSION = 4


class AuditReport(dict[str, Any]):
    """The content of report.json, as a dict.

    A TypedDict cannot have methods, so the overloads give each key the type that it has in `AuditDocument`.
    """

    @overload  # type: ignore[override]
    def __getitem__(self, key: Literal["report_version", "people", "targets", "rows", "smallest_class"]) -> int: ...
    @overload
    def __getitem__(self, key: Literal["created", "spsv", "guarantee"]) -> str: ...
    @overload
    def __getitem__(self, key: Literal["kind"]) -> str | None: ...
    @overload
    def __getitem__(self, key: Literal["release"]) -> AuditedFile | None: ...
    @overload
    def __getitem__(self, key: Literal["verdict"]) -> Verdict: ...
    @overload
    def __getitem__(self, key: Literal["attacks"]) -> dict[str, Attack]: ...
    @overload
    def __getitem__(self, key: Literal["baseline"]) -> Literal["control", "synthetic"]: ...
    @overload
    def __getitem__(self, key: Literal["background"]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: Literal["control_people"]) -> int | None: ...
    @overload
    def __getitem__(self, key: Literal["epsilon", "total_epsilon"]) -> float | None: ...
    @overload
    def __getitem__(self, key: Literal["columns"]) -> list[AuditedColumn]: ...
    @overload
    def __getitem__(self, key: Literal["rules"]) -> Rules: ...
    @overload
    def __getitem__(self, key: Literal["utility"]) -> Utility: ...
    @overload
    def __getitem__(self, key: Literal["notes", "advice"]) -> list[str]: ...
    @overload
    def __getitem__(self, key: Literal["search"]) -> Search: ...
    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(key)

    @property
    def passed(self) -> bool:
        return self["verdict"]["passed"]

    def summary(self) -> str:
        return printable(words.summary(cast(AuditDocument, self)))

    def html(self) -> str:
        document = cast(AuditDocument, self)
        values = {**document, "headline": words.headline(document), "report": document, "words": words}
        return render("anonlib.attacks.report", "page.html", values, percent=words.percent)

    def _repr_html_(self) -> str:
        return framed(self.html(), "Disclosure audit")


def build_document(
    auditor: Auditor, findings: Findings, file: AuditedFile | None, given_rules: list[Rule] | None
) -> AuditDocument:
    """The content of report.json. `findings` must hold all the attacks. Without `given_rules`, rules are mined."""
    context, population = findings.context, auditor.population
    release = context.release
    auditor.progress("attacking the original, and attacking unaided")
    attacks = {name: _attack(name, result, findings.verdict) for name, result in auditor.with_side_figures(findings)}

    auditor.progress("measuring utility")
    utility_context = context
    if auditor.outcome is not None:  # more targets give a more precise AUC
        utility_context = replace(auditor.context(release, scale=LAST_LOOK_SCALE), earlier=context)
    rules = mine_rules(context) if given_rules is None else given_rules
    # A manifest whose noise is missing from the cells is false, so its guarantee is not quoted.
    manifest = {} if release.unnoised else release.published.verified_manifest
    document: AuditDocument = {
        "report_version": REPORT_VERSION,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "spsv": anonlib.__version__,
        "release": file,
        "verdict": findings.verdict,
        "attacks": attacks,
        "baseline": "control" if population.control else "synthetic",
        "background": context.background.source,
        "people": population.original.people,
        "targets": len(context.targets.random_members),
        "control_people": population.control.people if population.control else None,
        "rows": release.rows,
        "kind": manifest.get("kind"),
        "guarantee": manifest.get("guarantee", ""),
        "epsilon": manifest.get("epsilon"),
        "total_epsilon": None if release.spent is None else release.spent.epsilon,
        "smallest_class": _smallest_class(findings),
        "columns": columns.describe(release, population, findings.count),
        "rules": {"mined": given_rules is None, "list": evaluate_rules(context, rules)},
        "utility": of_release.measure(utility_context, findings.count, auditor.outcome),
        "notes": _notes(findings),
        "advice": [],
    }
    document["advice"] = advise(document)
    return document


def _attack(name: str, result: Result, verdict: Verdict) -> Attack:
    return {
        "risk": result.risk,
        "low": result.low,
        "high": result.high,
        "success": result.success,
        "baseline": result.baseline,
        "unaided": result.unaided,
        "before": result.before,
        "scope": result.scope,
        "targets": result.targets,
        "outsiders": result.outsiders,
        "details": dict(result.details),
        "error": result.error,
        "on_individuals": name in ON_INDIVIDUALS,
        "decides": name in DECIDING[verdict["recipient"]],
        "under_limit": is_under_limit(name, result, verdict["max_risk"]),
    }


def _smallest_class(findings: Findings) -> int:
    """The fewest rows that share their quasi-identifiers, leaving out rows in which all of those are `*`."""
    context, release = findings.context, findings.context.release
    classes = ReleasedClasses.of([release.literal[i] for i in context.population.quasi], release.rows)
    return int(classes.sizes[context.shows_quasi[classes.example]].min(initial=release.rows))


def _notes(findings: Findings) -> list[str]:
    population, release, leak = findings.context.population, findings.context.release, findings.count.order_leak
    notes = []
    if unlisted := [column.name for column in population.pick(population.unlisted)]:
        notes.append(f"The release holds {words.quoted(unlisted)}, which the policy does not release.")
    if release.unnoised:
        notes.append(f"The policy gives noise to {words.quoted(release.unnoised)}, but the release shows none there.")
    if weight := population.policy.survey_weight:
        if weight in release.published and weight.name not in release.published.origins and not release.is_synthetic:
            notes.append(f'"{weight.name}" holds the mean survey weight of each class, which sets no row apart.')
        notes.append("The figures of utility compare the rows as they stand, without their survey weights.")
    if leak:
        what = "The rows are" if leak.position is None else f'The values of "{leak.position}" are'
        notes.append(f"{what} in the order of {'the original' if leak.key is None else words.quoted([leak.key])}.")
    return notes
