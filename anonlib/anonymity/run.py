"""A whole k-anonymous release, on any executor: survey, cut regions, search, check what was written, publish."""

from collections.abc import Sequence
from typing import Any

from anonlib import manifest_parts, remarks
from anonlib.anonymity import description
from anonlib.anonymity.demands import check_policy, settle
from anonlib.anonymity.job import Recode
from anonlib.anonymity.layout import Layout
from anonlib.anonymity.regions import plan_regions, region_rows, sample_rate
from anonlib.anonymity.survey import Survey
from anonlib.checking import Gate, Witness, verify
from anonlib.engine.job import Executor, Outcome
from anonlib.errors import InputError, PolicyError
from anonlib.keys import Keys
from anonlib.policy import Policy
from anonlib.releasing import selection

METHODS = ("local", "paper")


def run(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    keys: Keys,
    gate: Gate,
    *,
    method: str = "local",
    regions: int | None = None,
    clean: bool = True,
    epsilon: float | None = None,
) -> Outcome:
    """`regions` asks for at least that many; `clean` and `epsilon` belong to the paper's method."""
    policy = policy.without_noise()
    check_policy(policy, gate)
    _check_options(method, regions, clean, epsilon)
    keys = keys.within(policy.document, gate, method, regions, clean, epsilon)
    sources = executor.open(inputs, policy.input)
    paper = None
    if method == "paper":
        from anonlib.anonymity.paper.method import prepare

        paper = prepare(executor, sources, policy, keys, clean, epsilon)
    layout = Layout(policy, keys, sources, paper)

    estimate = sum(source.estimated_rows for source in sources)
    survey = Survey(layout, gate, sample_rate(gate, region_rows(layout, estimate, regions)))
    surveyed = executor.collect(survey, sources)
    found, read = survey.findings(surveyed), surveyed.counts[selection.READ]
    if found.rows == read and policy.rows_per_person is None:
        layout.person_buckets = 0
    demands = settle(layout, gate, found)
    cut = plan_regions(executor, sources, layout, demands, found, region_rows(layout, found.rows, regions))

    witness = Witness(layout.policy, gate, keys) if policy.id else None
    draft = executor.stage(Recode(layout, demands, cut, witness), sources)
    if draft.rows != found.rows:
        raise InputError(f"The input gave {found.rows:,} rows and then {draft.rows:,}. Run again once it is at rest.")
    report = verify(executor, draft, layout.policy, gate, witness=witness)

    record = manifest_parts.head("kanon", policy, keys, layout.header, draft.rows)
    record |= description.describe(layout, gate, report)
    if paper:
        paper.charge()
    draft.publish(record)
    losses = selection.losses(policy, read, draft.rows)
    lines = [selection.sentence(policy, read, draft.rows)] * (read > draft.rows) + losses
    lines += description.summary(layout, gate, report, len(cut)) + ([paper.summary(draft.counts)] if paper else [])
    return Outcome(record, "\n".join(lines + remarks.sentences(draft.counts, layout.columns, sources)), losses)


def _check_options(method: str, regions: int | None, clean: bool, epsilon: float | None) -> None:
    if method not in METHODS:
        raise PolicyError(f"method must be {' or '.join(METHODS)}.")
    if regions is not None and (not isinstance(regions, int) or regions < 1):
        raise PolicyError("regions must be a whole number, 1 or above.")
    if method != "paper" and (not clean or epsilon is not None):
        raise PolicyError("Cleaning and epsilon are options of the method paper. For noise alone, use `spsv release`.")
