"""Synthetic histories on any executor: choose domains, count and learn, sample each table, charge once, publish."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from threadpoolctl import threadpool_limits

from anonlib import domains
from anonlib.engine.job import Executor, Outcome, StagedOutput
from anonlib.engine.publishing import publish_together
from anonlib.errors import PolicyError
from anonlib.io.manifest import of_table
from anonlib.io.readers import Source
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.synthesis.accounting import split_budget
from anonlib.synthesis.histories.description import Account
from anonlib.synthesis.histories.joining import Passes
from anonlib.synthesis.histories.learning import learn_histories
from anonlib.synthesis.histories.sampling import HistoryJob
from anonlib.synthesis.histories.tables import outcomes_in, tables_of
from anonlib.synthesis.run import SynthOptions, run_synth
from anonlib.util.arguments import Argument

ONLY_TABLE = "table"  # the name of a table that is given alone


def run_one(executor: Executor, inputs: Sequence[Any], policy: Policy, keys: Keys, options: SynthOptions) -> Outcome:
    """One synthetic table: of histories if the policy gives a person several rows, and otherwise a plain one."""
    if (policy.rows_per_person or 1) == 1:
        return run_synth(executor, inputs, policy, keys, options)
    return run(executor, {ONLY_TABLE: inputs}, {ONLY_TABLE: policy}, keys, options, is_linked=False)


def run(
    executor: Executor,
    inputs: Mapping[str, Sequence[Any]],
    policies: Mapping[str, Policy],
    keys: Keys,
    options: SynthOptions,
    is_linked: bool = True,
) -> Outcome:
    """Stage and publish a table for each of `inputs`, in their order."""
    epsilon, delta = float(options.epsilon), float(options.delta)
    if options.copies != 1:
        raise PolicyError(f"{Argument('copies')} is not for histories. Make one set of tables.")
    tables = tables_of({name: policies[name] for name in inputs})
    outcomes = outcomes_in(tables, options.outcome)
    marked = [column for table in tables for column in domains.marked_columns(table.policy, table.columns)]
    allowance, rho = split_budget(epsilon, delta, marked, sum(len(table.columns) for table in tables))
    for policy in policies.values():
        ledger.ensure_affordable(policy, epsilon, delta)

    sources = _opened(executor, inputs, policies)
    tables = [table.read_from(sources[table.name]) for table in tables]
    chosen: dict[str, domains.Chosen] = {}
    for place, table in enumerate(tables):
        if allowance and (share := Fraction(len(table.policy.domains_from_data), len(marked))):
            part = replace(allowance.part(share), delta=allowance.delta * float(share))
            tables[place], chosen[table.name] = table.with_domains(executor, sources[table.name], keys, part)
            chosen[table.name].require(column for name, column in outcomes if name == table.name)
    if not any(table.columns for table in tables):
        raise domains.NothingClear(
            f"The tables have too few people to choose any range or list privately. Raise {Argument('epsilon')}, list "
            "fewer columns, or write public ranges and values and delete their REPLACE lines."
        )

    keys = keys.within(
        "histories", [(one.name, one.policy.document, one.header) for one in tables], epsilon, delta, outcomes
    )
    passes = Passes(executor, tables, sources, keys)
    with threadpool_limits(1, "blas"):  # the arrays are small, and sums must not depend on the number of cores
        learned = learn_histories(passes, keys, rho, outcomes)
        people = int(options.rows or round(learned.people.model.people))
        sampling_keys = keys.within(keys.scope, people, learned.answers())
        jobs = [HistoryJob(table, learned, people, sampling_keys) for table in tables]
    outputs: list[StagedOutput] = [executor.stage(job, [job.source()]) for job in jobs]

    spent = rho + (allowance.rho or 0 if allowance else 0)
    account = Account(tables, [output.rows for output in outputs], chosen, learned, epsilon, delta, outcomes)
    manifest = account.manifest(keys, float(spent))
    if not is_linked:
        manifest = of_table(manifest, ONLY_TABLE)
    publish_together(outputs, manifest, list(policies.values()), ledger.Cost("synth", epsilon, delta))
    lines = [*account.sentences(people), "Not for publication:", *(f"  {note}" for note in passes.notes())]
    return Outcome(manifest, "\n".join(lines), account.warnings())


def _opened(
    executor: Executor, inputs: Mapping[str, Sequence[Any]], policies: Mapping[str, Policy]
) -> dict[str, list[Source]]:
    """Each table's sources. They are numbered across all tables, so that a block's origin tells its table."""
    sources = {name: executor.open(items, policies[name].input) for name, items in inputs.items()}
    for index, source in enumerate(source for some in sources.values() for source in some):
        source.index = index
    for name, some in sources.items():
        if len(inputs) > 1 and len(some) == 1 and some[0].file is None:  # a message would only call it "the table"
            some[0].name = f'the table "{name}"'
    return sources
