"""Background knowledge as rules, "people like this have that value", as in Majeed and Hwang's Tables 4 and 5.

Rules come from a file, or are mined from the synthetic table.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from anonlib.attacks.attacker.context import AttackContext
from anonlib.attacks.options import RulesLike
from anonlib.attacks.tables.codes import missing_code, share, spell
from anonlib.attacks.tables.population import MIN_PEOPLE_TO_REPORT, Population
from anonlib.errors import PolicyError
from anonlib.policy import Grid
from anonlib.policy.loading import read_document
from anonlib.policy.section import Section
from anonlib.records.notation import read_cells
from anonlib.reports.audit import EvaluatedRule
from anonlib.util import arrays

VERSION = 1  # of a rules file
MAX_MINED_RULES = 6
MAX_RULES_PER_OUTCOME = 3
MIN_SUPPORT = 0.01  # the share of rows that must meet a mined rule's "if"
SUPPORT_SMOOTHING = 10  # rows added to a rule's support, so that rules about few rows rank lower
MAX_MINED_COLUMNS = 10
MAX_MINED_ROWS = 20_000


@dataclass(frozen=True)
class Condition:
    """One column's value lies in some runs of codes."""

    position: int
    text: str  # as the report shows it
    runs: tuple[tuple[int, int], ...]

    def holds(self, table: np.ndarray) -> np.ndarray:
        codes = table[:, self.position]
        return np.any([(first <= codes) & (codes <= last) for first, last in self.runs], axis=0)


@dataclass(frozen=True)
class Rule:
    known: tuple[Condition, ...]
    inferred: Condition

    def count(self, table: np.ndarray) -> tuple[int, int]:
        """How many rows meet both the rule's "if" and its "then", and how many meet its "if"."""
        applies = self.applies(table)
        return int(np.sum(applies & self.inferred.holds(table))), int(applies.sum())

    def applies(self, table: np.ndarray) -> np.ndarray:
        return np.all([condition.holds(table) for condition in self.known], axis=0)


def load_rules(source: RulesLike, population: Population) -> list[Rule]:
    place = "The rules" if isinstance(source, Mapping) else str(source)
    top = Section(place, source if isinstance(source, Mapping) else read_document(Path(source), "rules"))
    version, listed = top.get("version"), top.get("rule")
    top.finish()
    if version != VERSION:
        raise top.error(f"put version = {VERSION} on the first line.")
    if not isinstance(listed, list) or not listed:
        raise top.error("list each rule under [[rule]].")
    rules = []
    for number, entries in enumerate(listed, 1):
        section = Section(f"{place}, rule {number}", entries)
        known, inferred = (_conditions(section.child(key), population) for key in ("if", "then"))
        section.finish()
        if not known or len(inferred) != 1:
            raise section.error('write it as if = { age = "40..50", sex = "Male" } and then = { income = ">50K" }.')
        rules.append(Rule(known, inferred[0]))
    return rules


def _conditions(section: Section, population: Population) -> tuple[Condition, ...]:
    positions = {column.name: i for i, column in enumerate(population.columns)}
    conditions = []
    for name, cell in section.entries.items():
        try:
            position = positions[population.policy.column(name).name]
        except (KeyError, PolicyError):
            raise section.error(f'"{name}" is no column that the policy lists and the release has.') from None
        covered = read_cells(arrays.texts([str(cell).strip()]), population.columns[position])
        if not covered.known[0]:
            raise section.error(
                f'what it gives for "{name}" is no value, range, set or hierarchy label of that column.'
            )
        runs = tuple(zip(covered.first.tolist(), covered.last.tolist(), strict=True))
        conditions.append(Condition(position, str(cell), runs))
    return tuple(conditions)


