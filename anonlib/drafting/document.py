"""The text of a drafted policy, and the paragraphs that it shares with the summary."""

from collections.abc import Mapping
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from anonlib.drafting import safe_harbor
from anonlib.drafting.domains import date_of
from anonlib.drafting.entry import Entry, Origin
from anonlib.drafting.hierarchies import Rows
from anonlib.drafting.inspection import Inspection
from anonlib.drafting.options import Options
from anonlib.policy import Grid
from anonlib.policy.loading import DOMAIN_DELTA, DOMAIN_EPSILON, VERSION
from anonlib.util.arguments import Argument
from anonlib.util.toml_text import comment, spell, table

COLUMN_EPSILON = 1  # the default for each column
MOST_EPSILON = 8  # the default total never exceeds this, however many columns share it
ID_NOTE = "It says whose each row is. It is never released."
LINKED_ID_NOTE = "It says whose each row is. It is released as a pseudonym."
KEY_NOTE = "It joins this table to another. It is released as a pseudonym."
BUDGET_NOTE = (
    "This allows one release. A second would draw fresh noise under the same pseudonyms, and a reader of both could "
    "average it away. Raise the budget only if you accept the total, and keep the ledger."
)
LINKED_NOTE = (
    "Release all linked tables with one key file, or they will not join. Pseudonyms link a person's rows, and someone "
    "who knows a few of their visits may recognise them: share these tables only under an agreement."
)


def column_epsilon(found: Inspection, options: Options) -> tuple[Decimal, int]:
    """Each column's ε, and how many columns get one. It is an equal share, rounded down to two significant digits."""
    noised = 0 if options.no_noise else sum(entry.length is None and not entry.is_shifted for entry in found.entries)
    if not noised:
        return Decimal(0), 0
    share = Decimal(str(options.epsilon or min(COLUMN_EPSILON * noised, MOST_EPSILON))) / noised
    return share.quantize(Decimal(1).scaleb(share.adjusted() - 1), ROUND_FLOOR), noised


def text(
    found: Inspection, settings: Mapping[str, Any], hierarchies: Mapping[str, Rows | str], options: Options
) -> str:
    """The policy as TOML. `hierarchies` maps a column to its hierarchy's rows, or to the file that has them."""
    lines = [line for paragraph in _preamble(found, options) for line in (*paragraph, "#")][:-1]
    lines += ["", f"version = {VERSION}"]
    if settings:
        lines += table(["input"], settings)
    lines += _budget(found, options) + _rows_and_keys(found)
    if weight := found.weight:
        lines += table(["columns", weight.name], {"role": weight.role} | _domain_keys(weight, None), [weight.reason])
    epsilon, _ = column_epsilon(found, options)
    for entry in found.entries:
        keys = {} if entry.is_shifted else _domain_keys(entry, hierarchies.get(entry.name))
        keys |= _protection_keys(entry, epsilon, options, found.linking is not None)
        lines += table(["columns", entry.name], {"role": entry.role} | keys, [entry.reason, *entry.notes])
    if found.left_out:
        advice = f"To release one, draft again with {Argument('roles', 'COLUMN=quasi')}."
        lines += ["", *comment(f"Left out, and so never released. {advice}")]
        lines += [line for name, why in found.reasons() for line in comment(f"{name} {why}.", "  ")]
    return "\n".join(lines) + "\n"


def _chooses_domains(found: Inspection) -> bool:
    """Whether a release will spend ε on choosing some domain privately."""
    return any(entry.origin is Origin.DATA and not entry.is_shifted for entry in found.entries)


def _budget(found: Inspection, options: Options) -> list[str]:
    """The [budget] of a linked table with noise."""
    epsilon, noised = column_epsilon(found, options)
    if found.linking is None or not noised:
        return []
    cost: dict[str, object] = {"epsilon": epsilon * noised}
    if _chooses_domains(found):
        cost = {"epsilon": epsilon * noised + Decimal(str(DOMAIN_EPSILON)), "delta": DOMAIN_DELTA}
    return table(["budget"], cost | {"ledger": f"{found.linking.table}.ledger"}, [BUDGET_NOTE])


def _rows_and_keys(found: Inspection) -> list[str]:
    """The [release] section, and the columns of the id and of any other keys."""
    if found.id is None:
        return []
    if not (linking := found.linking):
        lines = table(["release"], {"rows": "random"}) if found.picks_one_row else []
        return lines + table(["columns", found.id], {"role": "id"}, [ID_NOTE])
    visits = {"visit_number": linking.visit_number} if linking.visit_number else {}
    lines = table(["release"], {"rows_per_person": linking.rows_per_person, **visits})
    lines += table(["columns", found.id], {"role": "id", "treat": "pseudonym"}, [LINKED_ID_NOTE])
    for name, scope in linking.scopes.items():
        keys = {"role": "other", "treat": "pseudonym", "as_id": True} | ({"scope": scope} if scope else {})
        lines += table(["columns", name], keys, [KEY_NOTE])
    return lines


