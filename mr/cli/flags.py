"""The flags that an operation's options declare, and those that several commands share."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Callable, Collection
from dataclasses import MISSING
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from anonlib.errors import OutputError
from anonlib.util.arguments import Argument, as_flag
from anonlib.util.options import Declared, OneOf, Options, declared

if TYPE_CHECKING:
    from anonlib.io.writers import Destination
    from anonlib.policy import Policy

Parser = _ActionsContainer  # a parser, or a group of its flags
OptionsT = TypeVar("OptionsT", bound=Options)


def add_options(
    parser: Parser, kind: type[Options], only: Collection[str] | None = None, required: Collection[str] = ()
) -> None:
    """One flag for each field of `kind` that has an `Option`, or for those named in `only`.

    `required` names the fields that Python may leave out, but the command may not.
    """
    for field in declared(kind):
        if only is None or field.name in only:
            _add_flag(parser, field._replace(default=MISSING) if field.name in required else field)


def options_from(flags: Namespace, kind: type[OptionsT], **more: Any) -> OptionsT:
    """The options that the flags of `add_options` give. `more` sets or replaces some of them."""
    given = {}
    for field in declared(kind):
        if (value := getattr(flags, field.name, None)) is not None:
            given[field.name] = field.option.gather(value) if field.option.gather else value
    return kind(**(given | more))


def _add_flag(parser: Parser, field: Declared) -> None:
    """A flag that is not given is None, so that the default stands only in the options."""
    option, flag = field.option, as_flag(Argument(field.name))
    help_text = option.help.replace("%", "%%")  # argparse reads % as a placeholder
    if field.default is True:
        parser.add_argument(f"--no-{flag[2:]}", dest=field.name, action="store_false", default=None, help=help_text)
    elif field.default is False:
        parser.add_argument(flag, dest=field.name, action="store_true", default=None, help=help_text)
    else:
        has_default = not field.is_required and field.default not in (None, ())
        parser.add_argument(
            *filter(None, [option.short, flag]),
            dest=field.name,
            action="append" if option.gather else "store",
            type=_parser_of(field),
            choices=field.check.choices if isinstance(field.check, OneOf) else None,
            required=field.is_required,
            metavar=option.metavar,
            help=f"{help_text} (default: {field.default})" if has_default else help_text,
        )


def _parser_of(field: Declared) -> Callable[[str], object]:
    if (parse := field.option.parse) is None:
        return next((number for number in (int, float) if number in field.types), str)

    def parse_or_explain(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:  # argparse shows the text of an ArgumentTypeError only
            raise ArgumentTypeError(str(error)) from None

    return parse_or_explain


def add_inputs(parser: Parser, name: str = "INPUT") -> None:
    parser.add_argument("inputs", nargs="*", metavar=name, help="files, folders or URIs; none or - is standard input")


def add_policy(parser: Parser) -> None:
    parser.add_argument("--policy", required=True, metavar="P", help="the policy file; `spsv init` drafts one")


def add_output(parser: Parser) -> None:
    """`--output`. `--output-dir` is mrjob's own flag, which `spsv` repeats."""
    parser.add_argument("--output", metavar="F.csv", help="write a .csv or .parquet file and F.manifest.json")


def policy(options: Namespace) -> Policy:
    """Load a job's policy, and refuse an output that would overwrite any file that the job reads."""
    from anonlib.io.manifest import place_for
    from anonlib.io.writers import STDOUT, refuse_overwriting
    from anonlib.policy import Policy

    loaded, given = Policy.load(options.policy), vars(options)
    written = [output, place_for(Path(output))] if (output := given.get("output")) else [STDOUT]
    refuse_overwriting(written, [loaded.files, options.inputs, given.get("key_file"), given.get("original")])
    return loaded


def destination(options: Namespace) -> Destination:
    """The local place that `--output` or `--output-dir` names; standard output without them."""
    from anonlib.io.readers import named_tables
    from anonlib.io.writers import OutputFile, OutputFolder, OutputTables, Stdout

    output, folder = getattr(options, "output", None), getattr(options, "output_dir", None)
    if output and folder:
        raise OutputError("Give --output or --output-dir, not both.")
    if "://" in (output or folder or ""):
        raise OutputError("Only --output-dir with -r hadoop, emr or spark writes to a URI. Name a local path.")
    if getattr(options, "linked", False):
        if not output:
            raise OutputError("--linked writes a file for each table. Name their folder with --output.")
        return OutputTables(output, list(named_tables(options.inputs)))
    if hasattr(options, "linked") and Path(options.policy).is_dir():
        raise OutputError("--policy names a folder. For linked tables, add --linked.")
    if output:
        return OutputFile(output, for_print=getattr(options, "for_print", False))
    return OutputFolder(folder) if folder else Stdout()
