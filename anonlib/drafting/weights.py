"""Finding the survey weight, and the other columns that would give away a person's stratum.

Both mistakes make every figure wrong without a sign: a body weight that is taken for a sampling weight, and a sampling
weight that is missed. So a column's name and its values each give points, and between the clear cases `init` asks.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anonlib.drafting import questions
from anonlib.drafting.columns import SHORT_LIST_VALUES, ColumnCandidate, LeftOut
from anonlib.drafting.names import Kind, any_of, words
from anonlib.drafting.values import Distribution

SURE_POINTS, ASKING_POINTS = 2, 1  # the total at which a column is taken for the weight, and at which `init` asks
# The points that a column's values give.
LIKE_A_SAMPLE, UNCLEAR, LIKE_A_BODY, GROWS_WITH_SIZE = 1, 0, -1, -2
SIZE_CORRELATION = 0.25  # of ranks. Among adults, that of weight and height is about 0.45
LEAST_STANDARD_ERRORS = 3  # a correlation closer to 0 than this counts as none
COMPUTED_CORRELATION = 0.98  # a column with this rank correlation to the weight is computed from it
MEAN_TOLERANCE = 0.03  # weights that were scaled to the sample's size have a mean this close to 1
EXACT_MEAN_TOLERANCE = 0.001  # the same, for a column whose name does not suggest a weight
HEAVIEST_POUNDS = 450  # the 99th percentile of any group of patients
# (Lowest median, highest median, highest 99th percentile) of body weights: in kilograms or pounds, and in grams.
BODY_WEIGHTS = ((2, 250, HEAVIEST_POUNDS), (2000, 4000, 5500))
BODY_SPREAD = 2.5  # nearly all body weights lie within this factor of their median
HEAVIER_THAN_A_BODY = 10_000
MEASURED_DECIMALS = 2  # weighing scales show no more decimals than this
FEW_STRATA = 12  # a column of body weights has more different values than this

_USE = "It says how many people each row stands for, and is never released as it is."
FOUND_REASON, NAMED_REASON = (
    f"Its name and values suggest a sampling weight. {_USE}",
    f"You named it as the survey weight. {_USE}",
)

Candidates = Mapping[str, ColumnCandidate]

# The points that a column's name gives towards its being a sampling weight.
CERTAIN_NAME, LIKELY_NAME, PLAIN_NAME, LOOSE_NAME = 3, 2, 1, 0
LEAST_REPLICATES = 4  # numbered columns under a name that says "replicate"
LEAST_NUMBERED_WEIGHTS = 30  # under any other name of a weight; fewer may be one for each wave of a panel

# These patterns read a name without its spaces, because statistical packages run words together.
_WEIGHT = "(?:weights?|weighting|we?i?ght|wgts?|wts?|wg)"
_CERTAIN = (
    rf"(?:survey|svy|sampling|design|expansion|analysis|analytic|raking|raked|poststrat\w*|calibrat\w*|grossing"
    rf"|household|hh|interview|nonresponse|crosssectional|longitudinal|fnl|finl|llcp|asec|marsup|psp){_WEIGHT}"
    r"|(?:expansion|grossing|grossingup|raising|weighting)factor|factor(?:de)?expansion|hochrechnungsfaktor"
    r"|designgewicht|pesoamostral|ponderation|ponderador"
    # The weights of NHANES, the GSS, NHIS, the ACS, MEPS, HCUP and EU-SILC
    r"|^(?:wt(?:int|mec|saf|dr)\w+|wtss\w*|wtfa\w*|p?wgtp|perwt\d+f|discwt|rb050|pb040|db090)$"
)
# A specimen, a patient and the end of a diet have such weights too.
_LIKELY = (
    rf"(?:sample|samp|final|person|per|pers|individual|ind|respondent|case|base|population|pop|post|norm\w*){_WEIGHT}"
    rf"|^(?:p|d|s|f|an){_WEIGHT}\d*$|^{_WEIGHT}(?:final|fin|factor|var)|^(?:fexp|pondera|pond)\d*$"
)
_PLAIN = rf"^(?:{_WEIGHT}|pw|gewicht|peso|poids)$"
_LOOSE = r"weight|wgh?t|wts?\d*$|^w\d*$|gewicht|^peso|^poids|^factor$"
_REPLICATE = rf"^(?=.*(?:{_WEIGHT}|w$)).*(?:rep|brr|jk|jack|boot|bs|fay)|^(?:brr|jkn?|p?wgtp|wfstu?r?wt|wfstr)$"

# These read a name's words.
_OF_A_BODY = any_of(
    "birth* body* baby fetal kg kgs kilo* lbs? pounds? oz ounces? g gm grams? gain* loss lost change over_weight "
    "under_weight l?bwt l?bwght* bweight"
)
_SIZE = any_of("*height* ht hgt *length bmi waist* gestation* weeks groesse grosse taille talla altura estatura")
_SAMPLING_UNIT = any_of("*psu *psus ssu sampling_unit enumeration_area (?:sampl*|survey)_cluster sdmvpsu secu")
_STRATUM = any_of(
    "*stratum *strata strat sdmvstra ststr varstr vstrat estrato fpc "
    "(?:inclusion|selection|sampling)_(?:prob*|fraction|rate)"
)


class Evidence(NamedTuple):
    """The points that a column's name and its values give towards its being a sampling weight."""

    of_name: int
    of_values: int

    def points(self, is_survey: bool) -> int:
        """The total. `is_survey` says that the table has sampling units or replicate weights, so it must have a weight.

        A name that only loosely suggests a weight is never enough without asking.
        """
        total = self.of_name + self.of_values + is_survey
        return min(total, ASKING_POINTS) if self.of_name == LOOSE_NAME else total


