"""`anonlib.harden`."""

import os
from typing import Any

from anonlib.attacks.background import Knowledge
from anonlib.attacks.rules import RulesLike
from anonlib.attacks.run import MAX_RISK, Settings
from anonlib.frames import inputs_of, like
from anonlib.hardening.run import Hardened, Hardener, check_folder, publish
from anonlib.policy import Policy, PolicyLike
from anonlib.progress import Progress
from anonlib.report.files import ReportFolder


def harden(
    table: Any,
    policy: PolicyLike,
    *,
    max_risk: float = MAX_RISK,
    control: Any = None,
    only: str | None = None,
    fuse: float = 0.0,
    key_file: str | os.PathLike[str] | None = None,
    rules: RulesLike | None = None,
    targets: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **knowledge: Any,
) -> Hardened:
    """Find the release of `table` that loses least while every attack on individuals stays under `max_risk`.

    `only` is "noise" or "kanon"; by default it is noise if the policy has an epsilon, and k-anonymity if not.
    Returns `passed`, `release` (a table of the input's kind, or None), `manifest` and `report`. With `out`, they are
    also written to that folder. `knowledge` takes the keywords of `audit` that choose the attacker's synthetic table.
    """
    settings, loaded = Settings(max_risk, Knowledge(**knowledge), rules, targets, seed), Policy.load(policy)
    folder = None if out is None else ReportFolder(out)
    if folder:
        check_folder(folder)
    settings.refuse_overwriting(folder.files if folder else (), table, control, key_file, loaded.files)
    with Progress("harden", progress) as line:
        result = Hardener(inputs_of(table), control, loaded, settings, only, fuse, key_file, line.show).run()
    publish(result, loaded, folder)
    if result.passed:
        result.release = like(table, result.release, manifest=result.manifest)
    return result
