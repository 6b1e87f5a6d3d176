"""A whole audit: every attack, its baseline, the same on the original, and what the release is still good for."""

import datetime
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import anonlib
from anonlib.attacks import rules, worst_off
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
from anonlib.attacks.tables import matching
from anonlib.attacks.tables.population import Population, read_population
from anonlib.attacks.tables.release import ParsedRelease, read_release
from anonlib.attacks.utility import of_release
from anonlib.attacks.verdict import DECIDING, ON_INDIVIDUALS, is_under, verdict
from anonlib.engine.frames import inputs_of
from anonlib.errors import PolicyError
from anonlib.io.readers import files
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy
from anonlib.schema.section import is_number
from anonlib.util.arguments import Argument

REPORT_VERSION = 3
MAX_RISK = 0.09
TARGETS, LEAST_TARGETS = 2000, 250  # at a first look
CLOSER = 4  # times as many targets, for a closer look
LOOKS = ((1, ALPHA), (2, ALPHA / 10), (CLOSER, ALPHA))  # the middle one only saves time, so it gets little of the alpha
OUTSIDERS = 5000
ASIDE = 12  # times less work for the figures that decide nothing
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
Tell = Callable[[str], None]


@dataclass(frozen=True)
class Settings:
    max_risk: float = MAX_RISK
    knowledge: Knowledge = Knowledge()
    rules: "rules.RulesLike | None" = None
    targets: int | None = None  # in each group; by default as many as the table's size allows
    seed: int = 0
    recipient: str = "public"
    outcome: str | None = None  # the column that the recipients will study

    def refuse_overwriting(self, folder_files: Iterable[Path], *read: Any) -> None:
        """Refuse outputs that are among `read`, or among the files that these settings name."""
        given = self.knowledge
        refuse_overwriting(
            [*folder_files, given.save_generator], [*read, self.rules, given.synthetic, given.load_generator]
        )

    def __post_init__(self) -> None:
        if not (is_number(self.max_risk) and 0 < self.max_risk <= 1):
            raise PolicyError(f"{Argument('max_risk')} must be above 0 and at most 1, such as 0.09.")
        if self.recipient not in DECIDING:
            raise PolicyError(f"{Argument('recipient')} must be {' or '.join(DECIDING)}.")
        if self.targets is not None and not (isinstance(self.targets, int) and self.targets >= 20):
            raise PolicyError("targets must be a whole number, at least 20.")
        if not (isinstance(self.seed, int) and self.seed >= 0):
            raise PolicyError("seed must be a whole number, 0 or above.")


@dataclass(frozen=True)
class Findings:
    context: AttackContext
    results: dict[str, Result]
    verdict: dict[str, Any]


