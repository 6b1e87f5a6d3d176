"""The report as one HTML page. It has no script and loads nothing, and the template escapes all text."""

from typing import Any

import jinja2

from anonlib.attacks.report import words


def render(report: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("anonlib.attacks.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": words.percent, "interval": words.interval, "count": "{:,}".format}
    templates.globals |= {"TITLES": words.ATTACKS, "recipe": words.recipe, "words": words}
    return templates.get_template("page.html").render(report, headline=words.headline(report), report=report)
