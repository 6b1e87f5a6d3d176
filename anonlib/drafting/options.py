"""What the user can tell the drafter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from anonlib.errors import PolicyError
from anonlib.policy.section import is_number
from anonlib.util.arguments import Argument, naming

SAFE_HARBOR = "safe-harbor"
PRESETS = (SAFE_HARBOR,)
ROLES = ("quasi", "sensitive", "other")  # that a user may give a column; the id and the weight have their own options


def as_option(argument: Argument) -> str:
    """How Python gives an argument of `spsv init`: as a field of `Options`, or as a key of its `input`."""
    value = argument.literal or "..."
    if argument.name in Options.__dataclass_fields__:
        return f"Options({argument.name}={value})"
    return f'Options(input={{"{argument.name}": {value}}})'


@dataclass(frozen=True)
class Options:
    """The options of `spsv init`. docs/commands.md explains each one's flag."""

    input: Mapping[str, Any] = field(default_factory=dict)  # keys of the policy's [input]
    id: str | None = None
    no_id: bool = False
    only: Sequence[str] = ()
    min_people: int = 10
    epsilon: float | None = None  # of all columns together
    no_noise: bool = False
    preset: str | None = None
    hierarchies: Path | None = None  # a folder for their files
    output: Path | None = None  # the policy's file
    public_domains: bool = False
    roles: Mapping[str, str] = field(default_factory=dict)  # by column; one that would be left out is put back
    leave_out: Sequence[str] = ()
    weight: str | None = None  # the survey weight
    no_weight: bool = False

    @naming(as_option)
    def __post_init__(self) -> None:
        if self.preset not in (None, *PRESETS):
            raise PolicyError(f"{Argument('preset')} must be {' or '.join(PRESETS)}.")
        if self.min_people < 1:
            raise PolicyError(f"{Argument('min_people')} must be at least 1.")
        if self.epsilon is not None and not (is_number(self.epsilon) and self.epsilon >= 0.001):
            raise PolicyError(f"{Argument('epsilon')} must be a finite number, at least 0.001.")
        if self.epsilon is not None and self.no_noise:
            raise PolicyError(f"Give {Argument('epsilon')} or {Argument('no_noise', True)}, not both.")
        if self.id is not None and self.no_id:
            raise PolicyError(f"Give {Argument('id')} or {Argument('no_id', True)}, not both.")
        if self.weight is not None and self.no_weight:
            raise PolicyError(f"Give {Argument('weight')} or {Argument('no_weight', True)}, not both.")
        if not isinstance(self.roles, Mapping) or any(role not in ROLES for role in self.roles.values()):
            raise PolicyError(
                f"{Argument('roles')} must give each column one of the roles {', '.join(ROLES)}. "
                f"Name the id with {Argument('id')} and a survey weight with {Argument('weight')}, "
                f"and drop a column with {Argument('leave_out')}."
            )

    @property
    def safe_harbor(self) -> bool:
        return self.preset == SAFE_HARBOR
