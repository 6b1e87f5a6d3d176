"""The defence of Majeed and Hwang, "When AI Meets Information Privacy". `steps` has each step as a function."""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.anonymity.paper import steps as steps
else:
    __getattr__ = LazyNames(__name__).load
