"""`anonlib.check` and `spsv check`: their options, and a whole check on any executor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, cast

from anonlib.checking.job import CheckJob
from anonlib.checking.loss import read_original
from anonlib.checking.report import NotebookReport, build_report
from anonlib.checking.rows import RowReader, if_present
from anonlib.engine import input_warnings
from anonlib.engine.frames import executor_for, inputs_of
from anonlib.engine.functions import returns_report
from anonlib.engine.job import Executor
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.criteria import DiversityOptions, PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records.published import PublishedRelease
from anonlib.reports.manifests import CheckReport
from anonlib.typed import Inputs
from anonlib.util.options import Option, Whole


@dataclass(frozen=True, kw_only=True)
class CheckOptions(DiversityOptions):
    k: Annotated[int | None, Option("fail unless every class holds this many people", "K", Whole(), "-k")] = None
    quasi: Annotated[Sequence[str] | None, Option("the columns that form classes (default: the policy's)", "A,B")] = (
        None
    )
    original: Annotated[Inputs | None, Option("the table before release, for the exact loss", "T", gather=list)] = None
    population: Annotated[int | None, Option("how many people the table is a sample of", "N", Whole())] = None
    raw: Annotated[bool, Option("the table is laid out as the policy's [input] says, and not as a release")] = False

    @property
    def criteria(self) -> PrivacyCriteria:
        return PrivacyCriteria(self.k, self.l, self.entropy, self.t)


@returns_report(CheckOptions)
def check(table: Inputs, policy: PolicyLike, *, options: CheckOptions) -> CheckReport:
    """Measure k, l, entropy, t, class sizes, risk and loss of a pandas, Arrow or polars table, a path, or a list.

    The result is what `spsv check` prints. Its `passed` says whether the table meets the given `k`, `l`, `entropy`
    and `t`. The last three hold for every sensitive column, or for those that they name, as in `l={"Diagnosis": 2}`.
    """
    with executor_for(table, options.original) as executor:
        report = run_check(executor, inputs_of(table, keep_spark=True), Policy.load(policy), options)
    return cast(CheckReport, NotebookReport(report))


def run_check(executor: Executor, inputs: Sequence[Any], policy: Policy, options: CheckOptions) -> CheckReport:
    criteria = options.criteria.under(policy)
    keys, policy = Keys.make(), policy.without_noise()
    reader = RowReader(policy, keys, options.quasi)
    sources = PublishedRelease(inputs, policy).open(executor.open, raw=options.raw)
    person, weight = if_present(policy.id, sources), if_present(policy.survey_weight, sources)

    original = None
    if options.original is not None and (tables := inputs_of(options.original, keep_spark=True)):
        original = read_original(executor, executor.open(tables, policy.input), reader.quasi)

    job = CheckJob(reader, person, weight, keys, sum(source.estimated_rows for source in sources), original)
    found = executor.collect(job, sources)
    report = build_report(job, found, criteria, original, options.population)
    report["notes"] += input_warnings.sentences(found.counts, job.columns, sources)
    if policy.id and not person:
        report["notes"].append(f'The table has no column "{policy.id.name}", so k and l count rows, not people.')
    return report
