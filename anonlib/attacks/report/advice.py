"""What to change, given what the attacks found."""

from typing import Any

from anonlib.attacks.report.words import MOSTLY_LOST, quoted
from anonlib.util.arguments import Argument


def advise(report: dict[str, Any]) -> list[str]:
    """The next steps, most urgent first."""
    advice = _for_safety(report) + _for_use(report)
    uniform = [
        entry["column"]
        for entry in report["attacks"]["prediction"]["details"].get("columns", ())
        if entry["coverage"] >= 0.01 and entry["accuracy"] >= 0.9
    ]
    if uniform and report["verdict"]["passed"] and report["smallest_class"] > 1:
        advice.append(
            f"Consider {Argument('l', 2)}: some classes hold a single value of {quoted(uniform)}, "
            "which tells it of anyone who fits them, in the release or not."
        )
    return advice


def _for_safety(report: dict[str, Any]) -> list[str]:
    verdict, attacks, columns = report["verdict"], report["attacks"], report["columns"]
    if verdict["passed"]:
        return []
    advice = list(
        dict.fromkeys(attack["error"] for attack in attacks.values() if attack["error"] and attack["decides"])
    )
    if stray := [column for column in columns if column["role"] in ("unlisted", "id")]:
        advice.append(f"Remove {_names(stray)} from the release, or say in the policy how to protect each.")
    if unexplained := [name for name in verdict["unexplained"] if name not in {column["name"] for column in stray}]:
        advice.append(
            f"Remove {quoted(unexplained)} from the release, or explain each in the policy: "
            'treat = "pseudonym" for a disguised id, a hierarchy for labels of groups.'
        )
    if advice:
        return [*advice, "Then audit again."]
    over = {name for name, attack in attacks.items() if attack["decides"] and attack["risk"] >= verdict["max_risk"]}
    if verdict["picked_out_by"] in ("pseudonym", "visits"):
        advice.append("Release one row for each person: take rows_per_person out of the policy.")
    elif over or verdict["people_at_risk"]:
        if others := [column for column in columns if column["known"] and column["role"] == "other"]:
            advice.append(
                f'The public may know {_names(others)}. Give each role = "quasi", or leave it out. '
                f"Under a data-use agreement, give {Argument('recipient', 'controlled')}."
            )
        telling = sorted((column for column in columns if column["known"]), key=lambda column: -column["bits"])[:3]
        advice.append(f"Blur {_names(telling)} first: nothing else tells as much about who a row belongs to.")
        if any(column["done"] == "invented" for column in columns):
            advice.append("Lower ε for spsv synth.")
        elif any("noise" in column["done"] for column in columns):
            advice.append("Lower ε for the noised columns, and give noise or a treatment to those left exact.")
        elif report["smallest_class"] < verdict["least_crowd"]:
            advice.append(f"Make classes larger with spsv kanon: k must be at least {verdict['least_crowd']}.")
        elif not verdict["people_at_risk"]:
            advice.append(f"Make classes larger with spsv kanon. The smallest holds {report['smallest_class']:,} rows.")
    if over & {"inference", "prediction"}:
        advice.append("Make each class hold several sensitive values (l or entropy), or give those values noise.")
    if not over and not verdict["people_at_risk"]:
        advice.append("A small table cannot show a small risk. Add people or a larger control, or lower the risk.")
    if verdict["status"] == "nothing":
        return [*advice, "Release fewer columns, or give noise or a treatment to sensitive columns with many values."]
    return [*advice, "spsv harden, for the same recipient and limit, searches for a release that passes."]


def _for_use(report: dict[str, Any]) -> list[str]:
    verdict, utility = report["verdict"], report["utility"]
    if utility["useless"]:
        agreement = f" A data-use agreement allows more: {Argument('recipient', 'controlled')}."
        return [
            "Do not release this for study. Keep only the columns that the study needs, or publish aggregates."
            + agreement * (verdict["recipient"] == "public")
        ]
    if not verdict["passed"]:
        return []
    whom = " only under the data-use agreement" * (verdict["recipient"] == "controlled")
    advice = [f"Sign the report, and hand over the release{whom}. Audit again if the data or the recipient changes."]
    if any(group["kept"] < MOSTLY_LOST for group in utility["small_groups"]):
        advice.append(
            "Tell the recipients which small groups lost their labels, so that they draw no conclusions on them."
        )
    return advice


def _names(columns: list[dict[str, Any]]) -> str:
    return quoted(column["name"] for column in columns)
