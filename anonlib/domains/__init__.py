"""Choosing domains privately, for the columns that a policy marks with REPLACE.

Such a column's drafted range, values and `blank` were read from the data, so no private result may rest on them. Only
its kind is used: a number with so many decimals, a date, a category, or a code with prefixes.

**Neighbours.** For `aggregate` and `synth`, one table is the other with all rows of one person added. For `release`,
which shows the number of people, one person's rows are replaced.

**Proof.** One pass (`counting`) takes one value of each column from each person, by a rule that looks at nobody else.
The driver then reads those exact counts only through `Allowance`, in a fixed number of histograms for each column.
Which cells a histogram has may depend on earlier answers, but a person is in one cell at most. Each histogram gets
discrete Laplace or Gaussian noise for a fixed part of the budget, and the parts add up to the whole.

The cells of a range are public, so every one of them gets noise, whether it is empty or not. Categories are not public:
only those that occur get noise, so a category of one person must not come out. `Allowance.threshold` keeps that chance
below a part of δ. Apart from that event the answers are ε-differentially private, or ρ-zCDP, which gives (ε, δ) in all
(Bun and Steinke 2016, section 8). The domains follow from the noisy answers alone.
"""

from anonlib.domains.allowance import Allowance
from anonlib.domains.categories import OTHER, people_needed
from anonlib.domains.choosing import Chosen, NothingClear, choose, marked_columns
from anonlib.domains.ranges import written_range

__all__ = ["OTHER", "Allowance", "Chosen", "NothingClear", "choose", "marked_columns", "people_needed", "written_range"]
