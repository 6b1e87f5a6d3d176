"""Tracing the released columns that the policy does not explain to the original's columns, by their names and values.

Such a column may be an identifier under another name, a hash that anyone can repeat, or a person's own survey weight.
A column that is traced is attacked as its origin. One that is not stays "unexplained", and the release cannot pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.attacks.tables import codes
from anonlib.attacks.tables.likeness import (
    BY_DIGITS,
    BY_DISGUISE,
    MIN_FOUND_SHARE,
    Likeness,
    Values,
    likeness_by_disguise,
    likeness_by_spelling,
    places_of,
)
from anonlib.attacks.tables.published import Published, header_columns
from anonlib.engine.frames import inputs_of
from anonlib.io.readers import block_of, open_inputs
from anonlib.io.readers.cells import name_key
from anonlib.policy import Column
from anonlib.policy.loading import VISIT_NUMBER
from anonlib.privacy.keys import Keys
from anonlib.records import weights
from anonlib.records.fields import Pseudonym
from anonlib.util import arrays
from anonlib.util.ragged import tuple_numbers

MAX_SAME_DISTANCE = 0.02  # the total variation distance within which two columns hold the same values
BASELINE_OFFSET = 25  # a numbered row is compared with its own number's person, and with the one so many numbers on
MIN_AGREEMENT_Z = 5.0  # standard deviations by which the first must agree more often than the second
MAX_TRUE_WEIGHT_SHARE = 0.5  # of unrounded class means, that may equal a true weight as their class has one stratum


def trace(published: Published, original: Any, keys: Keys | None = None) -> Published:
    """`published`, with each column that the policy does not explain traced to the original and spelled as there."""
    tracer = _Tracer(published, original, keys)
    listed = {column.name: column for column in published.policy.columns}
    for name in published.texts:
        if name in published.numbering_columns:
            continue
        column = listed.get(name)
        if column is None and not (name == VISIT_NUMBER and published.policy.visit_number):
            tracer.trace_unlisted(name)
        elif column is not None and (column.role == "id" or column.treat == "pseudonym"):
            tracer.trace_pseudonym(column)
    is_synthetic = published.verified_manifest.get("kind") == "synth"  # then no weight in it is a real person's
    if (weight := published.policy.survey_weight) and weight.name in tracer.texts and not is_synthetic:
        tracer.trace_weight(weight.name)
    return replace(
        published,
        texts=tracer.texts,
        origins=tracer.origins,
        unexplained=tracer.unexplained,
        untraced_ids=tracer.untraced_ids,
        unverified_pseudonyms=tracer.unverified_pseudonyms,
    )


class _Tracer:
    def __init__(self, published: Published, original: Any, keys: Keys | None) -> None:
        self._published, self._policy, self._original, self._keys = published, published.policy, original, keys
        self.texts, self.unexplained = dict(published.texts), list(published.unexplained)
        self.origins: dict[str, str] = {}
        self.untraced_ids: list[str] = []
        self.unverified_pseudonyms: list[str] = []

    @cached_property
    def _original_columns(self) -> dict[str, Values]:
        """Every column of the original. It is read only if there is something to trace."""
        sources = open_inputs(inputs_of(self._original), self._policy.input)
        columns = header_columns(sources[0], self._policy)
        blocks = codes.read_blocks(sources, columns)
        return {column.name: Values.of(codes.texts(blocks, column)) for column in columns}

    def trace_pseudonym(self, column: Column) -> None:
        """Trace an id or a pseudonym back to true values. Failing that, note whether it is known to be keyed."""
        name, released = column.name, Values.of(self.texts[column.name].dictionary_decode())
        is_blank = not len(released.texts.filter(pc.not_equal(released.texts, arrays.text("*"))))
        is_invented = name in self._published.verified_manifest.get("invented_keys", ())  # by synthetic histories
        is_made_by_spsv = is_invented or self._published.treatment_of(name) == "pseudonym"
        if is_blank or is_made_by_spsv or self._is_made_with_key(column, released):
            self.untraced_ids.append(name)
            return
        # It may be the true id in another spelling, or under a hash that needs no key.
        likely = self._likely_origins(released)
        if own := next((one for one in likely if one.origin == name), None):
            self.texts[name] = own.respell(self.texts[name])
            return
        if self._holds_true_values(name, released):
            return
        self.untraced_ids.append(name)
        # It may also have been made from another column, such as a name.
        if likely and (likely[0].distance <= MAX_SAME_DISTANCE or likely[0].looseness == BY_DISGUISE):
            copy = f"{name} (made from {likely[0].origin})"
            self.origins[copy], self.texts[copy] = likely[0].origin, likely[0].respell(self.texts[name])
        elif column.treat == "pseudonym":
            self.unverified_pseudonyms.append(name)
        else:
            self.unexplained.append(name)

    def trace_weight(self, name: str) -> None:
        """Treat the survey weight as a column that the policy does not release, unless it is the mean of each class.

        A class's mean sets no row apart from its class. Any other weight gives away the person's stratum.
        """

        def true_share() -> float:
            return likeness_by_spelling(
                Values.of(self.texts[name].dictionary_decode()), self._original_columns[name], name
            ).found

        if not _are_class_means(self._published, self.texts, name, true_share):
            self.origins[name] = name

    def trace_unlisted(self, name: str) -> None:
        """Trace a column that the policy does not list.

        If its origin is likely but not certain, it is attacked as if it came from there, and also stays unexplained.
        """
        released = Values.of(self.texts[name].dictionary_decode())
        by_key = {name_key(other): other for other in self._original_columns}
        namesake = name if name in self._original_columns else by_key.get(name_key(name))
        likely = self._likely_origins(released)
        best = next((one for one in likely if one.origin == namesake), likely[0] if likely else None)
        if namesake and best and best.origin == namesake:
            self.origins[name], self.texts[name] = namesake, best.respell(self.texts[name])
        elif (
            namesake
            and (best is None or best.distance > MAX_SAME_DISTANCE)
            and not self._is_renumbered(released, namesake)
        ):
            self.origins[name] = namesake  # its cells may be ranges or labels, which are read later
        elif best is None:
            self.unexplained.append(name)
        else:
            if best.distance > MAX_SAME_DISTANCE or any(other.rank <= best.rank for other in likely[1:]):
                self.unexplained.append(name)
            is_renamed = any(
                column.name == best.origin and not _is_id_or_pseudonym(column) for column in self._policy.columns
            )
            if is_renamed and best.origin not in self.texts:
                self.texts[best.origin] = best.respell(self.texts.pop(name))
            else:
                self.origins[name], self.texts[name] = best.origin, best.respell(self.texts[name])

    def _likely_origins(self, released: Values) -> list[Likeness]:
        """The original's columns that hold most of these values, and not by coincidence. The closest comes first."""
        person = self._policy.id.name if self._policy.id else None
        by_spelling = (
            likeness_by_spelling(released, origin_values, origin)
            for origin, origin_values in self._original_columns.items()
        )

        def is_likely(likeness: Likeness) -> bool:
            if likeness.found < MIN_FOUND_SHARE:
                return False
            is_by_number = likeness.looseness == BY_DIGITS or self._original_columns[likeness.origin].is_serial
            return not (
                is_by_number and self._is_coincidence(replace(released, texts=likeness.respelled), likeness.origin)
            )

        likely = [*filter(is_likely, by_spelling)] or [
            *filter(is_likely, likeness_by_disguise(released, self._original_columns, person))
        ]
        return sorted(likely, key=lambda likeness: likeness.rank)

    def _is_made_with_key(self, column: Column, released: Values) -> bool:
        if self._keys is None or column.treat != "pseudonym" or column.name not in self._original_columns:
            return False
        field = Pseudonym(column, self._keys)
        true = block_of(pa.table({column.name: self._original_columns[column.name].texts}))
        return bool(pc.all(pc.is_in(released.texts, field.decode(field.encode(true)))).as_py())

    def _holds_true_values(self, name: str, released: Values) -> bool:
        """Whether a few cells of a pseudonym's column were left as they were."""
        has_some = (
            name in self._original_columns
            and pc.any(pc.is_in(released.texts, self._original_columns[name].texts)).as_py()
        )
        return has_some and not self._is_renumbered(released, name)

    def _is_renumbered(self, released: Values, origin: str) -> bool:
        return released.is_serial and self._is_coincidence(released, origin)

    def _is_coincidence(self, released: Values, origin: str) -> bool:
        """Whether released numbers equal people's true ids by chance, as when rows are numbered afresh from 1.

        Two things must hold. A released number plus 1 is about as often someone's id as the number itself. And a row
        says nothing about the person whose id it bears.
        """
        origin_values = self._original_columns[origin]
        is_id = self._policy.id is not None and origin == self._policy.id.name
        if not is_id and 2 * len(origin_values.texts) <= len(origin_values.of_rows):
            return False
        found, next_found = (
            released.shares[np.isin(released.numbers + step, origin_values.numbers)].sum() for step in (0, 1)
        )
        return 2 * next_found >= found > 0 and not self._rows_agree(released, origin_values)

    def _rows_agree(self, released: Values, origin_values: Values) -> bool:
        """Whether some column of a row is more often true of the person with its number than of one nearby."""
        numbers, person_of_rows = np.unique(origin_values.numbers[origin_values.of_rows], return_inverse=True)
        shown = released.numbers[released.of_rows]
        rows = np.flatnonzero((released.of_rows >= 0) & np.isin(shown, numbers))
        person = np.searchsorted(numbers, shown[rows])
        for column in self._policy.columns:
            if (
                _is_id_or_pseudonym(column)
                or column.name not in self.texts
                or column.name not in self._original_columns
            ):
                continue
            cells, true = self.texts[column.name], self._original_columns[column.name]
            width = len(true.texts) + 1
            values = places_of(pc.index_in(cells.dictionary, true.texts))[arrays.to_numpy(cells.indices)[rows]]
            pairs = person_of_rows * width + true.of_rows
            own, nearby = (
                np.isin((person + step) % len(numbers) * width + values, pairs).sum() for step in (0, BASELINE_OFFSET)
            )
            if own - nearby > MIN_AGREEMENT_Z * np.sqrt(own + nearby):
                return True
        return False


