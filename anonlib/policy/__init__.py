"""The policy file: what each column is, and what is done to it."""

from anonlib.policy.loading import Budget
from anonlib.policy.model import Names, Policy, PolicyLike

__all__ = ["Budget", "Names", "Policy", "PolicyLike"]
