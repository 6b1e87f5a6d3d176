"""`spsv check`: measures k, l, entropy, t, risk and loss of any table. It trusts nothing that `kanon` counted."""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.checking.loss import Penalty as Penalty
    from anonlib.checking.report import summarise as summarise
    from anonlib.checking.run import CheckOptions as CheckOptions
    from anonlib.checking.run import check as check
    from anonlib.checking.run import run_check as run_check
    from anonlib.checking.verification import PersonCountCheck as PersonCountCheck
    from anonlib.checking.verification import verify as verify
else:
    __getattr__ = LazyNames(__name__).load
