"""The report's plain words, shared by the page and the terminal."""

from collections.abc import Iterable
from typing import Any

ATTACKS = {
    "reidentification": ("Re-identification", "Point at one row as a person's own."),
    "inference": ("Inference", "Work out a person's sensitive value from the rows that match them."),
    "prediction": ("Prediction", "Find a person among rows that all have the same sensitive value."),
    "reconstruction": ("Reconstruction", "Rebuild a person's whole record exactly."),
    "membership": ("Membership", "Tell whether a person is in the table at all."),
    "distribution": ("Distribution disclosure", "Learn how sensitive values are spread within small groups."),
    "group": ("Group privacy", "Learn which groups there are, and their sizes."),
}
HEADLINES = {
    "pass": "This release passes",
    "fail": "This release fails",
    "unproven": "This release is not shown to be safe",
    "incomplete": "This audit is incomplete, so the release fails",
    "nothing": "No release passes, and none was written",
}


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def interval(result: dict[str, Any]) -> str:
    return f"{percent(result['risk'])} ({percent(result['low'])} to {percent(result['high'])})"


def reason(report: dict[str, Any]) -> str:
    """Why the verdict is what it is."""
    verdict = report["verdict"]
    limit, name = f"the limit of {verdict['max_risk'] * 100:g}%", ATTACKS[verdict["worst"]][0].lower()
    worst = f"{name}, has a risk of {interval(verdict)}"
    if verdict["status"] == "incomplete":
        errors = dict.fromkeys(attack["error"] for attack in report["attacks"].values() if attack["error"])
        return f"Some attacks could not run. {' '.join(errors)}"
    if verdict["status"] == "pass":
        return f"Every attack on individuals stays under {limit}. The closest, {worst}."
    if verdict["status"] == "nothing":
        return f"No release that was tried stays under {limit}. In the safest, the worst attack, {worst}."
    if verdict["status"] == "unproven":
        return f"No attack is clearly above {limit}, but an interval reaches past it: the worst, {worst}."
    return f"The worst attack, {worst}, against {limit}."


def summary(report: dict[str, Any]) -> str:
    """The verdict and each attack's risk, for the terminal."""
    lines = [f"{HEADLINES[report['verdict']['status']]}. {reason(report)}"]
    for name, (title, _) in ATTACKS.items():
        attack = report["attacks"][name]
        aside = "" if attack["on_individuals"] else ", no part of the verdict"
        lines.append(f"  {title:<24} {'could not run' if attack['error'] else interval(attack) + aside}")
    if "search" in report:
        search, loss = report["search"], percent(report["utility"]["information_loss"])
        which = "Chosen" if report["verdict"]["passed"] else "Safest"
        lines.append(
            f"{which} of {len(search['candidates'])} tried: {recipe(search['settings'])}; information loss {loss}."
        )
    if report["baseline"] == "synthetic":
        lines.append("Baseline: synthetic stand-ins. A control of real people who are not in the original is better.")
    return "\n".join([*lines, *report["notes"]])


def recipe(settings: dict[str, Any]) -> str:
    """The settings of a release that `harden` tried, in words."""
    labels = {
        "k": "k = {}",
        "l": "l = {}",
        "entropy": "entropy {:g}",
        "epsilon": "ε = {:g}",
        "fuse": "{:.0%} synthetic rows added",
    }
    parts = [label.format(settings[key]) for key, label in labels.items() if settings.get(key)]
    return ", ".join([*parts, "no noise"] if settings["k"] else parts)
