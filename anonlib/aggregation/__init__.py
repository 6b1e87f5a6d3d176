"""Differentially private statistics by group. Counts, sums and means are the SP-SV paper's Algorithm 1."""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.aggregation import derive as derive
    from anonlib.aggregation.description import forecast as forecast
    from anonlib.aggregation.domains import people_per_value as people_per_value
    from anonlib.aggregation.query import AggregateOptions as AggregateOptions
else:
    __getattr__ = LazyNames(__name__).load
