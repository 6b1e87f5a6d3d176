"""What reading did to the input, for a run's summary: nothing is skipped, clamped or folded in silence.

These figures are exact, so they are for the data holder's terminal and never for a manifest.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from anonlib.engine.job import Count
from anonlib.io.readers import Block, Source
from anonlib.policy import Column

_CHANGES = {
    "clamped": "were outside the range, and were clamped",
    "other": "were not listed, and went into other",
    "emptied": "were not listed, and were read as empty",
}


def counts(block: Block, columns: Sequence[Column]) -> list[Count]:
    """The changes to a block's cells; call it after encoding them."""
    places = {column.name: place for place, column in enumerate(columns)}
    return [Count(f"{change} in column {places[name]}", cells) for (name, change), cells in block.notes.items()]


def sentences(
    totals: Counter[str], columns: Sequence[Column], sources: Sequence[Source], unmentioned: Collection[str] = ()
) -> list[str]:
    """`unmentioned` names columns whose changed cells alter no figure."""
    lines = [note for source in sources for note in source.notes]
    for place, column in enumerate(columns):
        for change, wording in _CHANGES.items():
            if (cells := totals[f"{change} in column {place}"]) and column.name not in unmentioned:
                lines.append(f"{column.name}: {cells:,} of its cells {wording}.")
    return lines
