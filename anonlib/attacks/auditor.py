"""The auditor: an attacker who is trained once on a population, and then examines any release of it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from anonlib.attacks.attacker import background, linking, on_groups, on_individuals
from anonlib.attacks.attacker.background import Background
from anonlib.attacks.attacker.context import AttackContext, Pool
from anonlib.attacks.counting.count import Count, count
from anonlib.attacks.options import AttackOptions
from anonlib.attacks.result import ALPHA, CannotRun, Result, Trial, largest_risk, worst
from anonlib.attacks.tables.population import Population, Table, read_population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility import of_release
from anonlib.attacks.verdict import ON_INDIVIDUALS, verdict
from anonlib.policy import Policy
from anonlib.reports.audit import Verdict

DEFAULT_TARGETS = 2000  # members, and as many outsiders, at the first look
MIN_TARGETS = 250  # at the first look, however large the release is
LAST_LOOK_SCALE = 4  # the last look has this many times the targets of the first
# Each look's scale and significance level. The middle look only saves time, so it gets a tenth of the level.
LOOKS = ((1, ALPHA), (2, ALPHA / 10), (LAST_LOOK_SCALE, ALPHA))
DEFAULT_STAND_INS = 5000
LINKING_WORK = 2 * 10**10  # additions in the first look's linking. A release that needs more gets fewer targets
SIDE_FIGURE_WORK = LINKING_WORK // 12  # figures outside the verdict get a smaller sample
MIN_SIDE_FIGURE_TARGETS = 50
MAX_PLACEBO_ROWS = 20_000

# Each step has its own stream of random numbers, so a release gets the same figures whatever was attacked before it.
_TRAINING, _OUTSIDERS, _HALVES, _POOL, _ATTACKS, _PLACEBO = range(6)


class Attack(NamedTuple):
    trials: Callable[[AttackContext], Iterator[Trial]]
    details: Callable[[AttackContext], dict[str, Any]]  # figures that the report gives beside the risk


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
class Findings:
    context: AttackContext
    results: dict[str, Result]
    count: Count
    verdict: Verdict


class Auditor:
    def __init__(
        self,
        population: Population,
        options: AttackOptions,
        progress: Callable[[str], None],
        generator_population: Population | None = None,
    ) -> None:
        """`generator_population` comes from `population_for_saved_generator`."""
        self.population, self.options, self.progress = population, options, progress
        self.outcome = of_release.outcome_position(population, options.outcome)
        self._background = background.learn(
            population, options, self._random(_TRAINING), progress, generator_population
        )
        wanted_outsiders = options.targets or DEFAULT_STAND_INS
        self._outsiders = background.outsiders(population, wanted_outsiders, self._random(_OUTSIDERS))
        self._pools: dict[int | None, Pool] = {}  # by half
        self._stand_in_biases: dict[tuple[int, ...], dict[str, float]] = {}  # by known columns, and then by attack

    def context(self, release: ParsedRelease, half: int | None = None, scale: int = 1) -> AttackContext:
        """The context for attacking `release`, with targets from all people or from one of two disjoint halves."""
        targets = self.options.targets or _affordable_targets(release, LINKING_WORK, MIN_TARGETS) * scale
        return self._context(release, half, targets)

    def examine(
        self, release: ParsedRelease, attacks: Iterable[str], half: int | None = None, alpha: float | None = None
    ) -> Findings:
        """Count the people at risk. Then attack ever larger samples ("looks"), until the verdict is clear.

        With `alpha` there is only the last look, at that significance level.
        """
        counted = count(release, self.population, self.options.max_risk)
        release = _with_findings_of_count(release, counted)
        people = self.population.original.people // (1 if half is None else 2)
        context, results = None, dict[str, Result]()
        for scale, level in LOOKS if alpha is None else ((LAST_LOOK_SCALE, alpha),):
            context = replace(self.context(release, half, scale), earlier=context)
            # The attacks on groups read whole tables, so a larger sample would not change them.
            wanted = [name for name in attacks if name in ON_INDIVIDUALS or name not in results]
            results |= self._allowing_for_stand_ins(run_attacks(context, wanted, level), release)
            judged = verdict(results, counted, release, self.population, self.options.max_risk)
            can_enlarge = not self.options.targets and len(context.targets.random_members) < people
            if not (can_enlarge and _more_targets_may_change(judged, counted)):
                break
        assert context is not None
        return Findings(context, results, counted, judged)

    def with_side_figures(self, findings: Findings) -> Iterator[tuple[str, Result]]:
        """Each result with its details, its risk on the original, and its success without the synthetic table."""
        context, population = findings.context, self.population
        original = ParsedRelease.exact(population, population.original.rows)
        targets = self.options.targets or min(
            _affordable_targets(table, SIDE_FIGURE_WORK, MIN_SIDE_FIGURE_TARGETS)
            for table in (original, context.release)
        )
        on_original = self._context(original, None, targets)
        unaided = replace(on_original, release=context.release, background=Background.blank(population, context.rng))
        for name, result in findings.results.items():
            if not result.error:
                attack = ATTACKS[name]
                unaided_successes = {trial.scope: trial.success for trial in attack.trials(unaided)}
                result = replace(
                    result,
                    before=largest_risk(list(attack.trials(on_original))),
                    unaided=unaided_successes.get(result.scope),
                    details=attack.details(context),
                )
            yield name, result

    def _allowing_for_stand_ins(self, results: dict[str, Result], release: ParsedRelease) -> dict[str, Result]:
        """Reduce each lower bound by the bias of stand-ins, so that this bias cannot fail a safe release."""
        significant = [name for name, result in results.items() if name in ON_INDIVIDUALS and result.low > 0]
        if self.population.control or not significant:
            return results
        shown = tuple(i for i in release.known if not release.literal[i].is_suppressed.all())
        known = shown or tuple(release.known)
        if known not in self._stand_in_biases:
            self._stand_in_biases[known] = self._risks_of_placebo(list(known))
        biases = self._stand_in_biases[known]
        return results | {name: results[name].allowing_for(biases[name]) for name in significant}

    def _risks_of_placebo(self, known: list[int]) -> dict[str, float]:
        """Each attack's upper bound on a placebo: a release of real people, none of whom is a target.

        Its true risk is 0, so what is measured is bias. Real people resemble each other more than stand-ins resemble
        them, so any release that looks real fits its targets better than it fits the stand-ins. Real rows look the
        most real, so they show the largest such bias.
        """
        population, rng = self.population, self._random(_PLACEBO)
        targets, others = np.array_split(rng.permutation(population.original.people)[: 2 * MAX_PLACEBO_ROWS], 2)
        placebo = replace(ParsedRelease.exact(population, population.original.records[others]), known=known)
        # These stand-ins learn from the targets alone. Any that had learnt from the placebo's people would be too
        # close to the placebo, and would hide the bias.
        only_targets = Table(population.original.records[targets], np.arange(len(targets)))
        stand_ins = background.outsiders(replace(population, original=only_targets), DEFAULT_TARGETS, rng)
        pool = Pool(population, targets, stand_ins, DEFAULT_TARGETS, rng)
        context = AttackContext(pool.targets(DEFAULT_TARGETS), placebo, self._background, rng)
        return {name: result.high for name, result in run_attacks(context, ON_INDIVIDUALS).items()}

    def _context(self, release: ParsedRelease, half: int | None, targets: int) -> AttackContext:
        if half not in self._pools:
            members, outsiders = np.arange(self.population.original.people), self._outsiders
            if half is not None:
                members = self._random(_HALVES).permutation(members)[half::2]
                outsiders = self._random(_HALVES).permutation(outsiders)[half::2]
            max_targets = self.options.targets or 2 * DEFAULT_TARGETS * LAST_LOOK_SCALE
            self._pools[half] = Pool(self.population, members, outsiders, max_targets, self._random(_POOL))
        return AttackContext(self._pools[half].targets(targets), release, self._background, self._random(_ATTACKS))

    def _random(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, step])


def run_attacks(context: AttackContext, names: Iterable[str], alpha: float = ALPHA) -> dict[str, Result]:
    results = {}
    for name in names:
        try:
            results[name] = worst(list(ATTACKS[name].trials(context)), alpha)
        except CannotRun as error:
            results[name] = Result.failed(str(error))
    return results


def population_for_saved_generator(
    original: Any, control: Any, policy: Policy, options: AttackOptions
) -> Population | None:
    """The population under the policy's own domains, if a generator is to be saved or loaded.

    A private release chooses domains of its own, and a generator that was saved in those would suit no other release.
    """
    if options.save_generator is None and options.load_generator is None:
        return None
    return read_population(policy, original, control)


def _more_targets_may_change(judged: Verdict, counted: Count) -> bool:
    doubts = {doubt["kind"] for doubt in judged["doubts"]}
    lacks_only_precision = judged["status"] == "unproven" and doubts <= {"interval", "stand_ins"}
    # A small sample can overstate a risk, because the worst of many trials is reported.
    fails_narrowly = bool(judged["succeeded"]) and not counted.people and judged["low"] < judged["max_risk"]
    return lacks_only_precision or fails_narrowly


def _with_findings_of_count(release: ParsedRelease, counted: Count) -> ParsedRelease:
    """The release with what the count has learnt: which ranks are true, and which declared noise is absent."""
    release = replace(release, restored=counted.restored, repeats=counted.repeats)
    absent = [i for i, reading in counted.readings.items() if reading == "value" and release.is_noised(i)]
    if release.published.is_verified or not absent:
        return release
    declared = [release.literal[i] if i in absent else cells for i, cells in enumerate(release.declared)]
    unnoised = [*release.unnoised, *(release.literal[i].column.name for i in absent)]
    return replace(release, declared=declared, unnoised=unnoised)


def _affordable_targets(release: ParsedRelease, work: int, min_targets: int) -> int:
    """How many targets each group can have, if linking them may take `work` additions."""
    sensitive_columns = sum(cells.column.role == "sensitive" for cells in release.literal)
    # Each sensitive column adds trials. The worst of many trials strays further, so it needs more targets.
    wanted = DEFAULT_TARGETS * 3 // 2 if sensitive_columns > 2 else DEFAULT_TARGETS
    groups = 4  # members and outsiders, each as a random sample and as people who are unique
    work_per_target = linking.cost(*next(iter(release.readings.values())))
    return int(np.clip(work // (groups * work_per_target), min_targets, wanted))
