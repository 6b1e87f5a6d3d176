"""The options that `anonlib.kanon` and `spsv kanon` share."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from anonlib.errors import PolicyError
from anonlib.policy import Policy
from anonlib.privacy.criteria import NO_QUASI_IDENTIFIER, DiversityOptions, PrivacyCriteria
from anonlib.privacy.options import KeyOptions
from anonlib.util.arguments import Argument
from anonlib.util.options import Number, Option, Whole

_BANDS, _MICROAGGREGATE = Argument("bands", True), Argument("microaggregate", True)


@dataclass(frozen=True)
class KanonOptions(DiversityOptions, KeyOptions):
    k: Annotated[int, Option("the fewest people in a class", "K", Whole(), "-k")]
    _: KW_ONLY
    bands: Annotated[bool, Option("one set of labels for each column, and * where a class needs more")] = False
    microaggregate: Annotated[bool, Option("release a class's mean in place of its range")] = False
    regions: Annotated[
        int | None,
        Option("cut the table into at least N regions, to search in parallel (default: by size)", "N", Whole()),
    ] = None
    method: Annotated[Literal["local", "paper"], Option("local loses least; paper is Majeed and Hwang's")] = "local"
    clean: Annotated[
        bool, Option("method paper: unless turned off, drop duplicates and outliers and fill empty cells")
    ] = True
    epsilon: Annotated[
        float | None, Option("method paper: Laplace noise for numeric quasi-identifiers", "E", Number(above=0))
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bands and self.microaggregate:
            raise PolicyError(f"Give {_BANDS} or {_MICROAGGREGATE}, not both.")
        if self.recoding and self.method != "local":
            raise PolicyError(f"{_BANDS if self.bands else _MICROAGGREGATE} is an option of the method local.")
        if self.method != "paper" and (not self.clean or self.epsilon is not None):
            raise PolicyError(
                "Cleaning and epsilon are options of the method paper. For noise alone, use `spsv release`."
            )

    @property
    def recoding(self) -> Literal["bands", "means"] | None:
        """The manifest's word for how cells are written, if not in the usual way."""
        return "bands" if self.bands else "means" if self.microaggregate else None

    def criteria_under(self, policy: Policy) -> PrivacyCriteria:
        """The criteria for this policy's columns. Refuses a policy that these options cannot work with."""
        quasi = policy.with_role("quasi")
        if not quasi:
            raise PolicyError(NO_QUASI_IDENTIFIER)
        if self.microaggregate and not any(column.is_ordered for column in quasi):
            raise PolicyError(f"{_MICROAGGREGATE} needs a quasi-identifier with a range, and the policy has none.")
        return PrivacyCriteria(self.k, self.l, self.entropy, self.t).under(policy)

    def key_scope(self, criteria: PrivacyCriteria) -> list[object]:
        """What the keys are bound to, so that releases under other options have unrelated orders and draws.

        Changing this list changes every release under a stored key.
        """
        scope: list[object] = [criteria.asked(), self.method, self.regions, self.clean, self.epsilon]
        return [*scope, self.recoding] if self.recoding else scope
