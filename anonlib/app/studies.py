"""A study: the ledger, the limit and the key that all releases about the same people share. It outlives the app."""

import json
import os
import re
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from anonlib.attacks import MAX_DELTA, MAX_EPSILON
from anonlib.errors import PolicyError
from anonlib.policy import Budget
from anonlib.policy.section import is_number
from anonlib.privacy import ledger
from anonlib.privacy.keys import write_key
from anonlib.util.staging import staged, writing

# The limit of a new study is the most that an audit accepts as the reason for a pass.
EPSILON, DELTA = MAX_EPSILON, MAX_DELTA
LONGEST_NAME = 60
_LEDGER, _LIMIT, _KEY = "spent.ledger", "limit.json", "secret.key"


def usual_folder() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home(), "spsv", "studies")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "spsv", "studies")


def names_in(studies: Path) -> list[str]:
    return sorted(path.parent.name for path in studies.glob(f"*/{_LIMIT}"))


def name_for(text: str) -> str:
    """A study's name, which is also its folder's. Case and punctuation do not count, so they start no new ledger."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))[:LONGEST_NAME].strip()


@dataclass(frozen=True)
class Study:
    folder: Path
    budget: Budget

    @classmethod
    def named(cls, studies: Path, text: str, limit: float | None = None) -> "Study":
        """The study with its stored limit, or with a new one. Nothing is written before `keep`."""
        if not (name := name_for(text)):
            raise PolicyError("Give the study a name with a letter or digit in it.")
        if limit is not None and not (is_number(limit) and limit > 0):
            raise PolicyError("The limit must be a number above 0.")
        folder = studies / name
        return cls(folder, Budget(limit or _stored_limit(folder), DELTA, folder / _LEDGER))

    @classmethod
    def of_budget(cls, studies: Path, text: str, budget: Budget) -> "Study":
        """The study that a saved policy names. If its ledger is no study's, it is charged where it stands."""
        if budget.ledger.name == _LEDGER and budget.ledger.parent.parent == studies:
            return cls.named(studies, budget.ledger.parent.name)
        return cls(cls.named(studies, text).folder, budget)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def key_file(self) -> Path:
        return self.folder / _KEY

    @property
    def has_own_ledger(self) -> bool:
        return self.budget.ledger == self.folder / _LEDGER

    @property
    def section(self) -> dict[str, Any]:
        """A policy's [budget]."""
        return {"epsilon": self.budget.epsilon, "delta": self.budget.delta, "ledger": str(self.budget.ledger)}

    def charges(self) -> list[ledger.Charge]:
        return ledger.read(self.budget.ledger)

    def spent(self) -> Decimal:
        return ledger.spent(self.charges())[0]

    def left(self) -> Decimal:
        return ledger.left(self.budget, self.charges())[0]

    def keep(self) -> None:
        """Make the folder and the key if they are new, and store the limit."""
        with writing(f"the study's folder {self.folder}"):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.has_own_ledger:
                with staged(self.folder / _LIMIT) as unfinished:
                    unfinished.write_text(json.dumps({"epsilon": self.budget.epsilon}))
        if not self.key_file.exists():
            write_key(self.key_file)


def _stored_limit(folder: Path) -> float:
    try:
        return float(json.loads((folder / _LIMIT).read_text())["epsilon"])
    except FileNotFoundError:
        return EPSILON
    except (OSError, ValueError, LookupError, TypeError):
        raise PolicyError(f"Cannot read {folder / _LIMIT}. Remove it, and set the study's limit again.") from None
