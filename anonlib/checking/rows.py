"""A block of rows as the checker sees it: the class of each row, and its sensitive values, as keyed digests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.checking.tally import Tally, mix, select
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Block, Source
from anonlib.io.readers.cells import name_key
from anonlib.policy import Column, Grid, Policy
from anonlib.policy.domain import SUPPRESSED
from anonlib.privacy.criteria import EMPTY_VALUE, NO_QUASI_IDENTIFIER, SUPPRESSED_VALUE
from anonlib.privacy.keys import Keys
from anonlib.records.notation import read_cells
from anonlib.util import arrays

FINGERPRINT_MODULUS = 1 << 40  # small enough that millions of fingerprints add up in a cluster's 64-bit counter


class DistinctCells(NamedTuple):
    """A column as its distinct entries, and the entry of each row."""

    entries: pa.Array | np.ndarray
    of_row: np.ndarray


@dataclass(frozen=True)
class ClassifiedRows:
    """The rows of one block, each with its class and its sensitive values.

    A class is a 128-bit digest in two words. Both words are 0 for the rows that are `*` in every quasi-identifier.
    The same class may be listed twice, since later steps add up by key.
    """

    words: tuple[np.ndarray, np.ndarray]  # of each class in the block
    of_row: np.ndarray  # each row's place in `words`
    cells: list[DistinctCells]  # text, by quasi-identifier
    values: list[DistinctCells]  # uint64, by sensitive column

    @cached_property
    def classes(self) -> Tally:
        """Rows by class."""
        return *self.words, np.bincount(self.of_row)

    @cached_property
    def pairs(self) -> list[Tally]:
        """Rows by class and value, for each sensitive column."""
        return [self._pairs(values) for values in self.values]

    def overall(self, sensitive: int) -> Tally:
        """Rows by value."""
        values = _distinct(self.pairs[sensitive][2])
        return values.entries, np.bincount(values.of_row, self.pairs[sensitive][3]).astype(np.int64)

    def members(self, key: np.ndarray) -> Tally:
        """A count of 1 for each row, under its class and its word of `key`, such as its person."""
        return *(word[self.of_row] for word in self.words), key, np.ones(len(key), np.int64)

    def edges(self, sensitive: int, person: np.ndarray) -> Tally:
        """A count of 1 for each row, under its class, value and person."""
        first, second, *rest = self.members(person)
        entries, of_row = self.values[sensitive]
        return _without_blank_rows((first, second, entries[of_row], *rest))

    def fingerprint(self) -> int:
        """A checksum whose modular sum over a table's blocks depends on neither row order nor block borders."""
        total = 0
        for *words, counts in (self.classes, *self.pairs):
            total += int(((mix([*words, words[0]]) >> np.uint64(24)) * counts.view(np.uint64)).sum())
        return total % FINGERPRINT_MODULUS

    def _pairs(self, values: DistinctCells) -> Tally:
        pairs = _distinct(self.of_row.astype(np.int64) * len(values.entries) + values.of_row)
        classes, entries = np.divmod(pairs.entries, len(values.entries))
        return _without_blank_rows(
            (*(word[classes] for word in self.words), values.entries[entries], np.bincount(pairs.of_row))
        )


def _without_blank_rows(tally: Tally) -> Tally:
    """Drop the rows that are `*` in the quasi-identifiers and in the sensitive column, as they reveal nothing."""
    is_blank = is_suppressed(tally) & (tally[2] == SUPPRESSED_VALUE)
    return select(tally, ~is_blank) if is_blank.any() else tally


def is_suppressed(tally: Tally) -> np.ndarray:
    return (tally[0] | tally[1]) == 0


def read_single_values(block: Block, column: Column) -> encoding.Attempt:
    """The cells of a column with a range that are single numbers or dates, in whatever way the input spells them."""
    return encoding.attempt(block, column, as_dates=isinstance(column.domain, Grid) and column.domain.is_date)


def if_present(column: Column | None, sources: Sequence[Source]) -> Column | None:
    """The column, if any file has it. Reading then refuses the files that lack it."""
    names = {name_key(name) for source in sources for name in source.names}
    return column if column and name_key(column.name) in names else None