@dataclass
class Design:
    """What a table shows of a survey's design."""

    weight: str | None = None
    other_weights: set[str] = field(default_factory=set)  # the other columns that may be sampling weights
    replicates: list[str] = field(default_factory=list)

    def reason_to_leave_out(self, name: str, is_weighted: bool) -> LeftOut | None:
        """`is_weighted` says whether this table, or one that is linked to it, has a survey weight."""
        if name in self.replicates:
            return LeftOut("is a replicate weight, which would give away each person's stratum and sampling unit")
        if is_weighted and name in self.other_weights:
            return LeftOut("may be another survey weight, which would give away each person's stratum")
        if is_weighted and is_design(name):
            return LeftOut("is part of the survey's design, and would show where each person was sampled")
        return None


def columns_to_read(names: Sequence[str]) -> list[str]:
    """The columns that are needed to find the weight, even if they are not to be released."""
    weights = [name for name in names if name_points(name) is not None]
    return [*weights, *filter(_is_size, names)] if weights else []


def find(
    candidates: Candidates, header: Sequence[str], offered: Sequence[Collection[str]], named: str | None, is_told: bool
) -> Design:
    """Find the survey's design. `is_told` says that the user has `named` the weight, or said that there is none.

    Otherwise each group of `offered` columns is searched in turn, until one has a column that may be a weight.
    """
    replicates = [name for name in _replicates(header) if name != named]
    is_survey = bool(replicates) or any(map(_is_sampling_unit, header))
    sizes = [one for name, one in candidates.items() if _is_size(name) and one.is_numbers]
    found = {name: _evidence(one, sizes) for name, one in candidates.items() if name not in replicates}
    evidence = {name: one for name, one in found.items() if one is not None}
    points = {name: one.points(is_survey) for name, one in evidence.items()}
    suspects = sorted((name for name in points if points[name] >= ASKING_POINTS), key=lambda name: -points[name])

    weight = named
    groups = ([name for name in suspects if name in group] for group in offered)
    if not is_told and (rivals := next(filter(None, groups), None)):
        if len(rivals) > 1 or points[rivals[0]] < SURE_POINTS:
            raise questions.which_weight(rivals)
        weight = rivals[0]
    if weight is not None:  # once the table is known to have a weight, less evidence marks another one
        suspects += [name for name, one in evidence.items() if one.of_values >= UNCLEAR]
        suspects += [name for name, one in candidates.items() if _is_computed_from(one, candidates[weight])]
    return Design(weight, set(suspects) - {weight}, replicates)


def _evidence(candidate: ColumnCandidate, sizes: Sequence[ColumnCandidate]) -> Evidence | None:
    """None for a column that is no weight of any kind. `sizes` are the table's heights, lengths and the like."""
    of_name = name_points(candidate.name)
    if (of_name is None and candidate.meaning.kind is not Kind.UNKNOWN) or not candidate.may_be_weights:
        return None
    numbers = candidate.values.distribution
    if of_name is None:
        is_scaled = _is_normalised(numbers, EXACT_MEAN_TOLERANCE) and numbers.distinct > SHORT_LIST_VALUES
        return Evidence(LOOSE_NAME, LIKE_A_SAMPLE) if is_scaled else None
    is_flag_or_grade = numbers.median == 0 or (not numbers.decimals and numbers.ends.high <= FEW_STRATA)
    if is_flag_or_grade and of_name <= PLAIN_NAME:
        return None
    if any(one is not candidate and _rank_correlation(candidate, one) >= SIZE_CORRELATION for one in sizes):
        return Evidence(of_name, GROWS_WITH_SIZE)
    if _is_like_bodies(numbers):
        # Numbers that no scales would show are computed, but beside a height they may have been converted or simulated.
        is_unrounded = numbers.decimals > MEASURED_DECIMALS and numbers.distinct > len(numbers.values) / 2
        return Evidence(of_name, UNCLEAR if is_unrounded and not sizes else LIKE_A_BODY)
    return Evidence(of_name, LIKE_A_SAMPLE if _is_like_a_sample(numbers) else UNCLEAR)


