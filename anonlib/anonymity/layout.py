"""How rows travel through the passes of `kanon`. Every pass treats, encodes and selects them in the same way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.anonymity.method import Method
from anonlib.anonymity.quasi import Quasi, categorical_quasi
from anonlib.anonymity.ranges import Ranges
from anonlib.anonymity.search.axes import Axis
from anonlib.anonymity.search.splitting import with_tie_break
from anonlib.engine import input_warnings
from anonlib.engine.job import Cells, Count, Job, Packet, Reducer
from anonlib.engine.packets import join, scatter, take
from anonlib.io.readers import Block, Source
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.criteria import EMPTY_VALUE, PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records import people, selection, weights
from anonlib.records.fields import Coded, Field, Text, field_for, in_input_order, released_columns
from anonlib.util import arrays

REGION_BYTES = 32 << 20  # of text in a region or in a bucket of people; a reducer holds several copies of it


@dataclass
class KanonRows:
    """Some encoded rows. `pack` gives their arrays for a packet."""

    draws: np.ndarray  # a keyed random word for each row
    people: np.ndarray  # a keyed digest of the id; with no id, no columns
    cells: list[Cells]  # one for each released column

    def __len__(self) -> int:
        return len(self.draws)

    def take(self, rows: np.ndarray) -> KanonRows:
        return KanonRows.unpack([take(cells, rows) for cells in self.pack()])

    def pack(self) -> tuple[Cells, ...]:
        return self.draws, self.people, *self.cells

    @classmethod
    def unpack(cls, packed: Sequence[Cells]) -> KanonRows:
        return cls(packed[0], packed[1], list(packed[2:]))

    def text_bytes(self) -> np.ndarray:
        """How much text each row holds."""
        texts = (cells for cells in self.cells if isinstance(cells, pa.StringArray))
        return sum((np.diff(arrays.text_buffers(cells)[0]) for cells in texts), np.zeros(len(self), np.int64))

    @property
    def person(self) -> np.ndarray | None:
        """A 64-bit number for each row's person. A collision counts two people as one, which errs on the safe side."""
        return self.people[:, 0] if self.people.shape[1] else None


class Encoded(NamedTuple):
    rows: KanonRows
    present: np.ndarray  # which cells were filled, as [row, field]; no columns unless a person's rows are to be merged
    origin: tuple[int, int]


class Weight(Field):
    """A row's survey weight, which is released only as the mean of its class."""

    def encode(self, block: Block) -> np.ndarray:
        return weights.read(block, self.column)

    def present(self, cells: Cells) -> np.ndarray:
        return cells > 0


def quasi_for(column: Column, policy: Policy, keys: Keys) -> Quasi:
    """A column's treatment comes first; the search then generalises what the treatment leaves."""
    if isinstance(column.domain, Grid) and column.keeps_values:
        return Ranges(column, column.domain)
    return categorical_quasi(field_for(column, policy, keys), keys)


def _field(column: Column, policy: Policy, keys: Keys) -> Field:
    if column.role == "survey_weight":
        return Weight(column)
    return (quasi_for if column.role == "quasi" else field_for)(column, policy, keys)


