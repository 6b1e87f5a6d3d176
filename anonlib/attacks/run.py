"""A whole audit: every attack, its baseline, the same on the original, and what the release is still good for."""

import datetime
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import anonlib
from anonlib.attacks import rules
from anonlib.attacks.attacker import background, linking
from anonlib.attacks.attacker.attack_context import AttackContext
from anonlib.attacks.attacker.background import Background, Knowledge
from anonlib.attacks.attacker.linking import ReleasedClasses
from anonlib.attacks.attacker.targets import choose
from anonlib.attacks.methods import (
    distribution,
    group,
    inference,
    membership,
    prediction,
    reconstruction,
    reidentification,
)
from anonlib.attacks.published import Published, read_published
from anonlib.attacks.report import words
from anonlib.attacks.report.advice import advise
from anonlib.attacks.result import ALPHA, CannotRun, Result, worst
from anonlib.attacks.tables.population import Population, read_population
from anonlib.attacks.tables.release import ParsedRelease, read_release
from anonlib.attacks.utility import of_release
from anonlib.errors import PolicyError
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy
from anonlib.schema.domain import fold
from anonlib.schema.section import is_number
from anonlib.util.arguments import Argument

REPORT_VERSION = 2
MAX_RISK = 0.09
TARGETS, LEAST_TARGETS = 5000, 250
CLOSER = 4  # times as many targets, for a closer look
WORK = 2 * 10**10  # additions in one round of linking; past this, fewer targets are taken
ATTACKS: dict[str, ModuleType] = {
    "distribution": distribution,
    "group": group,
    "inference": inference,
    "reconstruction": reconstruction,
    "prediction": prediction,
    "reidentification": reidentification,
    "membership": membership,
}
ON_INDIVIDUALS = ("inference", "reconstruction", "prediction", "reidentification", "membership")
Tell = Callable[[str], None]


@dataclass(frozen=True)
class Settings:
    max_risk: float = MAX_RISK
    knowledge: Knowledge = Knowledge()
    rules: "rules.RulesLike | None" = None
    targets: int | None = None  # in each group; by default as many as the table's size allows
    seed: int = 0

    def refuse_overwriting(self, folder_files: Iterable[Path], *read: Any) -> None:
        """Refuse outputs that are among `read`, or among the files that these settings name."""
        given = self.knowledge
        refuse_overwriting(
            [*folder_files, given.save_generator], [*read, self.rules, given.synthetic, given.load_generator]
        )

    def __post_init__(self) -> None:
        if not (is_number(self.max_risk) and 0 < self.max_risk <= 1):
            raise PolicyError(f"{Argument('max_risk')} must be above 0 and at most 1, such as 0.09.")
        if self.targets is not None and not (isinstance(self.targets, int) and self.targets >= 20):
            raise PolicyError("targets must be a whole number, at least 20.")
        if not (isinstance(self.seed, int) and self.seed >= 0):
            raise PolicyError("seed must be a whole number, 0 or above.")


class Auditor:
    """An attacker, trained once, who can attack any release of one population.

    Each step has random numbers of its own, so a release gets the same figures whatever was attacked before it.
    """

    def __init__(self, population: Population, settings: Settings, tell: Tell) -> None:
        self.population, self._settings = population, settings
        self._background = background.learn(population, settings.knowledge, self._random(0), tell)
        self._outsiders = background.outsiders(population, settings.targets or TARGETS, self._random(1))

    def context(self, release: ParsedRelease, half: int | None = None, closer: bool = False) -> AttackContext:
        """The context for attacking `release`, with targets from all people or from one of two disjoint halves."""
        members, outsiders = np.arange(self.population.original.people), self._outsiders
        if half is not None:
            members, outsiders = (self._random(2).permutation(people)[half::2] for people in (members, outsiders))
        affordable = WORK // (4 * linking.cost(*release.readings[""]))  # two groups, of members and outsiders
        count = self._settings.targets or int(np.clip(affordable, LEAST_TARGETS, TARGETS)) * (CLOSER if closer else 1)
        targets = choose(self.population, members, outsiders, count, self._random(3))
        return AttackContext(targets, release, self._background, self._random(4))

    def examine(
        self, release: ParsedRelease, names: Iterable[str], half: int | None = None
    ) -> tuple[AttackContext, dict[str, Result]]:
        """Attack a sample and, if only its size leaves the verdict open, a larger one."""
        context = self.context(release, half)
        results = attack(context, names)
        is_sample = len(context.targets.typical) < self.population.original.people // (1 if half is None else 2)
        if (
            is_sample
            and not self._settings.targets
            and verdict(results, self._settings.max_risk)["status"] == "unproven"
        ):
            context = self.context(release, half, closer=True)
            results = attack(context, results)
        return context, results

    @cached_property
    def before(self) -> AttackContext:
        """The context for attacking the original. It has more classes than any release, so it may get fewer targets."""
        return self.context(ParsedRelease.exact(self.population, self.population.original.rows))

    def _random(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, step])


