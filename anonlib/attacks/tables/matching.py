"""Which of the original's columns each released column comes from, judged by its name and by its values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.published import Published, header_columns
from anonlib.attacks.tables import domains
from anonlib.attacks.tables.records import cell_hashes
from anonlib.engine.frames import inputs_of
from anonlib.io.readers import open_inputs
from anonlib.io.readers.cells import name_key
from anonlib.policy import Policy
from anonlib.util import arrays

SAME = 0.02  # the total variation distance within which two columns hold the same values
MOSTLY = 0.5  # the share of cells that must be found in a column for it to be their likely origin
_NOT_A_WORD = r"[^\pL\pN]+"


@dataclass(frozen=True)
class _Values:
    """A column's distinct values, each one's share of its filled cells, and their keys under each spelling."""

    texts: pa.Array
    shares: np.ndarray
    keys: list[pa.Array]

    @classmethod
    def of(cls, cells: pa.Array) -> "_Values":
        counted = pc.value_counts(cells.drop_null())
        texts, counts = counted.field("values"), arrays.to_numpy(counted.field("counts"))
        return cls(texts, counts / max(1, counts.sum()), list(_keys(texts)))


@dataclass(frozen=True)
class _Likeness:
    origin: str
    distance: float
    found: float  # the share of the released cells that the origin holds
    looseness: int  # of the spelling: 0 is letter for letter
    released: pa.Array  # the distinct released values
    respelled: pa.Array  # each as the origin spells it, if it holds it

    def respell(self, cells: pa.DictionaryArray) -> pa.DictionaryArray:
        spelled = self.respelled.take(pc.index_in(cells.dictionary, self.released))
        return pc.dictionary_encode(spelled.take(cells.indices), null_encoding="encode")


def match(published: Published, original: Any, policy: Policy) -> Published:
    """`published`, with each column that the policy does not explain traced to the original and spelled as there.

    A column whose origin is only likely is attacked as if it came from there, and also stays unexplained.
    """
    listed = {column.name: column for column in policy.columns}
    disguised = {name for name, column in listed.items() if column.role == "id" or column.treat == "pseudonym"}
    suspects = [name for name in published.texts if name not in listed or name in disguised]
    if not suspects:
        return published
    sources = open_inputs(inputs_of(original), policy.input)
    columns = header_columns(sources[0], policy)
    blocks = domains.read_blocks(sources, columns)
    theirs = {column.name: _Values.of(domains.texts(blocks, column)) for column in columns}
    by_key = {name_key(name): name for name in theirs}
    texts, origins, unexplained = dict(published.texts), {}, list(published.unexplained)
    for name in suspects:
        ours, namesake = _Values.of(texts[name].dictionary_decode()), by_key.get(name_key(name))
        if name in listed and not len(ours.texts.filter(pc.not_equal(ours.texts, arrays.text("*")))):
            continue
        alike = sorted((_compare(ours, values, origin) for origin, values in theirs.items()), key=_closest)
        likely = [one for one in alike if one.found >= MOSTLY]
        best = next((one for one in likely if one.origin == namesake), likely[0] if likely else None)
        if name in disguised:
            if best and best.origin == name:
                texts[name] = best.respell(texts[name])
            elif (best and best.distance <= SAME) or listed[name].treat != "pseudonym":
                unexplained.append(name)
        elif namesake and (best is None or best.origin == namesake or best.distance > SAME):
            origins[name] = namesake  # its cells may be ranges or labels, which are read later
            if best and best.origin == namesake:
                texts[name] = best.respell(texts[name])
        elif best is None:
            unexplained.append(name)
        else:
            if best.distance > SAME or any(_closest(other) <= _closest(best) for other in likely[1:]):
                unexplained.append(name)
            if best.origin in listed and best.origin not in texts and best.origin not in disguised:
                texts[best.origin] = best.respell(texts.pop(name))
            else:
                origins[name], texts[name] = best.origin, best.respell(texts[name])
    return replace(published, texts=texts, origins=origins, unexplained=unexplained)


def _closest(likeness: _Likeness) -> tuple[float, int]:
    return round(likeness.distance, 9), likeness.looseness


def _compare(ours: _Values, theirs: _Values, origin: str) -> _Likeness:
    """How alike two columns are, under the spelling that finds most cells; the strictest, if several do."""
    tried = [pc.index_in(one, other, skip_nulls=True) for one, other in zip(ours.keys, theirs.keys, strict=True)]
    looseness = int(np.argmax([round(ours.shares[arrays.is_valid(places)].sum(), 9) for places in tried]))
    places = tried[looseness]
    found = ours.shares[arrays.is_valid(places)]
    shares = np.bincount(arrays.to_numpy(places.drop_null()), found, len(theirs.shares))
    distance = 1 - float(np.minimum(shares, theirs.shares).sum())
    return _Likeness(
        origin, distance, float(found.sum()), looseness, ours.texts, pc.coalesce(theirs.texts.take(places), ours.texts)
    )


def _keys(texts: pa.Array) -> Iterator[pa.Array]:
    """What stays the same when a value is respelled: itself, its letters and digits, its words, and its digits."""

    def only(texts: pa.Array, unwanted: str) -> pa.Array:
        kept = pc.replace_substring_regex(pc.replace_substring_regex(texts, unwanted, ""), r"^0+(.)", r"\1")
        return pc.if_else(pc.equal(kept, arrays.text("")), arrays.text(None), kept)

    plain = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(texts, "NFKD")), r"\pM|\.0+$", "")
    words = pc.split_pattern_regex(plain, _NOT_A_WORD)
    tokens = pc.utf8_ltrim(words.flatten(), "0")
    # A word's hash is that of its bytes, each at its place; a value's is the sum of its words', in any order.
    lengths = arrays.to_numpy(pc.binary_length(tokens))
    word = np.repeat(np.arange(len(tokens)), lengths)
    place = np.arange(len(word)) - (np.cumsum(lengths) - lengths)[word]
    offsets, data = arrays.text_buffers(tokens)
    of_words, of_values = np.zeros(len(tokens), np.uint64), np.zeros(len(texts), np.uint64)
    np.add.at(of_words, word, cell_hashes(place * 256 + data[offsets[0] : offsets[-1]], 0))
    np.add.at(of_values, arrays.to_numpy(pc.list_parent_indices(words)), cell_hashes(of_words, 1) * (lengths > 0))
    yield from (texts, only(plain, _NOT_A_WORD), arrays.to_arrow(of_values, of_values > 0), only(plain, r"\D+"))
