"""Charts as SVG data, for pages that stand alone."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999")
# Where a miss is drawn, as a multiple of the chart's worst real value.
_MISSED = 1.2


def box_plots(groups: Mapping[str, Mapping[str, Sequence[float]]], label: str) -> str:
    """A box for each series within each group. Infinite values stand on a line above all others."""
    series = list(dict.fromkeys(name for group in groups.values() for name in group))
    every = np.concatenate([values for group in groups.values() for values in group.values()])
    width, worst = 0.8 / len(series), float(every[np.isfinite(every)].max(initial=1))
    with _chart(label, max(6.0, 0.45 * len(groups) * (len(series) + 1))) as (axes, uri):
        for x, group in enumerate(groups.values()):
            for name, values in group.items():
                n = series.index(name)
                place = x - 0.4 + width * (n + 0.5)
                _box(axes, place, 0.8 * width, np.array(values), n, _MISSED * worst)
        if np.isinf(every).any():
            _mark_missed(axes, worst)
        axes.set_xticks(range(len(groups)), list(groups), rotation=20, ha="right")
        handles = [Patch(color=_colour(n)) for n in range(len(series))]
        axes.legend(handles, series, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return uri[0]


def _box(
    axes: Axes, x: float, width: float, values: np.ndarray, series: int, missed_at: float
) -> None:
    style: dict[str, Any] = {
        "boxprops": {"facecolor": _colour(series)},
        "medianprops": {"color": "black"},
        "flierprops": {"markersize": 3},
    }
    shown = np.minimum(values, missed_at)
    axes.boxplot(shown, positions=[x], widths=width, patch_artist=True, manage_ticks=False, **style)
    if missed := np.count_nonzero(np.isinf(values)):
        axes.annotate(str(missed), (x, missed_at), (0, 4), textcoords="offset points", ha="center")


def _mark_missed(axes: Axes, worst: float) -> None:
    """The scale stops at the worst real value, so that a miss cannot be read as a distance."""
    ticks = [tick for tick in MaxNLocator(6).tick_values(0, worst) if 0 <= tick <= worst]
    axes.set_yticks([*ticks, _MISSED * worst], [*(f"{tick:g}" for tick in ticks), "missed"])
    axes.set_ylim(0, 1.1 * _MISSED * worst)
    axes.axhline(_MISSED * worst, color="#b91c1c", linestyle=":", linewidth=1)


def curves(lines: Mapping[str, Mapping[float, float]], x_label: str, label: str) -> str:
    """A chart with one line for each name, from its x and y values, as a data URI."""
    with _chart(label, 7.0) as (axes, uri):
        handles = [
            axes.plot(
                list(line),
                list(line.values()),
                "o" + ("-", "--", ":")[n // 7 % 3],
                color=_colour(n),
            )[0]
            for n, line in enumerate(lines.values())
        ]
        axes.set_xlabel(x_label)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(handles, list(lines), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return uri[0]


def paired_curves(
    pairs: Mapping[str, Sequence[Sequence[tuple[float, float]]]],
    sides: tuple[str, str],
    x_label: str,
    label: str,
) -> str:
    """For each name, a solid and a dashed line of one colour, through their x and y values."""
    with _chart(label, 8.0) as (axes, uri):
        for n, pair in enumerate(pairs.values()):
            for points, style in zip(pair, ("-", "--"), strict=True):
                axes.plot(*np.reshape(points, (-1, 2)).T, style, color=_colour(n))
        axes.set(xlabel=x_label, xlim=(0, None), ylim=(0, None))
        keys = [Patch(color=_colour(n)) for n in range(len(pairs))]
        styles = [axes.plot([], [], style, color="black")[0] for style in ("-", "--")]
        names = [*pairs, *sides]
        axes.legend([*keys, *styles], names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return uri[0]


def cumulative(samples: Mapping[str, Sequence[float]], x_label: str, label: str) -> str:
    """The share of each sample that is at or under each value."""
    with _chart(label, 7.0) as (axes, uri):
        handles = [axes.ecdf(each, color=_colour(n)) for n, each in enumerate(samples.values())]
        axes.set_xlim(left=0)
        axes.set_xlabel(x_label)
        axes.legend(handles, list(samples), frameon=False, loc="lower right")
    return uri[0]


def control_chart(
    values: Sequence[float],
    dates: Sequence[str],
    limits: Sequence[float],
    *,
    signals: Sequence[int],
    changes: Sequence[int],
    baseline: int,
    label: str,
) -> str:
    """Values in order, with the lower, centre and upper line if there are `limits`.

    The first `baseline` are shaded, `signals` are red, and a line stands before each of `changes`.
    """
    with _chart(label, 7.0) as (axes, uri):
        axes.axvspan(-0.5, baseline - 0.5, color="#eef1f5", zorder=0)
        axes.plot(values, "o-", color=_colour(0), markersize=4, linewidth=0.8, clip_on=False)
        axes.plot(signals, [values[n] for n in signals], "o", color="#b91c1c", clip_on=False)
        for limit, style in zip(limits, ("--", "-", "--"), strict=False):
            axes.axhline(limit, color="#566270", linestyle=style, linewidth=1)
        for n in changes:
            axes.axvline(n - 0.5, color=_colour(3))
        ticks = np.unique(np.linspace(0, len(values) - 1, 6).round().astype(int))
        axes.set_xticks(ticks, [dates[n] for n in ticks])
        axes.set_ylim(0, 1.08 * max(*values, *limits, 1))
    return uri[0]


def _colour(n: int) -> str:
    return _COLOURS[n % len(_COLOURS)]


@contextmanager
def _chart(label: str, width_inches: float) -> Iterator[tuple[Axes, list[str]]]:
    """Axes to draw on, and a list that holds the picture afterwards."""
    uri: list[str] = []
    # Names are drawn as they are, and the same data gives the same bytes.
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "-", "font.size": 9}):
        figure = Figure((width_inches, 3.6), layout="constrained")
        axes = figure.subplots()
        axes.set_ylabel(label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#dde2e8")
        axes.set_axisbelow(True)
        yield axes, uri
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    uri.append("data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode())
