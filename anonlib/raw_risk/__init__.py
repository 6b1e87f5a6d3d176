"""`spsv risk`: who in a raw table could be singled out, by which columns, and what each k would cost.

Throughout, `safe_k` is the smallest class whose people are within the risk limit, and is at least 2.
"""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.raw_risk.run import RiskOptions as RiskOptions
    from anonlib.raw_risk.run import risk as risk
    from anonlib.raw_risk.run import risk_counts as risk_counts
    from anonlib.raw_risk.run import run_risk as run_risk
else:
    __getattr__ = LazyNames(__name__).load
