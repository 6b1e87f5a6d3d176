"""How rows travel through the k-anonymity jobs: treated and encoded once, the same way in every pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.anonymity.quasi import Quasi, quasi_for
from anonlib.anonymity.search.axes import Axis
from anonlib.anonymity.search.splitting import with_tie_break
from anonlib.engine import input_warnings
from anonlib.engine.job import Cells, Count
from anonlib.engine.packets import take
from anonlib.io.readers import Block, Source
from anonlib.policy import Column, Policy
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.records import selection, weights
from anonlib.records.fields import Coded, Field, Text, field_for, in_input_order, released_columns
from anonlib.util import arrays

if TYPE_CHECKING:
    from anonlib.anonymity.paper.method import PaperMethod

EMPTY = np.uint64(2**64 - 1)  # the value of an empty sensitive cell, after all others
REGION_BYTES = 32 << 20  # of text in a region, a pile or a bucket of people; a reducer holds several copies


@dataclass
class KanonRows:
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


class Weight(Field):
    """A row's survey weight, which is released only as the mean of its class."""

    def encode(self, block: Block) -> np.ndarray:
        return weights.read(block, self.column)

    def present(self, cells: Cells) -> np.ndarray:
        return cells > 0


def _field(column: Column, policy: Policy, keys: Keys) -> Field:
    if column.role == "survey_weight":
        return Weight(column)
    return (quasi_for if column.role == "quasi" else field_for)(column, policy, keys)


class Layout:
    """The released fields, in the policy's order, so that the order of a file's columns cannot affect the classes."""

    def __init__(
        self,
        policy: Policy,
        keys: Keys,
        sources: Sequence[Source],
        paper: PaperMethod | None,
        criteria: PrivacyCriteria,
    ) -> None:
        self.policy, self.keys, self.paper = paper.policy if paper else policy, keys, paper
        self.columns = paper.columns if paper else policy.columns
        released = [*released_columns(self.policy), *self.policy.with_role("survey_weight")]
        self.header = [column.name for column in in_input_order(released, sources)]
        self.fields = [_field(column, self.policy, keys) for column in released]
        self.quasi = {place: field for place, field in enumerate(self.fields) if isinstance(field, Quasi)}
        self.sensitive = {  # those that the criteria are about, since the search reads no others
            place: field
            for place, field in enumerate(self.fields)
            if field.column.role == "sensitive" and criteria.of_column(field.column.name)
        }
        self.weight = next((place for place, field in enumerate(self.fields) if isinstance(field, Weight)), None)
        estimated_rows = sum(source.estimated_rows for source in sources)
        # In how many buckets people's rows meet to be selected; 0 where each row is known to be another person's.
        by_bytes = min(sum(source.size or 0 for source in sources) // REGION_BYTES, 1 << 16) if self._has_text else 0
        self.person_buckets = max(selection.buckets_for(estimated_rows, len(released)), by_bytes) if policy.id else 0

    @property
    def _has_text(self) -> bool:
        return any(isinstance(field, Text) for field in self.fields)

    def recode(self, quasi: dict[int, Quasi]) -> None:
        """Release these quasi-identifiers in another way. They are read as before, so a sample stays valid."""
        self.quasi |= quasi
        self.fields = [quasi.get(place, field) for place, field in enumerate(self.fields)]

    def read(self, block: Block) -> tuple[KanonRows, np.ndarray, list[Count]]:
        """A block's rows; if they are to be merged, which cells it held, as [row, field]; and what reading did."""
        raw, (block, kept, counts) = block, self.paper.rewrite(block) if self.paper else (block, None, [])
        digests = selection.digests(block, self.policy, self.keys)
        cells = [field.encode(block) for field in self.fields]
        rows = KanonRows(self._draws(digests, 0), digests if self.policy.id else digests[:, :0], cells)
        present = np.zeros((len(rows), 0), bool)
        if self.person_buckets and self.policy.rows == "merge":
            if self.paper:  # a cell that was imputed must not win over one that another row holds
                cells = [field.encode(replace(raw, notes=Counter())) for field in self.fields]
            present = np.column_stack([field.present(own) for field, own in zip(self.fields, cells, strict=True)])
        if kept is not None:
            rows, present = rows.take(np.flatnonzero(kept)), present[kept]
        return rows, present, [*counts, *input_warnings.counts(block, self.columns)]

    def select(self, rows: KanonRows, present: np.ndarray) -> tuple[KanonRows, np.ndarray]:
        """What the policy keeps of each person, from what `read` gave, in input order."""
        chosen = selection.Selection.of(rows.people, self.policy)
        kept, filled = rows.take(chosen.rows), present[chosen.rows]
        if chosen.ranks is not None:
            kept.draws = self._draws(kept.people, chosen.ranks)
        for place, held in enumerate(present.T if chosen.fragments else ()):
            kept.cells[place], filled[:, place] = (
                chosen.of_column(rows.cells[place], held),
                chosen.of_column(held, held),
            )
        return kept, filled

    def _draws(self, digests: np.ndarray, ranks: np.ndarray | int) -> np.ndarray:
        """A random word for each row, under its own key: Majeed and Hwang's noise may be keyed by the same digests."""
        return self.keys.prf("kanon row").draws(digests, ranks).copy()

    def places(self, rows: KanonRows) -> tuple[list[Axis], np.ndarray]:
        """The space that is cut into regions, and each row's point in it."""
        codes = np.array([quasi.place(rows.cells[place]) for place, quasi in self.quasi.items()], np.int32)
        return with_tie_break([quasi.axis for quasi in self.quasi.values()], codes, rows.draws >> np.uint64(16))

    def values(self, rows: KanonRows) -> list[np.ndarray]:
        """Each sensitive column as numbers, equal where the released cells are, and ordered as a range is."""
        return [self._values(field, rows.cells[place]) for place, field in self.sensitive.items()]

    def without_text(self, rows: KanonRows, sensitive: bool) -> KanonRows:
        """`rows` without the kept text that no search reads. With `sensitive`, such text becomes its `values`."""
        cells = list(rows.cells)
        for place, field in enumerate(self.fields):
            if isinstance(field, Text) and place not in self.sensitive:
                cells[place] = pa.nulls(len(rows), pa.string())
            elif isinstance(field, Text) and sensitive:
                cells[place] = self._values(field, cells[place])
        return replace(rows, cells=cells)

    def _values(self, field: Field, cells: Cells) -> np.ndarray:
        if isinstance(field, Text) and isinstance(cells, np.ndarray):  # from `without_text`
            return cells
        return np.where(field.present(cells), self._numbers(field, cells), EMPTY)

    def _numbers(self, field: Field, cells: Cells) -> np.ndarray:
        if isinstance(field, Coded) and field.column.keeps_values:
            return cells
        texts = field.decode(cells).cast(pa.string()).dictionary_encode(null_encoding="encode")
        folded = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(texts.dictionary), "NFKC"))
        return self.keys.prf("kanon value").texts(folded)[:, 0].take(arrays.to_numpy(texts.indices))
