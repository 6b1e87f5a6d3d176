"""Laplace noise on numeric quasi-identifiers, before anything else looks at them."""

from dataclasses import replace

import numpy as np

from anonlib.anonymity.paper.cleaning import is_number, with_cells
from anonlib.errors import PolicyError
from anonlib.io.readers import Block
from anonlib.policy import Column, Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.privacy.mechanisms import mechanism_for
from anonlib.records import people
from anonlib.records.noise import Noised


class Noiser:
    """Adds the noise, with separate draws for each row: shared noise would link the rows of one person."""

    def __init__(self, policy: Policy, keys: Keys, epsilon: float | None = None) -> None:
        """`epsilon` is for each column, in place of the policy's. A column with neither gets no noise."""
        numbers = [column for column in policy.with_role("quasi") if is_number(column) and not column.treat]
        if epsilon is not None and not numbers:
            raise PolicyError("epsilon is for numeric quasi-identifiers, and the policy has none. Leave it out.")
        self.columns: list[Column] = [
            replace(column, epsilons=(float(epsilon or min(column.epsilons)),))
            for column in numbers
            if epsilon or column.epsilons
        ]
        if self.columns and policy.budget and policy.id:
            raise PolicyError(
                "A [budget] counts a person's epsilon, and this method noises each row, however many a person "
                "has. Use the default method or, if each person has one row, take the id column out of the policy."
            )
        self.mechanisms = {column.name: mechanism_for(column).describe() for column in self.columns}
        self.epsilon = ledger.total(noise["epsilon"] for noise in self.mechanisms.values())  # of one row
        self._keys = keys

    @property
    def cost(self) -> ledger.Cost | None:
        return ledger.Cost("kanon --method paper", self.epsilon) if self.columns else None

    def digests(self, block: Block) -> np.ndarray:
        """A digest for each row, whoever it belongs to."""
        return people.row_digests(block, self._keys)

    def noise(self, block: Block) -> Block:
        digests = self.digests(block) if self.columns else np.empty(0)
        for column in self.columns:
            field = Noised(column, self._keys)
            codes = field.noise(digests, field.encode(block))
            field.noise_absent(digests, codes)
            block = with_cells(block, column, field.domain.decode(codes))
        return block