def mine_rules(context: AttackContext) -> list[Rule]:
    """The rules of one or two conditions that most raise the chance of a sensitive value in the synthetic table."""
    population, table = context.population, context.background.table[:MAX_MINED_ROWS]
    quasi = [i for i in population.quasi if i in population.listed][:MAX_MINED_COLUMNS]
    conditions = [condition for i in quasi for condition in _common(population, i)]
    outcomes = [condition for i in population.sensitive for condition in _common(population, i)]
    if not conditions or not outcomes:
        return []

    # Every "if" is a pair of conditions. A single condition is paired with itself.
    singles = [(a, a) for a in range(len(conditions))]
    doubles = [
        (a, b) for a, b in combinations(range(len(conditions)), 2) if conditions[a].position != conditions[b].position
    ]
    pairs = np.array(singles + doubles).T
    holds = np.array([condition.holds(table) for condition in conditions], np.float32)  # [condition, row]
    support = (holds @ holds.T)[*pairs]
    min_support = max(MIN_SUPPORT, 2 * MIN_PEOPLE_TO_REPORT / population.original.people) * len(table)

    found: list[tuple[float, Rule]] = []
    for outcome in outcomes:
        has_outcome = outcome.holds(table)
        with_outcome = holds[:, has_outcome]
        confidence = (with_outcome @ with_outcome.T)[*pairs] / (support + SUPPORT_SMOOTHING)
        gains = np.where(support >= min_support, confidence - has_outcome.mean(), 0)  # P(then | if) - P(then)
        for best in np.argsort(-gains, kind="stable")[:MAX_RULES_PER_OUTCOME]:
            if gains[best] > 0:
                known = tuple(conditions[i] for i in dict.fromkeys(pairs[:, best].tolist()))
                found.append((gains[best], Rule(known, outcome)))
    found.sort(key=lambda entry: -entry[0])
    reportable = [rule for _, rule in found if rule.count(population.original.records)[0] >= MIN_PEOPLE_TO_REPORT]
    return reportable[:MAX_MINED_RULES]


def _common(population: Population, position: int) -> Iterator[Condition]:
    """Conditions that many people meet: a common value, or either side of a quartile that is a common value."""
    column, codes = population.columns[position], population.original.records[:, position]
    if not isinstance(column.domain, Grid):
        for code, label in population.common_values(position).items():
            yield Condition(position, label, ((code, code),))
        return
    top = missing_code(column) - 1
    present = codes[codes <= top]
    for cut in np.unique(np.quantile(present, [0.25, 0.5, 0.75], method="lower")).tolist() if len(present) else ():
        if np.sum(present == cut) >= MIN_PEOPLE_TO_REPORT and cut < top:  # a rarer cut would be one person's value
            (value,) = spell(column, np.array([cut]))
            yield Condition(position, f"<={value}", ((0, cut),))
            yield Condition(position, f">{value}", ((cut + 1, top),))


def evaluate_rules(context: AttackContext, rules: Sequence[Rule]) -> list[EvaluatedRule]:
    """Each rule's D_risk (Majeed and Hwang, Eq. 6) in three tables, and the share of its people who are rebuilt.

    A rule about too few people gets no figures, as they would describe those people.
    """
    population, records = context.population, context.population.original.records
    tables = {"original": records, "release": context.rebuilt, "synthetic": context.background.table}
    entries = []
    for rule in rules:
        entry: EvaluatedRule = {
            "if": {population.columns[condition.position].name: condition.text for condition in rule.known},
            "then": {population.columns[rule.inferred.position].name: rule.inferred.text},
        }
        true_of = rule.applies(records) & rule.inferred.holds(records)
        if true_of.sum() >= MIN_PEOPLE_TO_REPORT:
            counts = {name: rule.count(table) for name, table in tables.items()}
            entry["d_risk"] = {name: hits / total if total else None for name, (hits, total) in counts.items()}
            entry["people"] = counts["original"][0]
            entry["support_difference"] = round(
                abs(entry["people"] - counts["synthetic"][0] * len(records) / len(tables["synthetic"]))
            )
            entry["recovered"] = share(context.recovered[true_of])
        entries.append(entry)
    return entries
