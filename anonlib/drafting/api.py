"""`anonlib.init`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from anonlib.drafting.options import Options
from anonlib.drafting.run import PolicyDraft, draft
from anonlib.typed import FilePath, Inputs
from anonlib.util.arguments import as_keyword, naming
from anonlib.util.messages import log, printable


@naming(as_keyword)
def init(
    table: Inputs,
    *,
    id: str | None = None,
    no_id: bool = False,
    only: Sequence[str] = (),
    leave_out: Sequence[str] = (),
    roles: Mapping[str, str] | None = None,
    epsilon: float | None = None,
    no_noise: bool = False,
    public_domains: bool = False,
    min_people: int = 10,
    preset: str | None = None,
    hierarchies: FilePath | None = None,
    output: FilePath | None = None,
    columns: Sequence[str] | None = None,
    missing: Sequence[str] | None = None,
    amounts: Sequence[str] | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    skip_lines: int | None = None,
    header_rows: int | None = None,
    sheet: str | None = None,
) -> PolicyDraft:
    """Draft a policy for `table` (pandas, Arrow, polars, a path, or a list of them). The summary is logged.

    Every function takes the result as its policy. `roles` maps a column to "quasi", "sensitive" or "other", and puts it
    back if it would be left out. The keywords from `columns` on go into the policy's [input]. Where the table leaves
    something open, this raises `Question`, whose choices hold the keywords that answer it.
    """
    settings = {
        "columns": None if columns is None else _listed(columns),
        "missing": None if missing is None else _listed(missing),
        "amounts": None if amounts is None else _listed(amounts),
        "delimiter": delimiter,
        "quote": quote,
        "escape": escape,
        "encoding": encoding,
        "decimal": decimal,
        "date_format": date_format,
        "skip_lines": skip_lines,
        "header_rows": header_rows,
        "sheet": sheet,
    }
    options = Options(
        input={key: value for key, value in settings.items() if value is not None},
        id=id,
        no_id=no_id,
        only=_listed(only),
        leave_out=_listed(leave_out),
        roles=roles or {},
        epsilon=epsilon,
        no_noise=no_noise,
        public_domains=public_domains,
        min_people=min_people,
        preset=preset,
        hierarchies=None if hierarchies is None else Path(hierarchies),
        output=None if output is None else Path(output),
    )
    drafted = draft(table, options)
    log.info(printable(drafted.summary))
    return drafted


def _listed(texts: Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
