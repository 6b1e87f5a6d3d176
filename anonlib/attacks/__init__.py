"""The disclosure audit: attacks on a release, each measured against the same attack on people who are not in it.

`run` is the way in. It goes through these stages:

    the tables     published (a release as text), population and domains (the original as codes),
                   release and cells (what each released cell says of a true value)
    the attacker   background and generators (a synthetic table), stand_ins (outsiders, for want of a control)
    a scene        targets (whom to attack), linking (their likeliest rows), rebuilding (vague cells filled in)
    the attacks    one module for each name in `run.ATTACKS`; closeness and uniqueness serve them
    the figures    result (risk and its interval), rules, usefulness and utility; crowds says what may be named
"""

from typing import TYPE_CHECKING

from anonlib.lazy import submodules

if TYPE_CHECKING:
    from anonlib.attacks import generators as generators
    from anonlib.attacks import uniqueness as uniqueness
    from anonlib.attacks import utility as utility
else:
    __getattr__ = submodules(__name__, "generators", "uniqueness", "utility")
