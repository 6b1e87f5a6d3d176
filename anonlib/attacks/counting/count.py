"""The count, over everyone, of the people whom a release singles out with a chance above the limit.

The sampled attacks give averages, in which a few people vanish. Here one person is enough to fail a release.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from anonlib.attacks.counting import copies, order
from anonlib.attacks.counting.crowds import Crowds, count_crowds
from anonlib.attacks.counting.join import Clue
from anonlib.attacks.counting.readings import Formula
from anonlib.attacks.counting.truth import CONVINCING_BITS, TrueGroup, Truth
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import missing_code, occurrences
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.privacy.reidentification import least_crowd
from anonlib.reports.audit import SingledOutBy
from anonlib.util.ragged import examples, tuple_numbers


@dataclass(frozen=True)
class Count:
    people: int = 0  # who are singled out
    how: SingledOutBy | None = None  # what singles out most of them
    is_complete: bool = True  # otherwise there may be more
    readings: dict[int, str] = field(default_factory=dict)  # how each true column was read
    apart: Sequence[int] = ()  # the columns that hold everyone's true values, but in other people's rows
    untrue: Sequence[int] = ()  # the columns that were tested, and are not true as written in every row
    smallest_crowd: int | None = None  # each person hides among at least this many, in the true cells
    has_small_crowds: bool = False  # whether too few people fit some row, though perhaps by chance
    has_rare_values: bool = False  # whether that is so in columns that otherwise follow the original closely
    formulas: dict[int, Formula] = field(default_factory=dict)  # the columns that can be worked out from known ones
    order_leak: order.Leak | None = None
    restored: dict[int, ReleasedCells] = field(default_factory=dict)  # the columns that are true by rank, read so
    repeats: int = 1  # how many times each true row was written


def count(release: ParsedRelease, population: Population, max_risk: float) -> Count:
    crowd, truth = least_crowd(max_risk), Truth(release, population)
    is_verified, original = release.published.is_verified, population.original

    # 1. People whose identifier was released.
    found: dict[SingledOutBy, int] = {"identifier": _people_named(release, population, crowd)}

    # 2. People whose true cells fit too few others, in each group of columns that are true together.
    shuffled_apart = _shuffled_apart(truth)
    counted, has_small_crowds, has_rare_values = [], False, False
    for group in truth.groups:
        known_clues = [clue for clue in group.clues if truth.is_known(clue)]
        crowds = count_crowds(known_clues, truth, release, population, crowd)
        counted.append(crowds)
        if not crowds.people:
            continue
        # These people are counted, and fail the release, only if the match is no accident.
        if _is_convincing(group, truth, release, population):
            how = max(crowds.exposed, key=lambda how: crowds.exposed[how].sum())
            found[how] = max(crowds.people, found.get(how, 0))
        # Either way they raise a doubt, unless every column of the group has noise that an accepted ε covers.
        is_covered = release.is_private and bool(group.clues) and all(map(release.is_noised, group.positions))
        if not is_covered:
            has_small_crowds = True
            # A few large classes are too little evidence for a fail. But if they match, the small ones are likely real.
            follows_original = release.rows >= len(original.rows) and group.fit.bits >= CONVINCING_BITS / 2
            has_rare_values |= follows_original and not shuffled_apart

    # 3. People whose row is given away by its position. SP-SV writes its own rows in a keyed random order.
    true_clues = _true_clues(truth, release, population)
    leak = None if is_verified else order.leak(release, population, truth, true_clues)
    if leak and leak.share > max_risk:
        found["position"] = round(min(leak.share, 1) * min(release.rows, original.people))

    # 4. People whose row was copied. This gives only an estimate, so it is made only if nothing else was found.
    if not any(found.values()):
        found["copy"] = copies.count(release, population, max_risk)

    how = max(found, key=lambda how: found[how])
    return Count(
        people=found[how],
        how=how if found[how] else None,
        is_complete=all(crowds.is_complete for crowds in counted),
        readings={clue.position: clue.reading for clue in reversed(true_clues)},  # a column's first reading wins
        apart=shuffled_apart,
        untrue=_untrue_columns(truth, counted, release),
        smallest_crowd=min((crowds.smallest for crowds in counted), default=None),
        has_small_crowds=has_small_crowds,
        has_rare_values=has_rare_values,
        formulas=truth.formulas,
        order_leak=leak,
        restored={clue.position: clue.cells for clue in true_clues if clue.reading == "rank"},
        repeats=int(truth.repeats) if true_clues and not is_verified else 1,
    )


def _true_clues(truth: Truth, release: ParsedRelease, population: Population) -> list[Clue]:
    """The largest group of true columns, unless it may be a few columns of an invented table that fit by chance."""
    if not truth.groups:
        return []
    largest = truth.groups[0]
    is_partial = 0 < len(largest.clues) < len(truth.examined)
    return [] if is_partial and not _is_convincing(largest, truth, release, population) else largest.clues


def _people_named(release: ParsedRelease, population: Population, crowd: int) -> int:
    """The people whose own identifier was released, whatever was done to the rest of the row."""
    original, named = population.original, np.zeros(population.original.people, bool)
    for i in set(population.identifiers) & set(population.unlisted):
        cells, own = release.literal[i], original.rows[:, i]
        holders = own[examples(tuple_numbers([own, original.person]))]
        is_shown = np.isin(own, cells.first[~cells.is_generalised]) & (own < missing_code(cells.column))
        named[original.person[is_shown & (occurrences(own, holders) < crowd)]] = True
    return int(named.sum())


def _is_convincing(group: TrueGroup, truth: Truth, release: ParsedRelease, population: Population) -> bool:
    """Whether the group's cells are surely real people's, and tell something about whoever they fit."""
    has_noise = any(map(release.is_noised, group.positions))
    if release.published.is_verified and not release.is_synthetic and not has_noise:
        # SP-SV says that these cells are true. But a slice without a sensitive column tells nothing about its person.
        sensitive_slices = {column.group for column in population.pick(population.sensitive)}
        return all(clue.cells.column.group in (None, *sensitive_slices) for clue in group.clues)
    # An invented row may fit one person by chance, and so may columns that were shuffled apart.
    return group.fit.bits >= CONVINCING_BITS and (len(truth.groups) == 1 or truth.is_linked(group))


def _shuffled_apart(truth: Truth) -> list[int]:
    """The columns that hold exactly the original's values, but are not true together with the largest group."""
    if len(truth.groups) < 2:
        return []
    together = truth.groups[0].positions if len(truth.groups[0].clues) > 1 else set()
    alone = {i: clue for i, clue in truth.true_alone.items() if i not in together}
    return [i for i, clue in alone.items() if np.array_equal(np.sort(clue.codes), np.sort(clue.cells.first_of_rows()))]


def _untrue_columns(truth: Truth, counted: Sequence[Crowds], release: ParsedRelease) -> list[int]:
    """The examined columns that are not shown to be true in every row.

    A verified release may have columns that are shifted, or that are true in separate groups. In any other release,
    nothing shows that this was done safely, so only the plainly true columns of the largest group count.
    """
    is_verified = release.published.is_verified
    groups = list(zip(truth.groups, counted, strict=True))
    true = set()
    for group, crowds in groups if is_verified else groups[:1]:
        if crowds.is_exact and not group.fit.surplus:
            true |= {clue.position for clue in group.clues if is_verified or _is_plain(clue, truth)}
    return [i for i in truth.examined if i not in true]


def _is_plain(clue: Clue, truth: Truth) -> bool:
    """Whether a column is true as written, or is unknown to the attacker and was only rounded or rescaled."""
    return clue.reading == "value" or (clue.reading == "rank" and not truth.is_known(clue) and bool(clue.cells.bands()))
