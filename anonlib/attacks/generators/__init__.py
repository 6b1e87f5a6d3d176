"""The attacker's background knowledge: a model of the table, from which synthetic rows are drawn.

Generators see matrices of codes (rows by columns, `domain.size` for missing), never text, and never the id.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anonlib.attacks.generators import cart, gan
from anonlib.attacks.generators.model import SAMPLERS, Model, domains_in, fingerprint, load, save
from anonlib.attacks.options import DEFAULT_EPOCHS as EPOCHS
from anonlib.errors import InputError, PolicyError
from anonlib.policy import Column

__all__ = ["EPOCHS", "KINDS", "Model", "domains_in", "fingerprint", "load", "save", "train"]

KINDS = tuple(SAMPLERS)
MAX_ROWS = 50_000  # a larger table is sampled


def train(
    kind: str,
    codes: np.ndarray,
    columns: Sequence[Column],
    rng: np.random.Generator,
    *,
    epochs: int = EPOCHS,
    progress: Callable[[str], None] | None = None,
) -> Model:
    """Train a generator on `codes`. Only CTGAN uses `epochs` and `progress`, which it calls after each epoch."""
    if kind not in KINDS:
        raise PolicyError(f'There is no generator "{kind}". Choose {" or ".join(KINDS)}.')
    if epochs < 1:
        raise PolicyError("epochs must be at least 1.")
    domains = {column.name: fingerprint(column) for column in columns}
    if not codes.size:
        raise InputError("A generator needs at least one row and one column to learn from.")
    if len(codes) > MAX_ROWS:
        codes = codes[rng.choice(len(codes), MAX_ROWS, replace=False)]
    codes = codes.astype(np.int64)
    facts: dict[str, Any] = {"rows": len(codes)}
    if kind == "cart":
        parts = cart.fit(codes, columns, rng)
    else:
        parts, device = gan.fit(codes, columns, rng, epochs, progress or (lambda _: None))
        facts |= {"epochs": epochs, "device": device}
    return Model(kind, domains, facts, parts, tuple(domains))
