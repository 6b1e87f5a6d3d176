"""The report's sentences, which the page and the terminal share. Each function puts part of report.json into words."""

from collections.abc import Iterable

from anonlib.attacks.tables.release import MAX_DELTA, MAX_EPSILON
from anonlib.releasing import USELESS_WARNING
from anonlib.reports.audit import Attack, AuditDocument, BrokenRule, Doubt, SearchSettings, Verdict

# Each attack's title, and its aim.
ATTACKS = {
    "reidentification": ("Re-identification", "Point at one row as a person's own."),
    "inference": ("Inference", "Work out a person's sensitive value from the rows that match them."),
    "prediction": ("Prediction", "Find a person among rows that all have the same sensitive value."),
    "reconstruction": ("Reconstruction", "Rebuild a person's whole record from the row linked to them."),
    "membership": ("Membership", "Tell whether a person is in the table at all."),
    "distribution": ("Distribution disclosure", "Learn how sensitive values are spread within small groups."),
    "group": ("Group privacy", "Learn which groups there are, and their sizes."),
}
HEADLINES = {
    "pass": "This release passes",
    "fail": "This release fails",
    "unproven": "This release is not shown to be safe",
    "incomplete": "This audit is incomplete, so the release does not pass",
    "nothing": "No release passes, and none was written",
}
RECIPIENTS = {
    "public": "The public. They are taken to know each person's quasi-identifiers, such as age and postcode, and "
    "every further column that is not sensitive and has no noise.",
    "controlled": "Someone who has signed a data-use agreement. They are taken to know only the quasi-identifiers, and "
    "the agreement must forbid every attack but re-identification, which alone is held to the limit.",
}
SINGLED_OUT = {
    "identifier": "the release holds their name or number, or something that can be turned back into it",
    "row": "fewer than {crowd} people match what their row shows",
    "pseudonym": "fewer than {crowd} people match all the rows under their pseudonym",
    "visits": "comparing the rows that match each of their visits leaves fewer than {crowd} that could be theirs",
    "position": "the order of the rows shows which row is theirs",
    "copy": "their row, or a close copy of it, is in the release",
}
DOUBTS = {
    "pseudonym": "Nothing shows that the pseudonyms in {columns} were made with a secret key, so someone may be able "
    "to work out whose they are.",
    "order": "The order of the rows, or of the values in a column, says something about whose the rows are.",
    "rare_values": "It closely follows the original, and shows values that fewer than {crowd} people have. Adding "
    "invented rows to a small group does not hide its people.",
    "uncounted": "The people who match each row could not all be counted, because there are too many matches.",
    "epsilon": f"Its ε for one person is {{epsilon:g}}. Differential privacy counts as a reason only up to an ε of "
    f"{MAX_EPSILON} and a δ of {MAX_DELTA:g}.",
    "changed": "Its manifest has no checksum that matches these contents, so the audit cannot rely on it.",
    "untrue": "The audit cannot confirm that the values in {columns} are true of the original's people, and no "
    "guarantee covers them.",
    "small_classes": "Some rows match fewer than {crowd} people. That may be chance, but the audit cannot tell.",
    "extra_rows": "It has more rows than the original, so some people may appear in it several times.",
    "own_ranges": "Ranges or sets overlap in {columns}, and few rows look alike, so a range may give its value away.",
    "spellings": "A few rows write a value of {columns} in their own way, which sets them apart.",
    "weights": "The survey weight in {columns} is not the mean of each class, so it may give away a person's stratum.",
    "interval": "The risk of {attack} was measured as {risk}, which is not precise enough to show that it is under "
    "the limit of {limit}.",
    "stand_ins": "The risk of {attack} was measured as {risk}, which is over the limit of {limit}. But invented people "
    "stood in for a real control, and they can overstate a risk by that much.",
}
RESULTS = {"pass": "passed", "fail": "failed", "unproven": "not proven", "incomplete": "not fully examined"}
MOSTLY_LOST = 0.5  # a small group counts as lost if less than this share of its people keep their label
MAX_NAMED_COLUMNS = 5  # in one sentence


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def quoted(names: Iterable[str]) -> str:
    listed = [f'"{name}"' for name in names]
    more = f" and {len(listed) - MAX_NAMED_COLUMNS} more" if len(listed) > MAX_NAMED_COLUMNS else ""
    return ", ".join(listed[:MAX_NAMED_COLUMNS]) + more


def interval(result: Attack | Verdict) -> str:
    return f"{percent(result['risk'])} ({percent(result['low'])} to {percent(result['high'])})"


def limit(report: AuditDocument) -> str:
    return f"{report['verdict']['max_risk'] * 100:g}%"


