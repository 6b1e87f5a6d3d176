"""Choosing a column's categories: the values that enough people share, then prefixes of rare codes, then `other`."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from anonlib.domains.allowance import Allowance
from anonlib.domains.counting import Histogram
from anonlib.io.readers import categories, cells
from anonlib.policy import Categories, Column
from anonlib.policy.domain import SUPPRESSED, fold
from anonlib.privacy.samplers import Stream
from anonlib.util import arrays

# The shares of a column's budget: for its values, for each level of prefixes, and for the count of everyone else.
PLAIN_SHARES = (Fraction(7, 10), Fraction(3, 10))
CODE_SHARES = (Fraction(9, 20), Fraction(5, 20), Fraction(3, 20), Fraction(3, 20))
OTHER = "Other"
OTHER_CHANCE, BLANK_CHANCE = 1e-4, 1e-3  # that a column gets `other`, or `blank`, although nobody is in it
MAX_LISTED_VALUES = 10_000
MAX_VALUE_LENGTH = 200


@dataclass(frozen=True)
class ChosenList:
    keys: dict[str, Any]  # the column's entry in the policy: values, other and so on
    threshold: int  # the noisy number of people that a value needed
    prefix_share: float  # of the filled cells, by noisy counts
    other_share: float


def has_prefixes(column: Column) -> bool:
    """Whether the column holds codes, which is so if its hierarchy is one of prefixes such as E11*."""
    if not isinstance(domain := column.domain, Categories) or column.hierarchy is None:
        return False
    parents = (label for path in column.hierarchy.paths if path[0] != domain.other for label in path[1:-1])
    return column.hierarchy.height > 1 and all(label.endswith(SUPPRESSED) for label in parents)


def people_needed(column: Column, allowance: Allowance) -> int:
    """The noisy count from which `choose_list` lists a value."""
    return allowance.part((CODE_SHARES if has_prefixes(column) else PLAIN_SHARES)[0]).threshold


def choose_list(
    column: Column, exact: Histogram, allowance: Allowance, stream: Stream, always_other: bool
) -> ChosenList | None:
    """The column's categories, or None if no value or prefix is clear of the noise.

    A result that counts `other` again, with far less noise, asks for it with `always_other`, and shows it only if that
    count is clear. Otherwise a few hundred people with rare values would be missing from it.
    """
    assert exact.texts is not None
    is_code = has_prefixes(column)
    for_values, *for_prefixes, for_other = map(allowance.part, CODE_SHARES if is_code else PLAIN_SHARES)

    # Each spelling must pass by itself, so that the spelling that is shown does not rest on one person.
    noisy = for_values.measure(stream, np.append(exact.counts, exact.empty))
    listed = _passing(exact.texts, noisy[:-1], for_values.threshold)
    in_values = sum(listed.values())
    for level, share in enumerate(for_prefixes):
        rest = _unlisted(exact.texts, listed, is_code)
        prefixes = categories.prefixes(exact.texts.filter(arrays.to_arrow(rest)))[level].dictionary_encode()
        counts = np.bincount(arrays.to_numpy(prefixes.indices), exact.counts[rest]).astype(np.int64)
        listed |= _passing(prefixes.dictionary, share.measure(stream, counts), share.threshold)
    if not listed:
        return None
    [in_other] = for_other.measure(stream, exact.counts[_unlisted(exact.texts, listed, is_code)].sum(keepdims=True))
    has_other = in_other >= for_other.noise_ceiling(OTHER_CHANCE)

    values = sorted(listed, key=natural_order)
    keys: dict[str, Any] = {"values": values, "other": _other_name(column, values) if has_other or always_other else ""}
    if is_code:
        keys |= {"prefixes": True, "hierarchy": _hierarchy(values)}
    if noisy[-1] >= for_values.noise_ceiling(BLANK_CHANCE):
        keys["blank"] = True
    in_listed, in_other = sum(listed.values()), int(in_other) * bool(has_other)
    filled = in_listed + in_other
    return ChosenList(keys, for_values.threshold, (in_listed - in_values) / filled, in_other / filled)


def _passing(texts: pa.Array, noisy: np.ndarray, threshold: int) -> dict[str, int]:
    """The texts that reach the threshold, with their noisy counts. Spellings of one value go under the commonest."""
    passed = np.flatnonzero(noisy >= threshold)
    kept = texts.take(arrays.to_arrow(passed))
    candidates = zip((-noisy[passed]).tolist(), kept.to_pylist(), cells.folded(kept).to_pylist(), strict=True)
    spellings: dict[str, str] = {}
    counts: dict[str, int] = {}
    for negated_count, text, folded in sorted(candidates)[:MAX_LISTED_VALUES]:
        if text.strip() not in ("", SUPPRESSED) and len(text) <= MAX_VALUE_LENGTH:
            shown = spellings.setdefault(folded, text.strip())
            counts[shown] = counts.get(shown, 0) - negated_count
    return counts


def _unlisted(texts: pa.Array, listed: dict[str, int], is_code: bool) -> np.ndarray:
    """Which texts match none of the `listed` values. Each answer depends on that text alone, so sensitivity stays 1."""
    return categories.Matcher(tuple(listed), is_code).codes(texts, (), typed=False) == categories.UNLISTED


def _other_name(column: Column, values: list[str]) -> str:
    assert isinstance(column.domain, Categories)
    name = column.domain.other or OTHER
    if fold(name) == fold(OTHER):  # a draft spells this word as the data does
        name = OTHER
    return next((value for value in values if fold(value) == fold(name)), name)


def _hierarchy(values: list[str]) -> list[list[str]]:
    """Each code under its prefixes. A listed prefix stands for itself at the levels below its own."""
    near, far = (level.to_pylist() for level in categories.prefixes(arrays.texts(values)))
    return [
        [value, value if value.endswith(SUPPRESSED) else parent, grandparent]
        for value, parent, grandparent in zip(values, near, far, strict=True)
    ]


def natural_order(value: str) -> list[tuple[int, str]]:
    """A sort key under which 9 comes before 10."""
    return [(len(part) if i % 2 else 0, part) for i, part in enumerate(re.split(r"([0-9]+)", fold(value)))]
