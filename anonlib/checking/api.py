"""`anonlib.check`."""

from collections.abc import Mapping, Sequence
from typing import cast

from anonlib.checking.report import NotebookReport
from anonlib.checking.run import run
from anonlib.engine.frames import executor_for, inputs_of
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.reports.manifests import CheckReport
from anonlib.typed import Inputs
from anonlib.util.arguments import as_keyword, naming


@naming(as_keyword)
def check(
    table: Inputs,
    policy: PolicyLike,
    *,
    k: int | None = None,
    l: int | Mapping[str, int] | None = None,  # noqa: E741
    entropy: float | Mapping[str, float] | None = None,
    t: float | Mapping[str, float] | None = None,
    quasi: Sequence[str] | None = None,
    original: Inputs | None = None,
    population: int | None = None,
    raw: bool = False,
) -> CheckReport:
    """Measure k, l, entropy, t, class sizes, risk and loss of a pandas, Arrow or polars table, a path, or a list.

    The result is what `spsv check` prints. Its `passed` says whether the table meets the given `k`, `l`, `entropy`
    and `t`. `quasi` names the columns that form classes, in place of the policy's quasi-identifiers. `original` is
    the table that the release was made from, for the exact loss; `population` is the number of people that the table
    is a sample of. `raw` reads a file as the policy's [input] describes it, rather than as a release.

    `l`, `entropy` and `t` hold for every sensitive column, or for those that they name, as in `l={"Diagnosis": 2}`.
    """
    with executor_for(table, original) as executor:
        report = run(
            executor,
            inputs_of(table, keep_spark=True),
            Policy.load(policy),
            PrivacyCriteria(k, l, entropy, t),
            quasi=quasi,
            original=None if original is None else inputs_of(original, keep_spark=True),
            population=population,
            raw=raw,
        )
    return cast(CheckReport, NotebookReport(report.as_dict()))
