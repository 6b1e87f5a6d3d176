"""The step of a noised range. A mechanism is a table with an entry for each value, so a very fine grid is coarsened."""

import math
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from anonlib.domains.ranges import written_range
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.mechanisms import MAX_CODES

STEPS_AT_EPSILON_ONE = 2000  # the noise then spans hundreds of steps, and narrows by e for each further unit of ε


def coarsened(policy: Policy, chosen: Collection[str] = ()) -> Policy:
    """The policy with steps that suit its noise. `chosen` names the columns whose ranges were chosen privately.

    A step that the user wrote changes only if the range has more values than any mechanism takes.
    """
    domains = {}
    for column in policy.columns:
        if column.epsilon is None or not isinstance(grid := column.domain, Grid) or grid.is_date:
            continue
        is_drafted = column.name in chosen or column.from_data or column.declared_public
        wanted = STEPS_AT_EPSILON_ONE * math.exp(min(max(column.epsilon - 1, 0), math.log(MAX_CODES)))
        most = min(wanted + 1, MAX_CODES) if is_drafted else MAX_CODES
        if grid.size > most:
            domains[column.name] = _with_fewer_steps(column, grid, most)
    return policy.with_domains(domains) if domains else policy


def _with_fewer_steps(column: Column, grid: Grid, most: float) -> dict[str, Any]:
    step = grid.step * Decimal(10) ** math.ceil(math.log10((grid.size - 1) / (most - 1)))
    # Both ends move to a multiple of the step: outwards, unless the end stands for everything beyond it.
    low = (math.ceil if column.bottom_coded else math.floor)(grid.low / step) * step
    high = (math.floor if column.top_coded else math.ceil)(grid.high / step) * step
    marks = {key: True for key, is_set in (("blank", column.blank), ("REPLACE", column.from_data)) if is_set}
    return written_range(Grid(low, high, step)) | marks
