"""The verdict. A release passes only if no attack succeeds, and the audit can also say why the release is safe.

Attacks find only the leaks that someone thought of, so their failure alone proves little. The possible reasons are:

1. `privacy`: SP-SV made this very file with differential privacy, at an ε and δ that the audit accepts.
2. `classes`: its cells are true of the original's people, and every class fits at least `crowd` of them.
3. `control`: the attacks were compared with real people who are not in it.

`crowd` is the number of people among whom each person must hide: 11 for a limit of 0.09.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from anonlib.attacks.counting.count import Count
from anonlib.attacks.counting.readings import holds_means
from anonlib.attacks.result import Result
from anonlib.attacks.tables.cells import ReleasedClasses
from anonlib.attacks.tables.codes import column_hashes
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.privacy.reidentification import least_crowd
from anonlib.reports.audit import Doubt, DoubtKind, Reason, Status, Verdict
from anonlib.util.ragged import renumber

ON_INDIVIDUALS = ("inference", "reconstruction", "prediction", "reidentification", "membership")
# For each recipient, the attacks that count toward the verdict.
DECIDING = {"public": ON_INDIVIDUALS, "controlled": ("reidentification",)}


def is_under_limit(name: str, result: Result, max_risk: float) -> bool:
    """Whether an attack's upper bound meets the limit. For re-identification, 1/11 meets 0.09."""
    return result.high < max_risk or (name == "reidentification" and result.high <= 1 / least_crowd(max_risk))


def verdict(
    results: Mapping[str, Result], count: Count, release: ParsedRelease, population: Population, max_risk: float
) -> Verdict:
    crowd = least_crowd(max_risk)

    # 1. Each attack is under the limit, is shown to be over it, or has an interval that spans it.
    deciding = DECIDING[population.recipient]
    ran = {name: results[name] for name in deciding if results[name].error is None}
    not_under = [name for name, result in ran.items() if not is_under_limit(name, result, max_risk)]
    succeeded = [name for name in not_under if _succeeds(ran[name], release, population, max_risk)]
    worst = max(succeeded or not_under or ran, key=lambda name: ran[name].high)

    # 2. Find a reason why the release is safe, and collect every doubt.
    reason, against_reason = _reason(count, release, population, crowd)
    doubts = [*_doubts_no_reason_settles(count, release), *against_reason]
    # Finding nobody means that nobody is at risk only if the count could see all that the release holds.
    is_counted = not doubts and not release.unexplained
    if not_under and not succeeded:
        may_be_bias = population.control is None and ran[worst].risk >= max_risk
        doubts.append(_doubt("stand_ins" if may_be_bias else "interval"))

    # 3. Evidence of harm outranks everything else. A pass needs a complete audit that leaves no doubt.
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
        "recipient": population.recipient,
        "max_risk": max_risk,
        "least_crowd": crowd,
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


def _doubts_no_reason_settles(count: Count, release: ParsedRelease) -> Iterator[Doubt]:
    """Leaks that neither noise, nor large classes, nor a control would rule out."""
    if (
        release.published.unverified_pseudonyms
    ):  # it may be a salted hash, or any other function of the id that someone can repeat
        yield _doubt("pseudonym", *release.published.unverified_pseudonyms)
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
    """The strongest reason why the release is safe or, if there is none, the doubts that deny it one."""
    # Even under differential privacy, any columns without noise must stand in large enough classes.
    doubts = list(_doubts_about_classes(count, release, population, crowd))
    if not doubts:
        return "privacy" if release.is_private else "classes", []
    # A control tests cells of unknown origin. It cannot excuse a flaw in cells that are known to be true.
    if population.control and all(doubt["kind"] in ("untrue", "small_classes") for doubt in doubts):
        return "control", []
    # There is no reason. Lead with the doubt whose remedy would give one.
    if release.spent is not None and not release.is_private:
        return None, [_doubt("epsilon")]
    if release.published.manifest and not release.published.is_verified:
        return None, [_doubt("changed"), *doubts]
    return None, doubts


def _doubts_about_classes(count: Count, release: ParsedRelease, population: Population, crowd: int) -> Iterator[Doubt]:
    """Doubts that the columns which no ε covers are true, and stand in classes that fit `crowd` people."""
    if release.is_private and release.is_synthetic:
        return
    is_covered = [release.is_private and release.is_noised(i) for i in range(len(population.columns))]
    if untrue := [population.columns[i].name for i in count.untrue if not is_covered[i]]:
        yield _doubt("untrue", *untrue)
    elif count.has_small_crowds or _smallest_class_of_means(release) < crowd:
        yield _doubt("small_classes")
    elif not release.published.is_verified:
        # Another tool's release can leak in ways that SP-SV's own does not.
        # With more rows than the original, someone has several. A rare value could link them, and narrow down whose.
        if release.rows > len(population.original.rows):
            yield _doubt("extra_rows")
        yield from _doubts_about_cells(release, crowd)


def _smallest_class_of_means(release: ParsedRelease) -> float:
    """Classes of means fit nobody exactly, so their size is the k that `kanon` checked. Infinite if there are none."""
    if not any(holds_means(release, i) for i in release.known):
        return np.inf
    classes = ReleasedClasses.of([release.literal[i] for i in release.known], release.rows)
    return min(int(classes.sizes.min()), release.published.verified_manifest["criteria"]["k"])


def _doubts_about_cells(release: ParsedRelease, crowd: int) -> Iterator[Doubt]:
    """Doubts that cells say more than which values they cover.

    If a value can be written in several ways, the choice among them may give it away: a range may be centred on it, or
    a set may list it first. The count cannot see that. Whatever the choice means, it is harmless where at least `crowd`
    rows are written exactly alike.
    """
    shown = [cells for cells in release.literal if cells.column in release.published]
    spellings = {cells: release.published.spellings(cells.column) for cells in shown}
    known = [release.literal[i] for i in release.known if release.literal[i] in spellings]
    written_alike = renumber(column_hashes([spellings[cells] for cells in known], release.rows) >> np.uint64(1))
    in_small_class = np.bincount(written_alike)[written_alike] < crowd

    overlapping = [cells for cells in known if cells.bands() is None and (in_small_class & ~cells.is_suppressed).any()]
    if overlapping:
        yield _doubt("own_ranges", *(cells.column.name for cells in overlapping))

    respelled = []
    for cells, spelling in spellings.items():
        rows_with_spelling = np.bincount(spelling)[spelling]
        has_other_spellings = rows_with_spelling < np.bincount(cells.of_rows)[cells.of_rows]
        is_rare = (rows_with_spelling < crowd) | (in_small_class if cells in known else False)
        if (has_other_spellings & is_rare).any():
            respelled.append(cells.column.name)
    if respelled:
        yield _doubt("spellings", *respelled)


def _doubt(kind: DoubtKind, *columns: str) -> Doubt:
    return {"kind": kind, "columns": list(columns)}