def _is_id_or_pseudonym(column: Column) -> bool:
    return column.role == "id" or column.treat == "pseudonym"


def _are_class_means(
    published: Published, texts: Mapping[str, pa.DictionaryArray], name: str, true_share: Callable[[], float]
) -> bool:
    """Whether the column `name` holds one survey weight for each class, and not each person's own.

    `texts` holds the released columns. `true_share` gives the share of the weights that the original has too.
    """
    manifest = published.manifest if published.manifest.get("kind") == "kanon" else {}
    quasi = manifest["check"]["quasi"] if manifest else [one.name for one in published.policy.with_role("quasi")]
    columns = [arrays.to_numpy(texts[one].indices) for one in quasi if one in texts]
    classes = tuple_numbers([np.zeros(published.rows, np.int64), *columns])
    groups = np.bincount(tuple_numbers([classes, arrays.to_numpy(texts[name].indices)]))
    if len(groups) == classes.max() + 1:
        min_group = 2  # the mean of one person is their own weight
    elif manifest:  # a class that spans several regions of the search has a mean in each
        min_group = max(manifest["criteria"]["k"], 2)
    else:
        return False
    numbers = encoding.attempt(block_of(pa.table({name: texts[name].dictionary})), Column(name)).values
    is_rounded = np.array_equal(numbers, weights.rounded(numbers), equal_nan=True)
    return bool(groups.min() >= min_group) and (is_rounded or true_share() <= MAX_TRUE_WEIGHT_SHARE)
