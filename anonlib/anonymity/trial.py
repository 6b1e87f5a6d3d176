"""Trying several k on part of a table, to see what each would lose. Nothing that is made here may be published.

A random sample would overstate the loss, by half or more, because its rows lie further apart than the table's. So a
large table is cut into neighbourhoods, and a few of those are searched with all their rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from anonlib.anonymity.demands import Demands
from anonlib.anonymity.job import RecodeJob
from anonlib.anonymity.layout import KanonRows, Layout
from anonlib.anonymity.method import Method
from anonlib.anonymity.regions import Regions
from anonlib.anonymity.sampling import Sampling
from anonlib.anonymity.search.criteria import People
from anonlib.anonymity.search.nearby import neighbourhoods
from anonlib.anonymity.search.splitting import Cuts
from anonlib.engine.job import Executor, Packet
from anonlib.io.readers import Source
from anonlib.policy import Policy
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.util.ragged import distinct

SAMPLED_CELLS = 1 << 21  # rows × quasi-identifiers that the driver holds, and cuts into neighbourhoods
SEARCHED_CELLS = 1 << 16  # of those, the cells on which each k is tried
LEAST_CLASSES = 10  # there are rows for this many classes of the largest k, however wide the table is
NEIGHBOURHOODS = 8


class Trial:
    """Some rows of a table, with only the id and the quasi-identifiers."""

    def __init__(
        self, executor: Executor, sources: Sequence[Source], policy: Policy, largest_k: int, most_rows: int
    ) -> None:
        """Reads the table once. `most_rows` is the most that a release of it can have."""
        self.policy = replace(policy, columns=policy.with_role("id", "quasi"))
        # No draw here hides anything, and under fixed keys the figures are the same in every run.
        self._layout = Layout(Method(self.policy), Keys.public("risk"), sources, PrivacyCriteria())
        width, least_rows = len(self._layout.quasi), LEAST_CLASSES * largest_k
        rate = max(SAMPLED_CELLS // width, least_rows) / most_rows
        sampling = Sampling(self._layout, PrivacyCriteria(largest_k), rate)
        found = sampling.findings(executor.collect(sampling, sources))

        self._rows = _some_neighbourhoods(self._layout, found.sample, max(SEARCHED_CELLS // width, least_rows))
        if _people(self._rows) < min(largest_k, _people(found.sample)):  # a few people have most of the rows
            self._rows = found.sample
        self.people = _people(self._rows)
        self.share_of_rows = len(self._rows) / found.rows

    def generalise(self, k: int) -> list[pa.Table]:
        """These rows as `kanon` would release them. `k` must be at most `people`."""
        one_region = Regions(Cuts(), np.zeros(1, int), np.zeros(1), np.zeros(1))
        job = RecodeJob(self._layout, Demands(k, [People(k)], []), one_region, None)
        return [item for item in job.reduce(0, [Packet(0, "rows", self._rows.pack())]) if isinstance(item, pa.Table)]


def _people(rows: KanonRows) -> int:
    return len(rows) if rows.person is None else len(distinct(rows.person))


def _some_neighbourhoods(layout: Layout, rows: KanonRows, wanted: int) -> KanonRows:
    """About `wanted` rows, in whole neighbourhoods that are spread evenly over the table."""
    if len(rows) <= wanted:
        return rows
    rng = np.random.default_rng(0)
    area = neighbourhoods(*layout.points(rows), wanted // NEIGHBOURHOODS, rng)
    # One at random from each stretch. Even steps would keep landing on the same side of the last cuts.
    chosen = [rng.choice(stretch) for stretch in np.array_split(distinct(area), NEIGHBOURHOODS) if len(stretch)]
    return rows.take(np.flatnonzero(np.isin(area, chosen)))
