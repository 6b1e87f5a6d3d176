"""A whole k-anonymous release, on any executor: sample, cut regions, search, check what was written, publish."""

from collections.abc import Sequence
from typing import Any

from anonlib.anonymity import band_choice, description
from anonlib.anonymity.demands import attainable_demands
from anonlib.anonymity.job import RecodeJob
from anonlib.anonymity.layout import Layout
from anonlib.anonymity.method import Method
from anonlib.anonymity.options import KanonOptions
from anonlib.anonymity.ranges import Averaged, Ranges
from anonlib.anonymity.regions import plan_regions, region_rows
from anonlib.anonymity.sampling import Findings, Sampling, sample_per_region
from anonlib.checking import PersonCountCheck, summarise, verify
from anonlib.engine import input_warnings
from anonlib.engine.frames import run_in_memory
from anonlib.engine.functions import returns_table
from anonlib.engine.job import Executor, Outcome
from anonlib.engine.publishing import publish
from anonlib.errors import InputError
from anonlib.io.readers import Source
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records import manifest_parts, selection
from anonlib.typed import Frame, Inputs
from anonlib.util.progress import Heartbeat


@returns_table(KanonOptions)
def kanon(table: Inputs, policy: PolicyLike, *, options: KanonOptions) -> Frame:
    """Generalise `table` (pandas, Arrow, polars, a path, or a list of them) until every class holds `k` people.

    `l`, `entropy` and `t` hold for every sensitive column, or for those that they name, as in `l={"Diagnosis": 2}`.
    Returns a table of the same kind, or pandas for a path. `manifest_of` gives its manifest. The summary is logged.
    """
    loaded, keys = Policy.load(policy), options.make_keys()
    return run_in_memory(table, lambda executor, inputs: run_kanon(executor, inputs, loaded, keys, options))


def run_kanon(
    executor: Executor, inputs: Sequence[Any], policy: Policy, keys: Keys, options: KanonOptions, progress: bool = False
) -> Outcome:
    """Publish the release. `progress` is for the steps between the jobs, since the executor reports on the jobs."""
    policy = policy.without_noise()
    criteria = options.criteria_under(policy)
    keys = keys.within(policy.document, *options.key_scope(criteria))
    sources = executor.open(inputs, policy.input)
    method = _prepare_method(executor, sources, policy, keys, options, progress)
    layout = Layout(method, keys, sources, criteria)

    found = _sample(executor, sources, layout, criteria, options)
    if found.rows == found.rows_read and policy.rows_per_person is None:
        layout.person_buckets = 0  # nobody has two rows, so later passes need not bring each person's rows together
    demands = attainable_demands(layout, criteria, found)
    if options.bands:
        with Heartbeat("choosing bands", progress):
            layout.recode(band_choice.banded(layout, found, max(demands.k, criteria.greatest_l)))
    elif options.microaggregate:
        layout.recode({index: Averaged(one) for index, one in layout.quasi.items() if isinstance(one, Ranges)})
    most_rows = region_rows(layout, found.rows, options.regions)
    regions = plan_regions(executor, sources, layout, demands, found, most_rows, progress)

    # Nothing that the search counted is trusted: the checker measures the rows as written, before anyone can see them.
    person_check = PersonCountCheck(layout.policy, criteria, keys) if policy.id else None
    output = executor.stage(RecodeJob(layout, demands, regions, person_check), sources)
    if output.rows != found.rows:
        raise InputError(
            f"The input gave {found.rows:,} rows and then {output.rows:,}. Run again once nothing is writing to it."
        )
    report = verify(executor, output, layout.policy, criteria, person_check)
    report = description.without_loss_of_means(report, layout)

    manifest = dict(manifest_parts.head("kanon", policy, keys, layout.header, output.rows))
    manifest |= description.describe(layout, criteria, report, options.recoding)
    publish(output, manifest, policy, method.cost)

    losses = selection.losses(policy, found.rows_read, output.rows)
    searched = f", searched in {len(regions):,} regions" if len(regions) > 1 else ""
    lines = [
        *([selection.sentence(policy, found.rows_read, output.rows)] if found.rows_read > output.rows else []),
        *losses,
        f"Released and checked{searched}: {summarise(report)}",
        *description.summary(layout, criteria, report),
        *method.summary(output.counts),
        *input_warnings.sentences(output.counts, layout.columns, sources),
    ]
    return Outcome(manifest, "\n".join(lines), losses)


def _prepare_method(
    executor: Executor, sources: Sequence[Source], policy: Policy, keys: Keys, options: KanonOptions, progress: bool
) -> Method:
    if options.method == "local":
        return Method(policy)
    from anonlib.anonymity.paper.method import prepare

    return prepare(executor, sources, policy, keys, options.clean, options.epsilon, progress)


def _sample(
    executor: Executor, sources: Sequence[Source], layout: Layout, criteria: PrivacyCriteria, options: KanonOptions
) -> Findings:
    """The first pass. Its sample must be large enough to cut regions from and, with `bands`, to choose those."""
    estimated_rows = sum(source.estimated_rows for source in sources)
    rate = sample_per_region(criteria) / region_rows(layout, estimated_rows, options.regions)
    if options.bands:
        rate = max(rate, band_choice.SAMPLE_ROWS / max(estimated_rows, 1))
    sampling = Sampling(layout, criteria, rate, for_bands=options.bands)
    return sampling.findings(executor.collect(sampling, sources))
