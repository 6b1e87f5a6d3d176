"""What to change, given what the attacks found."""

from typing import Any

from anonlib.attacks.report.words import percent, quoted


def advise(report: dict[str, Any]) -> list[str]:
    verdict, attacks, columns = report["verdict"], report["attacks"], report["columns"]
    advice = list(dict.fromkeys(attack["error"] for attack in attacks.values() if attack["error"]))
    if stray := [column for column in columns if column["role"] in ("unlisted", "id")]:
        advice.append(f"Remove {_names(stray)} from the release, or say in the policy how to protect each.")
    if verdict["status"] == "nothing":
        return [
            "Release fewer columns, or give noise or a treatment to sensitive columns with many values.",
            "A small table cannot show a small risk. Add people or a larger control, or raise --max-risk.",
        ]
    over = {
        name
        for name, attack in attacks.items()
        if attack["on_individuals"] and not attack["error"] and attack["risk"] >= verdict["max_risk"]
    }
    if over:
        telling = sorted((c for c in columns if c["known"] and c not in stray), key=lambda column: -column["bits"])[:3]
        advice.append(f"Blur {_names(telling)} first: nothing else tells as much about who a row belongs to.")
        if any("noise" in column["done"] for column in columns):
            advice.append("Lower ε for the noised columns, and give noise or a treatment to those left exact.")
        else:
            smallest = report["smallest_class"]
            advice.append(f"Make classes larger with spsv kanon -k. The smallest now holds {smallest:,} row(s).")
    if over & {"inference", "prediction"}:
        advice.append("Make each class hold several sensitive values (--l, --entropy), or give those values noise.")
    else:
        advice += [
            f"Consider --l 2: {percent(entry['coverage'])} of people match a class with a single value of "
            f"{quoted([entry['column']])}. That is as true of outsiders, so it is not counted as risk."
            for entry in attacks["prediction"]["details"].get("columns", ())
            if entry["coverage"] >= 0.01 and entry["accuracy"] >= 0.9 and report["smallest_class"] > 1
        ]
    if verdict["status"] == "unproven":
        advice.append("Narrow the intervals with a larger control or more --targets, or lower the risk further.")
    if verdict["status"] in ("fail", "unproven"):
        advice.append(f"spsv harden --max-risk {verdict['max_risk']:g} searches for a release that passes.")
    return advice


def _names(columns: list[dict[str, Any]]) -> str:
    return quoted(column["name"] for column in columns)
