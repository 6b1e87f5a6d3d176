"""A whole audit: every attack, its baseline, the same on the original, and what the release is still good for."""

import datetime
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import anonlib
from anonlib.attacks import rules
from anonlib.attacks.attacker import background, linking, on_groups, on_individuals
from anonlib.attacks.attacker.background import Background, Knowledge
from anonlib.attacks.attacker.context import AttackContext, Pool
from anonlib.attacks.attacker.linking import ReleasedClasses
from anonlib.attacks.counting.count import Count, count
from anonlib.attacks.report import words
from anonlib.attacks.report.advice import advise
from anonlib.attacks.result import ALPHA, CannotRun, Result, Trial, plainest, worst
from anonlib.attacks.tables.population import Population, Table, read_population
from anonlib.attacks.tables.published import identify, read_published
from anonlib.attacks.tables.release import ParsedRelease, read_release
from anonlib.attacks.tables.tracing import trace
from anonlib.attacks.utility import columns, of_release
from anonlib.attacks.verdict import DECIDING, ON_INDIVIDUALS, is_under, verdict
from anonlib.engine.frames import inputs_of
from anonlib.errors import PolicyError
from anonlib.io.readers import files
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy
from anonlib.policy.section import is_number
from anonlib.privacy.keys import Keys
from anonlib.reports.audit import AuditedFile, Verdict
from anonlib.util.arguments import Argument

REPORT_VERSION = 4
MAX_RISK = 0.09
TARGETS, LEAST_TARGETS = 2000, 250  # at a first look
CLOSER = 4  # times as many targets, for a closer look
LOOKS = ((1, ALPHA), (2, ALPHA / 10), (CLOSER, ALPHA))  # the middle one only saves time, so it gets little of the alpha
OUTSIDERS = 5000
WORK = 2 * 10**10  # additions in one round of linking; past this, fewer targets are taken
SIDE_FIGURE_WORK = WORK // 12  # figures outside the verdict get a smaller sample
LEAST_SIDE_TARGETS = 50
PLACEBO_ROWS = 20_000
Tell = Callable[[str], None]


class Attack(NamedTuple):
    trials: Callable[[AttackContext], Iterator[Trial]]
    details: Callable[[AttackContext], dict[str, Any]]


ATTACKS = {
    "distribution": Attack(on_groups.distribution, on_groups.distribution_details),
    "group": Attack(on_groups.group, on_groups.group_details),
    "inference": Attack(on_individuals.inference, on_individuals.inference_details),
    "reconstruction": Attack(on_individuals.reconstruction, on_individuals.reconstruction_details),
    "prediction": Attack(on_individuals.prediction, on_individuals.prediction_details),
    "reidentification": Attack(on_individuals.reidentification, on_individuals.reidentification_details),
    "membership": Attack(on_individuals.membership, on_individuals.membership_details),
}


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
    count: Count
    verdict: Verdict


