"""The four steps. A GET shows a page and changes no choice; `forms.py` has the POSTs."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from flask import Blueprint, current_app, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue

from anonlib.app import downloads, purposes, studies
from anonlib.app.choices import as_toml
from anonlib.app.session import Session
from anonlib.app.table import OpenTable
from anonlib.policy import Grid, Policy
from anonlib.reports.risk import RiskCounts

pages = Blueprint("pages", __name__)
# The report and the dictionary carry their own styles, and run nothing.
STANDALONE = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


def current() -> Session:
    return cast(Session, current_app.config["SESSION"])


def go(page: str, **arguments: Any) -> ResponseReturnValue:
    return redirect(url_for(f"pages.{page}", **arguments), 303)


def show(page: str, **content: Any) -> str:
    session, spent = current(), None
    with session.beside("study"):
        spent = session.study.spent() if session.study else None
    problems = {**(session.table.problems if session.table else {}), **session.problems}
    shared = {"page": page, "state": session, "table": session.table, "problems": problems, "spent": spent}
    return render_template(f"{page}.html", **shared, **content)


@pages.get("/")
def start() -> ResponseReturnValue:
    return show("start")


def _counts(table: OpenTable) -> RiskCounts | None:
    """None while they are being counted, or if they cannot be."""
    current().problems.pop("counts", None)
    with current().beside("counts"):
        return table.counts()
    return None


@pages.get("/columns")
def columns() -> ResponseReturnValue:
    session = current()
    if (table := session.table) is None or table.draft is None:
        return go("start")
    session.pause_pricing()
    table.has_unseen_refusal = False
    return show("columns", lines=table.lines(), counts=_counts(table), editing=request.args.get("edit"))


@pages.get("/purpose")
def purpose() -> ResponseReturnValue:
    session = current()
    if (table := session.table) is None or table.draft is None or session.study is None:
        return go("start")
    counts = _counts(table)
    if table.question or table.has_unseen_refusal or (table.is_settled and "counts" in session.problems):
        return go("columns")
    if not table.is_settled or counts is None:
        return show("purpose", is_ready=False)

    document = table.document
    chosen = session.chosen()
    recommended, why = purposes.recommend(chosen, document, counts, session.has_failed())
    method = chosen.method or recommended
    amounts = purposes.amounts(chosen, method, document, counts)
    for_anyone = replace(chosen, recipient="public")  # the errors are the same, so they are not worked out again
    options = session.options.to(*((for_anyone.plan(method, document, amount), counts) for amount in amounts))
    losses, is_pricing, left = {}, method == "kanon" and not session.pricing().is_done(), None
    if method == "kanon" and not is_pricing:
        with session.beside("pricing"):
            losses = {choice["k"]: choice["ncp"] for choice in session.pricing().result()}
    with session.beside("study"):
        left = session.study.left()
    listed = Policy.load(document).with_role("quasi", "sensitive", "other")
    return show(
        "purpose",
        is_ready=True,
        chosen=chosen,
        method=method,
        recommended=recommended,
        why=why,
        options=dict(sorted(zip(amounts, options, strict=True))),
        amount=amounts[0],
        option=options[0],
        losses=losses,
        is_pricing=is_pricing or None in options,
        lopsided=[
            line.name for line in table.lines() if line.role == "sensitive" and line.chart and line.chart.is_lopsided
        ],
        has_private_domains=any(column.from_data for column in listed),
        left=left,
        most_epsilon=studies.EPSILON,
        names=[column.name for column in listed if column.domain],
        numbers=[column.name for column in listed if isinstance(column.domain, Grid) and not column.domain.is_date],
        studies=studies.names_in(session.studies),
    )


@pages.get("/result")
def result() -> ResponseReturnValue:
    session = current()
    if session.run:
        session.run.is_done(within=0.2)
        session.refresh()
    if not (session.run or session.result or session.problems.keys() & {"run", "cancelled"}):
        return go("purpose")
    return show("result", result=session.result, outdated=session.outdated())


@pages.get("/result/<name>")
def file(name: str) -> ResponseReturnValue:
    """One of the result's downloads or pages. The release itself is only in the recipient's download."""
    found = current().result
    offered = (downloads.FOR_RECIPIENT, downloads.TO_KEEP, downloads.REPORT, downloads.DICTIONARY)
    if found is None or name not in offered or not (found.folder / name).is_file():
        return go("result")
    if name in downloads.CONTENTS:
        own_name = f"{Path(name).stem}-{found.order.study.name.replace(' ', '-')}.zip"
        return send_file(found.folder / name, "application/zip", as_attachment=True, download_name=own_name)
    return (found.folder / name).read_bytes(), {"Content-Security-Policy": STANDALONE}


@pages.get("/policy.toml")
def policy() -> ResponseReturnValue:
    session = current()
    if session.table is None or session.study is None or not session.table.is_settled:
        return go("columns")
    session.study.keep()
    text = as_toml(session.table.document | {"budget": session.study.section}, session.table.reasons())
    return text, {"Content-Type": "application/toml", "Content-Disposition": "attachment; filename=policy.toml"}
