"""The report's plain words, shared by the page and the terminal."""

from collections.abc import Iterable
from typing import Any

from anonlib.releasing.signal import USELESS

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
    "public": "The public, who may know the quasi-identifiers and every other non-sensitive column without noise.",
    "controlled": "A recipient under a data-use agreement, who knows the quasi-identifiers. Re-identification decides.",
}
PICKED_OUT = {
    "identifier": "their identifier is in the release",
    "row": "too few others fit their row",
    "pseudonym": "too few others fit all the rows under their pseudonym",
    "visits": "intersecting the classes of their visits leaves too few rows",
    "copy": "their whole row was copied",
}
RESULTS = {"pass": "passed", "fail": "failed", "unproven": "not proven", "incomplete": "not fully examined"}
MOSTLY_LOST = 0.5  # of a small group's labels


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def interval(result: dict[str, Any]) -> str:
    return f"{percent(result['risk'])} ({percent(result['low'])} to {percent(result['high'])})"


def headline(report: dict[str, Any]) -> str:
    is_hollow = report["verdict"]["passed"] and report["utility"]["useless"]
    return HEADLINES[report["verdict"]["status"]] + ", but is useless" * is_hollow


def reason(report: dict[str, Any]) -> str:
    """Why the verdict is what it is."""
    verdict = report["verdict"]
    status, worst = verdict["status"], report["attacks"][verdict["worst"]]
    limit = f"the limit of {verdict['max_risk'] * 100:g}%"
    risk = f"{ATTACKS[verdict['worst']][0].lower()} has a risk of {interval(verdict)}"
    if status == "pass":
        rounded = f", and 1 in {verdict['least_crowd']} meets that limit" * (verdict["high"] >= verdict["max_risk"])
        return f"Every attack that decides stays within {limit}. At worst, {risk}{rounded}."
    reasons = ["The safest release tried is described here."] * (status == "nothing")
    if verdict["people_at_risk"]:
        reasons.append(f"It picks out {_people(verdict)} with a chance above {limit}, and one is too many.")
    if not worst["under_limit"] and worst["risk"] >= verdict["max_risk"] and worst["low"] > 0:
        reasons.append(f"Among the attacks, {risk}, against {limit}.")
    elif not worst["under_limit"]:
        reasons.append(f"No attack is clearly above {limit}, but an interval reaches past it: {risk}.")
    if verdict["unexplained"]:
        reasons.append(f"The audit cannot vouch for {quoted(verdict['unexplained'])}: what it holds is unexplained.")
    errors = dict.fromkeys(one["error"] for one in report["attacks"].values() if one["error"] and one["decides"])
    return " ".join([*reasons, *["Some attacks could not run."] * bool(errors), *errors])


def _people(verdict: dict[str, Any]) -> str:
    count = verdict["people_at_risk"]
    return f"{'' if verdict['counted_all'] else 'at least '}{count:,} {'person' if count == 1 else 'people'}"


def at_risk(report: dict[str, Any]) -> str:
    verdict, everyone = report["verdict"], f"of {report['people']:,}"
    if verdict["people_at_risk"]:
        return f"{_people(verdict).capitalize()} {everyone}, chiefly because {PICKED_OUT[verdict['picked_out_by']]}."
    sentence = f"None {everyone} is picked out by true cells"
    if verdict["unexplained"]:
        return f"{sentence} in the columns that could be examined."
    if not report["attacks"][verdict["worst"]]["under_limit"]:
        return f"{sentence}, but an attack can learn about people without finding their row."
    return f"{sentence}."


def uses(report: dict[str, Any]) -> list[str]:
    """What the release is still good for, and what it is not."""
    utility, model, regression = report["utility"], report["utility"]["model"], report["utility"]["regression"]
    sentences = [USELESS] * utility["useless"] + [f"Information loss is {percent(utility['information_loss'])}."]
    if regression and (clear := [term for term in regression["terms"] if term["clear"]]):
        kept = sum(term["kept"] for term in clear)
        effects = f"{len(clear)} clear effect{'s' * (len(clear) > 1)}"
        sentences.append(f'A regression of "{regression["column"]}" keeps {kept} of {effects}.')
    if model and model["original"]["auc"] is not None:
        after, before = (model[table]["auc"] for table in ("release", "original"))
        sentences.append(
            f'A model of "{model["column"]}" has an AUC of {after:.2f}, against {before:.2f} from the original '
            f"(each ±{model['auc_margin']:.2f})."
        )
    lost = [group for group in utility["small_groups"] if group["kept"] < MOSTLY_LOST]
    if lost and not utility["useless"]:
        named = ", ".join(f"{group['column']} {group['value']} ({group['kept']:.0%} kept)" for group in lost[:3])
        more = f", and {len(lost) - 3} more" * (len(lost) > 3)
        sentences.append(f"Small groups lose most of their labels: {named}{more}.")
    return sentences


def summary(report: dict[str, Any]) -> str:
    """The verdict and each attack's risk, for the terminal."""
    lines = [f"{headline(report)}. {reason(report)}"]
    lines += [f"Recipient: {report['verdict']['recipient']}. People at risk: {at_risk(report)}"]
    for name, (title, _) in ATTACKS.items():
        attack = report["attacks"][name]
        aside = "" if attack["decides"] else ", no part of the verdict"
        lines.append(f"  {title:<24} {'could not run' if attack['error'] else interval(attack) + aside}")
    lines.append(" ".join(uses(report)))
    if "search" in report:
        search = report["search"]
        which = "Chosen" if report["verdict"]["passed"] else "Safest"
        lines.append(f"{which} of {len(search['candidates'])} tried: {recipe(search['settings'])}.")
    if report["baseline"] == "synthetic":
        lines.append("Baseline: synthetic stand-ins. A control of real people who are not in the original is better.")
    return "\n".join([*lines, *report["notes"], *(f"Next: {step}" for step in report["advice"][:1])])


def recipe(settings: dict[str, Any]) -> str:
    """The settings of a release that `harden` tried, in words."""
    labels = {
        "synth": "synthetic rows",
        "k": "k = {}",
        "l": "l = {}",
        "entropy": "entropy {:g}",
        "epsilon": "ε = {:g}",
        "fuse": "{:.0%} synthetic rows added",
    }
    parts = [label.format(settings[key]) for key, label in labels.items() if settings.get(key)]
    return ", ".join([*parts, "no noise"] if settings["k"] else parts)
