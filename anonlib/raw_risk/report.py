"""The risk report as a Python value, a summary and a page. The page has the audit's style, no script and no value."""

from decimal import Decimal
from typing import Any

from anonlib.reports.pages import framed, render
from anonlib.reports.risk import RiskDocument
from anonlib.util.messages import printable

MOST_NAMED = 8  # columns in one sentence
LINKED = (
    "No k brings everyone within the limit, because this policy releases a pseudonym with several rows a person. "
    "Even if each row looks like those of many others, a person's rows together can fit only them. "
    "Take out the pseudonym, or take out rows_per_person to release one row for each person."
)


class RiskReport(dict[str, Any]):
    """The content of report.json, as a dict. `RiskDocument` gives the type of each key."""

    def __init__(self, document: RiskDocument) -> None:
        super().__init__(document)

    def headline(self) -> str:
        """The page's title. It must not call a file harmless because the policy leaves out what makes it harmful."""
        said, in_file = f"{self['unique']:,} of {self['people']:,} people are unique", self["with_left_out"]["unique"]
        if in_file > self["unique"]:
            return f"{said}, and {in_file:,} with the columns that the policy leaves out"
        return f"{said} in the policy's quasi-identifiers" if self._identifiers() else said

    def summary(self) -> str:
        lines = [
            *self["notes"],
            f"{self['unique']:,} of {self['people']:,} people are unique, and {self['over_limit']:,} are over the "
            f"limit of {100 * self['max_risk']:g}%.",
        ]
        lines += self._about_population()
        shares = [f"{one['name']} {one['contribution']:.0f}%" for one in self["columns"] if one["contribution"] >= 1]
        if shares:
            lines.append(f"Contributions to uniqueness: {_some(shares)}.")
        lines += self._about_left_out()
        if self["rows_are_linked"]:
            lines.append(LINKED)
        for choice in self["choices"]:
            if choice["k"] == self["k_within_limit"] and choice["ncp"] is not None:
                lines.append(f"k = {choice['k']} brings everyone within the limit, and loses about {choice['ncp']}%.")
        return printable("\n".join(lines))

    def _identifiers(self) -> list[str]:
        return [one["name"] for one in self["left_out"] if one["is_identifier"]]

    def _about_population(self) -> list[str]:
        if (population := self["population"]) is None:
            return []
        return [
            f"If the attacker does not know who was sampled from the population of {population['size']:,}, "
            f"{_amount(population['expected_reidentifications'])} re-identifications are expected. The highest risk is "
            f"then {_percent(population['highest_risk'])}, and {population['over_limit']:,} people are over the limit."
        ]

    def _about_left_out(self) -> list[str]:
        """What the file is like with the columns that the policy does not list."""
        lines, together = [], self["with_left_out"]
        own = {"unique": self["unique"], "over_limit": self["over_limit"]}
        others = [one for one in self["left_out"] if not one["is_identifier"]]
        if together != own:
            names = [one["name"] for one in others if one["added"] != own] or [one["name"] for one in others]
            lines.append(
                f"The file also holds columns that the policy leaves out. With those, {together['unique']:,} people "
                f"are unique, and {together['over_limit']:,} are over the limit. These matter: {_some(names)}."
            )
        if names := self._identifiers():
            lines.append(f"Left out, and enough to single out most people with no other column: {_some(names)}.")
        return lines

    def html(self) -> str:
        values = {**self, "headline": self.headline(), "about_left_out": self._about_left_out(), "linked": LINKED}
        return render("anonlib.raw_risk", "risk.html", values, percent=_percent, amount=_amount)

    def _repr_html_(self) -> str:
        return framed(self.html(), "Disclosure risk")


def _percent(share: float) -> str:
    return f"{_amount(100 * share)}%"


def _amount(number: float) -> str:
    """Three significant digits, or the whole number, and never an exponent."""
    return f"{number:,.0f}" if number >= 100 else f"{Decimal(f'{number:.3g}'):f}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + f", and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
