"""The task that reads a file: it drafts the policy, and takes the first rows and a sample for the charts."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa

import anonlib
from anonlib import encoding
from anonlib.app.charts import Chart, chart_of
from anonlib.app.choices import Choices, Document, Draft, domain_of
from anonlib.app.tasks import announce
from anonlib.drafting import DraftedColumn, Question
from anonlib.errors import InputError, SpsvError
from anonlib.io.readers import Block, Source, map_blocks, open_inputs
from anonlib.policy import Column, InputSettings, Policy
from anonlib.policy.domain import fold
from anonlib.policy.section import Section

FIRST_ROWS = 8
SAMPLE_ROWS = 20_000
_NOT_OF_THE_FILE = ("id", "no_id", "weight", "no_weight", "min_people")  # keywords of `init` outside [input]


@dataclass(frozen=True)
class Sample:
    """What the pages show of a file. Columns are in its order."""

    settings: Document  # the [input] under which it was read
    names: tuple[str, ...]
    rows: int
    first_rows: list[list[str]]
    charts: list[Chart | None]
    notes: list[str]


@dataclass
class Reading:
    """There is a `draft`, or else a `question` or a `problem`."""

    sample: Sample | None
    draft: Draft | None = None
    question: Question | None = None
    problem: str = ""


def read(paths: Sequence[Path], choices: Choices, known: Sample | None) -> Reading:
    """A `known` sample is used again, unless the file is now read in another way."""
    reading = Reading(None)
    try:
        reading.draft = _from_saved(paths, choices) if choices.saved else _drafted(paths, **choices.keywords)
    except Question as question:
        reading.question = question
    except SpsvError as error:
        reading.problem = str(error)
    answered = {key: value for key, value in choices.answers.items() if key not in _NOT_OF_THE_FILE}
    settings = reading.draft.document.get("input", {}) if reading.draft else answered
    if not reading.question and (mismatch := _mismatch(paths, settings, reading.draft)):
        return Reading(None, problem=mismatch)
    if known and (known.settings == settings or (reading.question and known.settings.items() >= settings.items())):
        return replace(reading, sample=known)
    announce("Drawing the columns")
    try:
        reading.sample = _sample(paths, settings, reading.draft)
    except SpsvError as error:
        if reading.draft:
            return Reading(None, problem=str(error))
    return reading


def _drafted(paths: Sequence[Path], **keywords: object) -> Draft:
    drafted = anonlib.init(list(paths), **keywords)  # type: ignore[arg-type]
    return Draft(tomllib.loads(drafted.text), drafted.columns)


def _from_saved(paths: Sequence[Path], choices: Choices) -> Draft:
    """The saved policy as it stands. Only a column whose role the user has changed since goes through `init`."""
    assert choices.saved is not None
    document, policy = dict(choices.saved), Policy.load(choices.saved)
    entries, source = dict(document["columns"]), open_inputs(paths, policy.input)[0]
    names = list(source.names)
    for name, place in zip(entries, source.locate(list(entries)), strict=True):
        names[place] = name
    reasons = dict.fromkeys(entries, "The saved policy gives it this role.")
    if given := choices.keywords["roles"]:
        person, weight = (column.name if column else None for column in (policy.id, policy.survey_weight))
        keys = {"id": person, "no_id": not person, "weight": weight, "no_weight": not weight, "only": list(given)}
        draft = _drafted(paths, **document.get("input", {}) | keys | choices.keywords)
        document["input"] = draft.document.get("input", {})
        for name, column in zip(names, draft.columns, strict=True):
            if name in given and column.role:
                fresh = draft.document["columns"][column.name]
                # `init` rounds a sensitive number that would tell people apart, and that must hold here too.
                guards = {key: fresh[key] for key in ("role", "kanon_step") if key in fresh}
                entries[name], reasons[name] = entries.get(name, fresh) | guards, column.reason
    document["columns"] = {name: entry for name, entry in entries.items() if name not in choices.keywords["leave_out"]}
    Policy.load(document)
    columns = (
        DraftedColumn(name, entries[name]["role"], reasons[name])
        if name in document["columns"]
        else DraftedColumn(name, None, "The saved policy does not list it.")
        for name in names
    )
    return Draft(document, tuple(columns))


def _opened(paths: Sequence[Path], settings: Document, draft: Draft | None) -> list[Source]:
    entries = draft.document["columns"] if draft else {}
    return open_inputs(paths, InputSettings.parse(Section("How the file is read", settings), entries))


def _mismatch(paths: Sequence[Path], settings: Document, draft: Draft | None) -> str:
    """Why the files are no parts of one table. Empty if they may be."""
    if len(paths) > 1:
        with suppress(SpsvError):  # a file that cannot be read has its own message
            first, *others = _opened(paths, settings, draft)
            for one, other in (pair for part in others for pair in permutations([first, part])):
                if lacking := [name for name in one.names if name.strip() and not other.find(name)]:
                    return (
                        f'These files do not have the same columns: {one.name} has "{lacking[0]}", and {other.name} '
                        "does not. Choose one file, or several parts of one table."
                    )
    return ""


def _sample(paths: Sequence[Path], settings: Document, draft: Draft | None) -> Sample:
    entries = draft.document["columns"] if draft else {}
    lists = {fold(name) for name, entry in entries.items() if "values" in domain_of(entry)}
    sources = _opened(paths, settings, draft)
    names, share = sources[0].names, SAMPLE_ROWS / max(sum(source.estimated_rows for source in sources), 1)
    readable = [name for name in names if _is_readable(name, sources)]

    def some_rows(block: Block) -> tuple[int, pa.Table, pa.Table]:
        chosen = np.flatnonzero(np.random.default_rng().random(len(block)) < share)
        return len(block), _as_text(block, block.table.slice(0, FIRST_ROWS)), _as_text(block, block.table.take(chosen))

    lengths, heads, parts = zip(*map_blocks(some_rows, sources, readable), strict=True)
    head, cells = pa.concat_tables(heads).slice(0, FIRST_ROWS).to_pylist(), pa.concat_tables(parts)
    charts = {
        name: chart_of(cells[name].combine_chunks(), sources[0].settings, fold(name) in lists) for name in readable
    }
    first_rows = [[row.get(name) or "" for name in names] for row in head]
    notes = [note for source in sources for note in source.notes]
    return Sample(settings, names, sum(lengths), first_rows, list(map(charts.get, names)), notes)


def _is_readable(name: str, sources: Sequence[Source]) -> bool:
    return bool(name.strip()) and all(len(source.find(name)) == 1 for source in sources)


def _as_text(block: Block, rows: pa.Table) -> pa.Table:
    """Null stands for a missing cell, and for one that is no text, number or date, such as a list."""
    texts = dict.fromkeys(rows.column_names, pa.nulls(rows.num_rows, pa.string()))
    for name in rows.column_names:
        with suppress(InputError):
            texts[name] = encoding.text(replace(block, table=rows), Column(name))
    return pa.table(texts)
