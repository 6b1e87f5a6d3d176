"""What the buttons and fields do. Each form changes the session, and sends the browser back to a page."""

import math
from dataclasses import replace
from typing import Any

from flask import Blueprint, current_app, render_template, request
from flask.typing import ResponseReturnValue

from anonlib.app import words
from anonlib.app.choices import Choices, typed_domain
from anonlib.app.pages import current, go
from anonlib.app.purposes import METHODS, Purpose
from anonlib.app.studies import Study
from anonlib.app.table import OpenTable
from anonlib.errors import PolicyError

forms = Blueprint("forms", __name__)
READING_TEXTS = ("delimiter", "encoding", "sheet", "decimal", "date_format")
READING_NUMBERS = ("skip_lines", "min_people")
LEFT_OUT, PUBLIC = "none", "public"
LEAST_EPSILON, LEAST_K, LARGEST_NUMBER = 0.001, 2, 1_000_000


class OutOfDate(Exception):
    """The form comes from a page that no longer fits the session, as in a tab that was left open."""


@forms.errorhandler(OutOfDate)
def start_again(_: OutOfDate) -> ResponseReturnValue:
    return go("start")


def _table(is_drafted: bool = True) -> OpenTable:
    table = current().table
    if table is None or (is_drafted and table.draft is None):
        raise OutOfDate
    return table


def _number(text: str, what: str, least: float, is_whole: bool = False) -> Any:
    try:
        number = int(text) if is_whole else float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not least <= number <= LARGEST_NUMBER:
        raise PolicyError(f"{what} must be a {'whole ' * is_whole}number from {least} to {LARGEST_NUMBER:,}.")
    return number


@forms.post("/open")
def open_files() -> ResponseReturnValue:
    with current().beside("file"):
        if "hospital" in request.form:
            current().open_hospital()
        else:
            uploads = [(file.filename, file.stream) for file in request.files.getlist("file") if file.filename]
            current().open_uploads(uploads)
    return go("start")


@forms.post("/reading")
def reading() -> ResponseReturnValue:
    """Read the file afresh, with these settings and none of the earlier answers or roles."""
    table = _table(is_drafted=False)
    given = {name: text for name in (*READING_TEXTS, *READING_NUMBERS) if (text := request.form.get(name, "").strip())}
    with current().beside("reading"):
        answers: dict[str, Any] = {
            name: _number(text, "A count", 0, is_whole=True) if name in READING_NUMBERS else text
            for name, text in given.items()
        }
        if missing := list(filter(None, map(str.strip, request.form.get("missing", "").split(";")))):
            answers["missing"] = missing
        table.change(Choices(answers), "file")
    return go("start")


@forms.post("/answer")
def answer() -> ResponseReturnValue:
    table = _table(is_drafted=False)
    for choice in table.question.choices if table.question else ():
        if choice.label.split() == request.form.get("label", "").split():  # a browser rewrites line ends
            table.change(table.choices.answered(choice.arguments), "columns" if table.draft else "file")
            break
    return go("columns" if table.draft else "start")


@forms.post("/stop-reading")
def stop_reading() -> ResponseReturnValue:
    table = _table(is_drafted=False)
    if table.task and table.draft is None:
        table.cancel()
        table.problems["file"] = "You stopped the reading. Choose another file, or read this one again."
    return go("start")


@forms.post("/roles")
def roles() -> ResponseReturnValue:
    """Give a role to the columns of `key`, or declare their domains public."""
    table, role, keys = _table(), request.form.get("role"), request.form.getlist("key")
    lines = [line for line in table.lines() if line.key in keys]
    with current().beside("bulk"):
        if not lines:
            raise PolicyError("Tick some columns first.")
        if role == PUBLIC:
            table.set_domains({line.name: line.domain for line in lines if line.entry.get("REPLACE")})
        elif role in (*words.ROLES, LEFT_OUT):
            wanted = None if role == LEFT_OUT else role
            changed = [line.name for line in lines if line.role not in (wanted, *words.FIXED_ROLES)]
            kept = [line for line in table.lines() if line.role in words.ROLES and line.name not in changed]
            if wanted is None and not kept:
                raise PolicyError("That would leave out every column. Keep at least one to release.")
            table.set_roles(dict.fromkeys(changed, wanted))
    return go("columns")


