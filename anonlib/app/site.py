"""The Flask application, and the guard that lets only the user's own browser reach it."""

import hmac
import os
import re
import threading
import traceback
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import jinja2
from flask import Flask, Response, render_template, request
from flask.typing import ResponseReturnValue
from markupsafe import Markup, escape
from werkzeug.exceptions import HTTPException

from anonlib.app import charts, downloads, purposes, words
from anonlib.app.forms import forms
from anonlib.app.pages import go, pages
from anonlib.app.session import Session
from anonlib.attacks import words as report_words
from anonlib.privacy import ledger
from anonlib.util.arguments import naming

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # the pages show raw rows, which must not stay in the browser's cache
}
REFUSAL = b"Open the whole address that `spsv app` printed when it started.\n"


def application(session: Session, token: str, port: int, ended: threading.Event) -> WSGIApplication:
    """The Quit button sets `ended`."""
    site = Flask("anonlib.app")
    site.config.update(SESSION=session, ENDED=ended, MAX_FORM_PARTS=100_000, MAX_FORM_MEMORY_SIZE=64 << 20)
    site.jinja_options = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    site.jinja_env.add_extension("jinja2.ext.do")
    site.jinja_env.filters.update(count="{:,}".format, amount=ledger.spell, prose=_prose, breakable=_breakable)
    site.jinja_env.globals.update(words=words, report_words=report_words, METHODS=purposes.METHODS, files=downloads)
    site.jinja_env.globals.update(MOSTLY_LOST=purposes.MOSTLY_LOST, MANY=charts.MANY)
    site.register_blueprint(pages)
    site.register_blueprint(forms)

    @site.before_request
    def refresh() -> None:
        if request.method == "POST":
            session.forget_problems()
        session.refresh()

    @site.after_request
    def add_headers(response: Response) -> Response:
        for name, value in HEADERS.items():
            if name == "Cache-Control" or name not in response.headers:
                response.headers[name] = value
        return response

    @site.errorhandler(Exception)
    def explain(error: Exception) -> ResponseReturnValue:
        """Flask would log the error's text, which may quote the data."""
        if isinstance(error, HTTPException):
            return go("start")
        if os.environ.get("SPSV_TRACEBACK"):
            traceback.print_exception(error)
        session.problems["page"] = words.described(error)
        if request.endpoint == "pages.start":
            return render_template("notice.html", title="Something went wrong", text=session.problems["page"]), 500
        return go("start")

    return _Guard(site, token, port)


class _Guard:
    """Refuses other users of the machine by the token, and other web sites by Host and Origin.

    The token is the first part of every path. A cookie would not do, because a browser sends it to every port.
    """

    def __init__(self, site: WSGIApplication, token: str, port: int) -> None:
        self._site, self._token, self._hosts = site, token, (f"127.0.0.1:{port}", f"localhost:{port}")
        self._turn = threading.Lock()

    def __call__(self, environment: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        token, _, path = environment.get("PATH_INFO", "").removeprefix("/").partition("/")
        if not (hmac.compare_digest(token.encode(), self._token.encode()) and self._is_from_here(environment)):
            respond("403 Forbidden", [("Content-Type", "text/plain"), *HEADERS.items()])
            return [REFUSAL]
        with self._turn, naming(words.as_control):
            return self._site({**environment, "SCRIPT_NAME": f"/{token}", "PATH_INFO": f"/{path}"}, respond)

    def _is_from_here(self, environment: dict[str, Any]) -> bool:
        host, origin = environment.get("HTTP_HOST"), environment.get("HTTP_ORIGIN")
        only_reads = environment["REQUEST_METHOD"] in ("GET", "HEAD")
        return host in self._hosts and (origin == f"http://{host}" or (origin is None and only_reads))


def _prose(text: str) -> Markup:
    """A sentence of the library's, escaped, with its `commands` in another type."""
    return Markup(re.sub(r"`(spsv \w+)`", r"<code>\1</code>", str(escape(text))))


def _breakable(name: str) -> Markup:
    """A column's name, which may wrap after an underscore."""
    return Markup("_<wbr>").join(name.split("_"))
