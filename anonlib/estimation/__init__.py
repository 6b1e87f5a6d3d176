"""True counts and means, recovered from a noised or k-anonymous release."""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.estimation.means import noise_variances as noise_variances
    from anonlib.estimation.query import Dimension as Dimension
    from anonlib.estimation.query import default_bin_width as default_bin_width
    from anonlib.estimation.scores import UnbiasedSums as UnbiasedSums
    from anonlib.estimation.scores import Z as Z
    from anonlib.estimation.scores import even_release as even_release
    from anonlib.estimation.scores import even_sample as even_sample
    from anonlib.estimation.scores import is_too_large as is_too_large
else:
    __getattr__ = LazyNames(__name__).load
