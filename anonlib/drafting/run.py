"""`anonlib.init` and `draft`: inspect the input, and write the policy and its hierarchies."""

import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ParamSpec, Protocol

from anonlib.drafting import document, hierarchies, safe_harbor
from anonlib.drafting.inspection import Inspection, Linking, inspect_table
from anonlib.drafting.options import ROLES, Options, as_option
from anonlib.engine.frames import executor_for, inputs_of
from anonlib.engine.functions import with_keywords
from anonlib.errors import InputError, OutputError
from anonlib.io.readers import Source
from anonlib.policy import InputSettings, Policy
from anonlib.policy.section import Section
from anonlib.typed import FilePath, Inputs
from anonlib.util.arguments import Argument, as_flag, naming
from anonlib.util.messages import log, printable

MOST_REASONS = 8  # in the message for a table with nothing to release

P = ParamSpec("P")


@dataclass(frozen=True)
class DraftedColumn:
    """What a draft does with one column of the input."""

    name: str
    role: str | None  # "id", "quasi", "sensitive", "other" or "survey_weight"; None if it is left out
    reason: str  # in whole sentences


@dataclass(frozen=True)
class PolicyDraft:
    """A drafted policy. Every function takes it as its `policy`."""

    text: str = field(repr=False)  # the policy, as TOML
    summary: str
    columns: tuple[DraftedColumn, ...] = field(repr=False)  # all of the input's, in its order
    path: Path | None = None  # the file to which it was written, if `output` named one

    def save(self, path: FilePath) -> None:
        """Write `text` to a new file."""
        write_all({Path(path): self.text})

    def as_policy(self) -> Policy:
        """The validated policy. One that was written is read from its file, to which its paths are relative."""
        return Policy.load(self.path or tomllib.loads(self.text))


class _InitFunction(Protocol[P]):
    def __call__(self, table: Inputs, *args: P.args, **kwargs: P.kwargs) -> PolicyDraft: ...


def _returns_draft(kind: Callable[P, Options]) -> Callable[[Callable[..., Any]], _InitFunction[P]]:
    """Give a function the fields of `kind` as its keywords, in a way that type checkers can follow."""
    return with_keywords(kind)


@_returns_draft(Options)
def init(table: Inputs, *, options: Options) -> PolicyDraft:
    """Draft a policy for `table` (pandas, Arrow, polars, a path, or a list of them). The summary is logged.

    Every function takes the result as its policy. `roles` maps a column's name to its role. The keywords from
    `columns` on go into the policy's [input]. Where the table leaves something open, this raises `Question`, whose
    choices hold the keywords that answer it.
    """
    drafted = draft(table, options)
    log.info(printable(drafted.summary))
    return drafted


@naming(as_option)
def draft(inputs: Inputs, options: Options | None = None, progress: bool = False) -> PolicyDraft:
    """Draft a policy for these paths or tables, and write the files that `options` asks for."""
    inputs, options = inputs_of(inputs, keep_spark=True), options or Options()
    refuse_existing([options.output_path] if options.output_path else [])
    found, sources, options = inspect_until_settled(inputs, open_tables(inputs, options), options, progress)
    if not found.entries:
        reasons = [f"\n  {name} {why}." for name, why in found.reasons()][:MOST_REASONS]
        advice = f"For a small table, lower {Argument('min_people')}; or write the policy by hand."
        raise InputError(f"{sources[0].name} has no column that is safe to draft. {advice}{''.join(reasons)}")
    text, files = files_of(found, sources, options)
    write_all(files | ({options.output_path: text} if options.output_path else {}))
    return result_of(found, text, _summary(found, sources, options), options)


def result_of(found: Inspection, text: str, summary: str, options: Options) -> PolicyDraft:
    """The draft as a caller gets it, with what became of each column."""
    listed = {entry.name: (entry.role, " ".join([entry.reason, *entry.notes])) for entry in found.with_weight}
    listed |= dict.fromkeys(found.linking.scopes if found.linking else (), ("other", document.KEY_NOTE))
    if found.id is not None:
        listed[found.id] = "id", document.LINKED_ID_NOTE if found.linking else document.ID_NOTE
    columns = tuple(
        DraftedColumn(name, None, f"It {found.left_out[place]}.")
        if place in found.left_out
        else DraftedColumn(name, *listed[name])
        for place, name in enumerate(found.header)
    )
    return PolicyDraft(text, summary, columns, options.output_path.absolute() if options.output_path else None)


def inspect_until_settled(
    inputs: Sequence[Any], sources: list[Source], options: Options, progress: bool, linking: Linking | None = None
) -> tuple[Inspection, list[Source], Options]:
    """Inspect the table, and read it again whenever that shows how its numbers or dates are written.

    Returns the inspection, and the sources and options under which it was made.
    """
    while (found := inspect_table(sources, options, progress, linking)).settled:
        options = replace(options, input={**options.input, **found.settled})
        sources = open_tables([source.file for source in sources] if sources[0].file else inputs, options)
    return found, sources, options


def files_of(found: Inspection, sources: Sequence[Source], options: Options) -> tuple[str, dict[Path, str]]:
    """The policy's text, and the hierarchy files that it names."""
    settings = dict(options.input)
    if missing := sorted(set(sources[0].settings.missing).union(*(entry.markers for entry in found.with_weight))):
        settings["missing"] = missing
    references, files = hierarchies.draft_all(found.entries, options)
    with naming(as_flag, force=True):  # the file is the same whether Python or the command drafted it
        return document.text(found, settings, references, options), files


def open_tables(inputs: Sequence[Any], options: Options) -> list[Source]:
    return executor_for(inputs).open(inputs, InputSettings.parse(Section("The settings for [input]", options.input)))


def refuse_existing(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists():
            raise OutputError(f"{path} exists, and may hold your edits. Remove it, or name another place.")


def write_all(files: dict[Path, str]) -> None:
    """Write all of the files, or none."""
    refuse_existing(list(files))
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")
    except OSError as error:
        for path in filter(Path.exists, files):
            path.unlink()
        raise OutputError(f"Cannot write {error.filename or 'the draft'}: {error.strerror}.") from None


def _summary(found: Inspection, sources: Sequence[Source], options: Options) -> str:
    lines = [note for source in sources for note in source.notes]
    lines.append(f"Drafted a policy that releases {len(found.entries)} of {len(sources[0].names)} columns.")
    for role in ROLES:
        if names := [entry.name for entry in found.entries if entry.role == role]:
            lines.append(f"  {role}: {', '.join(names)}")
    if found.left_out:
        lines.append(f"  left out: {', '.join(name.strip(chr(34)) for name, _ in found.reasons())}")
    if not any(entry.role == "sensitive" for entry in found.entries):
        lines.append(f"No column is sensitive. `audit` and `harden` need one: name it with {Argument('roles')}.")
    lines += [document.people(found), *document.weighting(found), document.protection(found, options)]
    if options.safe_harbor:
        lines += ["Safe Harbor: SP-SV cannot check", *(f"  {point}" for point in safe_harbor.CANNOT_CHECK)]
    lines.append(document.what_to_check(options))
    return "\n".join(lines)
