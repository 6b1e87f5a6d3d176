"""What a table's columns hold and how its file is laid out, as a policy states it. The readers need no more."""

from anonlib.schema.column import Column
from anonlib.schema.domain import Categories, Domain, Grid
from anonlib.schema.hierarchy import Hierarchy
from anonlib.schema.input_settings import InputSettings

__all__ = ["Categories", "Column", "Domain", "Grid", "Hierarchy", "InputSettings"]
