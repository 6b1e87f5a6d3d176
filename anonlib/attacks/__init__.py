"""The disclosure audit: attacks on a release, each measured against the same attack on people who are not in it.

`run` reads the original and the release (`tables`), counts the people at risk (`counting`), makes seven attacks on a
sample (`attacker`), turns their trials into risks (`result`), gives the `verdict`, measures `utility`, and writes the
`report`.
"""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.attacks import generators as generators
    from anonlib.attacks import uniqueness as uniqueness
    from anonlib.attacks import utility as utility
else:
    __getattr__ = LazyNames(__name__).load
