"""`spsv kanon`: k-anonymity by local recoding. `run.py` has the steps in their order.

    options, method        what is asked for, and the hook for Majeed and Hwang's method in `paper`
    layout                 how every pass reads the rows
    quasi, ranges, bands   each kind of quasi-identifier, and how a class is written
    sampling, demands      the first pass, and the criteria that it shows to be attainable
    regions, job           cutting the table into regions, and searching each with `search`
    description            the manifest and the summary

Only `run.py` imports the checker, to verify what was written.
"""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.anonymity import paper as paper
    from anonlib.anonymity.demands import Unattainable as Unattainable
    from anonlib.anonymity.options import KanonOptions as KanonOptions
    from anonlib.anonymity.run import kanon as kanon
    from anonlib.anonymity.run import run_kanon as run_kanon
    from anonlib.anonymity.trial import Trial as Trial
else:
    __getattr__ = LazyNames(__name__).load
