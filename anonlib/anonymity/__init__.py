"""k-anonymity by local recoding: the search, and the jobs that run it region by region."""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.anonymity import paper as paper
else:
    __getattr__ = LazyNames(__name__).load
