"""`anonlib.harden`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, overload

from anonlib.attacks.attacker.background import Knowledge
from anonlib.attacks.generators import EPOCHS
from anonlib.attacks.rules import RulesLike
from anonlib.attacks.run import MAX_RISK, Settings
from anonlib.engine.frames import inputs_of, like
from anonlib.hardening.run import Hardened, Hardener, check_folder, publish
from anonlib.policy import Policy, PolicyLike
from anonlib.reports.pages import ReportFolder
from anonlib.typed import Batches, FilePath, Frame, FrameT, Inputs
from anonlib.util.arguments import as_keyword, naming
from anonlib.util.progress import Progress

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@overload
def harden(
    table: FrameT | Sequence[FrameT],
    policy: PolicyLike,
    *,
    max_risk: float = MAX_RISK,
    recipient: Literal["public", "controlled"] = "public",
    outcome: str | None = None,
    control: Inputs | None = None,
    only: Literal["noise", "synth", "kanon"] | None = None,
    fuse: float = 0.0,
    key_file: FilePath | None = None,
    generator: Literal["cart", "ctgan"] = "cart",
    epochs: int = EPOCHS,
    synthetic: Inputs | None = None,
    load_generator: FilePath | None = None,
    save_generator: FilePath | None = None,
    rules: RulesLike | None = None,
    targets: int | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    progress: bool = False,
) -> Hardened[FrameT]: ...
@overload
def harden(
    table: Batches,
    policy: PolicyLike,
    *,
    max_risk: float = MAX_RISK,
    recipient: Literal["public", "controlled"] = "public",
    outcome: str | None = None,
    control: Inputs | None = None,
    only: Literal["noise", "synth", "kanon"] | None = None,
    fuse: float = 0.0,
    key_file: FilePath | None = None,
    generator: Literal["cart", "ctgan"] = "cart",
    epochs: int = EPOCHS,
    synthetic: Inputs | None = None,
    load_generator: FilePath | None = None,
    save_generator: FilePath | None = None,
    rules: RulesLike | None = None,
    targets: int | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    progress: bool = False,
) -> "Hardened[pa.Table]": ...
@overload
def harden(
    table: Inputs,
    policy: PolicyLike,
    *,
    max_risk: float = MAX_RISK,
    recipient: Literal["public", "controlled"] = "public",
    outcome: str | None = None,
    control: Inputs | None = None,
    only: Literal["noise", "synth", "kanon"] | None = None,
    fuse: float = 0.0,
    key_file: FilePath | None = None,
    generator: Literal["cart", "ctgan"] = "cart",
    epochs: int = EPOCHS,
    synthetic: Inputs | None = None,
    load_generator: FilePath | None = None,
    save_generator: FilePath | None = None,
    rules: RulesLike | None = None,
    targets: int | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    progress: bool = False,
) -> "Hardened[pd.DataFrame]": ...
@naming(as_keyword)
def harden(
    table: Inputs,
    policy: PolicyLike,
    *,
    max_risk: float = MAX_RISK,
    recipient: Literal["public", "controlled"] = "public",
    outcome: str | None = None,
    control: Inputs | None = None,
    only: Literal["noise", "synth", "kanon"] | None = None,
    fuse: float = 0.0,
    key_file: FilePath | None = None,
    generator: Literal["cart", "ctgan"] = "cart",
    epochs: int = EPOCHS,
    synthetic: Inputs | None = None,
    load_generator: FilePath | None = None,
    save_generator: FilePath | None = None,
    rules: RulesLike | None = None,
    targets: int | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    progress: bool = False,
) -> Hardened[Frame]:
    """Find the release of `table` that loses least and passes the audit for this `recipient` and `max_risk`.

    `only` is "noise", "synth" or "kanon". By default the first two are tried if the policy has an epsilon.
    Returns `passed`, `release` (a table of the input's kind, or None), `manifest` and `report`. With `out`, they are
    also written to that folder. The keywords that describe the attacker are those of `audit`.
    """
    knowledge = Knowledge(generator, epochs, synthetic, load_generator, save_generator)
    settings, loaded = Settings(max_risk, knowledge, rules, targets, seed, recipient, outcome), Policy.load(policy)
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
