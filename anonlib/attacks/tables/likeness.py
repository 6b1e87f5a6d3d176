"""How alike a released column's values are to those of a column of the original.

Values are recognised however they are spelled, and also under the usual hashes and encodings that need no key. Those
are called disguises here.
"""

import base64
import codecs
import hashlib
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.tables import codes
from anonlib.util import arrays

MIN_FOUND_SHARE = 0.5  # of the released cells, that a column must hold to be their likely origin
BY_DIGITS, BY_DISGUISE = 3, 4  # the two loosest ways to match a value. `Values.keys` has the stricter ones
MAX_TRIED_IDS = 1000  # values of the id that are tried under each disguise
MAX_TRIED_OTHERS = 4000  # the same, for all other columns together
MIN_DIGEST_LENGTH, COMPARED_DIGEST_LENGTH = 6, 10  # only the first characters are compared, as a digest is often cut
_NOT_A_WORD = r"[^\pL\pN]+"


@dataclass(frozen=True, eq=False)
class Values:
    """A column's distinct values."""

    texts: pa.Array
    of_rows: np.ndarray  # each row's place in `texts`, or -1 if it is empty

    @classmethod
    def of(cls, cells: pa.Array) -> "Values":
        encoded = pc.dictionary_encode(cells)
        return cls(encoded.dictionary, places_of(encoded.indices))

    @cached_property
    def shares(self) -> np.ndarray:
        counts = np.bincount(self.of_rows[self.of_rows >= 0], minlength=len(self.texts))
        return counts / max(1, counts.sum())

    @cached_property
    def keys(self) -> list[pa.Array]:
        """What stays the same when a value is respelled: itself, its letters and digits, its words, and its digits."""
        plain = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(self.texts, "NFKD")), r"\pM|\.0+$", "")
        return [self.texts, _without(plain, _NOT_A_WORD), _word_hashes(plain), _without(plain, r"\D+")]

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each value's digits as a number, or -1."""
        return arrays.to_numpy(self.keys[BY_DIGITS].fill_null(arrays.text("-1")).cast(pa.float64()))

    @cached_property
    def is_serial(self) -> bool:
        """Whether the values differ only in their digits, as P0017 and P0018 do."""
        return len(pc.unique(pc.replace_substring_regex(self.texts, r"\d+", "0"))) == 1 and self.numbers[0] >= 0


@dataclass(frozen=True)
class Likeness:
    """How a released column compares with one column of the original, its possible origin."""

    origin: str
    distance: float  # the total variation distance between the two columns' values
    found: float  # the share of the released cells that the origin holds
    looseness: int  # of the spelling: 0 is letter for letter
    released: pa.Array  # the distinct released values
    respelled: pa.Array  # each as the origin spells it, if it holds it

    @property
    def rank(self) -> tuple[float, int]:
        """A key that orders the likeliest origin first."""
        return round(self.distance, 9), self.looseness

    def respell(self, cells: pa.DictionaryArray) -> pa.DictionaryArray:
        """The released `cells`, spelled as the origin spells them."""
        spelled = self.respelled.take(pc.index_in(cells.dictionary, self.released))
        return pc.dictionary_encode(spelled.take(cells.indices), null_encoding="encode")


def places_of(indices: pa.Array) -> np.ndarray:
    """Arrow's indices as an array, with -1 for null."""
    return np.where(arrays.is_valid(indices), arrays.to_numpy(indices), -1).astype(np.int64)


def _likeness(released: Values, true: Values, origin: str, places: pa.Array, looseness: int) -> Likeness:
    """`places` gives each released value's place among the true ones, or null."""
    found = released.shares[arrays.is_valid(places)]
    shares = np.bincount(arrays.to_numpy(places.drop_null()), found, len(true.shares))
    distance = 1 - float(np.minimum(shares, true.shares).sum())
    respelled = pc.coalesce(true.texts.take(places), released.texts)
    return Likeness(origin, distance, float(found.sum()), looseness, released.texts, respelled)


def likeness_by_spelling(released: Values, true: Values, origin: str) -> Likeness:
    """How alike two columns are, under the spelling that finds most cells; the strictest, if several do."""
    tried = [pc.index_in(one, other, skip_nulls=True) for one, other in zip(released.keys, true.keys, strict=True)]
    looseness = int(np.argmax([round(released.shares[arrays.is_valid(places)].sum(), 9) for places in tried]))
    return _likeness(released, true, origin, tried[looseness], looseness)


def _without(texts: pa.Array, unwanted: str) -> pa.Array:
    """The texts without what matches `unwanted`, and without leading zeros; null where nothing is left."""
    kept = pc.replace_substring_regex(pc.replace_substring_regex(texts, unwanted, ""), r"^0+(.)", r"\1")
    return pc.if_else(pc.equal(kept, arrays.text("")), arrays.text(None), kept)


