"""What to change, given what the audit found."""

import math
from collections.abc import Iterable, Iterator

from anonlib.attacks.report.words import MOSTLY_LOST, failed_attacks, quoted
from anonlib.attacks.tables.release import MAX_EPSILON
from anonlib.reports.audit import AuditDocument, AuditedColumn, Doubt
from anonlib.util.arguments import Argument

PRECISE_MARGIN = 0.25  # an interval is precise if it reaches less than this share of the limit above its estimate
MIN_UNIFORM_SHARE = 0.01  # classes with one sensitive value are mentioned if they cover this share of the people
MIN_UNIFORM_ACCURACY = 0.9  # and if their value is this often the right guess
SHUFFLE = "Put the rows in a random order, and only then number them or give them pseudonyms."


def advise(report: AuditDocument) -> list[str]:
    """The next steps, most urgent first."""
    verdict = report["verdict"]
    if verdict["passed"]:
        return [*_after_a_pass(report)]
    steps = [*_for_columns(report)]
    if not steps and (verdict["people_at_risk"] or verdict["succeeded"]):
        steps = [*_for_leaks(report)]
    elif not steps:
        steps = [_for_doubt(report, doubt) for doubt in verdict["doubts"]]
    if verdict["status"] == "nothing":
        steps += ["Release fewer columns.", "Give noise or a treatment to sensitive columns with many values."]
        if verdict["recipient"] == "public":
            steps.append(f"A data-use agreement allows more: {Argument('recipient', 'controlled')}.")
    return list(dict.fromkeys(steps))


def _for_columns(report: AuditDocument) -> Iterator[str]:
    """Columns that must be dealt with before anything else can be judged."""
    verdict = report["verdict"]
    stray = [column["name"] for column in report["columns"] if column["role"] in ("unlisted", "id")]
    if verdict["picked_out_by"] == "identifier":
        yield (
            f"Remove {quoted(stray)} from the release. If rows must stay linked, let spsv release make the pseudonyms: "
            "it uses a secret key."
        )
    elif stray:
        yield f"Remove {quoted(stray)} from the release, or say in the policy how to protect each."
    if unexplained := [name for name in verdict["unexplained"] if name not in stray]:
        yield f"Remove {quoted(unexplained)} from the release. For labels of groups, give the policy their hierarchy."
    if verdict["status"] != "fail":
        yield from failed_attacks(report)


def _for_leaks(report: AuditDocument) -> Iterator[str]:
    """The steps against what singled people out, or let an attack succeed."""
    verdict, columns = report["verdict"], report["columns"]
    how = verdict["picked_out_by"]
    if how in ("pseudonym", "visits"):
        yield "Release one row for each person: take rows_per_person out of the policy."
    elif how == "position":
        yield SHUFFLE
    elif how == "copy" and report["kind"] is None:
        yield "Make the release in a way that cannot copy a person's row, such as spsv synth or spsv kanon."
    elif how and (derived := [column for column in columns if column["follows_from"]]):
        for column in derived:
            yield (
                f'"{column["name"]}" can be worked out from {quoted(column["follows_from"])}. Leave it out, or give it '
                'role = "quasi". Then audit again.'
            )
    else:
        yield from _for_known_columns(report)
    if {"inference", "prediction"} & set(verdict["succeeded"]) and not verdict["people_at_risk"]:
        yield "Make each class hold several sensitive values (l or entropy), or give those values noise."
    if verdict["status"] != "nothing":
        yield "spsv harden, for the same recipient and limit, searches for a release that passes."


def _for_known_columns(report: AuditDocument) -> Iterator[str]:
    """The steps that make the columns which the attacker knows less revealing."""
    verdict, known = report["verdict"], [column for column in report["columns"] if column["known"]]
    if others := [column for column in known if column["role"] == "other"]:
        agreement = f" Under a data-use agreement, give {Argument('recipient', 'controlled')}."
        yield (
            f'The recipient may know {_names(others)}. Give each role = "quasi", or leave it out.'
            + agreement * (verdict["recipient"] == "public")
        )
    has_noise = any("noise" in column["done"] for column in known)
    if verdict["picked_out_by"] == "row" and not has_noise and not others:
        yield f"Make the release with spsv kanon under this policy, with a k of at least {verdict['least_crowd']}."
    if report["kind"] == "synth":
        yield "Lower ε for spsv synth."
    elif has_noise:
        yield "Lower ε for the noised columns, and give noise or a treatment to those left exact."
    elif not verdict["people_at_risk"]:
        yield f"Give spsv kanon a larger k. The smallest class now holds {report['smallest_class']:,} rows."
    revealing = sorted(known, key=lambda column: -column["bits"])[:3]
    yield f"Blur {_names(revealing)} first: nothing else tells as much about who a row belongs to."


