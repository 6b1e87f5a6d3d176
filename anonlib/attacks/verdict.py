"""The verdict: what the attacks, the count of the worst-off and the unexamined columns add up to."""

from collections.abc import Sequence
from typing import Any

from anonlib.attacks.result import Result
from anonlib.attacks.worst_off import WorstOff
from anonlib.checking.risk import least_crowd

ON_INDIVIDUALS = ("inference", "reconstruction", "prediction", "reidentification", "membership")
DECIDING = {"public": ON_INDIVIDUALS, "controlled": ("reidentification",)}  # for each recipient


def is_under(name: str, result: Result, max_risk: float) -> bool:
    """Whether an attack's upper bound meets the limit. For re-identification, 1/11 meets 0.09."""
    return result.high < max_risk or (name == "reidentification" and result.high <= 1 / least_crowd(max_risk))


def verdict(
    results: dict[str, Result], worst_off: WorstOff, unexplained: Sequence[str], recipient: str, max_risk: float
) -> dict[str, Any]:
    """A release passes if all of it was examined, nobody is picked out, and each deciding attack is under the limit."""
    ran = {name: results[name] for name in DECIDING[recipient] if results[name].error is None}
    over = [name for name, result in ran.items() if not is_under(name, result, max_risk)]
    found = [name for name in over if ran[name].risk >= max_risk and ran[name].low > 0]
    if found or worst_off.people:
        status = "fail"
    elif unexplained or len(ran) < len(DECIDING[recipient]):
        status = "incomplete"
    else:
        status = "unproven" if over else "pass"
    name = max(found or over or ran, key=lambda name: ran[name].high)
    return {
        "passed": status == "pass",
        "status": status,
        "recipient": recipient,
        "max_risk": max_risk,
        "least_crowd": least_crowd(max_risk),
        "people_at_risk": worst_off.people,
        "counted_all": worst_off.is_complete,
        "picked_out_by": worst_off.how or None,
        "unexplained": list(unexplained),
        "worst": name,
        **{key: getattr(ran[name], key) for key in ("risk", "low", "high")},
    }
