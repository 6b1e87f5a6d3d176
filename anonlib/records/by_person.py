"""The base of the passes that count people: `selection` keeps one row of each, and a subclass tallies those rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from anonlib.engine import input_warnings
from anonlib.engine.job import Cells, Count, Job, Packet, Reducer
from anonlib.engine.packets import join
from anonlib.io.readers import Block
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.records import selection
from anonlib.records.fields import Field, Rows
from anonlib.records.selection import per_person

ROWS = "rows"  # the kind of packet that holds encoded rows; a subclass names its own kinds


class PeopleJob(Job):
    """The mapper sends rows by person, a first reducer tallies each bucket's people, and `reduce` adds the tallies up.

    With no id column each row is a person, so the mapper tallies its own rows and there is only the last reducer.
    """

    selects_early = True  # a subclass whose `of_people` needs all of a person's rows sets this to False

    def __init__(self, policy: Policy, keys: Keys, fields: Sequence[Field], estimated_rows: int) -> None:
        self.policy, self.keys, self.fields = replace(policy, rows_per_person=None), keys, fields
        self.columns = [*policy.with_role("id"), *(field.column for field in fields)]
        # Sums of integers do not depend on the buckets. Each bucket costs a whole tally, so they are few.
        self.buckets = max(selection.buckets_for(estimated_rows, len(fields)) // 4, 1) if policy.id else 1

    def tally(self, rows: Rows) -> Packet:
        """What these people add to the result, as a packet for bucket 0. `rows` is the result of `of_people`."""
        raise NotImplementedError

    def of_people(self, packed: Sequence[Cells]) -> Rows:
        """The row that stands for each person, from all their rows in input order. By default the policy picks it."""
        return per_person(packed, self.fields, self.policy)[0]

    def map(self, block: Block) -> Iterator[Packet | Count]:
        rows = Rows(self.digests(block), [field.encode(block) for field in self.fields])
        yield from self.partition(rows, block.origin)
        yield Count(selection.READ, len(block))
        yield from input_warnings.counts(block, self.columns)

    def digests(self, block: Block) -> np.ndarray:
        return selection.digests(block, self.policy, self.keys) if self.policy.id else np.empty((len(block), 0))

    def partition(self, rows: Rows, origin: tuple[int, int]) -> Iterator[Packet]:
        """Send the rows by person. With no id, send only their tally."""
        if self.policy.id is None:
            yield self.tally(rows)
            return
        early = self.selects_early and self.buckets > 1
        yield from selection.scatter_by_person(rows, self.fields, self.policy, self.buckets, ROWS, origin, early)

    def reducers(self) -> Sequence[Reducer]:
        return [self._tally_people, self.reduce] if self.policy.id else [self.reduce]

    def _tally_people(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        held = []
        for packet in packets:
            if packet.kind == ROWS:
                held.append(packet)
            else:
                yield packet
        if held:
            yield self.tally(self.of_people(join(sorted(held, key=attrgetter("origin")))))
