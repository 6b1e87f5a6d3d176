"""The tasks that make a release. Each runs in a new folder, and leaves the release, its report and the downloads."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import pyarrow as pa

import anonlib
from anonlib import AuditReport
from anonlib.app import downloads
from anonlib.app.charts import Chart
from anonlib.app.choices import as_toml
from anonlib.app.comparison import before_and_after
from anonlib.app.downloads import POLICY, RELEASE
from anonlib.app.purposes import Plan
from anonlib.app.studies import Study
from anonlib.app.tasks import announce
from anonlib.app.words import described
from anonlib.attacks import search_settings
from anonlib.errors import SpsvError
from anonlib.io.readers import cells
from anonlib.io.writers import workbook, write_table
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.reports.audit import SearchCandidate
from anonlib.util.arguments import as_flag, naming
from anonlib.util.messages import log

SHOWN_ROWS = {"aggregate": 200}  # and 8 of any other result


@dataclass(frozen=True)
class Order:
    """All that a run needs. It stays with the result, which therefore outlasts any change to the choices."""

    plan: Plan
    asked: Plan  # as the user chose it. A search changes `plan` to the settings that it finds
    study: Study
    paths: Sequence[Path]
    inputs: Sequence[str]  # the files as a command would name them
    reasons: Mapping[str, str]  # for each column's role

    def write_policy(self) -> None:
        document = self.plan.document | {"budget": self.study.section}
        Path(POLICY).write_text(as_toml(document, self.reasons), encoding="utf-8")


@dataclass
class Result:
    order: Order
    folder: Path
    manifest: Mapping[str, Any] | None = None  # None if a search found nothing that passes
    report: AuditReport | None = None  # None for a table of figures, or if the audit could not run
    problem: str = ""  # why it could not
    charge: ledger.Charge | None = None  # None if it cost nothing
    notes: list[str] = field(default_factory=list)  # the run's summary, which holds exact figures
    first_rows: list[list[str]] = field(default_factory=list)
    charts: dict[str, tuple[Chart, Chart]] = field(default_factory=dict)  # before and after

    @property
    def may_be_handed_over(self) -> bool:
        """Rows need a pass. A table of figures has no rows to attack, and rests on its guarantee."""
        return self.order.plan.method == "aggregate" or bool(self.report and self.report.passed)


def make(order: Order) -> Result:
    """Make the release, which charges the study's ledger, and then audit it."""
    plan, result = order.plan, Result(order, Path.cwd())
    order.write_policy()
    with _summaries(result.notes, order):
        frame = getattr(anonlib, plan.method)(order.paths, POLICY, key_file=order.study.key_file, **plan.keywords)
    table, result.manifest = pa.Table.from_pandas(frame, preserve_index=False), anonlib.manifest_of(frame)
    write_table(table, RELEASE, dict(result.manifest))
    if plan.method == "aggregate" and table.num_rows <= workbook.MAX_ROWS:
        workbook.write_for_print(table, result.manifest, Path(downloads.WORKBOOK))
    if plan.method != "aggregate":
        announce("Attacking the release")
        try:
            with naming(as_flag, force=True):  # the report is the one that the command writes
                result.report = anonlib.audit(order.paths, RELEASE, POLICY, **_for_the_attacks(order))
        except Exception as error:  # the release is paid for, so it is still shown
            result.problem = described(error)
    return _finished(result, table)


def search(order: Order) -> Result:
    """Look for settings of the same method that pass. Only a release that passes is charged or shown."""
    plan = order.plan
    order.write_policy()
    policy = Policy.load(POLICY)
    if plan.method == "synth":  # `harden` tries no ε that the budget cannot afford, and so none above the chosen one
        most = min(order.study.budget.epsilon, float(ledger.total([order.study.spent(), plan.keywords["epsilon"]])))
        policy = replace(policy, budget=replace(order.study.budget, epsilon=most))
    only: Any = "noise" if plan.method == "release" else plan.method
    with naming(as_flag, force=True):
        found = anonlib.harden(order.paths, policy, only=only, **_for_the_attacks(order))
    notes = _tried(found.report["search"]["candidates"])
    if found.release is None or found.manifest is None:
        return _finished(Result(order, Path.cwd(), report=found.report, notes=notes), None)
    order = replace(order, plan=_as_found(order.plan, found.report["search"]["settings"], found.manifest))
    order.write_policy()
    result = Result(order, Path.cwd(), found.manifest, found.report, notes=notes)
    return _finished(result, pa.Table.from_pandas(found.release, preserve_index=False))