def risk(report: AuditDocument, name: str) -> str:
    """An attack's risk. Groups of 11 meet a limit of 9%, so 9.1% is written as the 1 in 11 that it is."""
    attack, verdict = report["attacks"][name], report["verdict"]
    if attack["error"]:
        return "could not run"
    is_rounded = attack["under_limit"] and attack["high"] >= verdict["max_risk"]
    return f"at most 1 in {verdict['least_crowd']}" if is_rounded else interval(attack)


def headline(report: AuditDocument) -> str:
    title = HEADLINES[report["verdict"]["status"]]
    return f"{title}, but is useless" if report["verdict"]["passed"] and report["utility"]["useless"] else title


def explanation(report: AuditDocument) -> str:
    """Why the verdict is what it is."""
    verdict = report["verdict"]
    if verdict["passed"]:
        return f"No attack succeeds, and {_reason(report)}"
    sentences = [_why_refused(report)] if verdict["status"] == "nothing" else []
    if verdict["people_at_risk"]:
        people = "person" if verdict["people_at_risk"] == 1 else "people"
        sentences.append(f"An attacker can single out {_how_many(verdict)} {people}, and one is too many.")
    if verdict["succeeded"]:
        title = ATTACKS[verdict["worst"]][0].lower()
        sentences.append(f"The {title} attack has a risk of {interval(verdict)}, and the limit is {limit(report)}.")
    if verdict["unexplained"]:
        sentences.append(f"The audit cannot tell what {quoted(verdict['unexplained'])} holds.")
    if verdict["status"] == "incomplete" and (errors := failed_attacks(report)):
        sentences += ["Some attacks could not run.", *errors]
    if verdict["status"] == "unproven":
        sentences.append("No attack clearly succeeds, but that is not enough for a pass.")
    if verdict["status"] != "incomplete":
        sentences += [_doubt(report, doubt) for doubt in verdict["doubts"]]
    return " ".join(sentences)


def _why_refused(report: AuditDocument) -> str:
    """Why a search did not accept its safest release. The report's own figures, from other people, may not show it."""
    search = report["search"]
    safest = next(one for one in search["candidates"] if one.items() >= search["settings"].items())
    opening = f"The safest release that was tried ({search_settings(safest)})"
    if safest["passed"]:
        return f"{opening} passed on one half of the people, but not in the stricter audits that must confirm it."
    if safest["high"] < report["verdict"]["max_risk"] or safest["people_at_risk"]:
        return f"{opening} is described here."
    return (
        f"{opening} did not pass on the half of the people that the search attacked. There the risk of "
        f"{ATTACKS[safest['worst']][0].lower()} was {percent(safest['risk'])} and may be as high as "
        f"{percent(safest['high'])}, and the limit is {limit(report)}. A release must pass on both halves, and the "
        "other figures here come from the second."
    )


def failed_attacks(report: AuditDocument) -> list[str]:
    """The error of each attack that counts toward the verdict and could not run."""
    return list(dict.fromkeys(one["error"] for one in report["attacks"].values() if one["error"] and one["decides"]))


def _reason(report: AuditDocument) -> str:
    """Why a release that passes is safe."""
    verdict = report["verdict"]
    if verdict["reason"] == "control":
        return f"the attacks were measured against {report['control_people']:,} real people who are not in it."
    if verdict["reason"] == "classes":
        return (
            "its cells are shown to be true of the people in the original, "
            f"with every row matching at least {verdict['smallest_crowd']:,} of them."
        )
    how = "a synthetic table" if report["kind"] == "synth" else "a table with noise"
    sentence = (
        f"SP-SV made this very file as {how}, with differential privacy. "
        f"Its ε, which limits what it can tell about any one person, is {report['total_epsilon']:g}; "
        f"the audit accepts up to {MAX_EPSILON}."
    )
    kept = [one["name"] for one in report["columns"] if one["known"] and "noise" not in one["done"]]
    if report["kind"] != "synth" and any(one["done"] != "left out" for one in report["columns"] if one["name"] in kept):
        sentence += f" In the known columns without noise, every row matches at least {verdict['least_crowd']} people."
    return sentence


def _doubt(report: AuditDocument, doubt: Doubt) -> str:
    verdict = report["verdict"]
    return DOUBTS[doubt["kind"]].format(
        columns=quoted(doubt["columns"]),
        crowd=verdict["least_crowd"],
        epsilon=report["total_epsilon"],
        attack=ATTACKS[verdict["worst"]][0].lower(),
        risk=interval(verdict),
        limit=limit(report),
    )


def _how_many(verdict: Verdict) -> str:
    is_estimate = verdict["picked_out_by"] in ("copy", "position")
    prefix = "about " if is_estimate else "" if verdict["counted_all"] else "at least "
    return f"{prefix}{verdict['people_at_risk']:,}"


