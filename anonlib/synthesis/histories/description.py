"""What synthetic histories guarantee and hold, for the manifest and in plain words. It sees noisy answers alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anonlib.domains import Chosen
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.records import manifest_parts
from anonlib.synthesis import description
from anonlib.synthesis.accounting import Scales
from anonlib.synthesis.histories.learning import LearnedHistories
from anonlib.synthesis.histories.shapes import Course
from anonlib.synthesis.histories.tables import Table

NEIGHBOURS = "adding or removing one person with all their rows in all tables"
OF_EACH_TABLE = ("header", "domains_from_data", "policy")  # the usual fields of a manifest that stand under "tables"
_COURSES = {
    Course.CONSTANT: "Constant for a person",
    Course.RISING: "Never falling from row to row",
    Course.STRICT: "Rising from row to row",
}


@dataclass(frozen=True)
class Account:
    tables: Sequence[Table]
    rows: Sequence[int]  # that were written to each
    chosen: Mapping[str, Chosen]  # for each table that had marked domains
    learned: LearnedHistories
    epsilon: float
    delta: float
    outcomes: Sequence[tuple[str, str]]

    def manifest(self, keys: Keys, rho: float) -> dict[str, Any]:
        head = manifest_parts.head("synth", self.tables[0].policy, keys, (), sum(self.rows))
        outcomes = [".".join(outcome) for outcome in self.outcomes]
        return {key: value for key, value in head.items() if key not in OF_EACH_TABLE} | {
            "epsilon": self.epsilon,
            "delta": self.delta,
            "rho": rho,
            "guarantee": " ".join(self._guarantee()),
            "neighbours": NEIGHBOURS,
            "outcome": next(iter(outcomes), None),
            "outcomes": outcomes,
            "estimated_people": round(self.learned.people.model.people),
            "too_small": bool(self._too_small()),
            "steps": [
                step | {"table": table}
                for table, steps, names in self.learned.steps
                for step in description.steps(steps, names)
            ],
            "tables": {
                table.name: self._entry(table, keys, n) for table, n in zip(self.tables, self.rows, strict=True)
            },
        }

    def _entry(self, table: Table, keys: Keys, rows: int) -> dict[str, Any]:
        head, shape = (
            manifest_parts.head("synth", table.policy, keys, table.header, rows),
            self.learned.shapes.get(table.name),
        )
        entry: dict[str, Any] = {"rows": rows, "person": table.id.name, "row_rule": table.policy.rows}
        entry["invented_keys"] = [column.name for column in table.policy.columns if not column.domain]
        entry["rows_per_person"] = shape.most if shape else 1
        if shape:
            names = [column.name for column in table.columns]
            entry["courses"] = {name: course.value for name, course in zip(names, shape.courses, strict=True)}
            entry["ordered_by"] = None if shape.leader is None else names[shape.leader]
        if table.name in self.chosen:
            entry["domains"] = self.chosen[table.name].describe()
        return entry | {key: value for key, value in head.items() if key in OF_EACH_TABLE}

    def _guarantee(self) -> list[str]:
        return [
            f"The result is differentially private with epsilon {ledger.spell(self.epsilon)} and delta "
            f"{ledger.spell(self.delta)}, for {NEIGHBOURS}.",
            *(sentence for table in self.tables for sentence in manifest_parts.declared_public(table.policy)),
        ]

    def sentences(self, people: int) -> list[str]:
        lines = [f"Released the histories of {people:,} synthetic {'person' if people == 1 else 'people'}."]
        for table, rows in zip(self.tables, self.rows, strict=True):
            shape = self.learned.shapes.get(table.name)
            lines.append(f"{table.name}: {rows:,} rows" + (f", and at most {shape.most:,} a person." if shape else "."))
            lines += [f"  {line}" for line in self._of_table(table)]
        return [*lines, *self._guarantee(), *(f"warning: {warning}" for warning in self.warnings())]

    def _of_table(self, table: Table) -> list[str]:
        lines = []
        if table.left_out:
            lines.append(f"Left out, for want of a range or values: {', '.join(table.left_out)}.")
        if table.name in self.chosen:
            lines += self.chosen[table.name].sentences()
        if table.is_people:
            return lines + description.order_found(description.order(self.learned.people.survey))
        shape, names = self.learned.shapes[table.name], [column.name for column in table.columns]
        for course, words in _COURSES.items():
            if found := [name for name, one in zip(names, shape.courses, strict=True) if one is course]:
                lines.append(f"{words}: {', '.join(found)}.")
        for side, dates in (("before", shape.followers), ("after", shape.forerunners)):
            if shape.leader is not None and dates:
                lines.append(f"Never {side} {names[shape.leader]}: {', '.join(names[one] for one in dates)}.")
        return lines

    def warnings(self) -> list[str]:
        losses = [f"{name}: {loss}" for name, chosen in self.chosen.items() for loss in chosen.losses()]
        return [*self._too_small(), *losses]

    def _too_small(self) -> list[str]:
        learned = self.learned
        models: list[tuple[str, float, Scales]] = [(name, one.people, one.scales) for name, one in learned.rows.items()]
        models += [
            (one.name, learned.people.model.people, learned.people_scales) for one in self.tables if one.is_people
        ]
        return [
            f"{name}: {description.too_small(round(people), scales, self.epsilon)}"
            for name, people, scales in models
            if people < scales.people_needed
        ]
