"""A whole estimate: tally the release, then work out each figure and its interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from anonlib.errors import PolicyError
from anonlib.estimation.counts import Estimates, as_released, estimate_counts
from anonlib.estimation.means import estimate_mean
from anonlib.estimation.query import EstimateOptions, EstimateQuery
from anonlib.estimation.scores import check_size
from anonlib.estimation.tally import tally
from anonlib.policy import Column, Grid, Policy
from anonlib.records.published import PublishedRelease
from anonlib.releasing import coarsened
from anonlib.util import arrays
from anonlib.util.arguments import Argument

SUFFIXES = ("", "_low", "_high")


@dataclass
class Estimate:
    """A query's result. Each array has one dimension for each of the query's axes."""

    query: EstimateQuery
    released: np.ndarray  # the counts as they stand in the release
    counts: Estimates
    means: list[Estimates]
    manifest_rows: int | None
    left_out_weight: str | None  # the survey weight of the original

    def table(self) -> pa.Table:
        axes = self.query.axes
        places = np.indices(self.released.shape).reshape(len(axes), self.released.size)
        columns = [axis.labels.take(arrays.to_arrow(rows)) for axis, rows in zip(axes, places, strict=True)]
        columns += [arrays.to_arrow(np.ravel(figure)) for figure in self.counts]
        for column, figures in zip(self.query.means, self.means, strict=True):
            columns += mean_cells(column, figures)
        table = pa.Table.from_arrays(columns, header_of(self.query))
        return table if self.released.any() or not any(axis.is_text for axis in axes) else table.slice(0, 0)

    def summary(self) -> str:
        rows, groups = int(self.released.sum()), self.released.size
        lines = [f"Estimated {groups:,} group{'s' * (groups != 1)} from {rows:,} released rows, with 95% intervals."]
        if self.left_out_weight:
            lines.append(
                f"The release leaves out the survey weight {self.left_out_weight}, so these figures are unweighted: "
                "they describe the sample, and not the population."
            )
        if self.manifest_rows not in (None, rows):
            lines.append(
                f"The manifest counts {self.manifest_rows:,} rows. Figures for a part of a release hold only if its "
                "rows were not chosen by a noised value."
            )
        for axis in self.query.axes:
            if axis.width:
                name = axis.column.name
                lines.append(
                    f"{name} is counted in bins of {axis.width_in_words}; {Argument('bins')} sets another width."
                )
        margin = float(np.median(self.counts.high - self.counts.low)) / 2
        if margin > rows / groups / 2:
            lines.append(
                f"The noise leaves these counts uncertain: a typical interval reaches {margin:,.0f} either way, and "
                f"the average group holds {rows / groups:,.0f}. Fewer columns or wider bins give firmer figures."
            )
        return "\n".join(lines)


def with_released_domains(release: PublishedRelease) -> PublishedRelease:
    """The release under the domains that its noise used. Only a manifest has those that were chosen privately."""
    policy = release.policy
    if policy.is_manifest or not policy.has_noise:
        return release
    if not policy.domains_from_data:
        return replace(release, policy=coarsened(policy))
    if not release.manifests:
        raise PolicyError(
            f'"{policy.domains_from_data[0]}" is marked REPLACE, so the release chose its domain, and only its '
            f"manifest has it. Give the manifest as {Argument('policy')}. A release to standard output has none: "
            f"release again with {Argument('output')}."
        )
    return replace(release, policy=replace(Policy.load(release.manifests[0]), input=policy.input))


def run(release: PublishedRelease, options: EstimateOptions, progress: bool = False) -> Estimate:
    query = EstimateQuery.of(release.policy, options)
    header_of(query)
    for axis in query.axes:
        check_size(axis)
    release.check_settings(query.columns)  # the wrong noise would give wrong figures
    totals = tally(query, release.open(), progress)
    counts = estimate_counts(query.axes, totals.counts)
    means = [
        estimate_mean(query.axes, terms, moments, counts)
        for terms, moments in zip(totals.sums, totals.moments, strict=True)
    ]
    weight = release.policy.survey_weight
    left_out_weight = weight.name if weight else release.made_as.get("left_out_weight")
    return Estimate(query, as_released(query.axes, totals.counts), counts, means, release.rows, left_out_weight)


def exact(inputs: Sequence[Any], policy: Policy, query: EstimateQuery) -> Estimate:
    """The true figures for `query`: the original goes through the same release with no noise, and stays in memory."""
    from anonlib.engine.local import LocalExecutor
    from anonlib.io.writers import Memory
    from anonlib.privacy.keys import Keys
    from anonlib.releasing import run_release

    asked = {column.name: column for column in (*policy.with_role("id"), *query.columns)}
    columns = tuple(replace(c, epsilons=(), treat="keep") if c.epsilons else c for c in asked.values())
    plain, memory = replace(policy, columns=columns, epsilon_by=None, budget=None, visit_number=None), Memory()
    with LocalExecutor(memory) as executor:
        run_release(executor, inputs, plain, Keys.make())
    by, mean = [axis.column.name for axis in query.axes], [column.name for column in query.means]
    widths = {axis.column.name: axis.width for axis in query.axes if axis.width}
    return run(
        PublishedRelease([memory.table.replace_schema_metadata()], plain), EstimateOptions(by, mean=mean, bins=widths)
    )


def header_of(query: EstimateQuery) -> list[str]:
    groups = [axis.column.name for axis in query.axes]
    figures = [name + ending for name in ("count", *(f"mean_{c.name}" for c in query.means)) for ending in SUFFIXES]
    header = groups + figures
    if twice := next((name for name in header if header.count(name) > 1), None):
        raise PolicyError(f'The result would have two columns named "{twice}". Rename that column of the table.')
    return header


def mean_cells(column: Column, figures: Estimates) -> list[pa.Array]:
    """A mean and its bounds as columns. Dates are rounded to the day, and numbers lose their meaningless digits."""
    known = np.ravel(~np.isnan(figures.point))
    means = np.nan_to_num(np.reshape(figures, (3, -1)))
    if isinstance(column.domain, Grid) and column.domain.is_date:
        days = (np.rint(means[0]), np.floor(means[1] + 1e-6), np.ceil(means[2] - 1e-6))
        return [arrays.to_arrow(day.astype(np.int32), known).view(pa.date32()) for day in days]
    digits = math.floor(math.log10(max(np.abs(means).max(), 1e-100))) + 1
    noisy = (means[2] - means[1]).min(where=known, initial=np.inf) > 10.0 ** (digits - 4)
    return [arrays.to_arrow(mean.round((6 if noisy else 12) - digits), known) for mean in means]
