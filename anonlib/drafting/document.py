"""The text of a drafted policy."""

from collections.abc import Mapping
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from anonlib.drafting import safe_harbor
from anonlib.drafting.domains import date_of
from anonlib.drafting.entry import Entry, Origin
from anonlib.drafting.hierarchies import Rows
from anonlib.drafting.options import Options
from anonlib.drafting.survey import TableSurvey
from anonlib.drafting.toml_text import comment, spell, table
from anonlib.policy import Grid
from anonlib.policy.loading import DOMAIN_DELTA, DOMAIN_EPSILON, VERSION
from anonlib.util.arguments import Argument

COLUMN_EPSILON = 1
MOST_EPSILON = 8  # in total, however many columns share it
ID = "It says whose each row is. It is never released."
LINKED_ID = "It says whose each row is. It is released as a pseudonym."
KEY = "It joins this table to another. It is released as a pseudonym."
BUDGET = (
    "This allows one release. A second would draw fresh noise under the same pseudonyms, and a reader of both could "
    "average it away. Raise the budget only if you accept the total, and keep the ledger."
)
LINKED = (
    "Release all linked tables with one key file, or they will not join. Pseudonyms link a person's rows, and someone "
    "who knows a few of their visits may recognise them: share these tables only under an agreement."
)


def column_epsilon(survey: TableSurvey, options: Options) -> tuple[Decimal, int]:
    """An equal share of the total, rounded down to two figures, and the number of columns that get one."""
    noised = 0 if options.no_noise else sum(entry.length is None and not entry.is_shifted for entry in survey.entries)
    if not noised:
        return Decimal(0), 0
    share = Decimal(str(options.epsilon or min(COLUMN_EPSILON * noised, MOST_EPSILON))) / noised
    return share.quantize(Decimal(1).scaleb(share.adjusted() - 1), ROUND_FLOOR), noised


def text(
    survey: TableSurvey, settings: Mapping[str, Any], hierarchies: Mapping[str, Rows | str], options: Options
) -> str:
    """The policy as TOML. `hierarchies` maps a column to its hierarchy's rows, or to the file that has them."""
    lines = [line for paragraph in _preamble(survey, options) for line in (*paragraph, "#")][:-1]
    lines += ["", f"version = {VERSION}"]
    if settings:
        lines += table(["input"], settings)
    lines += _budget(survey, options) + _rows_and_keys(survey)
    if weight := survey.weight:
        lines += table(["columns", weight.name], {"role": weight.role} | _domain(weight, None), [weight.reason])
    epsilon, _ = column_epsilon(survey, options)
    for entry in survey.entries:
        keys = {} if entry.is_shifted else _domain(entry, hierarchies.get(entry.name))
        keys |= _protection(entry, epsilon, options, survey.linking is not None)
        lines += table(["columns", entry.name], {"role": entry.role} | keys, [entry.reason, *entry.notes])
    if survey.left_out:
        advice = f"To release one, draft again with {Argument('roles', 'COLUMN=quasi')}."
        lines += ["", *comment(f"Left out, and so never released. {advice}")]
        lines += [line for name, why in survey.reasons() for line in comment(f"{name} {why}.", "  ")]
    return "\n".join(lines) + "\n"


def _chooses_domains(survey: TableSurvey) -> bool:
    return any(entry.origin is Origin.DATA and not entry.is_shifted for entry in survey.entries)


def _budget(survey: TableSurvey, options: Options) -> list[str]:
    """The [budget] of a linked table with noise."""
    epsilon, noised = column_epsilon(survey, options)
    if survey.linking is None or not noised:
        return []
    cost: dict[str, object] = {"epsilon": epsilon * noised}
    if _chooses_domains(survey):
        cost = {"epsilon": epsilon * noised + Decimal(str(DOMAIN_EPSILON)), "delta": DOMAIN_DELTA}
    return table(["budget"], cost | {"ledger": f"{survey.linking.table}.ledger"}, [BUDGET])


def _rows_and_keys(survey: TableSurvey) -> list[str]:
    if survey.id is None:
        return []
    if not (linking := survey.linking):
        lines = table(["release"], {"rows": "random"}) if survey.picks else []
        return lines + table(["columns", survey.id], {"role": "id"}, [ID])
    visits = {"visit_number": linking.visit_number} if linking.visit_number else {}
    lines = table(["release"], {"rows_per_person": linking.rows_per_person, **visits})
    lines += table(["columns", survey.id], {"role": "id", "treat": "pseudonym"}, [LINKED_ID])
    for name, scope in linking.scopes.items():
        keys = {"role": "other", "treat": "pseudonym", "as_id": True} | ({"scope": scope} if scope else {})
        lines += table(["columns", name], keys, [KEY])
    return lines


