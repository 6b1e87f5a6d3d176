"""Which of the original's columns each released column comes from, judged by its name and by its values.

Values are recognised however they are spelled, and also under the usual hashes and encodings that need no key.
"""

import base64
import codecs
import hashlib
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.tables import codes
from anonlib.attacks.tables.published import Published, header_columns
from anonlib.attacks.tables.weights import are_class_means
from anonlib.engine.frames import inputs_of
from anonlib.io.readers import block_of, open_inputs
from anonlib.io.readers.cells import name_key
from anonlib.policy import Column
from anonlib.policy.loading import VISIT_NUMBER
from anonlib.privacy.keys import Keys
from anonlib.records.fields import Pseudonym
from anonlib.util import arrays

SAME = 0.02  # the total variation distance within which two columns hold the same values
MOSTLY = 0.5  # the share of cells that must be found in a column for it to be their likely origin
BY_DIGITS, BY_DISGUISE = 3, 4  # the loosest ways to match a value; see `_Values.keys` for the others
NEIGHBOUR = 25  # how many numbers away the person stands who serves as the baseline for a numbered row
CLEAR_AGREEMENT = 5.0  # standard deviations
HASHED_IDS, HASHED_OTHERS = 1000, 4000  # values tried under each disguise: of the id, and of all other columns together
LEAST_DIGEST, DIGEST_HEAD = 6, 10  # characters; a digest is often cut short
_NOT_A_WORD = r"[^\pL\pN]+"


@dataclass(frozen=True, eq=False)
class _Values:
    """A column's distinct values."""

    texts: pa.Array
    of_rows: np.ndarray  # each row's place in `texts`, or -1 if it is empty

    @classmethod
    def of(cls, cells: pa.Array) -> "_Values":
        encoded = pc.dictionary_encode(cells)
        return cls(encoded.dictionary, _places(encoded.indices))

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
        """Whether all values are one number in the same frame of letters, as in P0017."""
        return len(pc.unique(pc.replace_substring_regex(self.texts, r"\d+", "0"))) == 1 and self.numbers[0] >= 0


@dataclass(frozen=True)
class _Likeness:
    origin: str
    distance: float
    found: float  # the share of the released cells that the origin holds
    looseness: int  # of the spelling: 0 is letter for letter
    released: pa.Array  # the distinct released values
    respelled: pa.Array  # each as the origin spells it, if it holds it

    @property
    def rank(self) -> tuple[float, int]:
        return round(self.distance, 9), self.looseness

    def respell(self, cells: pa.DictionaryArray) -> pa.DictionaryArray:
        spelled = self.respelled.take(pc.index_in(cells.dictionary, self.released))
        return pc.dictionary_encode(spelled.take(cells.indices), null_encoding="encode")


def trace(published: Published, original: Any, keys: Keys | None = None) -> Published:
    """`published`, with each column that the policy does not explain traced to the original and spelled as there."""
    tracer = _Tracer(published, original, keys)
    listed = {column.name: column for column in published.policy.columns}
    for name in published.texts:
        column = listed.get(name)
        if column is None and not (name == VISIT_NUMBER and published.policy.visit_number):
            tracer.trace_unlisted(name)
        elif column is not None and (column.role == "id" or column.treat == "pseudonym"):
            tracer.trace_pseudonym(column)
    is_synthetic = published.matching_manifest.get("kind") == "synth"  # then no weight in it is a real person's
    if (weight := published.policy.survey_weight) and weight.name in tracer.texts and not is_synthetic:
        tracer.trace_weight(weight.name)
    return replace(
        published,
        texts=tracer.texts,
        origins=tracer.origins,
        unexplained=tracer.unexplained,
        disguised=tracer.disguised,
        unvouched=tracer.unvouched,
    )