def _is_like_bodies(numbers: Distribution) -> bool:
    """Whether the numbers lie close around what people weigh, and are not just one value for each of a few strata."""
    low, median, top = float(np.quantile(numbers.values, 0.05)), numbers.median, _top(numbers)
    if top > BODY_SPREAD * median or low < median / BODY_SPREAD:
        return False
    is_stratified = numbers.distinct <= min(FEW_STRATA, len(numbers.values) / FEW_STRATA)
    return not is_stratified and any(least <= median <= most and top <= limit for least, most, limit in BODY_WEIGHTS)


def _is_like_a_sample(numbers: Distribution) -> bool:
    """Whether the numbers average 1, are huge, or are large, finely computed and have a long upper tail."""
    has_long_tail = _top(numbers) > max(BODY_SPREAD * numbers.median, HEAVIEST_POUNDS)
    is_computed = has_long_tail and numbers.decimals >= MEASURED_DECIMALS
    return is_computed or numbers.median >= HEAVIER_THAN_A_BODY or _is_normalised(numbers, MEAN_TOLERANCE)


def _top(numbers: Distribution) -> float:
    """The 99th percentile, which a few people cannot raise."""
    return min(float(np.quantile(numbers.values, 0.99)), numbers.ends.high)


def _is_normalised(numbers: Distribution, tolerance: float) -> bool:
    """Whether the numbers average 1, with most of them below that."""
    mean = float(numbers.values.mean())
    return numbers.decimals >= MEASURED_DECIMALS and abs(mean - 1) <= tolerance and 0 < numbers.median < mean


def _is_computed_from(candidate: ColumnCandidate, weight: ColumnCandidate) -> bool:
    """Whether a column is the weight on another scale, or the chance of being sampled, whatever it is called."""
    if candidate.meaning.kind is not Kind.UNKNOWN or not candidate.may_be_weights:
        return False
    return candidate.values.decimals > 0 and abs(_rank_correlation(candidate, weight)) >= COMPUTED_CORRELATION


def _rank_correlation(first: ColumnCandidate, second: ColumnCandidate) -> float:
    """Spearman's correlation over the rows that hold both numbers. It is 0 if it could be chance."""
    pair = np.array([one.values.numbers.by_row for one in (first, second)])
    is_held = ~np.isnan(pair).any(axis=0)
    if not first.values.are_many(is_held):
        return 0.0
    ranks = np.array([np.searchsorted(np.sort(column), column) for column in pair[:, is_held]])
    if not ranks.any(axis=1).all():
        return 0.0
    correlation = float(np.corrcoef(ranks)[0, 1])
    return correlation if abs(correlation) * np.sqrt(is_held.sum()) >= LEAST_STANDARD_ERRORS else 0.0


def name_points(name: str) -> int | None:
    """How strongly the name suggests a sampling weight. None if it suggests none, or is that of a body's weight."""
    if re.search(_OF_A_BODY, words(name)):
        return None
    rules = (_CERTAIN, CERTAIN_NAME), (_LIKELY, LIKELY_NAME), (_PLAIN, PLAIN_NAME), (_LOOSE, LOOSE_NAME)
    by_word = LOOSE_NAME if "wt" in words(name).split() else None
    return next((given for pattern, given in rules if re.search(pattern, _joined(name))), by_word)


def _replicates(names: Collection[str]) -> list[str]:
    """The numbered copies of a weight from which variances are estimated, such as `repwt1` to `repwt80`."""
    stems = {name: stem for name in names if (stem := _joined(name).rstrip("0123456789")) != _joined(name)}
    sizes = Counter(stems.values())

    def is_replicate(stem: str) -> bool:
        if re.search(_REPLICATE, stem):
            return sizes[stem] >= LEAST_REPLICATES
        return sizes[stem] >= LEAST_NUMBERED_WEIGHTS and (name_points(stem) or LOOSE_NAME) >= LIKELY_NAME

    return [name for name, stem in stems.items() if is_replicate(stem)]


def _is_size(name: str) -> bool:
    """Whether the column measures something that a body's weight grows with."""
    return bool(re.search(_SIZE, words(name)))


def _is_sampling_unit(name: str) -> bool:
    return bool(re.search(_SAMPLING_UNIT, words(name)))


def is_design(name: str) -> bool:
    """Whether, in a table that has a survey weight, the column says from where in the population a person was drawn."""
    spoken = words(name)
    return _is_sampling_unit(name) or bool(re.search(rf"{_STRATUM}|^cluster(?: id| no| number)?$", spoken))


def _joined(name: str) -> str:
    return words(name).replace(" ", "")