def protection(survey: TableSurvey, options: Options) -> str:
    epsilon, noised = column_epsilon(survey, options)
    if options.no_noise and not options.safe_harbor and not survey.linking:
        return "No column has noise: this draft is for `spsv kanon`, and `spsv release` refuses it."
    if not noised:
        return "No column has noise, so a release carries no formal guarantee."
    columns = "1 column has" if noised == 1 else f"{noised} columns have"
    said = f"{columns} noise at epsilon {spell(epsilon)}, so a person's total is {spell(epsilon * noised)}."
    if _chooses_domains(survey):
        said += f" `spsv release` spends {DOMAIN_EPSILON:g} more on the domains marked REPLACE."
    if survey.linking:
        said += " Epsilon does not cover keys, dates or the other tables. The budget allows one release."
    elif epsilon < COLUMN_EPSILON and options.epsilon is None:
        said += f" Draft again with {Argument('only')} and the columns that you need, and each gets less noise."
    if cut := [entry.name for entry in survey.entries if entry.length]:
        said += f" Truncated instead, and so not covered by epsilon: {', '.join(cut)}."
    return said


def what_to_check(options: Options) -> str:
    if options.public_domains:
        return "Check the roles, and that each range and list is public: the guarantees rest on your word for that."
    return (
        "Check the roles. Private commands choose each range or list marked REPLACE themselves, at some cost in rare "
        "values. Delete the mark where it is public."
    )


def people(survey: TableSurvey) -> str:
    if survey.id is None:
        return f"Each row counts as a person. If people have several rows, draft again with {Argument('id', 'COLUMN')}."
    if not survey.repeats:
        return f'"{survey.id}" says whose each row is.'
    rule = "One whole row of each is picked at random" if survey.picks else "They never disagree, and are merged"
    return (
        f'"{survey.id}" says whose each row is, and people have several. {rule}; to keep up to N, at N times the '
        "epsilon, set rows_per_person = N under [release]."
    )


def weighting(survey: TableSurvey) -> list[str]:
    """A paragraph on the survey weight, if there is one."""
    if survey.weight is None:
        return []
    return [
        f'"{survey.weight.name}" is the survey weight, so `aggregate`, `synth` and `risk` describe the population. '
        f"For unweighted figures, draft again with {Argument('no_weight', True)}."
    ]


def _preamble(survey: TableSurvey, options: Options) -> list[list[str]]:
    paragraphs = [
        "A policy drafted by `spsv init`. It runs as it stands, but every role is a guess: quasi is what a stranger "
        "could know about a person, and sensitive is what they must not learn. `spsv kanon` adds no noise: it "
        "generalises the quasi columns, and releases the rest as they are.",
        _about_domains(options),
        LINKED if survey.linking else people(survey),
        *weighting(survey),
        protection(survey, options),
    ]
    lines = [comment(paragraph) for paragraph in paragraphs]
    if options.safe_harbor:
        lines.append(comment("HIPAA's Safe Harbor rules for places, dates and ages are applied. SP-SV cannot check:"))
        lines[-1] += [line for point in safe_harbor.CANNOT_CHECK for line in comment(point, "  ")]
        lines += [comment(safe_harbor.PSEUDONYMS)] if survey.linking else []
    return lines


def _about_domains(options: Options) -> str:
    blurred = (
        f"Unless a column's comment says otherwise, each listed value and each end of a range rests on at least "
        f"{options.min_people} people. Rarer values go to `other`, or are clamped."
    )
    if options.public_domains:
        return (
            "Ranges and lists marked declared_public were read from the data, and you declared that they are public. "
            f"Every result shows them, and its guarantee rests on your word. {blurred}"
        )
    return (
        "Ranges and lists marked REPLACE were read from the data, so the private commands do not use them: `synth`, "
        "`aggregate`, `harden` and a `release` with noise choose their own, privately. That costs some epsilon, and "
        "the values that fewer than a few hundred people share. Where a range or list is public, complete it and "
        "delete its REPLACE line. `kanon`, `risk`, `audit` and a `release` without noise use them as they stand. "
        + blurred
    )


def _domain(entry: Entry, hierarchy: Rows | str | None) -> dict[str, object]:
    domain = entry.domain
    keys: dict[str, object] = {}
    if isinstance(domain, Grid):
        keys["range"] = [date_of(end) if domain.is_date else end for end in (domain.low, domain.high)]
        if domain.step != 1:
            keys["step"] = domain.step
        if entry.kanon_step:
            keys["kanon_step"] = entry.kanon_step
    elif hierarchy is None:
        keys["values"] = domain.values
    if hierarchy is not None:
        keys["hierarchy"] = hierarchy
    if not isinstance(domain, Grid):
        keys["other"] = domain.other
    flags = {"blank": entry.blank, "bottom_coded": entry.bottom_coded, "top_coded": entry.top_coded}
    flags[entry.origin.value] = entry.origin is not Origin.RULE
    return keys | {key: True for key, is_set in flags.items() if is_set}


def _protection(entry: Entry, epsilon: Decimal, options: Options, is_linked: bool) -> dict[str, object]:
    if entry.is_shifted:
        return {"treat": "shift"}
    if entry.length is not None:
        return {"treat": "truncate", "length": entry.length}
    if not options.no_noise:
        return {"epsilon": epsilon, "mechanism": "optimal"}
    return {"treat": "keep"} if options.safe_harbor or is_linked else {}
