"""Encoded rows: what the mapper sends, and what is left of them for each person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from anonlib.engine.job import Cells
from anonlib.engine.packets import take
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.records.fields import Coded, Field
from anonlib.records.selection import Selection


@dataclass
class Rows:
    digests: np.ndarray
    cells: list[Cells]  # one entry for each field

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(take(self.digests, rows), [take(cells, rows) for cells in self.cells])

    def pack(self, fields: Sequence[Field]) -> tuple[Cells, ...]:
        """The rows as few arrays, since each array in a packet costs time: all codes share one matrix."""
        coded = [(field, cells) for field, cells in zip(fields, self.cells, strict=True) if isinstance(field, Coded)]
        kind = np.min_scalar_type(max((field.absent for field, _ in coded), default=0))
        matrix = np.empty((len(self), len(coded)), kind)
        for place, (_, codes) in enumerate(coded):
            matrix[:, place] = codes
        others = (cells for field, cells in zip(fields, self.cells, strict=True) if not isinstance(field, Coded))
        return self.digests, matrix, *others

    @classmethod
    def unpack(cls, packed: Sequence[Cells], fields: Sequence[Field]) -> Self:
        digests, matrix, *rest = packed
        codes, others = iter(np.array(matrix.T, order="C")), iter(rest)
        return cls(digests, [next(codes if isinstance(field, Coded) else others) for field in fields])


def per_person(packed: Sequence[Cells], fields: Sequence[Field], policy: Policy) -> tuple[Rows, np.ndarray | None]:
    """What `policy` keeps of rows in input order, in order of digest; and `Selection.ranks`."""
    chosen = Selection.of(packed[0], policy)
    if chosen.fragments is None:
        return Rows.unpack([take(cells, chosen.rows) for cells in packed], fields), chosen.ranks
    columns = zip(fields, Rows.unpack(packed, fields).cells, strict=True)
    merged = [chosen.of_column(cells, field.present(cells)) for field, cells in columns]
    return Rows(take(packed[0], chosen.rows), merged), None


def ranked(rows: Rows, ranks: np.ndarray, keys: Keys) -> Rows:
    """Where a person keeps several rows, each gets a digest of its own, and with it its own noise and place."""
    rows = Rows(keys.prf("rank").tweaked(rows.digests, ranks), rows.cells)
    return rows.take(people.group(rows.digests)[0])
