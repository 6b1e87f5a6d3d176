"""Draft a commented policy from a table. It runs as it stands; read it before you publish.

example:
  spsv init patients.csv > policy.toml
  spsv init --linked patients.csv visits.csv --output policies
"""

import csv
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from anonlib.errors import OutputError
from anonlib.util.arguments import as_flag, naming
from anonlib.util.messages import say
from mr.cli import flags as shared
from mr.cli.terminal import show

INPUT_KEYS = (
    *("columns", "missing", "amounts", "delimiter", "quote", "escape", "encoding"),
    *("decimal", "date_format", "skip_lines", "header_rows", "sheet"),
)


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_inputs(parser)
    add("--output", type=Path, metavar="F.toml", help="write the policy here (default: standard output)")
    add("--linked", action="store_true", help="each input is a table: write policies that join to the folder --output")
    add("--only", type=_names, default=[], metavar="A,B", help="consider only these columns, the id and the weight")
    add("--leave-out", type=_names, action="extend", default=[], metavar="A,B", help="do not release these columns")
    add("--role", type=_role, action="append", default=[], metavar="COLUMN=ROLE", help="quasi, sensitive or other")
    add("--id", metavar="COLUMN", help="the column that says whose each row is (default: a guess)")
    add("--no-id", action="store_true", help="count each row as a person")
    add("--weight", metavar="COLUMN", help="the survey weight: how many people each row stands for (default: a guess)")
    add("--no-weight", action="store_true", help="no column is a survey weight")
    add("--epsilon", type=float, metavar="E", help="shared by all columns (default: 1 each, at most 8 in all)")
    add("--no-noise", action="store_true", help="write no epsilon: for kanon only, or plain Safe Harbor")
    add("--public-domains", action="store_true", help="declare that the ranges and lists in the draft are public")
    add("--min-people", type=int, default=10, metavar="N", help="list only values that N people share (default: 10)")
    add("--preset", metavar="safe-harbor", help="apply HIPAA's rules for places, dates and ages")
    add("--hierarchies", type=Path, metavar="DIR", help="write hierarchies for numbers, dates and codes")

    add = parser.add_argument_group("what a file cannot say about itself; these go into [input]").add_argument
    add("--columns", type=_names, metavar="A,B", help="the names of a file without a header")
    add("--missing", action="append", metavar="TEXT", help="a cell that means missing; may be repeated")
    add("--amounts", action="append", metavar="LABEL", help="a labelled code that is a real amount; may be repeated")
    add("--delimiter", metavar="C", help="one character, or tab")
    add("--quote", metavar="C", help="the character around cells, or none")
    add("--escape", metavar="C", help="such as a backslash before a quote, or none")
    add("--encoding", metavar="NAME", help="such as cp1252")
    add("--decimal", metavar="MARK", help="a point or a comma")
    add("--date-format", metavar="F", help="such as %%d/%%m/%%Y, or excel for day numbers")
    add("--skip-lines", type=int, metavar="N", help="lines above the table")
    add("--header-rows", type=int, metavar="N", help="rows of the header, with the names in the first")
    add("--sheet", metavar="NAME", help="of a workbook")


@naming(as_flag)
def run(options: Namespace) -> int:
    from anonlib.drafting import Options, draft, linked
    from mr.stores.inputs import expand

    wishes = Options(
        input={key: value for key in INPUT_KEYS if (value := getattr(options, key)) is not None},
        id=options.id,
        no_id=options.no_id,
        weight=options.weight,
        no_weight=options.no_weight,
        only=tuple(options.only),
        leave_out=tuple(options.leave_out),
        roles=dict(options.role),
        public_domains=options.public_domains,
        min_people=options.min_people,
        epsilon=options.epsilon,
        no_noise=options.no_noise,
        preset=options.preset,
        hierarchies=options.hierarchies,
        output=options.output,
    )
    if options.linked:
        if options.output is None:
            raise OutputError("--linked writes a policy for each table. Name their folder with --output.")
        drafts = linked.draft_linked(options.inputs, wishes, progress=True)
        say(
            "\n".join(
                [*(one.summary for one in drafts.values()), linked.next_steps(options.inputs, options.output, wishes)]
            )
        )
        return 0
    drafted = draft(expand(options.inputs or ["-"]), wishes, progress=True)
    if options.output is None:
        show(drafted.text.removesuffix("\n"))
    say(drafted.summary)
    return 0


def _role(text: str) -> tuple[str, str]:
    name, _, role = text.rpartition("=")
    if not name:
        raise ArgumentTypeError("write the column, = and its role, as in Income=sensitive")
    return name, role.strip()


def _names(text: str) -> list[str]:
    """Names between commas; one that holds a comma stands in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
