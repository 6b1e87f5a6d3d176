"""`anonlib.audit`."""

import os
from typing import Any

from anonlib.attacks.background import Knowledge
from anonlib.attacks.generators import EPOCHS
from anonlib.attacks.rules import RulesLike
from anonlib.attacks.run import MAX_RISK, Settings, run
from anonlib.frames import inputs_of
from anonlib.manifest import places_of
from anonlib.policy import Policy, PolicyLike
from anonlib.progress import Progress
from anonlib.report.files import Report, ReportFolder
from anonlib.table import files


def audit(
    original: Any,
    release: Any,
    policy: PolicyLike,
    *,
    control: Any = None,
    max_risk: float = MAX_RISK,
    generator: str = "cart",
    epochs: int = EPOCHS,
    synthetic: Any = None,
    load_generator: str | os.PathLike[str] | None = None,
    save_generator: str | os.PathLike[str] | None = None,
    rules: RulesLike | None = None,
    targets: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Report:
    """Attack `release`, which was made from `original`. Each table is pandas, Arrow, a path, or a list of them.

    `control` holds other people of the same population. Returns the content of report.json as a dict, which also has
    `passed`, `summary()` and `html()`. With `out`, report.json and report.html are written to that folder.
    """
    knowledge = Knowledge(generator, epochs, synthetic, load_generator, save_generator)
    settings, loaded = Settings(max_risk, knowledge, rules, targets, seed), Policy.load(policy)
    folder = None if out is None else ReportFolder(out)
    release = files.expand(inputs_of(release))
    settings.refuse_overwriting(
        folder.files if folder else (), original, release, places_of(release), control, loaded.files
    )
    with Progress("audit", progress) as line:
        report = Report(run(original, release, control, loaded, settings, line.show))
    if folder:
        folder.write(report)
    return report