def _tried(candidates: Sequence[SearchCandidate]) -> list[str]:
    lines = ["The search tried these settings:"]
    for one in candidates:
        outcome = "passed" if one["passed"] and one["confirmed"] is not False else "did not pass"
        lines.append(
            f"  {search_settings(one)}: {outcome}, with {one['information_loss']:.1%} of the information lost."
        )
    return lines


def _for_the_attacks(order: Order) -> dict[str, Any]:
    plan = order.plan
    return {"recipient": plan.recipient, "outcome": plan.outcome, "key_file": order.study.key_file, "out": "."}


def _as_found(plan: Plan, settings: Mapping[str, Any], manifest: Mapping[str, Any]) -> Plan:
    """The plan whose command makes the release that the search found."""
    if plan.method == "kanon":
        return replace(plan, keywords={name: settings[name] for name in ("k", "l", "entropy") if settings[name]})
    if plan.method == "synth":
        return replace(plan, keywords={**plan.keywords, "epsilon": settings["epsilon"]})
    used, columns = manifest["policy"]["columns"], dict(plan.document["columns"])
    for name in columns.keys() & used.keys():
        if "epsilon" in used[name]:
            columns[name] = columns[name] | {"epsilon": used[name]["epsilon"]}
    return replace(plan, document=plan.document | {"columns": columns})


@contextmanager
def _summaries(lines: list[str], order: Order) -> Iterator[None]:
    """Gather what the library logs. Its warnings repeat lines of the summary."""
    handler = BufferingHandler(capacity=10_000)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    with warnings.catch_warnings(action="ignore"):
        yield
    log.removeHandler(handler)
    text = "\n".join(record.getMessage() for record in handler.buffer)
    for path, name in zip(order.paths, order.inputs, strict=True):  # an upload's path means nothing to the user
        text = text.replace(str(path), name)
    lines += text.splitlines()


def _finished(result: Result, table: pa.Table | None) -> Result:
    announce("Packing the downloads")
    order = result.order
    if table is not None:
        head = table.slice(0, SHOWN_ROWS.get(order.plan.method, 8))
        head = _rounded(head) if order.plan.method == "aggregate" else head
        result.first_rows = [[cell or "" for cell in row.values()] for row in _as_text(head).to_pylist()]
    if table is not None and result.manifest and order.plan.method != "aggregate":
        with suppress(SpsvError):  # a release that is paid for must not be lost for want of a chart
            result.charts = before_and_after(order.paths, Policy.load(POLICY), table, result.manifest)
    if result.may_be_handed_over:
        downloads.pack_for_recipient()
    release_id = result.manifest["release_id"] if result.manifest else None
    result.charge = next((one for one in order.study.charges() if one.release_id == release_id), None)
    commands = downloads.commands(order.plan, order.inputs, order.study, release_id, result.charge)
    downloads.pack_to_keep(commands, result.notes)
    return result


def _rounded(figures: pa.Table) -> pa.Table:
    """Each figure and its interval, with as many decimals as the workbook shows."""
    columns = dict(zip(figures.column_names, figures.columns, strict=True))
    for name in figures.column_names:
        ends = f"{name}_low", f"{name}_high"
        if pa.types.is_floating(columns[name].type) and columns.keys() >= set(ends):
            decimals = workbook.decimals_for(*(columns[end].to_pylist() for end in ends))
            for one in (name, *ends):
                texts = [None if value is None else f"{value:z.{decimals}f}" for value in columns[one].to_pylist()]
                columns[one] = pa.array(texts, pa.string())
    return pa.table(columns)


def _as_text(table: pa.Table) -> pa.Table:
    return pa.table([cells.spelled(cells.whole(column)) for column in table.columns], table.column_names)
