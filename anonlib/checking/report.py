"""What a check found, as data and as a summary."""

import html
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from anonlib.checking.figures import Figures, worst
from anonlib.policy import Column
from anonlib.util.messages import printable

VERSION = 1


@dataclass(frozen=True)
class Report:
    """docs/commands.md explains each field."""

    k: int
    l: int | None  # noqa: E741
    entropy: float | None
    t: float | None
    prosecutor_risk: float
    journalist_risk: float
    marketer_risk: float
    ncp: float | None
    rows: int
    suppressed: int
    classes: int
    unit: str
    class_sizes: dict[str, Any]
    quasi: list[str]
    sensitive: dict[str, dict[str, Any]]
    single_value: dict[str, int]
    weight_group: int | None
    suppressed_class: dict[str, Any] | None
    ncp_by_column: dict[str, float | None]
    unreadable_cells: dict[str, int]
    gate: dict[str, Any]
    failures: list[str]
    notes: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"passed": not self.failures, "version": VERSION}

    def summary(self) -> str:
        figures = {"k": self.k, "l": self.l, "entropy": self.entropy, "t": self.t}
        spelled = ", ".join(f"{name} = {round(value, 4)}" for name, value in figures.items() if value is not None)
        lines = [f"{self.rows:,} rows in {self.classes:,} classes, counting {self.unit}: {spelled}."]
        if self.ncp is not None:
            lines.append(f"Information loss (NCP): {self.ncp}%.")
        if self.suppressed:
            mostly = " The table is mostly suppressed." if 2 * self.suppressed > self.rows else ""
            lines.append(f"{self.suppressed:,} rows are suppressed; suppressed_class has their figures.{mostly}")
        if self.weight_group is not None:
            lines.append(f"Some classes show several survey weights. As few as {self.weight_group:,} rows share one.")
        if left_out := [f'"{name}"' for name, loss in self.ncp_by_column.items() if loss is None]:
            lines.append(f"The loss leaves out {', '.join(left_out)}: no domain, or a treatment that leaves it.")
        lines += [
            f'{cells:,} cells of "{name}" are no value, range or label of the policy, and count as wholly lost.'
            for name, cells in self.unreadable_cells.items()
        ]
        return "\n".join([*self.notes, *lines])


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


def criteria(figures: Figures) -> dict[str, Any]:
    """k, and the worst l, entropy and t of all sensitive columns."""
    return {"k": int(figures.sizes[0])} | named(worst(figures.diversity))


def by_column(figures: Figures, sensitive: Sequence[Column]) -> dict[str, dict[str, Any]]:
    return {column.name: named(row) for column, row in zip(sensitive, figures.diversity, strict=True)}


def named(diversity: np.ndarray) -> dict[str, Any]:
    if np.isnan(diversity[0]):
        return dict.fromkeys(("l", "entropy", "t"))
    return {"l": int(diversity[0]), "entropy": float(diversity[1]), "t": float(diversity[2])}


def class_sizes(figures: Figures) -> dict[str, Any]:
    sizes, classes = figures.sizes, figures.classes
    below = np.cumsum(classes)
    middle = np.searchsorted(below, [(below[-1] - 1) // 2, below[-1] // 2], "right")
    return {
        "min": int(sizes[0]),
        "median": float(sizes[middle].mean()),
        "mean": float(sizes @ classes / below[-1]),
        "max": int(sizes[-1]),
        "histogram": {str(size): count for size, count in zip(sizes.tolist(), classes.tolist(), strict=True)},
    }
