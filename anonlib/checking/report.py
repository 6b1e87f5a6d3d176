"""The checker's report: built from what its job found, and shown as a summary or as a notebook's table."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from anonlib.checking.job import LOSS, ROWS, SHOWN, SUPPRESSED, SUPPRESSED_ROWS, CheckJob, Figures, worst_diversity
from anonlib.checking.loss import Original
from anonlib.engine.job import Collected
from anonlib.errors import InputError
from anonlib.policy import Column
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.reidentification import risks
from anonlib.reports.manifests import CheckReport, ClassSizes, Criteria, Diversity
from anonlib.util.messages import printable

VERSION = 1


def build_report(
    job: CheckJob,
    found: Collected,
    criteria: PrivacyCriteria,
    original: Original | None = None,
    population: int | None = None,
) -> CheckReport:
    rows, suppressed_rows = found.counts[ROWS], found.counts[SUPPRESSED_ROWS]
    if not rows:
        raise InputError("The table has no rows, so there is nothing to measure.")

    # Suppressed rows are reported apart, as other tools do. If no other row is left, they are the table's one class.
    shown, suppressed = figures_of(found, SHOWN), figures_of(found, SUPPRESSED)
    figures, set_apart = (shown, int(suppressed.sizes.sum())) if suppressed_rows < rows else (suppressed, 0)
    worst, sensitive = _worst_criteria(figures), by_column(figures, job.reader.sensitive)
    failures = criteria.failures({**worst, "sensitive": sensitive})

    # A weight gives away the stratum, so one that few rows of a class share would pick them out of it.
    weight_group = min([*shown.weight_group.tolist(), *suppressed.weight_group.tolist()], default=None)
    if weight_group is not None and weight_group < (criteria.k or 0):
        failures.append(f"with the survey weight, k is {weight_group}, below {criteria.k}")

    risk = risks(figures.sizes, figures.classes, population, set_apart)
    losses, unreadable = _losses(job, found, original)
    quasi = [column.name for column in job.reader.quasi]
    return {
        **worst,
        "prosecutor_risk": risk.prosecutor,
        "journalist_risk": risk.journalist,
        "marketer_risk": risk.marketer,
        "ncp": round(sum(losses.values()) / len(losses), 2) if losses else None,
        "rows": rows,
        "suppressed": suppressed_rows,
        "classes": int(figures.classes.sum()),
        "unit": "people" if job.person else "rows",
        "class_sizes": _class_sizes(figures),
        "quasi": quasi,
        "sensitive": sensitive,
        "single_value": dict(zip(sensitive, (shown.single_value + suppressed.single_value).tolist(), strict=True)),
        "weight_group": weight_group,
        "suppressed_class": _worst_criteria(suppressed) if suppressed_rows else None,
        "ncp_by_column": {name: round(losses[name], 2) if name in losses else None for name in quasi},
        "unreadable_cells": unreadable,
        "gate": criteria.asked(),
        "failures": failures,
        "notes": [],
        "passed": not failures,
        "version": VERSION,
    }


def figures_of(found: Collected, kind: str) -> Figures:
    """The figures of all buckets together, for the classes that are `SHOWN` or for the rows that are `SUPPRESSED`."""
    return Figures.merged([Figures(*packet.arrays) for packet in found.packets if packet.kind == kind])


def by_column(figures: Figures, sensitive: Sequence[Column]) -> dict[str, Diversity]:
    return {column.name: _diversity(row) for column, row in zip(sensitive, figures.diversity, strict=True)}


def _worst_criteria(figures: Figures) -> Criteria:
    """k, and the worst l, entropy and t of all sensitive columns."""
    return {"k": int(figures.sizes[0]), **_diversity(worst_diversity(figures.diversity))}


def _diversity(figures: np.ndarray) -> Diversity:
    if np.isnan(figures[0]):
        return {"l": None, "entropy": None, "t": None}
    return {"l": int(figures[0]), "entropy": float(figures[1]), "t": float(figures[2])}


def _class_sizes(figures: Figures) -> ClassSizes:
    sizes, classes = figures.sizes, figures.classes
    count = classes.sum()
    middle_two = np.searchsorted(np.cumsum(classes), [(count - 1) // 2, count // 2], "right")
    return {
        "min": int(sizes[0]),
        "median": float(sizes[middle_two].mean()),
        "mean": float(sizes @ classes / count),
        "max": int(sizes[-1]),
        "histogram": dict(zip(map(str, sizes.tolist()), classes.tolist(), strict=True)),
    }


def _losses(job: CheckJob, found: Collected, original: Original | None) -> tuple[dict[str, float], dict[str, int]]:
    """The loss in percent of each column that has one; and the number of cells that could not be read, by column.

    A row of the original that the table lacks costs 1 in every column.
    """
    rows = found.counts[ROWS]
    absent = original.rows - rows if original else 0
    if absent < 0:
        raise InputError(
            f"The table has {-absent:,} more rows than the original. Name the table that it was made from."
        )
    [totals] = next(packet.arrays[0] for packet in found.packets if packet.kind == LOSS)
    percent, unreadable = {}, {}
    for column, penalty, (cost, cells) in zip(job.reader.quasi, job.penalties, totals, strict=True):
        if penalty.applies:
            percent[column.name] = float(100 * (cost + absent) / (rows + absent))
        if cells:
            unreadable[column.name] = int(cells)
    return percent, unreadable


def summarise(report: CheckReport) -> str:
    figures = {"k": report["k"], "l": report["l"], "entropy": report["entropy"], "t": report["t"]}
    spelled = ", ".join(f"{name} = {round(value, 4)}" for name, value in figures.items() if value is not None)
    lines = [f"{report['rows']:,} rows in {report['classes']:,} classes, counting {report['unit']}: {spelled}."]
    if report["ncp"] is not None:
        lines.append(f"Information loss (NCP): {report['ncp']}%.")
    if suppressed := report["suppressed"]:
        mostly = " The table is mostly suppressed." if 2 * suppressed > report["rows"] else ""
        lines.append(f"{suppressed:,} rows show * in every quasi-identifier.{mostly}")
    if (weight_group := report["weight_group"]) is not None:
        lines.append(f"Some classes show several survey weights. As few as {weight_group:,} rows share one.")
    if left_out := [f'"{name}"' for name, loss in report["ncp_by_column"].items() if loss is None]:
        lines.append(
            f"The loss leaves out {', '.join(left_out)}. It is measured only where the cells are values, ranges or "
            "labels that the policy lists."
        )
    for name, cells in report["unreadable_cells"].items():
        lines.append(
            f'{cells:,} cells of "{name}" are no value, range or label of the policy, and count as wholly lost.'
        )
    return "\n".join([*report["notes"], *lines])


class NotebookReport(dict[str, Any]):
    """A report's dict, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        title = "Failed" if self["failures"] else "Passed" if self["gate"] else "Measured"
        shown = {name: value for name, value in self.items() if name not in ("passed", "version")}
        shown["class_sizes"] = {name: size for name, size in self["class_sizes"].items() if name != "histogram"}
        rows = "".join(
            f"<tr><th>{_escaped(name)}</th><td>{_escaped(value)}</td></tr>"
            for name, value in shown.items()
            if value not in (None, [], {})
        )
        # The classes keep a notebook from reading dollar signs in a column's name as a formula.
        return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{title}</caption>{rows}</table>'


def _escaped(value: object) -> str:
    match value:
        case dict():
            return ", ".join(
                f"{_escaped(name)} ({_escaped(one)})" if isinstance(one, dict) else f"{_escaped(name)}: {_escaped(one)}"
                for name, one in value.items()
                if one is not None
            )
        case list():
            return "<br>".join(map(_escaped, value))
        case float():
            return f"{round(value, 4) or value:,g}"
    return html.escape(printable(str(value)))
