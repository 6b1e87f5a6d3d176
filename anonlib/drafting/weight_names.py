"""What column names say about a survey's design: its weights, replicate weights, strata and sampling units."""

import re
from collections import Counter
from collections.abc import Collection

from anonlib.drafting.names import any_of, words

# The points that a name gives towards being a sampling weight. weights.py adds those of the values.
CERTAIN, LIKELY, PLAIN, LOOSE = 3, 2, 1, 0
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


def points(name: str) -> int | None:
    """How strongly the name suggests a sampling weight. None if it suggests none, or is that of a body's weight."""
    if re.search(_OF_A_BODY, words(name)):
        return None
    rules = (_CERTAIN, CERTAIN), (_LIKELY, LIKELY), (_PLAIN, PLAIN), (_LOOSE, LOOSE)
    by_word = LOOSE if "wt" in words(name).split() else None
    return next((given for pattern, given in rules if re.search(pattern, _joined(name))), by_word)


def replicates(names: Collection[str]) -> list[str]:
    """The numbered copies of a weight from which variances are estimated, such as `repwt1` to `repwt80`."""
    stems = {name: stem for name in names if (stem := _joined(name).rstrip("0123456789")) != _joined(name)}
    sizes = Counter(stems.values())

    def is_replicate(stem: str) -> bool:
        if re.search(_REPLICATE, stem):
            return sizes[stem] >= LEAST_REPLICATES
        return sizes[stem] >= LEAST_NUMBERED_WEIGHTS and (points(stem) or LOOSE) >= LIKELY

    return [name for name, stem in stems.items() if is_replicate(stem)]


def is_size(name: str) -> bool:
    """Whether the column measures something that a body's weight grows with."""
    return bool(re.search(_SIZE, words(name)))


def is_sampling_unit(name: str) -> bool:
    return bool(re.search(_SAMPLING_UNIT, words(name)))


def is_design(name: str) -> bool:
    """Whether, in a table that has a survey weight, the column says from where in the population a person was drawn."""
    spoken = words(name)
    return is_sampling_unit(name) or bool(re.search(rf"{_STRATUM}|^cluster(?: id| no| number)?$", spoken))


def _joined(name: str) -> str:
    return words(name).replace(" ", "")