class Auditor:
    """An attacker, trained once, who can attack any release of one population.

    Each step has random numbers of its own, so a release gets the same figures whatever was attacked before it.
    """

    def __init__(
        self, population: Population, settings: Settings, tell: Tell, stated: Population | None = None
    ) -> None:
        """`stated` is as for `background.learn`."""
        self.population, self._settings = population, settings
        self._outcome = of_release.outcome_position(population, settings.outcome)
        self._background = background.learn(population, settings.knowledge, self._random(0), tell, stated)
        self._outsiders = background.outsiders(population, settings.targets or OUTSIDERS, self._random(1))
        self._pools: dict[int | None, Pool] = {}
        self._biases: dict[tuple[int, ...], dict[str, float]] = {}

    def context(self, release: ParsedRelease, half: int | None = None, times: int = 1) -> AttackContext:
        """The context for attacking `release`, with targets from all people or from one of two disjoint halves."""
        targets = self._settings.targets or _affordable(release, WORK, LEAST_TARGETS) * times
        return self._context(release, half, targets)

    def examine(
        self, release: ParsedRelease, names: Iterable[str], half: int | None = None, alpha: float | None = None
    ) -> Findings:
        """Count the people at risk. Then attack a sample and, if only its size leaves the verdict open, a larger one.

        With `alpha` there is one look only, at the larger sample.
        """
        settings, people = self._settings, self.population.original.people // (1 if half is None else 2)
        counted = count(release, self.population, settings.max_risk)
        release = _as_found(release, counted)
        context, results = None, dict[str, Result]()
        for times, chance in LOOKS if alpha is None else ((CLOSER, alpha),):
            context = replace(self.context(release, half, times), earlier=context)
            wanted = [name for name in names if name in ON_INDIVIDUALS or name not in results]
            results |= self._allowing_for_stand_ins(attack(context, wanted, chance), release)
            judged = verdict(results, counted, release, self.population, settings.max_risk)
            doubts = {doubt["kind"] for doubt in judged["doubts"]}
            is_open = judged["status"] == "unproven" and doubts <= {"interval", "stand_ins"}
            # A first look can overstate a risk, since it takes the worst of many trials.
            is_marginal = judged["succeeded"] and not counted.people and judged["low"] < settings.max_risk
            if not (is_open or is_marginal) or settings.targets or len(context.targets.typical) >= people:
                break
        assert context is not None
        return Findings(context, results, counted, judged)

    def report(
        self, findings: Findings, file: AuditedFile | None, given: list[rules.Rule] | None, tell: Tell
    ) -> dict[str, Any]:
        """The content of report.json, around the `findings` of all attacks."""
        context, population, settings = findings.context, self.population, self._settings
        tell("attacking the original, and attacking unaided")
        attacks = {
            name: asdict(result)
            | {
                "on_individuals": name in ON_INDIVIDUALS,
                "decides": name in DECIDING[settings.recipient],
                "under_limit": is_under(name, result, settings.max_risk),
            }
            for name, result in self._with_side_figures(findings)
        }
        tell("measuring utility")
        tested = context
        if self._outcome is not None:  # more targets give a sharper AUC
            tested = replace(self.context(context.release, times=CLOSER), earlier=context)
        document = {
            "report_version": REPORT_VERSION,
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "spsv": anonlib.__version__,
            "release": file,
            "verdict": findings.verdict,
            "attacks": attacks,
            "baseline": "control" if population.control else "synthetic",
            "background": context.background.source,
            "people": population.original.people,
            "targets": len(context.targets.typical),
            "control_people": population.control.people if population.control else None,
            "rows": context.release.rows,
            **_guarantee(context),
            "columns": columns.describe(context.release, population, findings.count),
            "rules": {
                "mined": given is None,
                "list": rules.evaluate(context, rules.mine(context) if given is None else given),
            },
            "utility": of_release.measure(tested, findings.count, self._outcome),
            "notes": _notes(findings),
        }
        return document | {"advice": advise(document)}

    def _with_side_figures(self, findings: Findings) -> Iterator[tuple[str, Result]]:
        """Each result with its details, its risk on the original, and its success without the synthetic table."""
        context, population = findings.context, self.population
        exact = ParsedRelease.exact(population, population.original.rows)
        few = min(_affordable(one, SIDE_FIGURE_WORK, LEAST_SIDE_TARGETS) for one in (exact, context.release))
        before = self._context(exact, None, self._settings.targets or few)
        unaided = replace(before, release=context.release, background=Background.blank(population, context.rng))
        for name, result in findings.results.items():
            if not result.error:
                successes = {trial.scope: trial.success for trial in ATTACKS[name].trials(unaided)}
                risk, details = plainest(list(ATTACKS[name].trials(before))), ATTACKS[name].details(context)
                result = replace(result, before=risk, unaided=successes.get(result.scope), details=details)
            yield name, result

    def _allowing_for_stand_ins(self, results: dict[str, Result], release: ParsedRelease) -> dict[str, Result]:
        """Lower each lower bound by what stand-ins add to that attack's risk where the true risk is 0."""
        shown = [name for name, result in results.items() if name in ON_INDIVIDUALS and result.low > 0]
        if self.population.control or not shown:
            return results
        known = tuple(i for i in release.known if not release.literal[i].hidden.all()) or tuple(release.known)
        if known not in self._biases:
            self._biases[known] = self._placebo(list(known))
        return results | {name: results[name].allowing_for(self._biases[known][name]) for name in shown}

    def _placebo(self, known: list[int]) -> dict[str, float]:
        """Each attack's upper bound on a release of real people, none of whom is a target.

        Real people resemble each other more than stand-ins resemble them, so any release that looks real makes its
        targets seem likelier than the stand-ins. Real rows look the most real, so they show the most of that bias.
        """
        population, rng = self.population, self._random(5)
        targets, others = np.array_split(rng.permutation(population.original.people)[: 2 * PLACEBO_ROWS], 2)
        placebo = replace(ParsedRelease.exact(population, population.original.records[others]), known=known)
        # Stand-ins that had learnt from the placebo's people would be too close to it, and would hide the bias.
        records = population.original.records[targets]
        unrelated = background.outsiders(
            replace(population, original=Table(records, np.arange(len(records)))), TARGETS, rng
        )
        context = AttackContext(
            Pool(population, targets, unrelated, TARGETS, rng).targets(TARGETS), placebo, self._background, rng
        )
        return {name: result.high for name, result in attack(context, ON_INDIVIDUALS).items()}

    def _context(self, release: ParsedRelease, half: int | None, targets: int) -> AttackContext:
        if half not in self._pools:
            members, outsiders = np.arange(self.population.original.people), self._outsiders
            if half is not None:
                members, outsiders = (self._random(2).permutation(people)[half::2] for people in (members, outsiders))
            most = self._settings.targets or 2 * TARGETS * CLOSER
            self._pools[half] = Pool(self.population, members, outsiders, most, self._random(3))
        return AttackContext(self._pools[half].targets(targets), release, self._background, self._random(4))

    def _random(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, step])