class _Tracer:
    def __init__(self, published: Published, original: Any, keys: Keys | None) -> None:
        self._published, self._policy, self._original, self._keys = published, published.policy, original, keys
        self.texts, self.unexplained = dict(published.texts), list(published.unexplained)
        self.origins: dict[str, str] = {}
        self.disguised: list[str] = []
        self.unvouched: list[str] = []

    @cached_property
    def _theirs(self) -> dict[str, _Values]:
        """Every column of the original. It is read only if there is something to trace."""
        sources = open_inputs(inputs_of(self._original), self._policy.input)
        columns = header_columns(sources[0], self._policy)
        blocks = codes.read_blocks(sources, columns)
        return {column.name: _Values.of(codes.texts(blocks, column)) for column in columns}

    def trace_pseudonym(self, column: Column) -> None:
        """Trace an id or a pseudonym back to true values. Failing that, note whether anything vouches for it."""
        name, ours = column.name, _Values.of(self.texts[column.name].dictionary_decode())
        is_blank = not len(ours.texts.filter(pc.not_equal(ours.texts, arrays.text("*"))))
        is_invented = name in self._published.matching_manifest.get("invented_keys", ())  # by synthetic histories
        is_vouched_for = is_invented or self._published.treatment_of(name) == "pseudonym"
        if is_blank or is_vouched_for or self._is_made_with_key(column, ours):
            self.disguised.append(name)
            return
        likely = self._likely_origins(ours)
        if own := next((one for one in likely if one.origin == name), None):
            self.texts[name] = own.respell(self.texts[name])
            return
        if self._holds_true_values(name, ours):
            return
        self.disguised.append(name)
        if likely and (likely[0].distance <= SAME or likely[0].looseness == BY_DISGUISE):
            copy = f"{name} (made from {likely[0].origin})"
            self.origins[copy], self.texts[copy] = likely[0].origin, likely[0].respell(self.texts[name])
        elif column.treat == "pseudonym":
            self.unvouched.append(name)
        else:
            self.unexplained.append(name)

    def trace_weight(self, name: str) -> None:
        """Any weight but the mean of each class is a column that the policy does not release."""

        def true_share() -> float:
            return _by_spelling(_Values.of(self.texts[name].dictionary_decode()), self._theirs[name], name).found

        if not are_class_means(self._published, self.texts, name, true_share):
            self.origins[name] = name

    def trace_unlisted(self, name: str) -> None:
        """A column whose origin is only likely is attacked as if it came from there, and also stays unexplained."""
        ours = _Values.of(self.texts[name].dictionary_decode())
        by_key = {name_key(theirs): theirs for theirs in self._theirs}
        namesake = name if name in self._theirs else by_key.get(name_key(name))
        likely = self._likely_origins(ours)
        best = next((one for one in likely if one.origin == namesake), likely[0] if likely else None)
        if namesake and best and best.origin == namesake:
            self.origins[name], self.texts[name] = namesake, best.respell(self.texts[name])
        elif namesake and (best is None or best.distance > SAME) and not self._is_renumbered(ours, namesake):
            self.origins[name] = namesake  # its cells may be ranges or labels, which are read later
        elif best is None:
            self.unexplained.append(name)
        else:
            if best.distance > SAME or any(other.rank <= best.rank for other in likely[1:]):
                self.unexplained.append(name)
            is_renamed = any(column.name == best.origin and not _is_masked(column) for column in self._policy.columns)
            if is_renamed and best.origin not in self.texts:
                self.texts[best.origin] = best.respell(self.texts.pop(name))
            else:
                self.origins[name], self.texts[name] = best.origin, best.respell(self.texts[name])

    def _likely_origins(self, ours: _Values) -> list[_Likeness]:
        """The original's columns that hold most of these values, and not by coincidence. The closest comes first."""
        person = self._policy.id.name if self._policy.id else None
        by_spelling = (_by_spelling(ours, theirs, origin) for origin, theirs in self._theirs.items())

        def is_likely(likeness: _Likeness) -> bool:
            if likeness.found < MOSTLY:
                return False
            is_by_number = likeness.looseness == BY_DIGITS or self._theirs[likeness.origin].is_serial
            return not (is_by_number and self._is_coincidence(replace(ours, texts=likeness.respelled), likeness.origin))

        likely = [*filter(is_likely, by_spelling)] or [*filter(is_likely, _by_disguise(ours, self._theirs, person))]
        return sorted(likely, key=lambda likeness: likeness.rank)

    def _is_made_with_key(self, column: Column, ours: _Values) -> bool:
        if self._keys is None or column.treat != "pseudonym" or column.name not in self._theirs:
            return False
        field = Pseudonym(column, self._keys)
        true = block_of(pa.table({column.name: self._theirs[column.name].texts}))
        return bool(pc.all(pc.is_in(ours.texts, field.decode(field.encode(true)))).as_py())

    def _holds_true_values(self, name: str, ours: _Values) -> bool:
        """Whether a few cells of a pseudonym's column were left as they were."""
        has_some = name in self._theirs and pc.any(pc.is_in(ours.texts, self._theirs[name].texts)).as_py()
        return has_some and not self._is_renumbered(ours, name)

    def _is_renumbered(self, ours: _Values, origin: str) -> bool:
        return ours.is_serial and self._is_coincidence(ours, origin)

    def _is_coincidence(self, ours: _Values, origin: str) -> bool:
        """Whether released numbers equal people's true ones by chance, as when rows are numbered afresh from 1.

        That takes two things: the next number up is about as often someone's, and a row says nothing about the person
        who has its number.
        """
        theirs = self._theirs[origin]
        is_id = self._policy.id is not None and origin == self._policy.id.name
        if not is_id and 2 * len(theirs.texts) <= len(theirs.of_rows):
            return False
        found, next_found = (ours.shares[np.isin(ours.numbers + step, theirs.numbers)].sum() for step in (0, 1))
        return 2 * next_found >= found > 0 and not self._rows_agree(ours, theirs)

    def _rows_agree(self, ours: _Values, theirs: _Values) -> bool:
        """Whether some column of a row is more often true of the person with its number than of one nearby."""
        numbers, their_person = np.unique(theirs.numbers[theirs.of_rows], return_inverse=True)
        shown = ours.numbers[ours.of_rows]
        rows = np.flatnonzero((ours.of_rows >= 0) & np.isin(shown, numbers))
        person = np.searchsorted(numbers, shown[rows])
        for column in self._policy.columns:
            if _is_masked(column) or column.name not in self.texts or column.name not in self._theirs:
                continue
            cells, true = self.texts[column.name], self._theirs[column.name]
            width = len(true.texts) + 1
            values = _places(pc.index_in(cells.dictionary, true.texts))[arrays.to_numpy(cells.indices)[rows]]
            pairs = their_person * width + true.of_rows
            own, nearby = (
                np.isin((person + step) % len(numbers) * width + values, pairs).sum() for step in (0, NEIGHBOUR)
            )
            if own - nearby > CLEAR_AGREEMENT * np.sqrt(own + nearby):
                return True
        return False


