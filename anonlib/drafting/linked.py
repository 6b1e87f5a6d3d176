"""`spsv init --linked`: a policy for each of several tables, under which their releases still join."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anonlib.drafting import document, links, safe_harbor
from anonlib.drafting.entry import LeftOut
from anonlib.drafting.names import Kind, meaning_of
from anonlib.drafting.options import Options, as_option
from anonlib.drafting.run import PolicyDraft, files_of, open_tables, refuse_existing, settled_survey, write_all
from anonlib.drafting.survey import Linking, TableSurvey
from anonlib.errors import InputError, PolicyError
from anonlib.policy.loading import MOST_ROWS_PER_PERSON, VISIT_NUMBER
from anonlib.schema import Grid
from anonlib.typed import FilePath
from anonlib.util.arguments import Argument, command_line, naming


@naming(as_option)
def draft_linked(paths: Sequence[FilePath], options: Options, progress: bool = False) -> dict[str, PolicyDraft]:
    """A draft for each table, by its name. They are written as NAME.toml if `options.output` names a folder."""
    for name in ("no_id", "only", "hierarchies"):
        if getattr(options, name):
            raise PolicyError(f"Linked tables are drafted without {Argument(name)}. Edit the drafts instead.")
    tables = {Path(path).name.partition(".")[0]: path for path in paths}
    if len(tables) < max(len(paths), 2) or tables.keys() & {"", "-"}:
        raise InputError(
            "Give two or more files or folders with different names: each is one table, and names its policy."
        )
    targets = {table: options.output / f"{table}.toml" for table in tables} if options.output else {}
    refuse_existing(list(targets.values()))
    opened = {table: open_tables([path], options) for table, path in tables.items()}
    person, keys = links.find_keys(opened, options.id)
    register = max((column for column in person if column.is_unique), key=lambda one: len(one.values), default=None)

    drafts = {}
    for table, path in tables.items():
        own = sorted(
            (one for one in person if one.table == table), key=lambda one: (one is not register, not one.is_personal)
        )
        scopes: dict[str, str | None] = {column.name: None for column in own[1:]}
        for key in keys:
            home = next(column for column in key if column.is_unique)
            scopes |= {column.name: f"{home.table}.{home.name}" for column in key if column.table == table}
        # Over any number of rows, a person's epsilon would have no useful bound.
        wishes = replace(options, id=own[0].name, output=targets.get(table))
        wishes = wishes if own[0] is register else replace(wishes, no_noise=True, epsilon=None)
        found, sources, wishes = settled_survey([path], opened[table], wishes, progress, table)
        _link(found, scopes, 1 if own[0] is register else MOST_ROWS_PER_PERSON, wishes)
        text, _ = files_of(found, sources, wishes)
        drafts[table] = PolicyDraft(text, _summary(table, found, wishes))
    write_all({target: drafts[table].text for table, target in targets.items()})
    return drafts


def next_steps(paths: Sequence[str], folder: Path, options: Options) -> str:
    """What holds for all the drafts, and the commands that release them."""
    lines = [document.LINKED]
    if options.safe_harbor:
        lines += ["Safe Harbor: SP-SV cannot check", *(f"  {point}" for point in safe_harbor.CANNOT_CHECK)]
        lines.append(safe_harbor.PSEUDONYMS)
    lines += ["Check the roles and what is marked REPLACE. Then:", "  spsv keygen secret.key"]
    for path in paths:
        table = Path(path).name.partition(".")[0]
        named = {"policy": folder / f"{table}.toml", "key_file": "secret.key", "output": f"{table}-release.csv"}
        lines.append(f"  {command_line('release', [path], **named)}")
    return "\n".join(lines)


def _link(found: TableSurvey, scopes: dict[str, str | None], rows: int, options: Options) -> None:
    """Turn the survey of a lone table into that of a linked one."""
    entries, dates = [], []
    for entry in (entry for entry in found.entries if entry.name not in scopes):
        if isinstance(entry.domain, Grid) and entry.domain.is_date:
            dates.append(entry)
            entries.append(entry if options.safe_harbor else replace(entry, is_shifted=True, notes=[]))
        elif meaning_of(entry.name).kind is Kind.TIME and not options.safe_harbor:
            found.left_out[f'"{entry.name}"'] = LeftOut("is part of a date, and would show how far the dates moved")
        else:
            entries.append(entry)
    found.entries = entries
    for name in scopes:
        found.left_out.pop(f'"{name}"', None)
    can_number = options.safe_harbor and rows > 1 and VISIT_NUMBER not in (one.name.lower() for one in entries)
    visits = next((entry.name for entry in sorted(dates, key=lambda one: one.blank) if can_number), None)
    found.linking = Linking(scopes, rows, visits)


def _summary(table: str, found: TableSurvey, options: Options) -> str:
    assert found.linking is not None
    keys = ", ".join([f"{found.id} (the person)", *found.linking.scopes])
    lines = [f"{table}: keys {keys}.", f"  released: {', '.join(entry.name for entry in found.entries) or 'the keys'}"]
    if found.left_out:
        lines.append(f"  left out: {', '.join(name.strip(chr(34)) for name in found.left_out)}")
    return "\n".join([*lines, f"  {document.protection(found, options)}"])
