"""Private synthetic tables: select, measure, fit and sample, after AIM (McKenna et al. 2022).

**Neighbours.** Two tables are neighbours if one is the other with all rows of one person added. With no id column,
each row is a person. The result is (ε, δ)-differentially private for this relation.

**Proof.** `counting` reduces each person to one row, by a rule that looks at nobody else, so a person adds 1 to one
cell of each table of counts. With a survey weight they add a fraction of 1, in fixed point (`weighting`).
Exact counts go to the `Curator`, which answers in two ways only:

1. A table of counts plus discrete Gaussian noise of scale s. The L2 sensitivity is 1, so this is 1/(2s²)-zCDP
   (Canonne, Kamath and Steinke 2020).
2. A candidate, with probability proportional to exp(score / s). A score is the L1 distance between the candidate's
   counts and integers that follow from earlier answers, less another such integer, so its sensitivity is 1. This is the
   exponential mechanism at ε = 2/s, which is ε²/8 = 1/(2s²)-zCDP (Cesar and Rogers 2021).

Every s is fixed by the policy and the arguments. What is asked depends on earlier answers, and zCDP adds up under such
adaptive composition. The curator adds the costs as fractions, and refuses to pass the ρ that `accounting.rho_for`
allows for (ε, δ). The bins, the model, the manifest, and the rows with their number, order and parts are computed from
the answers and the policy alone, so they cost nothing more, and may use floats.
"""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.synthesis.accounting import DELTA as DELTA
    from anonlib.synthesis.accounting import MAX_EPSILON as MAX_EPSILON
    from anonlib.synthesis.accounting import MIN_EPSILON as MIN_EPSILON
    from anonlib.synthesis.axes import MAX_COLUMNS as MAX_COLUMNS
    from anonlib.synthesis.description import forecast as forecast
    from anonlib.synthesis.run import SynthOptions as SynthOptions
    from anonlib.synthesis.run import run_synth as run_synth
else:
    __getattr__ = LazyNames(__name__).load