def _is_masked(column: Column) -> bool:
    return column.role == "id" or column.treat == "pseudonym"


def _places(indices: pa.Array) -> np.ndarray:
    return np.where(arrays.is_valid(indices), arrays.to_numpy(indices), -1).astype(np.int64)


def _likeness(ours: _Values, theirs: _Values, origin: str, places: pa.Array, looseness: int) -> _Likeness:
    """`places` gives each of our values' place among theirs."""
    found = ours.shares[arrays.is_valid(places)]
    shares = np.bincount(arrays.to_numpy(places.drop_null()), found, len(theirs.shares))
    distance = 1 - float(np.minimum(shares, theirs.shares).sum())
    respelled = pc.coalesce(theirs.texts.take(places), ours.texts)
    return _Likeness(origin, distance, float(found.sum()), looseness, ours.texts, respelled)


def _by_spelling(ours: _Values, theirs: _Values, origin: str) -> _Likeness:
    """How alike two columns are, under the spelling that finds most cells; the strictest, if several do."""
    tried = [pc.index_in(one, other, skip_nulls=True) for one, other in zip(ours.keys, theirs.keys, strict=True)]
    looseness = int(np.argmax([round(ours.shares[arrays.is_valid(places)].sum(), 9) for places in tried]))
    return _likeness(ours, theirs, origin, tried[looseness], looseness)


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


def _by_disguise(ours: _Values, original: Mapping[str, _Values], person: str | None) -> Iterator[_Likeness]:
    """The columns of which these values are a keyless hash or an encoding.

    Each disguise is tried on a sample of a column, and on all of it only if the sample is found in the release.
    """
    if not len(ours.texts):
        return
    whole = _compact(ours.texts)
    ways: list[tuple[Disguise, pa.Array, int | None]] = [(encode, whole, None) for encode in _ENCODINGS]
    label = os.path.commonprefix([end.as_py() for end in pc.min_max(ours.texts).values()])  # such as "H-" on each
    unlabelled = _compact(pc.utf8_slice_codeunits(ours.texts, len(label)))
    length = min(DIGEST_HEAD, int(np.median(arrays.to_numpy(pc.utf8_length(unlabelled)))))
    if length >= LEAST_DIGEST:
        ways += [(digest, pc.utf8_slice_codeunits(unlabelled, 0, length), length) for digest in _digests()]

    def disguised(values: list[str], disguise: Disguise, length: int | None) -> pa.Array:
        texts = _compact(arrays.texts([disguise(value) for value in values]))
        return texts if length is None else pc.utf8_slice_codeunits(texts, 0, length)

    for origin, theirs in original.items():
        count = HASHED_IDS if origin == person else max(20, HASHED_OTHERS // len(original))
        sample = theirs.texts[:: 1 + len(theirs.texts) // count].to_pylist()
        expected = len(sample) * min(1, len(ours.texts) / max(1, len(theirs.texts)))
        forms = {tuple(map(form, sample)): form for form in _FORMS}
        for (tidied, form), (disguise, tokens, head) in product(forms.items(), ways):
            hits = pc.unique(tokens.filter(pc.is_in(tokens, disguised(list(tidied), disguise, head), skip_nulls=True)))
            if len(hits) >= max(2, MOSTLY * expected):
                everyone = disguised(list(map(form, theirs.texts.to_pylist())), disguise, head)
                yield _likeness(ours, theirs, origin, pc.index_in(tokens, everyone, skip_nulls=True), BY_DISGUISE)
                break
