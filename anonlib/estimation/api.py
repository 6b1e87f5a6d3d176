"""`anonlib.estimate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from anonlib.engine import frames
from anonlib.errors import PolicyError
from anonlib.estimation import classes
from anonlib.estimation.query import Widths
from anonlib.estimation.run import Estimate, exact, run, with_released_domains
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Names, Policy, PolicyLike
from anonlib.records.published import PublishedRelease
from anonlib.typed import Batches, FilePath, Frame, FrameT, Inputs
from anonlib.util.arguments import Argument, as_keyword, naming
from anonlib.util.messages import log, printable

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@overload
def estimate(
    table: FrameT | Sequence[FrameT],
    policy: PolicyLike | None = None,
    by: Names = (),
    *,
    mean: Names = (),
    bins: Widths | None = None,
    plot: FilePath | None = None,
    original: Inputs | None = None,
) -> FrameT: ...
@overload
def estimate(
    table: Batches,
    policy: PolicyLike | None = None,
    by: Names = (),
    *,
    mean: Names = (),
    bins: Widths | None = None,
    plot: FilePath | None = None,
    original: Inputs | None = None,
) -> "pa.Table": ...
@overload
def estimate(
    table: Inputs,
    policy: PolicyLike | None = None,
    by: Names = (),
    *,
    mean: Names = (),
    bins: Widths | None = None,
    plot: FilePath | None = None,
    original: Inputs | None = None,
) -> "pd.DataFrame": ...
@naming(as_keyword)
def estimate(
    table: Inputs,
    policy: PolicyLike | None = None,
    by: Names = (),
    *,
    mean: Names = (),
    bins: Widths | None = None,
    plot: FilePath | None = None,
    original: Inputs | None = None,
) -> Frame:
    """True counts and means by group, each with its 95% interval, from the release `table`.

    From a k-anonymous release, the intervals are bounds that hold for certain.
    `policy` is the release's policy or manifest; without it, the manifest that came with the release is used. `bins`
    maps a column to a width, such as `{"Age": 10, "Born": "year"}`. `plot` names a picture to draw, which shows the
    table `original` too if that is given. The result is a table of the input's kind, and the summary is logged.
    """
    refuse_overwriting([plot], [table, original, Policy.load(policy).files if policy else ()])
    result = estimate_and_plot(table, policy, by, mean, bins, plot, original)
    log.info(printable(result.summary()))
    return frames.like(table, result.table())


def estimate_and_plot(
    table: Any,
    policy: PolicyLike | None,
    by: Names,
    mean: Names,
    bins: Widths | None,
    plot: FilePath | None,
    original: Any,
    progress: bool = False,
) -> Estimate | classes.BoundedEstimate:
    """What the command and the function share."""
    if original is not None and plot is None:
        raise PolicyError(f"{Argument('original')} is only drawn, never tabulated. Add {Argument('plot', 'F.png')}.")
    if plot is not None:
        from anonlib.estimation import plots

        plots.check_path(plot)
    release = PublishedRelease.find(frames.inputs_of(table), policy, kinds=("release", "kanon"))
    if release.made_as.get("kind") == "kanon":
        if plot is not None:
            raise PolicyError(f"{Argument('plot')} draws only noised releases. Leave it out for a k-anonymous one.")
        return classes.run(release, release.made_as, by, mean, bins)
    release = with_released_domains(release)
    result = run(release, by, mean, bins, progress)
    if plot is not None:
        truth = None if original is None else exact(frames.inputs_of(original), release.policy, result.query)
        plots.save(plot, result, truth)
    return result
