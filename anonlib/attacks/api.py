"""`anonlib.audit`."""

from typing import Literal

from anonlib.attacks.attacker.background import Knowledge
from anonlib.attacks.generators import EPOCHS
from anonlib.attacks.report.files import AuditReport
from anonlib.attacks.rules import RulesLike
from anonlib.attacks.run import MAX_RISK, Settings, run
from anonlib.engine.frames import inputs_of
from anonlib.io.manifest import places_of
from anonlib.io.readers import files
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.keys import Keys
from anonlib.reports.pages import ReportFolder
from anonlib.typed import FilePath, Inputs
from anonlib.util.arguments import as_keyword, naming
from anonlib.util.progress import Progress


@naming(as_keyword)
def audit(
    original: Inputs,
    release: Inputs,
    policy: PolicyLike,
    *,
    control: Inputs | None = None,
    max_risk: float = MAX_RISK,
    recipient: Literal["public", "controlled"] = "public",
    outcome: str | None = None,
    generator: Literal["cart", "ctgan"] = "cart",
    epochs: int = EPOCHS,
    synthetic: Inputs | None = None,
    load_generator: FilePath | None = None,
    save_generator: FilePath | None = None,
    rules: RulesLike | None = None,
    targets: int | None = None,
    seed: int = 0,
    key_file: FilePath | None = None,
    out: FilePath | None = None,
    progress: bool = False,
) -> AuditReport:
    """Attack `release`, which was made from `original`. A table is pandas, Arrow, polars, a path, or a list.

    `control` holds other people of the same population. `recipient` is "controlled" under a data-use agreement, and
    `outcome` is the column that the recipients will study. `key_file` vouches for pseudonyms that were made with it.
    Returns the content of report.json as a dict, which also has `passed`, `summary()` and `html()`. With `out`,
    report.json and report.html are written to that folder.
    """
    knowledge = Knowledge(generator, epochs, synthetic, load_generator, save_generator)
    settings, loaded = Settings(max_risk, knowledge, rules, targets, seed, recipient, outcome), Policy.load(policy)
    folder = None if out is None else ReportFolder(out)
    release = files.expand(inputs_of(release))
    settings.refuse_overwriting(
        folder.files if folder else (), original, release, places_of(release), control, key_file, loaded.files
    )
    keys = None if key_file is None else Keys.make(key_file)
    with Progress("audit", progress) as line:
        report = AuditReport(run(original, release, control, loaded, settings, keys, line.show))
    if folder:
        folder.write(report)
    return report
