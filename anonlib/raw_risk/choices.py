"""What each k would cost: `kanon`'s own search on part of the table, measured by the checker."""

from collections.abc import Sequence
from typing import NamedTuple

from anonlib.anonymity import Trial
from anonlib.checking import CheckOptions, run_check
from anonlib.engine.job import Executor
from anonlib.engine.local import LocalExecutor
from anonlib.io.readers import Source
from anonlib.policy import Policy
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.reports.risk import RiskChoice
from anonlib.util.arguments import command_line
from anonlib.util.progress import Progress

KS = (2, 5, 10, 25, 50, 100)


class Choices(NamedTuple):
    priced: list[RiskChoice]
    sampled: float  # the share of the rows that were searched


def links_rows(policy: Policy) -> bool:
    """Whether a release shows which rows are one person's. Classes of k then hide each row, but not the person."""
    return (policy.rows_per_person or 1) > 1 and any(column.treat == "pseudonym" for column in policy.columns)


def price_each_k(
    executor: Executor,
    sources: Sequence[Source],
    policy: Policy,
    paths: Sequence[str],
    *,
    most_rows: int,
    safe_k: int,
    l: int | None,  # noqa: E741
    progress: bool,
) -> Choices:
    """A choice for each of `KS`, and for `safe_k`. `most_rows` is the most that a release can have."""
    trial = Trial(executor, sources, policy, PrivacyCriteria(max([*KS, safe_k]), l).under(policy), most_rows)
    ks = sorted(k for k in {*KS, safe_k} if k <= trial.people)
    priced: list[RiskChoice] = []
    with Progress("pricing each k", progress) as line:
        for k in ks:
            line.show(f"k = {k}, {len(priced) + 1} of {len(ks)}")
            priced.append(_price(trial, k, l, paths))
    return Choices(priced, trial.share_of_rows)


def _price(trial: Trial, k: int, l: int | None, paths: Sequence[str]) -> RiskChoice:  # noqa: E741
    policy = trial.policy
    with LocalExecutor() as here:
        report = run_check(here, trial.generalise(k), policy, CheckOptions(k=k))
    # The checker counted rows, which are not people if the policy keeps several of each.
    average_risk = None if policy.rows_per_person else round(report["marketer_risk"], 6)
    is_file = policy.files and policy.files[0].suffix in (".toml", ".json")
    flags = {"policy": policy.files[0] if is_file else "POLICY", **PrivacyCriteria(k, l).asked()}
    command = command_line("kanon", paths, **flags, output="release.csv")
    return {"k": k, "ncp": report["ncp"], "highest_risk": 1 / k, "average_risk": average_risk, "command": command}
