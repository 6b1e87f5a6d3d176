"""One pass over the whole input, in bounded memory.

Guesses need only a sample. What would make a release fail (a row with no id, a word among numbers) is looked for in
every row.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import questions, shapes
from anonlib.drafting.names import Kind, meaning_of
from anonlib.engine.frames import is_on_spark, map_in_place
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source, block_of, cells
from anonlib.io.readers.intervals import OpenEnds
from anonlib.policy import Column
from anonlib.util import arrays
from anonlib.util.progress import Progress

SAMPLE_ROWS = 200_000
SAMPLE_CELLS = 10_000_000
PROBE_ROWS = 200  # this many rows of a block are tried first, to rule out numbers or dates cheaply
MOST_ODD_CELLS = 200  # a column with more different unreadable cells is not one of numbers or dates
# The usual words for "missing". They say nothing about a person, so a policy may print them.
MISSING_WORD = (
    r"(?i)^(\?+|-+|\.|_|–|—|n\.?/?[ad]\.?|nan|null|none|nil|#(n/a|value!|num!|ref!|div/0!|null!)|k\.a\.|"
    r"[-+]?inf(inity)?|unk|unknown|missing|refused|not (known|available|applicable|recorded|stated|given))$"
)

Place = Callable[[], str]  # says where a cell is. It is a function because finding a row's line is slow


@dataclass
class OddCells:
    """Cells of one kind that cannot be read as numbers or dates, gathered from all rows."""

    texts: set[str] = field(default_factory=set)  # no more are gathered once there are over MOST_ODD_CELLS
    place: Place | None = None  # of the first

    @classmethod
    def of(cls, block: Block, texts: pa.Array, rows: np.ndarray) -> "OddCells":
        """`texts` are the cells in these `rows` of the block."""
        if not len(rows):
            return cls()
        return cls(set(pc.unique(texts)[: MOST_ODD_CELLS + 1].to_pylist()), partial(block.place, int(rows[0])))

    def add(self, other: "OddCells") -> None:
        self.place = self.place or other.place
        if len(self.texts) <= MOST_ODD_CELLS:
            self.texts |= other.texts


@dataclass
class ParseReport:
    """What happens when every row of a column is read as a number, or as a date."""

    is_ruled_out: bool = False  # so many cells are something else that the reading was given up
    markers: set[str] = field(default_factory=set)  # words for "missing" that the policy has to list
    bounds: dict[int, OddCells] = field(default_factory=dict)  # by their side: 1 for "> 89", and -1 for "< 0.1"
    odd: OddCells = field(default_factory=OddCells)  # all other cells that cannot be read
    ambiguous: Place | None = None  # the first cell that needs [input] decimal or date_format

    def add(self, other: "ParseReport") -> None:
        self.markers |= other.markers
        for side, found in other.bounds.items():
            self.bounds.setdefault(side, OddCells()).add(found)
        self.odd.add(other.odd)
        self.ambiguous = self.ambiguous or other.ambiguous
        are_too_many = any(len(found.texts) > MOST_ODD_CELLS for found in (self.odd, *self.bounds.values()))
        self.is_ruled_out |= other.is_ruled_out or are_too_many


@dataclass
class Profile:
    """What the scan found in one column."""

    name: str
    cells: pa.Array = field(default_factory=lambda: arrays.texts([]))  # of the sample, as text
    gap: Place | None = None  # of an id: the first missing cell
    numbers: ParseReport = field(default_factory=ParseReport)
    dates: ParseReport = field(default_factory=ParseReport)
    digits: dict[int, OddCells] = field(default_factory=dict)  # of a postcode: cells by their count of leading digits
    nested: bool = False  # whether it holds lists or records
    source: Source | None = None  # taken from a block, because a whole Parquet file's source has no spellings

    def add(self, other: "Profile") -> None:
        self.gap = self.gap or other.gap
        self.source = self.source or other.source
        self.numbers.add(other.numbers)
        self.dates.add(other.dates)
        for length, found in other.digits.items():
            self.digits.setdefault(length, OddCells()).add(found)
        self.nested |= other.nested


def scan(
    sources: Sequence[Source], wanted: Sequence[str], ids: Sequence[str], sampled: Sequence[str], show: bool
) -> tuple[dict[str, Profile], bool]:
    """A profile of each column, and whether the sample is the whole table.

    All columns are sampled. Every row is also parsed for `wanted`, and checked for gaps for `ids`. The sample is the
    rows with the lowest random keys, and the same in every run.
    """
    names = list(dict.fromkeys([*ids, *wanted, *sampled]))
    scanner = _Scanner({name: Profile(name) for name in names}, wanted, ids)
    if any(map(is_on_spark, sources)):
        scanner.expect(sum(source.estimated_rows for source in sources))
    with Progress("ParseReport", show) as progress:
        for found in map_in_place(scanner.examine, sources, names):
            scanner.add(*found)
            progress.show(f"{scanner.rows:,} rows")
    if not scanner.rows:
        raise InputError(f"{sources[0].name} has no rows to draft a policy from.")
    scanner.shrink_sample()
    profiles = {name: replace(scanner.profiles[name], cells=scanner.samples[name][0]) for name in names}
    return profiles, scanner.rows <= scanner.size


class _Scanner:
    """Gathers profiles and the sample. `examine` runs on worker threads, and reads `add`'s state only to skip work."""

    def __init__(self, profiles: dict[str, Profile], wanted: Collection[str], ids: Collection[str]) -> None:
        self.profiles, self._wanted, self._ids = profiles, set(wanted), ids
        self._postcodes = {name for name in wanted if meaning_of(name).kind is Kind.POSTCODE}
        self.rows = 0
        self.samples: dict[str, list[pa.Array]] = {name: [] for name in profiles}
        self._keys: list[np.ndarray] = []
        self.size = min(SAMPLE_ROWS, SAMPLE_CELLS // max(1, len(profiles)))
        self._highest_key = 1.0

    def expect(self, rows: int) -> None:
        """Set the sampling rate from the expected number of rows.

        A cluster's tasks never learn what `add` has seen, so each keeps twice the share of rows that the sample needs.
        """
        self._highest_key = min(1.0, 2 * self.size / rows)

    def examine(self, block: Block) -> tuple[int, np.ndarray, list[Profile]]:
        """A block's number of rows, the keys of those that it gives to the sample, and a profile of each column."""
        keys = np.random.default_rng(block.origin).random(len(block))
        chosen = np.flatnonzero(keys <= self._highest_key)
        sample = block if len(chosen) == len(block) else replace(block, table=block.table.take(arrays.to_arrow(chosen)))
        return len(block), keys[chosen], [self._profile(block, sample, known) for known in self.profiles.values()]

    def add(self, rows: int, keys: np.ndarray, profiles: list[Profile]) -> None:
        self.rows += rows
        self._keys.append(keys)
        for profile in profiles:
            self.profiles[profile.name].add(profile)
            self.samples[profile.name].append(profile.cells)
        if sum(map(len, self._keys)) > 2 * self.size:
            self.shrink_sample()

    def shrink_sample(self) -> None:
        """Keep only the `size` rows with the lowest keys."""
        keys = np.concatenate(self._keys)
        if len(keys) > self.size:
            self._highest_key = float(np.partition(keys, self.size - 1)[self.size - 1])
        kept = keys <= self._highest_key
        self._keys = [keys[kept]]
        for parts in self.samples.values():
            parts[:] = [pa.concat_arrays(parts).filter(arrays.to_arrow(kept))]

    def _profile(self, block: Block, sample: Block, known: Profile) -> Profile:
        column = Column(known.name)
        try:
            found = Profile(known.name, encoding.text(sample, column), source=block.source)
        except InputError:
            return Profile(known.name, pa.nulls(len(sample), pa.string()), nested=True, source=block.source)
        if known.name in self._ids and known.gap is None:
            found.gap = _first_gap(block, column)
        if known.name not in self._wanted:
            return found
        if known.name in self._postcodes:
            found.digits = _by_leading_digits(block, column)
        if not known.numbers.is_ruled_out:
            found.numbers = _parse_report(block, column, as_dates=False)
        if not known.dates.is_ruled_out:
            found.dates = _parse_report(block, column, as_dates=True)
        return found


def _by_leading_digits(block: Block, column: Column) -> dict[int, OddCells]:
    texts = encoding.text(block, column)
    rest = pc.binary_length(pc.ascii_ltrim(texts, "0123456789"))
    lengths = arrays.to_numpy(pc.subtract(pc.binary_length(texts), rest)) * arrays.is_valid(texts)
    rows = {int(length): np.flatnonzero(lengths == length) for length in np.flatnonzero(np.bincount(lengths)) if length}
    return {length: OddCells.of(block, texts.take(arrays.to_arrow(own)), own) for length, own in rows.items()}


def _first_gap(block: Block, column: Column) -> Place | None:
    """The place of the first missing id. "unknown" counts, or all who have it would be merged into one person."""
    texts = encoding.text(block, column)
    gaps = ~arrays.is_valid(texts)
    offsets, data = arrays.text_buffers(texts)
    last = data[offsets[1:] - 1] if len(data) else np.zeros(len(texts), np.uint8)
    # An id that ends in a digit needs no pattern test.
    unnumbered = np.flatnonzero((last < ord("0")) | (last > ord("9")))
    gaps[unnumbered] |= cells.matches(texts.take(arrays.to_arrow(unnumbered)), MISSING_WORD)
    return partial(block.place, int(gaps.argmax())) if gaps.any() else None


def _parse_report(block: Block, column: Column, as_dates: bool) -> ParseReport:
    if len(block) > PROBE_ROWS and _is_mostly_something_else(block, column, as_dates):
        return ParseReport(is_ruled_out=True)
    _, unread, ambiguous = encoding.attempt(block, column, as_dates)
    reading = ParseReport(ambiguous=partial(block.place, int(ambiguous.argmax())) if ambiguous.any() else None)
    if not len(rows := np.flatnonzero(unread & ~ambiguous)):
        return reading
    encoded = encoding.text(block, column).take(arrays.to_arrow(rows)).dictionary_encode()
    texts, of_row = encoded.dictionary, arrays.to_numpy(encoded.indices)
    is_marker, sides = cells.matches(texts, MISSING_WORD), np.zeros(len(texts), np.int8)
    if not as_dates:
        ends = OpenEnds.of(texts)
        bare = replace(block, table=pa.Table.from_arrays([ends.texts], [column.name]))
        sides = ends.sides * ~encoding.attempt(bare, column).unread

    def oddities(which: np.ndarray) -> OddCells:
        return OddCells.of(block, texts.filter(arrays.to_arrow(which)), rows[which[of_row]])

    reading.markers, reading.odd = oddities(is_marker).texts, oddities((sides == 0) & ~is_marker)
    reading.bounds = {side: oddities(sides == side) for side in (-1, 1) if side in sides}
    return reading


def _is_mostly_something_else(block: Block, column: Column, as_dates: bool) -> bool:
    """A cheap test on a few rows from all over the block: whether the column clearly holds no numbers, or no dates."""
    rows = np.linspace(0, len(block) - 1, PROBE_ROWS).astype(np.int64)
    probe = replace(block, table=block.table.select([column.name]).take(arrays.to_arrow(rows)))
    values, unread, ambiguous = encoding.attempt(probe, column, as_dates)
    odd = np.count_nonzero(
        unread & ~ambiguous & ~cells.matches(encoding.text(probe, column), f"{MISSING_WORD}|^[<>≤≥]")
    )
    return bool(odd >= PROBE_ROWS / 4 and odd > 4 * np.count_nonzero(~np.isnan(values) | ambiguous))


def check_header(source: Source, profiles: dict[str, Profile]) -> None:
    """Refuse a first row that is somebody's record, since a policy and a release print the column names."""
    names = [name for name in source.names if name]
    if names == [str(number) for number in range(len(names))]:  # as pandas numbers them
        return
    texts = arrays.texts(names)
    block = block_of(pa.Table.from_arrays([texts], ["names"]))
    # A name looks like a value if it is a number or a date, or if it occurs again in its own column.
    is_value = np.zeros(len(names), bool)
    for as_dates in (False, True):
        found = encoding.attempt(block, Column("names"), as_dates)
        is_value |= ~found.unread | found.ambiguous
    is_value |= [name in profiles and cells.among(profiles[name].cells, [name]).any() for name in names]
    if 3 * is_value.sum() >= len(names) or any(shapes.identifies(texts)):
        raise questions.is_header(source.name, source.names)
