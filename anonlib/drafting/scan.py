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
from anonlib.drafting.names import Kind, meaning_of
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source, cells, map_blocks
from anonlib.io.readers.intervals import OpenEnds
from anonlib.schema import Column
from anonlib.util import arrays
from anonlib.util.progress import Progress

SAMPLE_ROWS = 200_000
SAMPLE_CELLS = 10_000_000
PROBE_ROWS = 64
MOST_BOUNDS = 20  # different words in a column of numbers
# Words that say nothing about a person, so a policy may print them.
MARKER = (
    r"(?i)^(\?+|-+|\.|_|–|—|n\.?/?[ad]\.?|nan|null|none|nil|#(n/a|value!|num!|ref!|div/0!|null!)|k\.a\.|"
    r"unk|unknown|missing|refused|not (known|available|applicable|recorded|stated|given))$"
)

Place = Callable[[], str]  # finding a row's line is slow, and few are ever shown


@dataclass
class Reading:
    """What comes of reading a column as numbers, or as dates."""

    low: float = np.inf
    high: float = -np.inf
    markers: set[str] = field(default_factory=set)  # words for "missing" that the policy has to list
    stray: Place | None = None  # the first cell that is something else
    ambiguous: Place | None = None
    bounds: set[str] = field(default_factory=set)  # cells such as "> 89"

    @property
    def holds(self) -> bool:
        return self.stray is None and (self.low <= self.high or self.ambiguous is not None)

    def add(self, other: "Reading") -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.markers |= other.markers
        self.bounds |= other.bounds
        self.stray = self.stray or other.stray
        self.ambiguous = self.ambiguous or other.ambiguous


@dataclass
class Profile:
    name: str
    cells: pa.Array = field(default_factory=lambda: arrays.texts([]))  # of the sample, as text
    gap: Place | None = None  # of an id: the first missing cell
    numbers: Reading = field(default_factory=Reading)
    dates: Reading = field(default_factory=Reading)
    digits: set[int] = field(default_factory=set)  # of a postcode: the lengths of the digit runs that cells start with
    nested: bool = False  # lists or records
    source: Source | None = None  # a block's, since that of a whole Parquet file does not know how text is spelled

    def add(self, other: "Profile") -> None:
        self.gap = self.gap or other.gap
        self.source = self.source or other.source
        self.numbers.add(other.numbers)
        self.dates.add(other.dates)
        self.digits |= other.digits
        self.nested |= other.nested


def scan(
    sources: Sequence[Source], wanted: Sequence[str], ids: Sequence[str], sampled: Sequence[str], show: bool
) -> tuple[dict[str, Profile], bool]:
    """A profile of each column, and whether the sample is the whole table.

    All columns are sampled. Every row is also parsed for `wanted`, and checked for gaps for `ids`. The sample is the
    rows with the lowest random keys, and the same in every run.
    """
    names = [*ids, *wanted, *sampled]
    scanner = _Scanner({name: Profile(name) for name in names}, wanted, ids)
    with Progress("Reading", show) as progress:
        for found in map_blocks(scanner.look, sources, names):
            scanner.add(*found)
            progress.show(f"{scanner.rows:,} rows")
    if not scanner.rows:
        raise InputError(f"{sources[0].name} has no rows to draft a policy from.")
    scanner.thin()
    profiles = {name: replace(scanner.profiles[name], cells=scanner.samples[name][0]) for name in names}
    return profiles, scanner.rows <= scanner.size


class _Scanner:
    """Gathers profiles and the sample. `look` runs on worker threads, and reads `add`'s state only to skip work."""

    def __init__(self, profiles: dict[str, Profile], wanted: Collection[str], ids: Collection[str]) -> None:
        self.profiles, self._wanted, self._ids = profiles, set(wanted), ids
        self._postcodes = {name for name in wanted if meaning_of(name).kind is Kind.POSTCODE}
        self.rows = 0
        self.samples: dict[str, list[pa.Array]] = {name: [] for name in profiles}
        self._keys: list[np.ndarray] = []
        self.size = min(SAMPLE_ROWS, SAMPLE_CELLS // max(1, len(profiles)))
        self._highest_key = 1.0

    def look(self, block: Block) -> tuple[int, np.ndarray, list[Profile]]:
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
            self.thin()

    def thin(self) -> None:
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
            return Profile(known.name, pa.nulls(len(sample), pa.string()), nested=True)
        if known.name in self._ids and known.gap is None:
            found.gap = _first_gap(block, column)
        if known.name not in self._wanted:
            return found
        if known.name in self._postcodes:
            runs = pc.extract_regex(pc.unique(encoding.text(block, column)), r"^(?P<run>\d+)").drop_null()
            found.digits = set(pc.unique(pc.binary_length(runs.field("run"))).to_pylist())
        if known.numbers.stray is None:
            found.numbers = _reading(block, column, as_dates=False)
        if known.dates.stray is None:
            found.dates = _reading(block, column, as_dates=True)
        return found


def _first_gap(block: Block, column: Column) -> Place | None:
    """The place of the first missing id. "unknown" counts, or all who have it would be merged into one person."""
    texts = encoding.text(block, column)
    gaps = ~arrays.is_valid(texts)
    offsets, data = arrays.text_buffers(texts)
    last = data[offsets[1:] - 1] if len(data) else np.zeros(len(texts), np.uint8)
    unnumbered = np.flatnonzero((last < ord("0")) | (last > ord("9")))  # spares most ids the pattern
    gaps[unnumbered] |= cells.matches(texts.take(arrays.to_arrow(unnumbered)), MARKER)
    return partial(block.place, int(gaps.argmax())) if gaps.any() else None


def _reading(block: Block, column: Column, as_dates: bool) -> Reading:
    if len(block) > PROBE_ROWS:  # most columns are ruled out by their first cells
        start = _reading(replace(block, table=block.table.select([column.name]).slice(0, PROBE_ROWS)), column, as_dates)
        if start.stray:
            return start
    values, unread, ambiguous = encoding.attempt(block, column, as_dates)
    reading = Reading(float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf)))
    if ambiguous.any():
        reading.ambiguous = partial(block.place, int(ambiguous.argmax()))
    if len(others := np.flatnonzero(unread & ~ambiguous)):
        texts = encoding.text(block, column).take(arrays.to_arrow(others))
        is_marker = cells.matches(texts, MARKER)
        reading.markers = set(pc.unique(texts.filter(arrays.to_arrow(is_marker))).to_pylist())
        is_known = is_marker
        if not as_dates and not is_marker.all() and len(pc.unique(texts)) <= MOST_BOUNDS:
            ends = OpenEnds.of(texts)
            bare = replace(block, table=pa.table([ends.texts], [column.name]))
            is_bound = (ends.sides != 0) & ~encoding.attempt(bare, column).unread
            reading.bounds = set(pc.unique(texts.filter(arrays.to_arrow(is_bound))).to_pylist())
            is_known = is_marker | is_bound
        if not is_known.all():
            reading.stray = partial(block.place, int(others[is_known.argmin()]))
    return reading