class RowReader:
    """Reads blocks. The digests are keyed, so that what passes between tasks holds no cell."""

    def __init__(self, policy: Policy, keys: Keys, quasi: Sequence[str] | None = None) -> None:
        self.quasi = policy.with_role("quasi") if quasi is None else tuple(dict.fromkeys(policy.named(quasi)))
        self.sensitive = tuple(column for column in policy.with_role("sensitive") if column not in self.quasi)
        if not self.quasi:
            raise PolicyError(NO_QUASI_IDENTIFIER)
        if policy.id in self.quasi:
            raise PolicyError("The id column names people, so it cannot also form their classes.")
        read = (*self.quasi, *self.sensitive, *policy.with_role("survey_weight"))
        self._prfs = {column.name: keys.prf("check", column.name) for column in read}

    def read(self, block: Block) -> ClassifiedRows:
        cells = [_texts(block, column) for column in self.quasi]
        of_row, examples = _combinations(cells)
        digests = np.zeros((len(examples), 2), np.uint64)
        for column, coded in zip(self.quasi, cells, strict=True):
            digests ^= self._digests(column, coded.entries).take(coded.of_row[examples], axis=0)
        words = digests[:, 0].copy(), digests[:, 1].copy()
        return ClassifiedRows(words, of_row, cells, [self._values(block, column) for column in self.sensitive])

    def words_of(self, block: Block, column: Column) -> np.ndarray:
        """64 bits of the digest of each row's cell."""
        coded = _texts(block, column)
        return self._digests(column, coded.entries)[:, 0].take(coded.of_row)

    def _digests(self, column: Column, texts: pa.Array) -> np.ndarray:
        """A digest of each text: 0 for `*`, else pseudo-random, so two classes collide with probability 2**-128."""
        digests = self._prfs[column.name].texts(pa.concat_arrays([texts, arrays.texts([SUPPRESSED])]))
        return digests[:-1] ^ digests[-1]

    def _values(self, block: Block, column: Column) -> DistinctCells:
        """A sensitive column's values, case-folded or put on their grid, so that two spellings count as one."""
        if column.is_ordered:
            try:
                codes = _distinct(encoding.encode(block, column))
                return DistinctCells(_ordered_values(2 * codes.entries.astype(np.uint64), column), codes.of_row)
            except InputError:
                if read_single_values(
                    block, column
                ).ambiguous.any():  # a date that can be read in two ways is an error here too
                    raise
                return _midpoints(block, column)
        texts = _texts(block, column)
        folded = pc.utf8_lower(pc.utf8_normalize(texts.entries, "NFKC"))
        values = self._digests(column, folded)[:, 0] ^ SUPPRESSED_VALUE  # the digest of `*` is 0
        return DistinctCells(np.where(arrays.is_valid(folded), values, EMPTY_VALUE), texts.of_row)


def _texts(block: Block, column: Column) -> DistinctCells:
    """A column as dictionary-encoded text. Entries may repeat, or be used by no row."""
    cells = block.table[column.name].combine_chunks()
    if pa.types.is_dictionary(cells.type) and not cells.indices.null_count and len(cells.dictionary) <= len(cells):
        entries = replace(block, table=pa.Table.from_arrays([cells.dictionary], [column.name]))
        return DistinctCells(encoding.text(entries, column), arrays.to_numpy(cells.indices))
    cells = pc.dictionary_encode(encoding.text(block, column), null_encoding="encode")
    return DistinctCells(cells.dictionary, arrays.to_numpy(cells.indices))


def _distinct(numbers: np.ndarray) -> DistinctCells:
    coded = pc.dictionary_encode(arrays.to_arrow(numbers))
    return DistinctCells(arrays.to_numpy(coded.dictionary), arrays.to_numpy(coded.indices))


def _combinations(columns: list[DistinctCells]) -> tuple[np.ndarray, np.ndarray]:
    """A number from 0 up for each row's combination of entries, and a row that has each."""
    combined, span = np.zeros(len(columns[0].of_row), np.int64), 1
    for entries, of_row in columns:
        if span * len(entries) >= 2**63:
            so_far = _distinct(combined)
            combined, span = so_far.of_row.astype(np.int64), len(so_far.entries)
        combined *= len(entries)
        combined += of_row
        span *= len(entries)
    found = _distinct(combined)
    examples = np.empty(len(found.entries), np.intp)
    examples[found.of_row] = np.arange(len(combined))
    return found.of_row, examples


def _midpoints(block: Block, column: Column) -> DistinctCells:
    """The values of an ordered column that holds ranges: each cell's first code + last code, or twice its midpoint."""
    texts = _texts(block, column)
    coverage = read_cells(texts.entries, column)
    if not coverage.known[texts.of_row].all():
        row = int(np.argmin(coverage.known[texts.of_row]))
        raise InputError(
            f'{block.place(row)}: column "{column.name}" has a range in the policy, but this cell is no number, date '
            "or range. Correct it, list it under [input] missing, or take the range out of the policy."
        )
    cells = np.arange(coverage.cells)
    first = coverage.first.take(np.searchsorted(coverage.cell, cells, "left"), mode="clip")
    last = coverage.last[np.searchsorted(coverage.cell, cells, "right") - 1]
    values = _ordered_values((first + last).astype(np.uint64), column)
    return DistinctCells(np.where(coverage.sizes() == coverage.codes, SUPPRESSED_VALUE, values), texts.of_row)


def _ordered_values(doubled_codes: np.ndarray, column: Column) -> np.ndarray:
    """Codes are doubled so that the midpoint of a range is a whole number too. The code for missing is no value."""
    assert column.domain is not None
    return np.where(doubled_codes == 2 * column.domain.size, EMPTY_VALUE, doubled_codes)
