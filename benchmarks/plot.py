"""The picture on the performance page."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter


def ratio_plot(ratios: Mapping[str, Mapping[str, float]], path: Path) -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for series, marker in zip(next(iter(ratios.values())), "osD^", strict=True):
        axes.plot([row[series] for row in ratios.values()], list(ratios), marker, label=series, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="fedsem's time ÷ lavaan's on the pooled table")
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})
