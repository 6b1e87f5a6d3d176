"""`anonlib.estimate`, and the part of it that `spsv estimate` shares."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, overload

from anonlib.engine import frames
from anonlib.engine.functions import with_keywords
from anonlib.errors import PolicyError
from anonlib.estimation import classes
from anonlib.estimation.query import EstimateOptions
from anonlib.estimation.run import Estimate, exact, run, with_released_domains
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy, PolicyLike
from anonlib.records.published import PublishedRelease
from anonlib.typed import Batches, Frame, FrameT, Inputs
from anonlib.util.arguments import Argument
from anonlib.util.messages import log, printable

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

P = ParamSpec("P")


class EstimateFunction(Protocol[P]):
    """Like `engine.functions.TableFunction`, but the policy may be left out."""

    @overload
    def __call__(
        self, table: FrameT | Sequence[FrameT], policy: PolicyLike | None = None, *args: P.args, **kwargs: P.kwargs
    ) -> FrameT: ...
    @overload
    def __call__(
        self, table: Batches, policy: PolicyLike | None = None, *args: P.args, **kwargs: P.kwargs
    ) -> "pa.Table": ...
    @overload
    def __call__(
        self, table: Inputs, policy: PolicyLike | None = None, *args: P.args, **kwargs: P.kwargs
    ) -> "pd.DataFrame": ...


def _returns_estimates(kind: Callable[P, EstimateOptions]) -> Callable[[Callable[..., Any]], EstimateFunction[P]]:
    return with_keywords(kind)


@_returns_estimates(EstimateOptions)
def estimate(table: Inputs, policy: PolicyLike | None = None, *, options: EstimateOptions) -> Frame:
    """Estimate true counts and means by group from the release `table`, each with its 95% interval.

    From a k-anonymous release, the intervals are bounds that hold for certain, under any weights that it shows.
    `policy` is the release's policy or manifest; without it, the manifest that came with the release is used. `bins`
    maps a column to a width, such as `{"Age": 10, "Born": "year"}`. The result is a table of the input's kind, and the
    summary is logged.
    """
    refuse_overwriting([options.plot], [table, options.original, Policy.load(policy).files if policy else ()])
    result = estimate_and_plot(table, policy, options)
    log.info(printable(result.summary()))
    return frames.like(table, result.table())


def estimate_and_plot(
    table: Any, policy: PolicyLike | None, options: EstimateOptions, progress: bool = False
) -> Estimate | classes.BoundedEstimate:
    """Pick the estimator that suits the kind of release, run it, and draw the plot if one is asked for."""
    if options.plot is not None:
        from anonlib.estimation import plots  # matplotlib is slow to load

        plots.check_path(options.plot)
    release = PublishedRelease.find(frames.inputs_of(table), policy, kinds=("release", "kanon"))
    if release.made_as.get("kind") == "kanon":
        if options.plot is not None:
            raise PolicyError(f"{Argument('plot')} draws only noised releases. Leave it out for a k-anonymous one.")
        return classes.run(release, release.made_as, options)
    release = with_released_domains(release)
    result = run(release, options, progress)
    if options.plot is not None:
        truth = None
        if options.original is not None:
            truth = exact(frames.inputs_of(options.original), release.policy, result.query)
        plots.save(options.plot, result, truth)
    return result
