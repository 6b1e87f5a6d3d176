"""`spsv check`: measures k, l, entropy, t, risk and loss of any table. It trusts nothing that `kanon` counted."""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.checking.loss import Penalty as Penalty
    from anonlib.checking.person_count import PersonCountCheck as PersonCountCheck
    from anonlib.checking.report import Report as Report
    from anonlib.checking.run import verify as verify
else:
    __getattr__ = LazyNames(__name__).load
