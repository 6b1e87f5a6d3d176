"""The risk report as a Python value, a summary and a page. The page has the audit's style, no script and no value."""

from typing import Any

from anonlib.attacks.report.files import framed
from anonlib.typed import RiskDocument
from anonlib.util.messages import printable


class RiskReport(dict[str, Any]):
    """The content of report.json, as a dict. `RiskDocument` gives the type of each key."""

    def __init__(self, document: RiskDocument) -> None:
        super().__init__(document)

    def headline(self) -> str:
        return f"{self['unique']:,} of {self['people']:,} people are unique"

    def summary(self) -> str:
        limit = f"{100 * self['max_risk']:g}%"
        lines = [*self["notes"], f"{self.headline()}, and {self['over_limit']:,} are over the limit of {limit}."]
        if telling := [f"{one['name']} {one['contribution']:.0f}%" for one in self["columns"] if one["contribution"]]:
            lines.append(f"Contributions to uniqueness: {', '.join(telling)}.")
        for choice in self["choices"]:
            if choice["k"] == self["k_within_limit"] and choice["ncp"] is not None:
                lines.append(f"k = {choice['k']} brings everyone within the limit, and loses about {choice['ncp']}%.")
        return printable("\n".join(lines))

    def html(self) -> str:
        import jinja2

        folders = [jinja2.PackageLoader(package, ".") for package in ("anonlib.disclosure", "anonlib.attacks.report")]
        templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader(folders), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
        )
        templates.filters |= {"count": "{:,}".format, "percent": lambda share: f"{100 * share:.3g}%"}
        return templates.get_template("risk.html").render(self, headline=self.headline())

    def _repr_html_(self) -> str:
        return framed(self.html(), "Disclosure risk")
