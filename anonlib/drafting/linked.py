"""`spsv init --linked`: a policy for each of several tables, under which their releases still join."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anonlib.drafting import document, linked_columns, links, safe_harbor
from anonlib.drafting.options import Options, as_option
from anonlib.drafting.run import (
    PolicyDraft,
    files_of,
    open_tables,
    refuse_existing,
    result_of,
    settled_survey,
    write_all,
)
from anonlib.drafting.survey import Linking, TableSurvey
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Source, named_tables
from anonlib.policy.domain import fold
from anonlib.policy.loading import MOST_ROWS_PER_PERSON, VISIT_NUMBER
from anonlib.typed import FilePath
from anonlib.util.arguments import Argument, command_line, naming


@naming(as_option)
def draft_linked(paths: Sequence[FilePath], options: Options, progress: bool = False) -> dict[str, PolicyDraft]:
    """A draft for each table, by its name. They are written as NAME.toml if `options.output` names a folder."""
    for name in ("no_id", "only", "hierarchies"):
        if getattr(options, name):
            raise PolicyError(f"Linked tables are drafted without {Argument(name)}. Edit the drafts instead.")
    tables = named_tables(paths)
    targets = {table: options.output / f"{table}.toml" for table in tables} if options.output else {}
    refuse_existing(list(targets.values()))
    opened = {table: open_tables([path], options) for table, path in tables.items()}
    headers = {fold(name) for sources in opened.values() for name in sources[0].names}
    named = [*options.roles, *options.leave_out, *filter(None, [options.weight])]
    if unknown := [name for name in named if fold(name) not in headers]:
        raise InputError(f'None of the tables has a column "{unknown[0]}".')
    person, keys = links.find_keys(opened, options.id)
    register = max((column for column in person if column.is_unique), key=lambda one: len(one.values), default=None)

    surveys = {}
    for table, path in tables.items():
        own = sorted(
            (one for one in person if one.table == table), key=lambda one: (one is not register, not one.is_personal)
        )
        scopes: dict[str, str | None] = {column.name: None for column in own[1:]}
        for key in keys:
            home = next(column for column in key if column.is_unique)
            scopes |= {column.name: f"{home.table}.{home.name}" for column in key if column.table == table}
        linking = Linking(table, own[0].table_subject, scopes, 1 if own[0] is register else MOST_ROWS_PER_PERSON)
        wishes = replace(_for_table(options, opened[table][0]), id=own[0].name, output=targets.get(table))
        if own[0] is not register:  # over any number of rows, a person's epsilon would have no useful bound
            wishes = replace(wishes, no_noise=True, epsilon=None)
        surveys[table] = settled_survey([path], opened[table], wishes, progress, linking)
        if not options.safe_harbor:
            linked_columns.shift_dates(surveys[table][0])

    drafts, is_weighted = {}, any(found.weight for found, _, _ in surveys.values())
    for table, (found, sources, wishes) in surveys.items():
        found.leave_out_design(is_weighted)
        if register is not None and table != register.table and not options.no_noise:
            linked_columns.drop_repeats(found, surveys[register.table][0])
        _number_visits(found, wishes)
        drafts[table] = result_of(found, files_of(found, sources, wishes)[0], _summary(table, found, wishes), wishes)
    write_all({target: drafts[table].text for table, target in targets.items()})
    return drafts


def _for_table(options: Options, source: Source) -> Options:
    """`options` without the columns of other tables."""
    own = set(map(fold, source.names))
    roles = {name: role for name, role in options.roles.items() if fold(name) in own}
    if options.weight is not None and fold(options.weight) not in own:
        options = replace(options, weight=None, no_weight=True)
    return replace(options, roles=roles, leave_out=[name for name in options.leave_out if fold(name) in own])


def next_steps(paths: Sequence[str], folder: Path, options: Options) -> str:
    """What holds for all the drafts, and the commands that release them."""
    lines = [document.LINKED]
    if options.safe_harbor:
        lines += ["Safe Harbor: SP-SV cannot check", *(f"  {point}" for point in safe_harbor.CANNOT_CHECK)]
        lines.append(safe_harbor.PSEUDONYMS)
    lines += [f"{document.what_to_check(options)} Then:", "  spsv keygen secret.key"]
    for table, path in named_tables(paths).items():
        named = {"policy": folder / f"{table}.toml", "key_file": "secret.key", "output": f"{table}-release.csv"}
        lines.append(f"  {command_line('release', [path], **named)}")
    return "\n".join(lines)


def _number_visits(found: TableSurvey, options: Options) -> None:
    """Under Safe Harbor, which keeps only the years, have the order of each person's visits released."""
    assert found.linking is not None
    dates = [found.candidates[entry.name] for entry in found.entries if found.candidates[entry.name].is_dates]
    is_free = VISIT_NUMBER not in (fold(entry.name) for entry in found.entries)
    if dates and is_free and options.safe_harbor and found.linking.rows_per_person > 1:
        found.linking.visit_number = min(dates, key=lambda one: one.values.are_many(~one.values.dates.fits)).name


def _summary(table: str, found: TableSurvey, options: Options) -> str:
    assert found.linking is not None
    keys = ", ".join([f"{found.id} (the person)", *found.linking.scopes])
    lines = [f"{table}: keys {keys}.", f"  released: {', '.join(entry.name for entry in found.entries) or 'the keys'}"]
    if found.weight:
        lines.append(f"  survey weight: {found.weight.name}")
    if found.left_out:
        lines.append(f"  left out: {', '.join(name.strip(chr(34)) for name, _ in found.reasons())}")
    return "\n".join([*lines, f"  {document.protection(found, options)}"])