def at_risk(report: AuditDocument) -> str:
    """Who can be singled out, and how."""
    verdict, everyone = report["verdict"], f"{report['people']:,}"
    if verdict["people_at_risk"]:
        assert verdict["picked_out_by"] is not None
        why = SINGLED_OUT[verdict["picked_out_by"]].format(crowd=verdict["least_crowd"])
        return f"{_how_many(verdict).capitalize()} of the {everyone} people can be singled out, because {why}."
    if verdict["people_at_risk"] is None:
        return "Unknown. The audit singled out no one, but it cannot rule out that an attacker could."
    if verdict["reason"] == "classes" and verdict["least_crowd"] > 1:
        assert verdict["smallest_crowd"] is not None
        others = verdict["smallest_crowd"] - 1
        who = f"each of the {everyone} people" if report["rows"] >= report["people"] else "everyone in the release"
        return f"No one can be singled out: {who} looks like at least {others:,} others."
    sentence = f"The audit looked for the row of each of the {everyone} people, and could not single out anyone"
    if verdict["succeeded"]:
        return f"{sentence}. But an attacker can learn about a person without being sure of their row."
    return f"{sentence}."


def uses(report: AuditDocument) -> list[str]:
    """What the release is still good for, and what it is not."""
    utility, model, regression = report["utility"], report["utility"]["model"], report["utility"]["regression"]
    lost = percent(utility["information_loss"])
    sentences = [USELESS_WARNING] if utility["useless"] else []
    if utility["loss_measure"] == "cells":
        sentences.append(f"Information loss is {lost}, where the original has 0% and a blank table 100%.")
    else:
        sentences.append(
            f"Information loss is {lost}. In a typical cross-table of two columns, that share of the rows would have "
            "to move for it to match the original's."
        )
    sentences += map(broken_rule, utility["broken_rules"][:2])
    if regression and (clear := [term for term in regression["terms"] if term["clear"]]):
        kept = sum(term["kept"] for term in clear)
        effects = f"{len(clear)} clear effect{'s' * (len(clear) > 1)}"
        sentences.append(
            f'A regression of "{regression["column"]}" finds {effects} in the original, and the release keeps {kept}.'
        )
    if model and model["original"]["auc"] is not None:
        after, before = model["release"]["auc"], model["original"]["auc"]
        sentences.append(
            f'A model that predicts "{model["column"]}" scores {after:.2f} when trained on the release, and '
            f"{before:.2f} on the original (AUC ± {model['auc_margin']:.2f}; 0.5 is guessing, 1 is perfect)."
        )
    groups = [group for group in utility["small_groups"] if group["kept"] < MOSTLY_LOST]
    if groups and not utility["useless"]:
        named = ", ".join(f"{group['column']} {group['value']} ({group['kept']:.0%} kept)" for group in groups[:3])
        more = f", and {len(groups) - 3} more" * (len(groups) > 3)
        sentences.append(
            f"Some small groups can no longer be studied, because most of their people lost the label: {named}{more}."
        )
    return sentences


def broken_rule(rule: BrokenRule) -> str:
    (one, other), rows = rule["columns"], f"{rule['share']:.0%} of the released rows"
    if rule["kind"] == "order":
        return f'"{one}" is {"after" if rule["is_date"] else "above"} "{other}" in {rows}, and never in the original.'
    return f'{rows} have values of "{one}" and "{other}" that never go together in the original.'


def summary(report: AuditDocument) -> str:
    """The verdict and each attack's risk, for the terminal."""
    lines = [f"{headline(report)}. {explanation(report)}"]
    lines += [f"Recipient: {report['verdict']['recipient']}. People at risk: {at_risk(report)}"]
    for name, (title, _) in ATTACKS.items():
        aside = "" if report["attacks"][name]["decides"] else ", no part of the verdict"
        lines.append(f"  {title:<24} {risk(report, name)}{aside}")
    lines.append(" ".join(uses(report)))
    if "search" in report:
        search = report["search"]
        which = "Chosen" if report["verdict"]["passed"] else "Safest"
        lines.append(f"{which} of {len(search['candidates'])} tried: {search_settings(search['settings'])}.")
    if report["baseline"] == "synthetic":
        lines.append("Baseline: synthetic stand-ins. A control of some thousands of other real people is better.")
    return "\n".join([*lines, *report["notes"], *(f"Next: {step}" for step in report["advice"][:1])])


def search_settings(settings: SearchSettings) -> str:
    """The settings of a release that `harden` tried, in words."""
    labels = {
        "synthetic rows": settings["synth"],
        "k = {}": settings["k"],
        "l = {}": settings["l"],
        "entropy {:g}": settings["entropy"],
        "ε = {:g}": settings["epsilon"],
        "{:.0%} synthetic rows added": settings["fuse"],
    }
    parts = [label.format(value) for label, value in labels.items() if value]
    return ", ".join([*parts, "no noise"] if settings["k"] else parts)
