"""`anonlib.pool`: one estimate and interval from an analysis of each copy of a synthetic table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from anonlib.errors import InputError, PolicyError
from anonlib.util.options import Number

if TYPE_CHECKING:
    import pandas as pd


def pool(estimates: Iterable[Any], variances: Iterable[Any], *, level: float = 0.95) -> "pd.DataFrame":
    """Combine the results of one analysis of each copy that `synth(..., copies=M)` made, by Rubin's rules.

    `estimates` has one entry for each copy: a number, a list of numbers, or a pandas Series such as `fit.params`. A
    DataFrame with a row for each copy will do too. `variances` has their squared standard errors in the same form.

    Returns a row for each quantity: `estimate`, `standard_error`, the interval from `low` to `high` at this `level`,
    `degrees_of_freedom`, and `noise_share`, the share of the variance that lies between the copies.
    """
    import pandas as pd
    from scipy import stats

    if not (check := Number(above=0, below=1)).allows(level):
        raise PolicyError(f"level= must be {check}.")
    values, within = _by_copy(estimates, "estimates"), _by_copy(variances, "variances")
    if len(values) < 2:
        raise InputError("Pooling needs the results of two copies or more. Make them with synth(..., copies=10).")
    if within.shape == values.shape and isinstance(within.columns, pd.RangeIndex):
        within.columns = values.columns
    if within.shape != values.shape or set(within.columns) != set(values.columns):
        raise InputError("The estimates and the variances must be of the same copies and the same quantities.")
    if (within < 0).any(axis=None):
        raise InputError("A variance is below 0. Give the squares of the standard errors.")

    copies = len(values)
    between = (1 + 1 / copies) * values.var(ddof=1)
    total = within[values.columns].mean() + between
    share = (between / total).fillna(0)
    freedom = (copies - 1) / share**2  # infinite if the copies agree
    estimate, error = values.mean(), np.sqrt(total)
    margin = stats.t.ppf((1 + level) / 2, freedom) * error
    columns = {"estimate": estimate, "standard_error": error, "low": estimate - margin, "high": estimate + margin}
    return pd.DataFrame(columns | {"degrees_of_freedom": freedom, "noise_share": share})


def _by_copy(results: Iterable[Any], name: str) -> "pd.DataFrame":
    """A row for each copy, and a column for each quantity."""
    import pandas as pd

    try:
        table = (results if isinstance(results, pd.DataFrame) else pd.DataFrame(list(results))).astype(float)
    except (TypeError, ValueError):
        raise InputError(f"The {name} must be a list with a number, or a list of numbers, for each copy.") from None
    if len(lacking := table.columns[~np.isfinite(table).all()]):
        raise InputError(
            f'Some copy has no finite value for "{lacking[0]}" among its {name}. '
            "Fit the same model to every copy, and merge a category that is too rare to be in all."
        )
    return table