class Layout:
    """The released fields, in the policy's order, so that the order of a file's columns cannot affect the classes."""

    def __init__(self, method: Method, keys: Keys, sources: Sequence[Source], criteria: PrivacyCriteria) -> None:
        self.method, self.keys = method, keys
        self.policy, self.columns = method.policy, method.columns
        released = [*released_columns(self.policy), *self.policy.with_role("survey_weight")]
        self.header = [column.name for column in in_input_order(released, sources)]
        self.fields = [_field(column, self.policy, keys) for column in released]
        # These three name fields by their index. The search reads only the sensitive columns that have a criterion.
        self.quasi = {index: field for index, field in enumerate(self.fields) if isinstance(field, Quasi)}
        self.sensitive = {
            index: field
            for index, field in enumerate(self.fields)
            if field.column.role == "sensitive" and criteria.of_column(field.column.name)
        }
        self.weight = next((index for index, field in enumerate(self.fields) if isinstance(field, Weight)), None)
        # The buckets in which each person's rows meet to be selected; 0 if every row is known to be another person's.
        self.person_buckets = self._buckets_for(sources) if self.policy.id else 0

    def _buckets_for(self, sources: Sequence[Source]) -> int:
        by_rows = selection.buckets_for(sum(source.estimated_rows for source in sources), len(self.fields))
        if not any(isinstance(field, Text) for field in self.fields):
            return by_rows
        by_bytes = sum(source.size or 0 for source in sources) // REGION_BYTES
        return max(by_rows, min(by_bytes, 1 << 16))

    def recode(self, quasi: dict[int, Quasi]) -> None:
        """Release these quasi-identifiers in another way. They are read as before, so a sample stays valid."""
        self.quasi |= quasi
        self.fields = [quasi.get(index, field) for index, field in enumerate(self.fields)]

    def read(self, raw: Block) -> tuple[Encoded, list[Count]]:
        """A block's rows after the method and the policy's treatments, and the counts of what those did."""
        block, kept, counts = self.method.rewrite(raw)
        digests = selection.digests(block, self.policy, self.keys)
        cells = [field.encode(block) for field in self.fields]
        rows = KanonRows(self._draws(digests, 0), digests if self.policy.id else digests[:, :0], cells)
        present = np.zeros((len(rows), 0), bool)
        if self.person_buckets and self.policy.rows == "merge":
            if block is not raw:  # a cell that was imputed must not win over one that another row holds
                cells = [field.encode(replace(raw, notes=Counter())) for field in self.fields]
            present = np.column_stack([field.present(own) for field, own in zip(self.fields, cells, strict=True)])
        if kept is not None:
            rows, present = rows.take(np.flatnonzero(kept)), present[kept]
        return Encoded(rows, present, raw.origin), [*counts, *input_warnings.counts(block, self.columns)]

    def select(self, rows: KanonRows, present: np.ndarray) -> tuple[KanonRows, np.ndarray]:
        """The rows that the policy keeps of each person, and their `present`. `rows` must be in input order."""
        chosen = selection.Selection.of(rows.people, self.policy)
        kept, filled = rows.take(chosen.rows), present[chosen.rows]
        if chosen.ranks is not None:
            kept.draws = self._draws(kept.people, chosen.ranks)
        for index, held in enumerate(present.T if chosen.fragments else ()):
            kept.cells[index] = chosen.of_column(rows.cells[index], held)
            filled[:, index] = chosen.of_column(held, held)
        return kept, filled

    def _draws(self, digests: np.ndarray, ranks: np.ndarray | int) -> np.ndarray:
        """A random word for each row, under a key of its own, since a method may draw noise from the same digests."""
        return self.keys.prf("kanon row").draws(digests, ranks).copy()

    def points(self, rows: KanonRows) -> tuple[list[Axis], np.ndarray]:
        """The space that is cut into regions, and each row's point in it."""
        codes = np.array([quasi.axis_codes(rows.cells[index]) for index, quasi in self.quasi.items()], np.int32)
        return with_tie_break([quasi.axis for quasi in self.quasi.values()], codes, rows.draws >> np.uint64(16))

    def sensitive_values(self, rows: KanonRows) -> list[np.ndarray]:
        """Each sensitive column as numbers: equal for cells that count as one value, and in order for a range."""
        return [self._values(field, rows.cells[index]) for index, field in self.sensitive.items()]

    def without_text(self, rows: KanonRows, sensitive: bool) -> KanonRows:
        """`rows` without the text that no search reads. With `sensitive`, sensitive text is replaced by numbers."""
        cells = list(rows.cells)
        for index, field in enumerate(self.fields):
            if isinstance(field, Text) and index not in self.sensitive:
                cells[index] = pa.nulls(len(rows), pa.string())
            elif isinstance(field, Text) and sensitive:
                cells[index] = self._values(field, cells[index])
        return replace(rows, cells=cells)

    def _values(self, field: Field, cells: Cells) -> np.ndarray:
        if isinstance(field, Text) and isinstance(cells, np.ndarray):  # `without_text` has replaced it already
            return cells
        return np.where(field.present(cells), self._numbers(field, cells), EMPTY_VALUE)

    def _numbers(self, field: Field, cells: Cells) -> np.ndarray:
        if isinstance(field, Coded) and field.column.keeps_values:
            return cells
        texts = field.decode(cells).cast(pa.string()).dictionary_encode(null_encoding="encode")
        folded = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(texts.dictionary), "NFKC"))
        return self.keys.prf("kanon value").texts(folded)[:, 0].take(arrays.to_numpy(texts.indices))


class Pass(Job):
    """One pass over the table. Every pass sees the same rows: one for each person, unless the policy keeps more.

    `work` runs in the mapper or, where people may have several rows, in a first reducer that selects among them.
    """

    command = "kanon"

    def __init__(self, layout: Layout, buckets: int) -> None:
        self.layout, self.columns = layout, layout.columns
        self._selects = bool(layout.person_buckets)
        self.buckets = layout.person_buckets or buckets

    def work(self, rows: KanonRows) -> Iterable[Packet | Count]:
        """Packets for `reduce`, from some of the rows that are to be released."""
        raise NotImplementedError

    def map(self, block: Block) -> Iterator[Packet | Count]:
        rows, counts = self.encode(block)
        yield from counts
        yield from self.partition(rows)

    def encode(self, block: Block) -> tuple[Encoded, list[Count]]:
        """Each cell after its treatment, as a code."""
        encoded, counts = self.layout.read(block)
        return encoded, [*counts, Count(selection.READ, len(encoded.rows))]

    def partition(self, encoded: Encoded) -> Iterator[Packet | Count]:
        """Hand the rows to `work` or, if people may have several rows, first send them to their person's bucket."""
        rows, present, origin = encoded
        if not self._selects:
            yield from self.work(rows)
        elif not len(rows):
            yield Packet(0, "people", (present, *rows.pack()))  # so that `work` runs even for an empty table
        else:
            buckets = people.buckets_of(rows.people, self.buckets)
            for packet in scatter(buckets, "people", (present, *rows.pack()), origin):
                # One person with very many rows would overload a reducer, so the mapper selects first.
                if selection.is_crowded(self.layout.policy, len(packet.arrays[0]), len(rows), self.buckets):
                    fewer, filled = self.layout.select(KanonRows.unpack(packet.arrays[1:]), packet.arrays[0])
                    packet = packet._replace(arrays=(filled, *fewer.pack()))
                yield packet

    def reducers(self) -> Sequence[Reducer]:
        return [self._select, self.reduce] if self._selects else [self.reduce]

    def _select(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Packet | Count]:
        present, *packed = join(sorted(packets, key=attrgetter("origin")))
        return self.work(self.layout.select(KanonRows.unpack(packed), present)[0])
