"""What a k-anonymous release guarantees, for the manifest, and what the data holder should know, for the summary."""

from typing import Any

from anonlib.anonymity.layout import Layout
from anonlib.anonymity.quasi import Quasi
from anonlib.anonymity.ranges import Averaged
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.records import manifest_parts, selection, weights
from anonlib.records.fields import Field
from anonlib.reports.manifests import CheckReport
from anonlib.util.arguments import Argument

MOST_COLUMNS_NAMED = 8  # in the summary
MOSTLY_LOST_PERCENT = 50  # a release that loses more gets a warning
MEAN_WEIGHT = f"the mean survey weight of each class, rounded to {weights.SIGNIFICANT_DIGITS} significant digits"


def without_loss_of_means(report: CheckReport, layout: Layout) -> CheckReport:
    """A mean looks like an exact value, so the checker cannot see what it lost. The report must not call that 0."""
    averaged = [quasi.column.name for quasi in layout.quasi.values() if isinstance(quasi, Averaged)]
    if not averaged:
        return report
    return {**report, "ncp": None, "ncp_by_column": report["ncp_by_column"] | dict.fromkeys(averaged)}


def describe(layout: Layout, criteria: PrivacyCriteria, report: CheckReport, recoding: str | None) -> dict[str, Any]:
    """The part of the manifest that only `kanon` has."""
    fields = {field.column.name: field for field in layout.fields}
    manifest = {
        "method": layout.method.name,
        "criteria": criteria.asked(),
        **selection.describe(layout.policy),
        "guarantee": " ".join(_guarantee(layout, criteria)),
        "epsilon": None,  # no ε holds for a person
        "columns": {name: _column(fields[name]) for name in layout.header},
        "mostly_suppressed": _mostly_suppressed(report),
        "check": report,
    }
    return layout.method.describe(manifest) | ({"recoding": recoding} if recoding else {})


def summary(layout: Layout, criteria: PrivacyCriteria, report: CheckReport) -> list[str]:
    lines = [*_guarantee(layout, criteria), *_single_values(layout, criteria, report)]
    if layout.policy.has_noise:
        lines.append("No noise was added: the policy's epsilons are for `spsv release`.")
    if _mostly_suppressed(report):
        lines.append(
            "Warning: this release is mostly suppressed or generalised away. "
            "Ask for less, or mark fewer columns as quasi-identifiers."
        )
    return lines


def _single_values(layout: Layout, criteria: PrivacyCriteria, report: CheckReport) -> list[str]:
    """However large a class is, it gives away a sensitive value that all its people share. Only l prevents that."""
    rows_by_column = {
        name: rows for name, rows in report["single_value"].items() if criteria.of_column(name).get("l", 1) == 1
    }
    if not rows_by_column:
        return []
    unit = "people" if (layout.policy.rows_per_person or 1) == 1 else "rows"
    exposed = sorted(((name, rows) for name, rows in rows_by_column.items() if rows), key=lambda one: -one[1])
    if not exposed:
        return [f"0 {unit} are in a class with a single sensitive value."]
    lines = [
        f"{rows:,} of {report['rows']:,} {unit} are in a class with a single value of {name}, which gives it away."
        for name, rows in exposed[:MOST_COLUMNS_NAMED]
    ]
    if len(exposed) > MOST_COLUMNS_NAMED:
        lines.append(f"The manifest's check has that figure for {len(exposed) - MOST_COLUMNS_NAMED:,} more columns.")
    return [*lines, f"To prevent this, give {Argument('l', 2)}, or name the columns that need it."]


def _mostly_suppressed(report: CheckReport) -> bool:
    return 2 * report["suppressed"] > report["rows"] or (report["ncp"] or 0) > MOSTLY_LOST_PERCENT


def _guarantee(layout: Layout, criteria: PrivacyCriteria) -> list[str]:
    """What holds for the release, and then what is outside that guarantee."""
    person = layout.policy.id
    quasi = ", ".join(field.column.name for field in layout.quasi.values())
    counting = "" if person else ", where each row is a person"
    lines = [f"Rows that agree in {quasi} belong to at least {criteria.k:,} people{counting}."]
    phrases = {
        "l": "at least {} different values" + (" from different people" if person else ""),
        "entropy": "a normalised entropy of at least {}",
        "t": "a distance of at most {} from the whole table",
    }
    columns_of: dict[str, list[str]] = {}
    for field in layout.sensitive.values():
        asked = " and ".join(phrases[name].format(one) for name, one in criteria.of_column(field.column.name).items())
        columns_of.setdefault(asked, []).append(field.column.name)
    lines += [f"In {', '.join(names)}, each such class has {asked}." for asked, names in columns_of.items()]
    if weight := layout.policy.survey_weight:
        lines.append(f"{weight.name} holds {MEAN_WEIGHT}.")
    if others := [field.column.name for field in layout.fields if field.column.role == "other"]:
        lines.append(f"Outside k, and so open to linking: {', '.join(others)}.")
    if person and (layout.policy.rows_per_person or 1) > 1:
        link = f"the pseudonyms in {person.name} link them" if person.treat else "their classes can be intersected"
        lines.append(f"This holds for each row, and not for a person's rows together: {link}.")
    elif person and person.treat:
        lines.append(f"The pseudonyms in {person.name} link each row to other tables under the same key, outside k.")
    return lines + manifest_parts.domain_caveat(layout.policy)


def _column(field: Field) -> dict[str, Any]:
    column = field.column
    what = MEAN_WEIGHT if column.role == "survey_weight" else manifest_parts.treatment(column)
    if isinstance(field, Quasi):
        first = "" if column.treat in (None, "keep") else f"{what}, then "
        what = f"{first}generalised to {field.released_as}"
    return {"role": column.role, "treat": column.treat, "what": what}