@forms.post("/holder/<any(id, weight):keyword>")
def holder(keyword: str) -> ResponseReturnValue:
    """Choose the column that names the person, or the survey weight."""
    table, key = _table(), request.form.get("key")
    names = {line.key: line.name for line in table.lines()} | {LEFT_OUT: None}
    if key in names and not table.choices.saved:
        table.change(table.choices.answered({keyword: names[key], f"no_{keyword}": key == LEFT_OUT}), keyword)
    return go("columns")


@forms.post("/domain/<key>")
def domain(key: str) -> ResponseReturnValue:
    table = _table()
    with current().beside("domain"):
        for line in table.lines():
            if line.key == key:
                table.set_domains({line.name: None if "undo" in request.form else typed_domain(request.form)})
        return go("columns")
    return go("columns", edit=key)


@forms.post("/purpose")
def purpose() -> ResponseReturnValue:
    """Take the whole form, and start the run if its button was the one pressed."""
    session, table = current(), _table()
    session.purpose = _purpose(session.purpose)
    with session.beside("amount"):
        session.purpose = _with_amount(session.purpose)
    with session.beside("study"):
        _choose_study()
    if request.form["method"] != request.form["shown"] and "run" not in request.form:
        session.problems.pop("amount", None)  # its field belongs to a method that is no longer shown
    # A refused text stays in its field. If the field went back to its earlier value, the next click would spend that.
    for name, place in (("custom", "amount"), ("study", "study"), ("limit", "study")):
        if place in session.problems and name in request.form:
            session.refused[name] = request.form[name]
    if "run" not in request.form or session.problems or not table.is_settled or not session.purpose.method:
        return go("purpose")
    with session.beside("start"):
        plan = session.chosen().plan(session.purpose.method, table.document)
        plan.check()
        session.make(plan)
        return go("result")
    return go("purpose")


def _purpose(before: Purpose) -> Purpose:
    """The settings in the form are those of the method that the page showed, whichever is ticked now."""
    form = request.form
    shown, ticked = form.get("shown", ""), form.get("method")
    if shown not in METHODS or ticked not in METHODS:
        raise OutOfDate
    after = replace(before, recipient="controlled" if form.get("recipient") == "controlled" else "public")
    if ticked != shown or "run" in form:
        after = replace(after, method=ticked)
    if shown == "kanon":
        after = replace(after, is_diverse="diverse" in form, has_bands="bands" in form)
    if shown == "aggregate":
        by = tuple(dict.fromkeys(filter(None, form.getlist("by"))))
        return replace(after, by=by, mean=form.get("mean", ""), median=form.get("median", ""))
    return replace(after, outcome=form.get("outcome", ""))


def _with_amount(before: Purpose) -> Purpose:
    """With the k or ε of the method that the page showed."""
    shown = request.form["shown"]
    if not (text := request.form.get("custom", "").strip() or request.form.get("amount")):
        return before
    amount = _number(text, "k", LEAST_K, is_whole=True) if shown == "kanon" else _number(text, "ε", LEAST_EPSILON)
    return replace(before, amounts={**before.amounts, shown: amount})


def _choose_study() -> None:
    session = current()
    assert session.study is not None
    named = Study.named(session.studies, request.form.get("study", session.study.name))
    if named.name != session.study.name:
        session.study = named
    # A limit that the user has not touched may be that of the study before, and must not replace this one's.
    if (limit := request.form.get("limit")) not in (None, request.form.get("shown_limit")):
        session.study = Study.named(session.studies, named.name, _number(str(limit), "The limit", LEAST_EPSILON))
        session.study.keep()


@forms.post("/search")
def search() -> ResponseReturnValue:
    session = current()
    if session.result and not session.result.may_be_handed_over and not session.outdated():
        with session.beside("run"):
            session.search()
    return go("result")


@forms.post("/cancel")
def cancel() -> ResponseReturnValue:
    current().cancel()
    return go("result")


@forms.post("/quit")
def quit_app() -> ResponseReturnValue:
    current_app.config["ENDED"].set()
    return render_template("notice.html", title="SP-SV has ended", text="Its copies of your data are being removed.")
