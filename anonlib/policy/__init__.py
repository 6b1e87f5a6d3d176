"""The policy: what each column holds, what is done to it, and how the input file is laid out."""

from anonlib.policy.column import Column
from anonlib.policy.domain import Categories, Domain, Grid, Hierarchy
from anonlib.policy.input_settings import InputSettings
from anonlib.policy.loading import Budget
from anonlib.policy.model import Names, Policy, PolicyLike

__all__ = [
    "Budget",
    "Categories",
    "Column",
    "Domain",
    "Grid",
    "Hierarchy",
    "InputSettings",
    "Names",
    "Policy",
    "PolicyLike",
]
