"""The options of `audit`, most of which `harden` shares. The commands read them before numpy is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from anonlib.errors import PolicyError
from anonlib.reports.audit import Recipient
from anonlib.typed import FilePath, Inputs
from anonlib.util.arguments import Argument
from anonlib.util.options import Number, Option, Options, Whole

DEFAULT_EPOCHS = 100
RulesLike = FilePath | Mapping[str, Any]  # a rules file, or its content


@dataclass(frozen=True, kw_only=True)
class AttackOptions(Options):
    """Who attacks a release, with what knowledge, and how much risk is allowed."""

    max_risk: Annotated[float, Option("the limit on a person's risk", "R", check=Number(above=0, most=1))] = 0.09
    recipient: Annotated[Recipient, Option("who gets the release; controlled is under a data-use agreement")] = "public"
    outcome: Annotated[
        str | None, Option("what the recipients will study; compares a regression and a model of it", "COLUMN")
    ] = None
    control: Annotated[
        Inputs | None, Option("other people of the same population (default: invented stand-ins)", "C", gather=list)
    ] = None
    generator: Annotated[Literal["cart", "ctgan"], Option("makes the attacker's synthetic table")] = "cart"
    epochs: Annotated[int, Option("how long CTGAN trains", "N", check=Whole())] = DEFAULT_EPOCHS
    save_generator: Annotated[
        FilePath | None, Option("keep the trained generator; it is as private as the original", "F.npz")
    ] = None
    load_generator: Annotated[FilePath | None, Option("reuse a saved generator", "F.npz")] = None
    synthetic: Annotated[Inputs | None, Option("give the attacker this table, and train nothing", "S", gather=list)] = (
        None
    )
    rules: Annotated[
        RulesLike | None, Option("rules that the attacker knows (default: mined from the synthetic table)", "F.toml")
    ] = None
    targets: Annotated[
        int | None, Option("people attacked in each group (default: 2000, or more if needed)", "N", check=Whole(20))
    ] = None
    seed: Annotated[int, Option("for the attacks' random choices", "N", check=Whole(0))] = 0
    out: FilePath | None = None  # the folder to write to. The commands require it, so they declare the flag
    progress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        trains_generator = self.generator != "cart" or self.save_generator is not None
        sources_of_knowledge = [self.synthetic is not None, self.load_generator is not None, trains_generator]
        if sum(sources_of_knowledge) > 1:
            raise PolicyError(
                f"Give a synthetic table ({Argument('synthetic')}), a generator to load "
                f"({Argument('load_generator')}), or one to train ({Argument('generator')}, "
                f"{Argument('save_generator')}); not two of these."
            )

    @property
    def inputs(self) -> list[Any]:
        """The files and tables that these options name for reading. No output may overwrite them."""
        return [self.control, self.rules, self.synthetic, self.load_generator]


@dataclass(frozen=True, kw_only=True)
class AuditOptions(AttackOptions):
    key_file: Annotated[FilePath | None, Option("proves that the pseudonyms were made with this key", "FILE")] = None
