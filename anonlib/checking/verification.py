"""The check that stands between a k-anonymous release and its publication.

`verify` reads the rows back as they were written, and measures them. That proves k and l in rows. A release usually
names no person, so it cannot prove them in people. Only the reducer that forms the classes knows whose rows they hold.
It therefore hands each finished table to `PersonCountCheck`, which counts people with the checker's own code and takes
a fingerprint of the rows. `verify` must then find the same fingerprint in what was written.

Classes that look alike in two such tables are one class in the release, which can only raise k and l.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from anonlib.checking.diversity import least_l_in_people
from anonlib.checking.job import FINGERPRINT, SUPPRESSED, CheckJob, people_by_class
from anonlib.checking.report import build_report, by_column, figures_of
from anonlib.checking.rows import FINGERPRINT_MODULUS, RowReader, if_present
from anonlib.checking.tally import added
from anonlib.engine.job import Collected, Count, Executor, StagedOutput
from anonlib.io.readers import block_of
from anonlib.policy import Column, Policy
from anonlib.privacy.criteria import CheckFailed, PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.reports.manifests import CheckReport

# The counters in which the reducers' findings reach the driver.
SHORT_OF_K = "person check: short of k"
SHORT_OF_L = "person check: short of l"
COUNTED_FINGERPRINT = "person check: fingerprint"


class PersonCountCheck:
    """Evidence that k and l hold in people. The job that writes the release calls it, and yields its counts."""

    def __init__(self, policy: Policy, criteria: PrivacyCriteria, keys: Keys) -> None:
        self.reader = RowReader(policy, keys)
        self._criteria = criteria

    def count_people(self, table: pa.Table, people: np.ndarray) -> Iterator[Count]:
        """Count what falls short of k or l. `table` holds whole classes, and `people` numbers each row's person."""
        if not table.num_rows:
            return
        rows, person = self.reader.read(block_of(table)), people.astype(np.uint64)
        if self._criteria.k:
            *_, class_sizes = people_by_class(added(rows.members(person)))
            yield Count(SHORT_OF_K, int((class_sizes < self._criteria.k).sum()))
        for number, column in enumerate(self.reader.sensitive):
            if wanted := self._criteria.of_column(column.name).get("l"):
                edges = added(rows.edges(number, person))
                yield Count(SHORT_OF_L, int(len(edges[0]) > 0 and least_l_in_people(edges) < wanted))

    def fingerprint(self, table: pa.Table) -> Iterator[Count]:
        """The fingerprint of some rows whose people were counted. Each released row must pass through here once."""
        if table.num_rows:
            yield Count(COUNTED_FINGERPRINT, self.reader.read(block_of(table)).fingerprint())

    def failures(self, counts: Mapping[str, int], written_fingerprint: int) -> list[str]:
        """A phrase for each fault, from the sums of the counts that the two methods above gave."""
        faults = []
        if counts.get(SHORT_OF_K):
            faults.append(f"a class holds fewer than {self._criteria.k} people")
        if counts.get(SHORT_OF_L):
            wanted = self._criteria.l if isinstance(self._criteria.l, int) else "l"
            faults.append(f"a class has fewer than {wanted} values from different people")
        if (counts.get(COUNTED_FINGERPRINT, 0) - written_fingerprint) % FINGERPRINT_MODULUS:
            faults.append("the rows written are not those whose people were counted")
        return faults


def verify(
    executor: Executor,
    output: StagedOutput,
    policy: Policy,
    criteria: PrivacyCriteria,
    person_check: PersonCountCheck | None = None,
) -> CheckReport:
    """Measure the rows of `output` as they were written, and raise `CheckFailed` unless they meet `criteria`.

    A policy with an id needs `person_check`, unless the output holds the id.
    """
    keys, sources = Keys.make(), output.sources()
    person, weight = if_present(policy.id, sources), if_present(policy.survey_weight, sources)
    if policy.id and not person and not person_check:
        raise CheckFailed("The release names no person, so k in people cannot be verified. Nothing was published.")
    reader = person_check.reader if person_check else RowReader(policy, keys)  # fingerprints agree only under one key
    job = CheckJob(reader, person, weight, keys, output.rows, None)
    found = executor.collect(job, sources)
    report = build_report(job, found, criteria)

    failures = report["failures"] + _failures_among_suppressed(report, found, reader.sensitive, criteria)
    if report["rows"] != output.rows:
        failures.append(f"{output.rows:,} rows were written and {report['rows']:,} read back")
    if person_check:
        failures += person_check.failures(output.counts, found.counts[FINGERPRINT])
    if failures:
        raise CheckFailed(f"The release failed its check, so nothing was published: {'; '.join(failures)}.")
    return report


def _failures_among_suppressed(
    report: CheckReport, found: Collected, sensitive: Sequence[Column], criteria: PrivacyCriteria
) -> list[str]:
    """The report sets suppressed rows apart. But they still show their sensitive values, so they are a class too."""
    if report["suppressed_class"] is None or report["suppressed"] == report["rows"]:
        return []
    measured = {**report["suppressed_class"], "sensitive": by_column(figures_of(found, SUPPRESSED), sensitive)}
    return [f"among suppressed rows {fault}" for fault in criteria.failures(measured, skip_unmeasured=True)]