def protection(found: Inspection, options: Options) -> str:
    """A paragraph on the noise, and on what its ε covers."""
    epsilon, noised = column_epsilon(found, options)
    if options.no_noise and not options.safe_harbor and not found.linking:
        return "No column has noise: this draft is for `spsv kanon`, and `spsv release` refuses it."
    if not noised:
        return "No column has noise, so a release carries no formal guarantee."
    columns = "1 column has" if noised == 1 else f"{noised} columns have"
    paragraph = f"{columns} noise at epsilon {spell(epsilon)}, so a person's total is {spell(epsilon * noised)}."
    if _chooses_domains(found):
        paragraph += f" `spsv release` spends {DOMAIN_EPSILON:g} more on the domains marked REPLACE."
    if found.linking:
        paragraph += " Epsilon does not cover keys, dates or the other tables. The budget allows one release."
    elif epsilon < COLUMN_EPSILON and options.epsilon is None:
        paragraph += f" Draft again with {Argument('only')} and the columns that you need, and each gets less noise."
    if truncated := [entry.name for entry in found.entries if entry.length]:
        paragraph += f" Truncated instead, and so not covered by epsilon: {', '.join(truncated)}."
    return paragraph


def what_to_check(options: Options) -> str:
    if options.public_domains:
        return "Check the roles, and that each range and list is public: the guarantees rest on your word for that."
    return (
        "Check the roles. Private commands choose each range or list marked REPLACE themselves, at some cost in rare "
        "values. Delete the mark where it is public."
    )


def people(found: Inspection) -> str:
    """A paragraph on how rows are assigned to people."""
    if found.id is None:
        return f"Each row counts as a person. If people have several rows, draft again with {Argument('id', 'COLUMN')}."
    if not found.repeats:
        return f'"{found.id}" says whose each row is.'
    rule = "One whole row of each is picked at random" if found.picks_one_row else "They never disagree, and are merged"
    return (
        f'"{found.id}" says whose each row is, and people have several. {rule}; to keep up to N, at N times the '
        "epsilon, set rows_per_person = N under [release]."
    )


def weighting(found: Inspection) -> list[str]:
    """A paragraph on the survey weight, if there is one."""
    if found.weight is None:
        return []
    return [
        f'"{found.weight.name}" is the survey weight, so `aggregate`, `synth` and `risk` describe the population. '
        f"For unweighted figures, draft again with {Argument('no_weight', True)}."
    ]


def _preamble(found: Inspection, options: Options) -> list[list[str]]:
    paragraphs = [
        "A policy drafted by `spsv init`. It runs as it stands, but every role is a guess: quasi is what a stranger "
        "could know about a person, and sensitive is what they must not learn. `spsv kanon` adds no noise: it "
        "generalises the quasi columns, and releases the rest as they are.",
        _about_domains(options),
        LINKED_NOTE if found.linking else people(found),
        *weighting(found),
        protection(found, options),
    ]
    lines = [comment(paragraph) for paragraph in paragraphs]
    if options.safe_harbor:
        lines.append(comment("HIPAA's Safe Harbor rules for places, dates and ages are applied. SP-SV cannot check:"))
        lines[-1] += [line for point in safe_harbor.CANNOT_CHECK for line in comment(point, "  ")]
        lines += [comment(safe_harbor.PSEUDONYMS_NOTE)] if found.linking else []
    return lines


def _about_domains(options: Options) -> str:
    rare_values = (
        f"Unless a column's comment says otherwise, each listed value and each end of a range rests on at least "
        f"{options.min_people} people. Rarer values go to `other`, or are clamped."
    )
    if options.public_domains:
        return (
            "Ranges and lists marked declared_public were read from the data, and you declared that they are public. "
            f"Every result shows them, and its guarantee rests on your word. {rare_values}"
        )
    return (
        "Ranges and lists marked REPLACE were read from the data, so the private commands do not use them: `synth`, "
        "`aggregate`, `harden` and a `release` with noise choose their own, privately. That costs some epsilon, and "
        "the values that fewer than a few hundred people share. Where a range or list is public, complete it and "
        "delete its REPLACE line. `kanon`, `risk`, `audit` and a `release` without noise use them as they stand. "
        + rare_values
    )


def _domain_keys(entry: Entry, hierarchy: Rows | str | None) -> dict[str, object]:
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


def _protection_keys(entry: Entry, epsilon: Decimal, options: Options, is_linked: bool) -> dict[str, object]:
    if entry.is_shifted:
        return {"treat": "shift"}
    if entry.length is not None:
        return {"treat": "truncate", "length": entry.length}
    if not options.no_noise:
        return {"epsilon": epsilon, "mechanism": "optimal"}
    return {"treat": "keep"} if options.safe_harbor or is_linked else {}