def _for_doubt(report: AuditDocument, doubt: Doubt) -> str:
    """The step that would settle a doubt."""
    columns = quoted(doubt["columns"])
    control = f"audit it with {Argument('control')}: real people from the same source who are not in the original"
    match doubt["kind"]:
        case "pseudonym":
            return f"Remove {columns} from the release. If SP-SV made these pseudonyms, give {Argument('key_file')}."
        case "order":
            return SHUFFLE
        case "rare_values":
            return "Merge rare values of the quasi-identifiers with their neighbours, as spsv kanon does."
        case "uncounted":
            return "Make the release again with fewer known columns, or with one row for each person."
        case "epsilon":
            return f"Make the release with an ε of at most {MAX_EPSILON} in all, or {control}."
        case "changed":
            return f"Audit the release as SP-SV wrote it, with its manifest, or {control}."
        case "extra_rows":
            return "Release each row of the original once at most."
        case "own_ranges":
            return f"Give {columns} bands that do not overlap, or ranges that whole classes share, as spsv kanon does."
        case "spellings":
            return f"Write each value of {columns} in one way, with no more digits than the policy's step."
        case "weights":
            return f"Remove {columns} from the release, or give each class its rounded mean weight, as spsv kanon does."
        case "stand_ins":
            return f"Protect the release more, or {control}."
        case "interval":
            return _for_a_wide_interval(report, control)
    return f"If SP-SV made the release, put its manifest beside it, unchanged. Otherwise {control}."


def _for_a_wide_interval(report: AuditDocument, control: str) -> str:
    """The step for an attack whose interval spans the limit. `control` is the advice to audit with a control."""
    verdict, attacked = report["verdict"], report["targets"]
    room, margin = verdict["max_risk"] - verdict["risk"], verdict["high"] - verdict["risk"]
    # An interval narrows with the square root of the sample. Twice what is needed allows for the estimate moving.
    needed = math.ceil(2 * attacked * (margin / room) ** 2 / 1000) * 1000 if room > 0 else math.inf
    available = min(report["people"], report["control_people"] or math.inf)
    if attacked < available and needed <= 2 * available:
        return f"Attack more people, with {Argument('targets', int(min(needed, available)))}."
    if report["baseline"] == "synthetic" and needed > 4 * attacked:
        return f"The risk is near the limit, or stand-ins overstate it. Protect the release more, or {control}."
    # A sample that already gives a precise interval is not too small, so the risk itself is what must change.
    is_precise = margin < PRECISE_MARGIN * verdict["max_risk"]
    if room <= 0 or attacked < available or is_precise:
        return "The risk is near the limit. Protect the release more, with a larger k or a smaller ε."
    if available < report["people"]:
        return f"A control of {available:,} people cannot show so small a risk. Give a larger one."
    return f"{available:,} people are too few to show so small a risk. Add people, or protect the release more."


def _after_a_pass(report: AuditDocument) -> Iterator[str]:
    verdict, utility = report["verdict"], report["utility"]
    if utility["useless"]:
        agreement = f" A data-use agreement allows more: {Argument('recipient', 'controlled')}."
        yield (
            "Do not release this for study. Keep only the columns that the study needs, or publish aggregates."
            + agreement * (verdict["recipient"] == "public")
        )
        return
    whom = " only under the data-use agreement" * (verdict["recipient"] == "controlled")
    yield f"Sign the report, and hand over the release{whom}. Audit again if the data or the recipient changes."
    if any(group["kept"] < MOSTLY_LOST for group in utility["small_groups"]):
        yield "Tell the recipients which small groups are missing, so that they draw no conclusions on them."
    if utility["broken_rules"]:
        yield "Tell the recipients that some rows could not occur in the real data."
    uniform = [
        entry["column"]
        for entry in report["attacks"]["prediction"]["details"].get("columns", ())
        if entry["coverage"] >= MIN_UNIFORM_SHARE and entry["accuracy"] >= MIN_UNIFORM_ACCURACY
    ]
    if uniform and report["smallest_class"] > 1:
        yield (
            f"Consider {Argument('l', 2)}: some classes hold a single value of {quoted(uniform)}, "
            "which tells it of anyone who fits them, in the release or not."
        )


def _names(columns: Iterable[AuditedColumn]) -> str:
    return quoted(column["name"] for column in columns)
