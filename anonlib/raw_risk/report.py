"""The risk report as a Python value, a summary and a page. None of them holds a cell of the table."""

from decimal import Decimal
from typing import Any, cast

from anonlib.reports.pages import framed, render
from anonlib.reports.risk import RiskDocument
from anonlib.util.messages import printable

MOST_COLUMNS_NAMED = 8  # in one sentence
NO_K_HELPS = (
    "No k brings everyone within the limit, because this policy releases a pseudonym with several rows a person. "
    "Even if each row looks like those of many others, a person's rows together can fit only them. "
    "Take out the pseudonym, or take out rows_per_person to release one row for each person."
)


class RiskReport(dict[str, Any]):
    """A `RiskDocument` that a notebook shows as the page."""

    def __init__(self, document: RiskDocument) -> None:
        super().__init__(document)

    @property
    def document(self) -> RiskDocument:
        """The same dict, with the type of each key."""
        return cast(RiskDocument, self)

    def summary(self) -> str:
        return _summary(self.document)

    def html(self) -> str:
        sentences = {"headline": _headline(self.document), "about_left_out": _about_left_out(self.document)}
        values = {**self, **sentences, "linked": NO_K_HELPS}
        return render("anonlib.raw_risk", "risk.html", values, percent=_percent, amount=_amount)

    def _repr_html_(self) -> str:
        return framed(self.html(), "Disclosure risk")


def _headline(report: RiskDocument) -> str:
    """The page's title. It must not call a file harmless because the policy leaves out what makes it harmful."""
    said = f"{report['unique']:,} of {report['people']:,} people are unique"
    if (in_file := report["with_left_out"]["unique"]) > report["unique"]:
        return f"{said}, and {in_file:,} with the columns that the policy leaves out"
    return f"{said} in the policy's quasi-identifiers" if _identifiers(report) else said


def _summary(report: RiskDocument) -> str:
    lines = [
        *report["notes"],
        f"{report['unique']:,} of {report['people']:,} people are unique, and {report['over_limit']:,} are over the "
        f"limit of {100 * report['max_risk']:g}%.",
    ]
    if population := report["population"]:
        lines.append(
            f"If the attacker does not know who was sampled from the population of {population['size']:,}, "
            f"{_amount(population['expected_reidentifications'])} re-identifications are expected. The highest risk is "
            f"then {_percent(population['highest_risk'])}, and {population['over_limit']:,} people are over the limit."
        )
    shares = [f"{one['name']} {one['contribution']:.0f}%" for one in report["columns"] if one["contribution"] >= 1]
    if shares:
        lines.append(f"Contributions to uniqueness: {_listed(shares)}.")
    lines += _about_left_out(report)
    if report["rows_are_linked"]:
        lines.append(NO_K_HELPS)
    for choice in report["choices"]:
        if choice["k"] == report["k_within_limit"] and choice["ncp"] is not None:
            lines.append(f"k = {choice['k']} brings everyone within the limit, and loses about {choice['ncp']}%.")
    return printable("\n".join(lines))


def _about_left_out(report: RiskDocument) -> list[str]:
    """What the file is like with the columns that the policy does not list."""
    lines, together = [], report["with_left_out"]
    own = {"unique": report["unique"], "over_limit": report["over_limit"]}
    others = [one for one in report["left_out"] if not one["is_identifier"]]
    if together != own:
        names = [one["name"] for one in others if one["added"] != own] or [one["name"] for one in others]
        lines.append(
            f"The file also holds columns that the policy leaves out. With those, {together['unique']:,} people "
            f"are unique, and {together['over_limit']:,} are over the limit. These matter: {_listed(names)}."
        )
    if names := _identifiers(report):
        lines.append(f"Left out, and enough to single out most people with no other column: {_listed(names)}.")
    return lines


def _identifiers(report: RiskDocument) -> list[str]:
    return [one["name"] for one in report["left_out"] if one["is_identifier"]]


def _percent(share: float) -> str:
    return f"{_amount(100 * share)}%"


def _amount(number: float) -> str:
    """Three significant digits, or the whole number, and never an exponent."""
    return f"{number:,.0f}" if number >= 100 else f"{Decimal(f'{number:.3g}'):f}"


def _listed(names: list[str]) -> str:
    listed = ", ".join(names[:MOST_COLUMNS_NAMED])
    return f"{listed}, and {len(names) - MOST_COLUMNS_NAMED:,} more" if len(names) > MOST_COLUMNS_NAMED else listed
