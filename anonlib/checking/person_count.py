"""Evidence that k and l hold in people, for a release that names no person.

Only the reducer that forms the classes knows whose rows they hold. It hands each finished table to `attest`, which
counts people with the checker's own code and fingerprints the rows. The check of the written release must then find
the same fingerprint. Classes that are spelled alike in two tables merge, which can only raise k and l.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from anonlib.checking import matching
from anonlib.checking.figures import people_by_class
from anonlib.checking.rows import FINGERPRINTS, RowReader
from anonlib.checking.tally import added
from anonlib.engine.job import Count
from anonlib.io.readers import block_of
from anonlib.policy import Policy
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys

SHORT_OF_K, SHORT_OF_L, FINGERPRINT = (
    "person check: short of k",
    "person check: short of l",
    "person check: fingerprint",
)


class PersonCountCheck:
    def __init__(
        self, policy: Policy, criteria: PrivacyCriteria, keys: Keys, quasi: Sequence[str] | None = None
    ) -> None:
        self.reader = RowReader(policy, keys, quasi)
        self._criteria = criteria

    def attest(self, table: pa.Table, people: np.ndarray) -> Iterator[Count]:
        """Counts of failures of k and l, and the fingerprint. `table` holds whole classes; `people` names each row's
        person, by a number or by a digest.
        """
        if not table.num_rows:
            return
        rows = self.reader.read(block_of(table))
        person = (people if people.ndim == 1 else people[:, 0]).astype(np.uint64)
        yield Count(FINGERPRINT, rows.fingerprint())
        if self._criteria.k:
            yield Count(SHORT_OF_K, int((people_by_class(added(rows.members(person)))[-1] < self._criteria.k).sum()))
        for number, column in enumerate(self.reader.sensitive):
            if least := self._criteria.of_column(column.name).get("l"):
                edges = added(rows.edges(number, person))
                yield Count(SHORT_OF_L, int(len(edges[0]) > 0 and matching.least_matching(edges) < least))

    def failures(self, attested: Mapping[str, int], fingerprint: int) -> list[str]:
        """A phrase for each fault, from the sum of `attest`'s counts and the fingerprint of the rows as written."""
        least_l = self._criteria.l if isinstance(self._criteria.l, int) else "l"
        faults = {
            f"a class holds fewer than {self._criteria.k} people": attested.get(SHORT_OF_K),
            f"a class has fewer than {least_l} values from different people": attested.get(SHORT_OF_L),
            "the rows written are not those whose people were counted": (
                (attested.get(FINGERPRINT, 0) - fingerprint) % FINGERPRINTS
            ),
        }
        return [fault for fault, found in faults.items() if found]
