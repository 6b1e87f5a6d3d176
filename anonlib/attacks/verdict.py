"""The verdict. A pass must be earned: no attack succeeds, and the audit can say why the release is safe.

Attacks find only the leaks that someone thought of, so their failure alone proves little. There are three reasons:

1. `privacy`: SP-SV made this very file, with differential privacy under the cap.
2. `classes`: its cells are true of the original's people, and every class fits enough of them.
3. `control`: it was attacked beside real people who are not in it.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from anonlib.attacks.attacker.linking import ReleasedClasses
from anonlib.attacks.counting.count import Count
from anonlib.attacks.counting.readings import holds_means
from anonlib.attacks.result import Result
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.privacy.reidentification import least_crowd
from anonlib.reports.audit import Doubt, DoubtKind, Reason, Status, Verdict
from anonlib.util import arrays

ON_INDIVIDUALS = ("inference", "reconstruction", "prediction", "reidentification", "membership")
DECIDING = {"public": ON_INDIVIDUALS, "controlled": ("reidentification",)}  # for each recipient


def is_under(name: str, result: Result, max_risk: float) -> bool:
    """Whether an attack's upper bound meets the limit. For re-identification, 1/11 meets 0.09."""
    return result.high < max_risk or (name == "reidentification" and result.high <= 1 / least_crowd(max_risk))


def verdict(
    results: Mapping[str, Result], count: Count, release: ParsedRelease, population: Population, max_risk: float
) -> Verdict:
    deciding = DECIDING[population.recipient]
    ran = {name: results[name] for name in deciding if results[name].error is None}
    not_under = [name for name, result in ran.items() if not is_under(name, result, max_risk)]
    succeeded = [name for name in not_under if _succeeds(ran[name], release, population, max_risk)]

    reason, lacking = _reason(count, release, population, least_crowd(max_risk))
    doubts = [*_doubts_whatever_the_reason(count, release), *lacking]
    # Finding nobody means that nobody is at risk only if the count could see all that the release holds.
    is_counted = not doubts and not release.unexplained
    worst = max(succeeded or not_under or ran, key=lambda name: ran[name].high)
    if not_under and not succeeded:
        is_over = population.control is None and ran[worst].risk >= max_risk
        doubts.append(_doubt("stand_ins" if is_over else "interval"))

    status: Status
    if succeeded or count.people:
        status = "fail"
    elif release.unexplained or len(ran) < len(deciding):
        status = "incomplete"
    else:
        status = "unproven" if doubts else "pass"
    return {
        "passed": status == "pass",
        "status": status,
        "reason": reason if status == "pass" else None,
        "doubts": doubts if status != "fail" else [],
        "recipient": "public" if population.recipient == "public" else "controlled",
        "max_risk": max_risk,
        "least_crowd": least_crowd(max_risk),
        "people_at_risk": count.people if count.people or is_counted else None,
        "counted_all": count.is_complete if count.people else is_counted,
        "picked_out_by": count.how,
        "smallest_crowd": count.smallest_crowd and int(min(count.smallest_crowd, _smallest_class_of_means(release))),
        "unexplained": list(release.unexplained),
        "succeeded": succeeded,
        "worst": worst,
        "risk": ran[worst].risk,
        "low": ran[worst].low,
        "high": ran[worst].high,
    }


def _succeeds(result: Result, release: ParsedRelease, population: Population, max_risk: float) -> bool:
    """Whether an attack is shown to be over the limit."""
    if population.control:
        return result.risk >= max_risk and result.low > 0
    # Stand-ins must never fail a release that a control would not. The lower bound already allows for their bias, but
    # that bias is an estimate, so all of the interval must be over the limit. Against a proof they do not count at all.
    return result.low >= max_risk and not release.is_private


def _doubts_whatever_the_reason(count: Count, release: ParsedRelease) -> Iterator[Doubt]:
    """Leaks that neither noise, nor large classes, nor a control would rule out."""
    if release.published.unvouched:  # it may be a salted hash, or any other function of the id that someone can repeat
        yield _doubt("pseudonym", *release.published.unvouched)
    weight, origins = release.published.policy.survey_weight, release.published.origins
    if weight and (exact := [name for name, origin in origins.items() if origin == weight.name]):
        yield _doubt("weights", *exact)
    if count.order_leak:
        yield _doubt("order", *filter(None, [count.order_leak.position]))
    if count.has_rare_values:  # an average over a sample would not see these few people
        yield _doubt("rare_values")
    if not count.is_complete:
        yield _doubt("uncounted")


def _reason(
    count: Count, release: ParsedRelease, population: Population, crowd: int
) -> tuple[Reason | None, list[Doubt]]:
    """The strongest reason why the release is safe or, if there is none, what keeps it from having one."""
    lacking = list(_against_classes(count, release, population, crowd))
    if not lacking:
        return "privacy" if release.is_private else "classes", []
    # A control tests cells whose making is unknown. It cannot clear a flaw in cells that are known to be true.
    if population.control and all(doubt["kind"] in ("untrue", "small_classes") for doubt in lacking):
        return "control", []
    if release.spent is not None and not release.is_private:
        return None, [_doubt("epsilon")]
    if release.published.manifest and not release.published.is_as_made:
        return None, [_doubt("changed"), *lacking]
    return None, lacking


def _against_classes(count: Count, release: ParsedRelease, population: Population, crowd: int) -> Iterator[Doubt]:
    """What keeps the columns that no ε covers from being true, and in classes that fit `crowd` people."""
    if release.is_private and release.is_synthetic:
        return
    is_covered = [release.is_private and release.is_noised(i) for i in range(len(population.columns))]
    if untrue := [population.columns[i].name for i in count.untrue if not is_covered[i]]:
        yield _doubt("untrue", *untrue)
    elif count.has_small_crowds or _smallest_class_of_means(release) < crowd:
        yield _doubt("small_classes")
    elif not release.published.is_as_made:
        # With more rows than the original, someone has several. Those could be told by a rare value, and intersected.
        if release.rows > len(population.original.rows):
            yield _doubt("extra_rows")
        known = [release.literal[i] for i in release.known]
        if own_ranges := [cells.column.name for cells in known if cells.has_own_ranges(crowd)]:
            yield _doubt("own_ranges", *own_ranges)
        if respelled := _with_rare_spellings(release, crowd):
            yield _doubt("spellings", *respelled)


def _smallest_class_of_means(release: ParsedRelease) -> float:
    """A mean is true of nobody, so such classes are measured by the people whom `kanon` counted in them."""
    if not any(holds_means(release, i) for i in release.known):
        return np.inf
    classes = ReleasedClasses.of([release.literal[i] for i in release.known], release.rows)
    return min(int(classes.sizes.min()), release.published.matching_manifest["criteria"]["k"])


def _with_rare_spellings(release: ParsedRelease, crowd: int) -> list[str]:
    """The columns in which a few rows write a cell in their own way, such as 34.0017 for 34.

    Classes were formed from what cells mean, so they do not show what such a spelling gives away.
    """
    names = []
    for cells in release.literal:
        if cells.column in release.published:
            spellings = arrays.to_numpy(release.published[cells.column].indices)
            own, same_meaning = np.bincount(spellings)[spellings], np.bincount(cells.of_rows)[cells.of_rows]
            names += [cells.column.name] * bool(np.any(own < np.minimum(same_meaning, crowd)))
    return names


def _doubt(kind: DoubtKind, *columns: str) -> Doubt:
    return {"kind": kind, "columns": list(columns)}
