"""Trying several k on part of a table, to see what each would lose. Nothing that is made here may be published.

A random sample would overstate the loss, by half or more, because its rows lie further apart than the table's. So a
large table is cut into neighbourhoods, and a few of those are searched with all their rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from anonlib.anonymity.demands import Demands, Unattainable, attainable_demands
from anonlib.anonymity.job import RecodeJob
from anonlib.anonymity.layout import KanonRows, Layout
from anonlib.anonymity.method import Method
from anonlib.anonymity.regions import Regions
from anonlib.anonymity.sampling import Sampling
from anonlib.anonymity.search.nearby import neighbourhoods
from anonlib.anonymity.search.splitting import Cuts
from anonlib.engine.job import Executor, Packet
from anonlib.io.readers import Source
from anonlib.policy import Policy
from anonlib.privacy.criteria import EMPTY_VALUE, PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records.fields import Text
from anonlib.util.ragged import distinct

SAMPLED_CELLS = 1 << 21  # rows × quasi-identifiers that the driver holds, and cuts into neighbourhoods
SEARCHED_CELLS = 1 << 16  # of those, the cells on which each k is tried
LEAST_CLASSES = 10  # there are rows for this many classes of the largest k, however wide the table is
NEIGHBOURHOODS = 8


class Trial:
    """Some rows of a table, with the id, the quasi-identifiers and, if an l is asked for, the sensitive columns."""

    def __init__(
        self, executor: Executor, sources: Sequence[Source], policy: Policy, criteria: PrivacyCriteria, most_rows: int
    ) -> None:
        """Reads the table once. `criteria` has the largest k to try, and `most_rows` is the most a release can have."""
        self.policy = replace(policy, columns=policy.with_role("id", "quasi"))
        searched = replace(policy, columns=policy.with_role("id", "quasi", "sensitive")) if criteria.l else self.policy
        self._diversity, largest_k = PrivacyCriteria(l=criteria.l), criteria.k or 1
        # No draw here hides anything, and under fixed keys the figures are the same in every run.
        self._layout = Layout(Method(searched), Keys.public("risk"), sources, self._diversity)
        width, least_rows = len(self._layout.quasi), LEAST_CLASSES * largest_k
        rate = max(SAMPLED_CELLS // width, least_rows) / most_rows
        sampling = Sampling(self._layout, criteria, rate)
        found = sampling.findings(executor.collect(sampling, sources))
        found.sample = _with_stand_in_texts(self._layout, found.sample)

        rows = _some_neighbourhoods(self._layout, found.sample, max(SEARCHED_CELLS // width, least_rows))
        self._found = replace(found, sample=rows)
        try:
            self._demands(min(largest_k, _people(found.sample)))
        except Unattainable:  # a few people have most of the rows, or the other sensitive values are elsewhere
            self._found = found
        self.people = _people(self._found.sample)
        self.share_of_rows = len(self._found.sample) / found.rows

    def generalise(self, k: int) -> list[pa.Table]:
        """These rows as `kanon` would release them. `k` must be at most `people`."""
        one_region = Regions(Cuts(), np.zeros(1, int), np.zeros(1), np.zeros(1))
        job = RecodeJob(self._layout, self._demands(k), one_region, None)
        released = job.reduce(0, [Packet(0, "rows", self._found.sample.pack())])
        return [item for item in released if isinstance(item, pa.Table)]

    def _demands(self, k: int) -> Demands:
        return attainable_demands(self._layout, replace(self._diversity, k=k), self._found)


def _with_stand_in_texts(layout: Layout, rows: KanonRows) -> KanonRows:
    """A sample has numbers in place of sensitive text, and a release needs text. Their digits serve as well."""
    cells = list(rows.cells)
    for index, field in layout.sensitive.items():
        if isinstance(field, Text):
            cells[index] = pa.array(cells[index], mask=cells[index] == EMPTY_VALUE).cast(pa.string())
    return replace(rows, cells=cells)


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
