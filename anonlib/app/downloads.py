"""The two downloads. Each has a fixed list of files, so that nothing private can stray into the recipient's."""

import json
import re
import shlex
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from anonlib.app import dictionary
from anonlib.app.purposes import Plan
from anonlib.app.studies import Study
from anonlib.privacy import ledger
from anonlib.util.arguments import Argument, as_flag

RELEASE, MANIFEST, WORKBOOK, DICTIONARY = "release.csv", "release.manifest.json", "table.xlsx", "dictionary.html"
POLICY, REPORT, COMMANDS, SUMMARY = "policy.toml", "report.html", "commands.txt", "summary.txt"
FOR_RECIPIENT, TO_KEEP = "for-the-recipient.zip", "PRIVATE-do-not-share.zip"
CONTENTS = {
    FOR_RECIPIENT: (RELEASE, MANIFEST, WORKBOOK, DICTIONARY),
    TO_KEEP: (REPORT, "report.json", POLICY, COMMANDS, SUMMARY),
}
_IS_WINDOWS = sys.platform == "win32"
_SCRIPTS = {"release": "mr/job.py", "kanon": "mr/kanon.py", "synth": "mr/synth.py", "aggregate": "mr/aggregate.py"}


def pack_for_recipient() -> None:
    Path(DICTIONARY).write_text(dictionary.page(json.loads(Path(MANIFEST).read_bytes())), encoding="utf-8")
    _pack(FOR_RECIPIENT)


def pack_to_keep(commands: str, summary: Sequence[str]) -> None:
    Path(COMMANDS).write_text(commands, encoding="utf-8")
    if summary:
        Path(SUMMARY).write_text("\n".join(summary) + "\n", encoding="utf-8")
    _pack(TO_KEEP)


def _pack(name: str) -> None:
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for member in CONTENTS[name]:
            if Path(member).exists():
                archive.write(member)


def commands(
    plan: Plan, inputs: Sequence[str], study: Study, release_id: str | None, charge: ledger.Charge | None
) -> str:
    """The commands that repeat a run. With no `release_id`, the run was a search that found nothing."""
    paths = [f"./{path}" if path.startswith("-") else path for path in inputs]
    keys = {"policy": POLICY, "key_file": study.key_file}
    copies = [f"#   {path}" for path in inputs if not Path(path).is_absolute()]
    place = ["# Run these in the folder of policy.toml."]
    if copies:
        place += ["# The table is not in this download. First copy it into that folder, as:", *copies]
    attacks = {**keys, "recipient": plan.recipient, "outcome": plan.outcome, "out": "audit"}
    if release_id is None:
        only = "noise" if plan.method == "release" else plan.method
        search = _line(["spsv", "harden"], {**attacks, "only": only}, paths)
        return "\n".join([*place, "", "# Search again.", search]) + "\n"
    flags = {**keys, **plan.keywords, "release_id": release_id}
    on_hdfs = [f"hdfs:///data/{Path(path).name}" for path in paths]
    lines = [
        *place,
        "# The key file stays on this computer: whoever has it and the manifest can take the noise back out.",
        *(_cost_of_a_repeat(study, charge) if charge else ()),
        *["# They are written for the Command Prompt, and not for PowerShell."] * _IS_WINDOWS,
        "",
        "# Make the same release again.",
        _line(["spsv", plan.method], {**flags, "output": RELEASE}, paths),
    ]
    if plan.method != "aggregate":
        lines += ["", "# Audit it.", _line(["spsv", "audit"], {**attacks, "original": paths, "release": RELEASE}, [])]
    job = ["python", _SCRIPTS[plan.method], "-r", "hadoop"]
    lines += ["", "# Make it on a Hadoop cluster, from a checkout of SP-SV and a copy of the table on HDFS."]
    lines.append(_line(job, {**flags, "output_dir": f"hdfs:///releases/{release_id}"}, on_hdfs))
    return "\n".join(lines) + "\n"


def _cost_of_a_repeat(study: Study, charge: ledger.Charge) -> Iterator[str]:
    yield f"# Each repeat is charged to the study's ledger again, at epsilon {ledger.spell(charge.epsilon)}."
    charges, costs = study.charges(), {"epsilon": charge.epsilon, "delta": charge.delta}
    amounts = zip(costs.items(), ledger.spent(charges), ledger.left(study.budget, charges), strict=True)
    for (name, cost), spent, left in amounts:
        if cost > left:
            yield f"# The study has {name} {ledger.spell(left)} left, so a repeat would overspend, and is refused."
            yield f"# To allow one, raise {name} under [budget] in {POLICY} to {ledger.spell(spent + cost)}."


def _line(program: Sequence[str], keywords: Mapping[str, Any], inputs: Sequence[str]) -> str:
    """Each value stays one word in a shell, and is never taken for a flag."""
    words = list(program)
    for name, given in keywords.items():
        flag = as_flag(Argument(name))
        for value in filter(None, given if isinstance(given, list) else [given]):
            if value is True:
                words.append(flag)
            else:
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return " ".join(map(_for_command_prompt if _IS_WINDOWS else shlex.quote, [*words, *inputs]))


def _for_command_prompt(word: str) -> str:
    """Windows knows no single quotes. Within double ones, a quote is doubled, and so are backslashes before a quote."""
    if re.fullmatch(r"[\w./:\\-]+", word):
        return word
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'