class Auditor:
    """An attacker, trained once, who can attack any release of one population.

    Each step has random numbers of its own, so a release gets the same figures whatever was attacked before it.
    """

    def __init__(self, population: Population, settings: Settings, tell: Tell) -> None:
        self.population, self._settings = population, settings
        self._outcome = of_release.outcome_position(population, settings.outcome)
        self._background = background.learn(population, settings.knowledge, self._random(0), tell)
        self._outsiders = background.outsiders(population, settings.targets or OUTSIDERS, self._random(1))

    def context(self, release: ParsedRelease, half: int | None = None, times: int = 1) -> AttackContext:
        """The context for attacking `release`, with targets from all people or from one of two disjoint halves."""
        count = self._settings.targets or _affordable(release, WORK, LEAST_TARGETS) * times
        return self._context(release, half, count)

    def examine(
        self, release: ParsedRelease, names: Iterable[str], half: int | None = None, alpha: float | None = None
    ) -> Findings:
        """Attack a sample and, if only its size leaves the verdict open, a larger one.

        With `alpha` there is one look only, at the larger sample.
        """
        settings, people = self._settings, self.population.original.people // (1 if half is None else 2)
        picked_out = worst_off.count(release, self.population, settings.max_risk)
        context, results = None, dict[str, Result]()
        for times, chance in LOOKS if alpha is None else ((CLOSER, alpha),):
            context = replace(self.context(release, half, times), earlier=context)
            results |= attack(
                context, [name for name in names if name in ON_INDIVIDUALS or name not in results], chance
            )
            judged = verdict(results, picked_out, release.unexplained, settings.recipient, settings.max_risk)
            is_open = not judged["passed"] and not picked_out.people and judged["low"] < settings.max_risk
            if (
                not is_open
                or judged["status"] == "incomplete"
                or settings.targets
                or len(context.targets.typical) >= people
            ):
                break
        assert context is not None
        return Findings(context, results, judged)

    def report(
        self, findings: Findings, published: Published, given: list[rules.Rule] | None, tell: Tell
    ) -> dict[str, Any]:
        """The content of report.json, around the `findings` of all attacks."""
        context, population, settings = findings.context, self.population, self._settings
        tell("attacking the original, and attacking unaided")
        exact = ParsedRelease.exact(population, population.original.rows)
        few = min(_affordable(one, WORK // ASIDE, LEAST_TARGETS // 2) for one in (exact, context.release))
        before = self._context(exact, None, settings.targets or few)
        unaided = replace(before, release=context.release, background=Background.blank(population, context.rng))
        attacks = {
            name: asdict(_explained(name, result, context, before, unaided))
            | {
                "on_individuals": name in ON_INDIVIDUALS,
                "decides": name in DECIDING[settings.recipient],
                "under_limit": is_under(name, result, settings.max_risk),
            }
            for name, result in findings.results.items()
        }
        tell("measuring utility")
        tested = (
            context if self._outcome is None else replace(self.context(context.release, times=CLOSER), earlier=context)
        )  # for a sharper AUC
        document = {
            "report_version": REPORT_VERSION,
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "spsv": anonlib.__version__,
            "verdict": findings.verdict,
            "attacks": attacks,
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
            "utility": of_release.measure(tested, self._outcome),
            "notes": _notes(context),
        }
        return document | {"advice": advise(document)}

    def _context(self, release: ParsedRelease, half: int | None, count: int) -> AttackContext:
        members, outsiders = np.arange(self.population.original.people), self._outsiders
        if half is not None:
            members, outsiders = (self._random(2).permutation(people)[half::2] for people in (members, outsiders))
        targets = choose(self.population, members, outsiders, count, self._random(3))
        return AttackContext(targets, release, self._background, self._random(4))

    def _random(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, step])


def _affordable(release: ParsedRelease, work: int, least: int) -> int:
    """The targets in each of two groups, of members and of outsiders, that `work` pays for."""
    secrets = sum(cells.column.role == "sensitive" for cells in release.literal)
    most = TARGETS * (3 if secrets > 2 else 2) // 2  # the worst of many trials strays further, and needs more targets
    return int(np.clip(work // (4 * linking.cost(*release.readings[""])), least, most))


def read(
    original: Any, release: Any, control: Any, policy: Policy, recipient: str
) -> tuple[Published, Population, ParsedRelease]:
    original = files.expand(inputs_of(original))
    published = matching.match(read_published(release, policy), original, policy).require(policy)
    if published.manifest and published.manifest.get("kind") == "kanon":
        policy = policy.without_noise()
    population = read_population(policy, original, control, published, recipient).released_as(published)
    return published, population, read_release(published, population)


def run(original: Any, release: Any, control: Any, policy: Policy, settings: Settings, tell: Tell) -> dict[str, Any]:
    tell("reading")
    published, population, cells = read(original, release, control, policy, settings.recipient)
    given = None if settings.rules is None else rules.load(settings.rules, population)
    auditor = Auditor(population, settings, tell)
    tell("attacking the release")
    return auditor.report(auditor.examine(cells, ATTACKS), published, given, tell)


def attack(context: AttackContext, names: Iterable[str], alpha: float = ALPHA) -> dict[str, Result]:
    results = {}
    for name in names:
        try:
            results[name] = worst(list(ATTACKS[name].trials(context)), alpha)
        except CannotRun as error:
            results[name] = Result.failed(str(error))
    return results


def _explained(
    name: str, result: Result, context: AttackContext, before: AttackContext, unaided: AttackContext
) -> Result:
    if result.error:
        return result
    return replace(
        result,
        before=attack(before, [name])[name].risk,
        unaided=next((trial.success for trial in ATTACKS[name].trials(unaided) if trial.scope == result.scope), None),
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


def _notes(context: AttackContext) -> list[str]:
    population, release = context.population, context.release
    findings = {
        "Released although the policy does not release them, and taken to be known to the attacker: {}.": [
            column.name for column in population.pick(population.unlisted)
        ],
        "The policy gives these columns noise, but their released cells do not look noised: {}.": release.unnoised,
    }
    return [sentence.format(words.quoted(names)) for sentence, names in findings.items() if names]
