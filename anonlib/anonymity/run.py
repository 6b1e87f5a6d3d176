"""A whole k-anonymous release, on any executor: survey, cut regions, search, check what was written, publish."""

from collections.abc import Sequence
from typing import Any

from anonlib.anonymity import description
from anonlib.anonymity.bands import choice
from anonlib.anonymity.demands import check_policy, settle
from anonlib.anonymity.job import RecodeJob
from anonlib.anonymity.layout import Layout
from anonlib.anonymity.means import Averaged, without_their_loss
from anonlib.anonymity.quasi import Ranges
from anonlib.anonymity.regions import plan_regions, region_rows
from anonlib.anonymity.survey import Survey, sampled_rows
from anonlib.checking import PersonCountCheck, verify
from anonlib.engine import input_warnings
from anonlib.engine.job import Executor, Outcome
from anonlib.engine.publishing import publish
from anonlib.errors import InputError, PolicyError
from anonlib.policy import Policy
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records import manifest_parts, selection
from anonlib.util.arguments import Argument
from anonlib.util.progress import Heartbeat

METHODS = ("local", "paper")


def run(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    keys: Keys,
    criteria: PrivacyCriteria,
    *,
    method: str = "local",
    bands: bool = False,
    microaggregate: bool = False,
    regions: int | None = None,
    clean: bool = True,
    epsilon: float | None = None,
    progress: bool = False,
) -> Outcome:
    """Publish the release. `regions` is a minimum; `clean` and `epsilon` are for Majeed and Hwang's method.

    `progress` is for the steps between the jobs. The executor reports on those itself.
    """
    policy = policy.without_noise()
    check_policy(policy, criteria)
    criteria = criteria.under(policy)
    _check_options(method, regions, clean, epsilon)
    recoding = _recoding(policy, method, bands, microaggregate)
    keys = keys.within(policy.document, criteria.asked(), method, regions, clean, epsilon, *filter(None, [recoding]))
    sources = executor.open(inputs, policy.input)
    paper = None
    if method == "paper":
        from anonlib.anonymity.paper.method import prepare

        paper = prepare(executor, sources, policy, keys, clean, epsilon, progress)
    layout = Layout(policy, keys, sources, paper, criteria)

    estimate = sum(source.estimated_rows for source in sources)
    rate = sampled_rows(criteria) / region_rows(layout, estimate, regions)
    survey = Survey(layout, criteria, max(rate, bands * choice.SAMPLE_ROWS / max(estimate, 1)), landmarks=bands)
    surveyed = executor.collect(survey, sources)
    found, read = survey.findings(surveyed), surveyed.counts[selection.READ]
    if found.rows == read and policy.rows_per_person is None:
        layout.person_buckets = 0
    demands = settle(layout, criteria, found)
    if bands:
        with Heartbeat("choosing bands", progress):
            layout.recode(choice.banded(layout, found, max(demands.k, criteria.greatest_l)))
    elif microaggregate:
        layout.recode({place: Averaged(one) for place, one in layout.quasi.items() if isinstance(one, Ranges)})
    cut = plan_regions(executor, sources, layout, demands, found, region_rows(layout, found.rows, regions), progress)

    person_check = PersonCountCheck(layout.policy, criteria, keys) if policy.id else None
    output = executor.stage(RecodeJob(layout, demands, cut, person_check), sources)
    if output.rows != found.rows:
        raise InputError(f"The input gave {found.rows:,} rows and then {output.rows:,}. Run again once it is at rest.")
    report = verify(executor, output, layout.policy, criteria, person_check=person_check)
    report = without_their_loss(report, layout)

    record = dict(manifest_parts.head("kanon", policy, keys, layout.header, output.rows))
    record |= description.describe(layout, criteria, report) | ({"recoding": recoding} if recoding else {})
    publish(output, record, policy, paper.cost if paper else None)
    losses = selection.losses(policy, read, output.rows)
    lines = [selection.sentence(policy, read, output.rows)] * (read > output.rows) + losses
    lines += description.summary(layout, criteria, report, len(cut)) + ([paper.summary(output.counts)] if paper else [])
    return Outcome(record, "\n".join(lines + input_warnings.sentences(output.counts, layout.columns, sources)), losses)


def _recoding(policy: Policy, method: str, bands: bool, microaggregate: bool) -> str | None:
    """The manifest's word for how cells are written, if not in the usual way."""
    banded, averaged = Argument("bands", True), Argument("microaggregate", True)
    if bands and microaggregate:
        raise PolicyError(f"Give {banded} or {averaged}, not both.")
    if (bands or microaggregate) and method != "local":
        raise PolicyError(f"{banded if bands else averaged} is an option of the method local.")
    if microaggregate and not any(column.is_ordered for column in policy.with_role("quasi")):
        raise PolicyError(f"{averaged} needs a quasi-identifier with a range, and the policy has none.")
    return "bands" if bands else "means" if microaggregate else None


def _check_options(method: str, regions: int | None, clean: bool, epsilon: float | None) -> None:
    if method not in METHODS:
        raise PolicyError(f"method must be {' or '.join(METHODS)}.")
    if regions is not None and (not isinstance(regions, int) or regions < 1):
        raise PolicyError("regions must be a whole number, 1 or above.")
    if method != "paper" and (not clean or epsilon is not None):
        raise PolicyError("Cleaning and epsilon are options of the method paper. For noise alone, use `spsv release`.")
