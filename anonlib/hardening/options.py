"""The options of `harden`. They have a module of their own because the command reads them before numpy is imported."""

from dataclasses import dataclass
from typing import Annotated, Literal

from anonlib.attacks import AttackOptions
from anonlib.typed import FilePath
from anonlib.util.options import Number, Option

Kind = Literal["noise", "synth", "kanon"]


@dataclass(frozen=True, kw_only=True)
class HardenOptions(AttackOptions):
    only: Annotated[
        Kind | None, Option("the kind of release (default: noise and synth, or kanon if the policy has no epsilon)")
    ] = None
    fuse: Annotated[
        float, Option("add this share of synthetic rows, which do not count toward k", "SHARE", Number(least=0, most=1))
    ] = 0.0
    key_file: Annotated[FilePath | None, Option("a secret from `spsv keygen`, for lasting pseudonyms", "FILE")] = None