def run(original: Any, release: Any, control: Any, policy: Policy, settings: Settings, tell: Tell) -> dict[str, Any]:
    tell("reading")
    published = read_published(release, policy)
    if published.manifest and published.manifest.get("kind") == "kanon":
        policy = policy.without_noise()
    population = read_population(policy, original, control, published).released_as(published)
    cells = read_release(published, population)
    given = None if settings.rules is None else rules.load(settings.rules, population)
    auditor = Auditor(population, settings, tell)
    tell("attacking the release")
    return report(auditor.before, *auditor.examine(cells, ATTACKS), published, given, settings.max_risk, tell)


def attack(context: AttackContext, names: Iterable[str], alpha: float = ALPHA) -> dict[str, Result]:
    results = {}
    for name in names:
        try:
            results[name] = worst(list(ATTACKS[name].trials(context)), alpha)
        except CannotRun as error:
            results[name] = Result.failed(str(error))
    return results


def verdict(results: dict[str, Result], max_risk: float) -> dict[str, Any]:
    """A release passes if every attack ran, and each attack on individuals has its upper bound under the limit."""
    name = max(ON_INDIVIDUALS, key=lambda name: (results[name].error is None, results[name].high))
    if any(result.error for result in results.values()):
        status = "incomplete"
    elif results[name].high < max_risk:
        status = "pass"
    else:
        is_found = any(results[name].risk >= max_risk and results[name].low > 0 for name in ON_INDIVIDUALS)
        status = "fail" if is_found else "unproven"
    bounds = {key: getattr(results[name], key) for key in ("risk", "low", "high")}
    return {"passed": status == "pass", "status": status, "max_risk": max_risk, "worst": name, **bounds}


def report(
    before: AttackContext,
    context: AttackContext,
    results: dict[str, Result],
    published: Published,
    given: list[rules.Rule] | None,
    max_risk: float,
    tell: Tell,
) -> dict[str, Any]:
    """The content of report.json, around the `results` of all attacks on `context`."""
    population = context.population
    tell("attacking the original, and attacking unaided")
    unaided = replace(context, background=Background.blank(population, context.rng))
    attacks = {name: asdict(_explained(name, result, context, before, unaided)) for name, result in results.items()}
    tell("measuring utility")
    document = {
        "report_version": REPORT_VERSION,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "spsv": anonlib.__version__,
        "verdict": verdict(results, max_risk),
        "attacks": {name: {**entry, "on_individuals": name in ON_INDIVIDUALS} for name, entry in attacks.items()},
        "baseline": "control" if population.control else "synthetic",
        "background": context.background.source,
        "people": population.original.people,
        "control_people": population.control.people if population.control else None,
        "rows": context.release.rows,
        **_guarantee(context, published),
        "columns": of_release.columns(context, before.release, published.manifest is not None),
        "rules": {
            "mined": given is None,
            "list": rules.evaluate(context, rules.mine(context) if given is None else given),
        },
        "utility": of_release.measure(context),
        "notes": _notes(context, published),
    }
    return document | {"advice": advise(document)}


def _explained(
    name: str, result: Result, context: AttackContext, before: AttackContext, unaided: AttackContext
) -> Result:
    if result.error:
        return result
    return replace(
        result,
        before=attack(before, [name])[name].risk,
        unaided=next(trial.success for trial in ATTACKS[name].trials(unaided) if trial.scope == result.scope),
        details=ATTACKS[name].details(context),
    )


def _guarantee(context: AttackContext, published: Published) -> dict[str, Any]:
    """The manifest's guarantee and ε, unless declared noise is absent, and the smallest class that the audit finds."""
    manifest = {} if context.release.unnoised else published.manifest or {}
    classes = ReleasedClasses.of([context.release.literal[i] for i in context.population.quasi])
    return {
        "guarantee": manifest.get("guarantee", ""),
        "epsilon": manifest.get("epsilon"),
        "smallest_class": int(classes.sizes[context.shown[classes.example]].min(initial=published.rows)),
    }


def _notes(context: AttackContext, published: Published) -> list[str]:
    population, release = context.population, context.release
    examined = {fold(column.name) for column in (*population.columns, *population.policy.columns)}
    findings = {
        "Released although the policy does not release them, and taken to be known to the attacker: {}.": [
            column.name for column in population.pick(population.unlisted)
        ],
        "The policy gives these columns noise, but their released cells do not look noised: {}.": release.unnoised,
        "Most cells of {} match no value of the original. If they stand for groups, give the policy their hierarchy.": (
            release.unreadable
        ),
        "Not examined, because the original has no such columns: {}.": [
            name for folded, name in published.names.items() if folded not in examined
        ],
    }
    return [sentence.format(words.quoted(names)) for sentence, names in findings.items() if names]
