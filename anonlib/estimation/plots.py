"""Pictures of an estimate: the first column runs along the axis, and the others make the series."""

import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from anonlib.errors import OutputError
from anonlib.estimation.query import Dimension
from anonlib.estimation.run import Estimate
from anonlib.policy import Column, Grid
from anonlib.util.arguments import Argument
from anonlib.util.messages import printable
from anonlib.util.staging import staged, writing

FORMATS = (".png", ".svg", ".pdf")
MAX_SERIES = 20
MAX_BARS = 600
MAX_TICKS = 30
MAX_LABEL = 40  # characters
STYLE = {"text.parse_math": False, "text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}


@dataclass
class _Panel:
    title: str
    unit: str
    values: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None = None
    truth: np.ndarray | None = None  # marked on a panel of means
    column: Column | None = None  # whose mean it shows


def check_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise OutputError(f"The name of a plot ends in {', '.join(FORMATS)}; {path} does not.")


def save(path: str | os.PathLike[str], estimate: Estimate, truth: Estimate | None) -> None:
    with matplotlib.rc_context(STYLE), writing(f"the plot {path}"), staged(path) as unfinished:  # type: ignore[arg-type]
        figure = draw(estimate, truth)
        for label in figure.findobj(Text):  # matplotlib quotes on the terminal each character that its font lacks
            label.set_text(printable(label.get_text()))
        figure.savefig(unfinished, dpi=110)


def draw(estimate: Estimate, truth: Estimate | None) -> Figure:
    """The estimate's figure. With `truth`, panels of the counts before and after noise stand above it, on one scale."""
    axes = estimate.query.axes
    ticks = _labels(axes[0]) if axes else ["all rows"]
    series = [", ".join(labels) for labels in product(*map(_labels, axes[1:]))]
    as_lines = bool(axes) and axes[0].ordered and len(ticks) > MAX_TICKS
    if len(series) > MAX_SERIES or (not as_lines and len(ticks) * len(series) > MAX_BARS):
        raise OutputError(
            f"A plot holds {MAX_SERIES} series and {MAX_BARS} bars; this one has {len(series):,} series of "
            f"{len(ticks):,}. Put the column with most values first in {Argument('by')}, name fewer, "
            f"or use {Argument('bins')}."
        )
    panels = _panels(estimate, truth)
    width = 11 if as_lines else min(24, max(8, 3 + 0.08 * len(ticks) * (len(series) + 1)))
    figure = Figure((width, 1.5 + 2.9 * len(panels)), layout="constrained")
    plots = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for plot, panel in zip(plots, panels, strict=True):
        if panel.column is None and plot is not plots[0]:
            plot.sharey(plots[0])
        handles = _draw_panel(plot, panel, len(ticks), as_lines)
    if panels[0].column is None:
        plots[0].set_ylim(0, _ceiling(panels))
    step = -(-len(ticks) // MAX_TICKS) if axes and axes[0].ordered else 1
    plots[-1].set_xticks(range(0, len(ticks), step), ticks[::step], rotation=40, ha="right", rotation_mode="anchor")
    plots[-1].set_xlabel(axes[0].column.name if axes else "")
    if len(axes) > 1:
        title = ", ".join(axis.column.name for axis in axes[1:])
        legend = figure.legend(handles, ["-"] * len(series), title=title, loc="outside right upper", frameon=False)
        for text, label in zip(legend.get_texts(), series, strict=True):
            text.set_text(label)  # set afterwards, since a legend drops labels that start with an underscore
    return figure


def _panels(estimate: Estimate, truth: Estimate | None) -> list[_Panel]:
    panels = []
    if estimate.query.axes:
        if truth:
            before = _aligned(truth.counts.point, truth, estimate, 0)
            panels.append(_Panel("Before the noise (the original: not private)", "count", before))
            panels.append(_Panel("After the noise (the release as it stands)", "count", estimate.released))
        point, low, high = estimate.counts
        panels.append(_Panel("Estimated from the release, with 95% intervals", "count", point, (low, high)))
    for place, (column, (point, low, high)) in enumerate(zip(estimate.query.means, estimate.means, strict=True)):
        marks = _aligned(truth.means[place].point, truth, estimate, np.nan) if truth else None
        title = "Estimated mean, with 95% intervals" + ("; x marks the original (not private)" if truth else "")
        panels.append(_Panel(title, column.name, point, (low, high), marks, column))
    return panels


def _ceiling(panels: list[_Panel]) -> float:
    """The top of the count panels. Very long intervals run off it, or they would flatten every bar."""
    counts = [panel for panel in panels if panel.column is None]
    tallest = max(panel.values.max() for panel in counts)
    reach = max(panel.interval[1].max() for panel in counts if panel.interval)
    return 1.05 * max(1, tallest, min(reach, 1.5 * tallest))


def _draw_panel(plot: Axes, panel: _Panel, ticks: int, as_lines: bool) -> list[Artist]:
    """Draw each series, and return an artist for each."""

    def by_series(figures: np.ndarray) -> np.ndarray:
        return np.reshape(figures, (ticks, -1)).T

    values = by_series(panel.values)
    handles: list[Artist] = []
    colours = [*matplotlib.color_sequences["tab10"], *matplotlib.color_sequences["tab20"][1::2]]
    for place, (heights, colour) in enumerate(zip(values, colours, strict=False)):
        x = np.arange(ticks) + (0 if as_lines else 0.8 * ((place + 0.5) / len(values) - 0.5))
        if as_lines or panel.column:
            handles.append(plot.plot(x, heights, "-" if as_lines else "o", color=colour)[0])
        else:
            handles.append(plot.bar(x, heights, 0.8 / len(values), color=colour)[0])
        if panel.interval:
            low, high = (by_series(bound)[place] for bound in panel.interval)
            if as_lines:
                plot.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
            else:
                plot.vlines(x, low, high, color=colour if panel.column else "0.2", linewidth=0.8)
        if panel.truth is not None:
            plot.plot(x, by_series(panel.truth)[place], "kx", markersize=4)
    plot.set_title(panel.title, loc="left")
    plot.set(ylabel=panel.unit, xlim=(-0.6, ticks - 0.4), axisbelow=True)
    plot.grid(axis="y", color="0.9")
    if panel.column is None:
        plot.yaxis.set_major_formatter(FuncFormatter(lambda count, _: f"{count:,.10g}"))
    elif isinstance(panel.column.domain, Grid) and panel.column.domain.is_date:
        plot.yaxis_date()
    return handles


def _labels(axis: Dimension) -> list[str]:
    texts = ("(empty)" if label is None else printable(str(label)) for label in axis.labels.to_pylist())
    return [text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 1] + "…" for text in texts]


def _aligned(figures: np.ndarray, truth: Estimate, estimate: Estimate, absent: float) -> np.ndarray:
    """The original's `figures` for the estimate's groups; the two may differ in a group such as missing."""
    if not truth.query.axes:
        return figures
    figures = np.pad(figures.astype(float), (0, 1), constant_values=absent)
    for dimension, (theirs, ours) in enumerate(zip(truth.query.axes, estimate.query.axes, strict=True)):
        places = {label: place for place, label in enumerate(theirs.labels.to_pylist())}
        figures = figures.take([places.get(label, -1) for label in ours.labels.to_pylist()], dimension)
    return figures