def _word_hashes(texts: pa.Array) -> pa.Array:
    """A word's hash is that of its bytes, each at its place. A text's is the sum of its words', in any order."""
    words = pc.split_pattern_regex(texts, _NOT_A_WORD)
    tokens = pc.utf8_ltrim(words.flatten(), "0")
    lengths = arrays.to_numpy(pc.binary_length(tokens))
    word = np.repeat(np.arange(len(tokens)), lengths)
    place = np.arange(len(word)) - (np.cumsum(lengths) - lengths)[word]
    offsets, data = arrays.text_buffers(tokens)
    of_words, of_texts = np.zeros(len(tokens), np.uint64), np.zeros(len(texts), np.uint64)
    np.add.at(of_words, word, codes.cell_hashes(place * 256 + data[offsets[0] : offsets[-1]], 0))
    np.add.at(of_texts, arrays.to_numpy(pc.list_parent_indices(words)), codes.cell_hashes(of_words, 1) * (lengths > 0))
    return arrays.to_arrow(of_texts, of_texts > 0)


Disguise = Callable[[str], str]
_HASHES = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_256", "blake2b", "blake2s")
# How a value may have been tidied before it was hashed. `echo` adds a line break.
_FORMS: list[Disguise] = [str, str.lower, str.upper, "{}\n".format, lambda text: "".join(filter(str.isdigit, text))]
_ENCODINGS: list[Disguise] = [
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.b32encode(text.encode()).decode(),
    lambda text: text.encode().hex(),
    lambda text: text[::-1],
    lambda text: codecs.encode(text, "rot13"),
    lambda text: f"{int(text):x}" if text.isdecimal() else "",
    lambda text: str(zlib.crc32(text.encode())),
    lambda text: f"{zlib.crc32(text.encode()):08x}",
]


def _digests() -> Iterator[Disguise]:
    def digest(name: str, spell: Callable[[bytes], bytes]) -> Disguise:
        return lambda text: spell(hashlib.new(name, text.encode(), usedforsecurity=False).digest()).decode()

    def name_based(make: Callable[[uuid.UUID, str], uuid.UUID], space: uuid.UUID) -> Disguise:
        return lambda text: make(space, text).hex

    yield from (digest(*choice) for choice in product(_HASHES, (base64.b16encode, base64.b64encode)))
    spaces = uuid.NAMESPACE_DNS, uuid.NAMESPACE_URL, uuid.NAMESPACE_OID
    yield from (name_based(*choice) for choice in product((uuid.uuid3, uuid.uuid5), spaces))


def _compact(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(texts), _NOT_A_WORD, "")


def likeness_by_disguise(released: Values, original: Mapping[str, Values], person: str | None) -> Iterator[Likeness]:
    """The columns of which these values are a keyless hash or an encoding.

    Each disguise is tried on a sample of a column, and on all of it only if the sample is found in the release.
    """
    if not len(released.texts):
        return
    whole = _compact(released.texts)
    ways: list[tuple[Disguise, pa.Array, int | None]] = [(encode, whole, None) for encode in _ENCODINGS]
    label = os.path.commonprefix([end.as_py() for end in pc.min_max(released.texts).values()])  # such as "H-" on each
    unlabelled = _compact(pc.utf8_slice_codeunits(released.texts, len(label)))
    length = min(COMPARED_DIGEST_LENGTH, int(np.median(arrays.to_numpy(pc.utf8_length(unlabelled)))))
    if length >= MIN_DIGEST_LENGTH:
        ways += [(digest, pc.utf8_slice_codeunits(unlabelled, 0, length), length) for digest in _digests()]

    def disguised(values: list[str], disguise: Disguise, length: int | None) -> pa.Array:
        texts = _compact(arrays.texts([disguise(value) for value in values]))
        return texts if length is None else pc.utf8_slice_codeunits(texts, 0, length)

    for origin, true in original.items():
        count = MAX_TRIED_IDS if origin == person else max(20, MAX_TRIED_OTHERS // len(original))
        sample = true.texts[:: 1 + len(true.texts) // count].to_pylist()
        expected = len(sample) * min(1, len(released.texts) / max(1, len(true.texts)))
        forms = {tuple(map(form, sample)): form for form in _FORMS}
        for (tidied, form), (disguise, tokens, head) in product(forms.items(), ways):
            hits = pc.unique(tokens.filter(pc.is_in(tokens, disguised(list(tidied), disguise, head), skip_nulls=True)))
            if len(hits) >= max(2, MIN_FOUND_SHARE * expected):
                everyone = disguised(list(map(form, true.texts.to_pylist())), disguise, head)
                yield _likeness(released, true, origin, pc.index_in(tokens, everyone, skip_nulls=True), BY_DISGUISE)
                break
