"""SP-SV: each person's row, with noise or another treatment on each released column."""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.releasing import description as description
    from anonlib.releasing.description import MIN_KEPT_SHARE as MIN_KEPT_SHARE
    from anonlib.releasing.description import USELESS_WARNING as USELESS_WARNING
    from anonlib.releasing.description import coarsened as coarsened
    from anonlib.releasing.description import is_useless as is_useless
    from anonlib.releasing.description import kept_share as kept_share
    from anonlib.releasing.run import ReleaseOptions as ReleaseOptions
    from anonlib.releasing.run import run_release as run_release
else:
    __getattr__ = LazyNames(__name__).load
