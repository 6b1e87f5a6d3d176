"""The policy file: what each column is, and what is done to it."""

from anonlib.policy.column import Column
from anonlib.policy.domain import Categories, Domain, Grid
from anonlib.policy.hierarchy import Hierarchy
from anonlib.policy.loading import Budget
from anonlib.policy.model import Names, Policy, PolicyLike

__all__ = ["Budget", "Categories", "Column", "Domain", "Grid", "Hierarchy", "Names", "Policy", "PolicyLike"]