def _as_found(release: ParsedRelease, counted: Count) -> ParsedRelease:
    """The release with what the count has learnt: which ranks are true, and which declared noise is absent."""
    release = replace(release, restored=counted.restored, repeats=counted.repeats)
    absent = [i for i, reading in counted.readings.items() if reading == "value" and release.is_noised(i)]
    if release.published.is_as_made or not absent:
        return release
    declared = [release.literal[i] if i in absent else cells for i, cells in enumerate(release.declared)]
    unnoised = [*release.unnoised, *(release.literal[i].column.name for i in absent)]
    return replace(release, declared=declared, unnoised=unnoised)


def _affordable(release: ParsedRelease, work: int, least: int) -> int:
    """The targets in each of two groups, of members and of outsiders, that `work` pays for."""
    secrets = sum(cells.column.role == "sensitive" for cells in release.literal)
    most = TARGETS * (3 if secrets > 2 else 2) // 2  # the worst of many trials strays further, and needs more targets
    return int(np.clip(work // (4 * linking.cost(*next(iter(release.readings.values())))), least, most))


def read(
    original: Any, release: Any, control: Any, policy: Policy, recipient: str, keys: Keys | None = None
) -> tuple[Population, ParsedRelease]:
    original = files.expand(inputs_of(original))
    published = trace(read_published(release, policy), original, keys)
    population = read_population(published.policy, original, control, published, recipient).released_as(published)
    pa.default_memory_pool().release_unused()  # the text of both tables, which Arrow would keep for later
    return population, read_release(published, population)


def stated_population(original: Any, control: Any, policy: Policy, settings: Settings) -> Population | None:
    """The population under the policy's own domains, if a generator is to be saved or loaded in those."""
    if settings.knowledge.save_generator is None and settings.knowledge.load_generator is None:
        return None
    return read_population(policy, original, control)


def run(
    original: Any, release: Any, control: Any, policy: Policy, settings: Settings, keys: Keys | None, tell: Tell
) -> dict[str, Any]:
    tell("reading")
    original, release = (files.expand(inputs_of(table)) for table in (original, release))
    control = None if control is None else files.expand(inputs_of(control))
    population, cells = read(original, release, control, policy, settings.recipient, keys)
    given = None if settings.rules is None else rules.load(settings.rules, population)
    auditor = Auditor(population, settings, tell, stated_population(original, control, policy, settings))
    tell("attacking the release")
    return auditor.report(auditor.examine(cells, ATTACKS), identify(release, cells.published), given, tell)


def attack(context: AttackContext, names: Iterable[str], alpha: float = ALPHA) -> dict[str, Result]:
    results = {}
    for name in names:
        try:
            results[name] = worst(list(ATTACKS[name].trials(context)), alpha)
        except CannotRun as error:
            results[name] = Result.failed(str(error))
    return results


def _guarantee(context: AttackContext) -> dict[str, Any]:
    """What a matching manifest guarantees, and the smallest class of rows that the audit finds."""
    release = context.release
    manifest = {} if release.unnoised else release.published.matching_manifest
    classes = ReleasedClasses.of([release.literal[i] for i in context.population.quasi], release.rows)
    return {
        "kind": manifest.get("kind"),
        "guarantee": manifest.get("guarantee", ""),
        "epsilon": manifest.get("epsilon"),
        "total_epsilon": release.spent and release.spent[0],
        "smallest_class": int(classes.sizes[context.shown[classes.example]].min(initial=release.rows)),
    }


def _notes(findings: Findings) -> list[str]:
    population, release, leak = findings.context.population, findings.context.release, findings.count.order_leak
    notes = []
    if unlisted := [column.name for column in population.pick(population.unlisted)]:
        notes.append(f"The release holds {words.quoted(unlisted)}, which the policy does not release.")
    if release.unnoised:
        notes.append(f"The policy gives noise to {words.quoted(release.unnoised)}, but the release shows none there.")
    if weight := population.policy.survey_weight:
        if weight in release.published and weight.name not in release.published.origins and not release.is_synthetic:
            notes.append(f'"{weight.name}" holds the mean survey weight of each class, which sets no row apart.')
        notes.append("The figures of utility compare the rows as they stand, without their survey weights.")
    if leak:
        what = "The rows are" if leak.position is None else f'The values of "{leak.position}" are'
        notes.append(f"{what} in the order of {'the original' if leak.key is None else words.quoted([leak.key])}.")
    return notes
