"""Time fedsem and its peers on the standard workloads, in one run: python -m benchmarks.workloads [NAME ...]."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

import fedsem
from benchmarks.plot import ratio_plot
from benchmarks.timing import Workload, median_seconds, timed

LAYOUTS = ("horizontal", "vertical", "mixed")
MODES = ("ring", "trusted")


@dataclass(frozen=True)
class Goal:
    pooled: float
    """Of the fastest peer's time."""
    federated: float
    """Of lavaan's time, in the worst layout and mode."""
    peers: tuple[str, ...] = ("lavaan", "semopy", "OpenMx")
    """Those that can fit it within minutes."""
    has_slow_peers: bool = False
    horizontal: float | None = None

    @property
    def runs(self) -> int:
        """Short times vary the most, and the worst of six medians would mostly show that."""
        return 3 if self.has_slow_peers else 9


GOALS = {
    "small": Goal(0.5, 2),
    "paper": Goal(0.33, 1, ("lavaan",)),
    "survey": Goal(0.2, 0.5),
    "wide": Goal(0.2, 0.25, ("lavaan", "semopy"), True),
    "incomplete": Goal(0.1, 0.33, ("lavaan",), True),
    "registry": Goal(0.2, 0.2, has_slow_peers=True, horizontal=0.05),
}


def first_job(workload: Workload, layout: str, mode: str, chisq: float) -> tuple[float, int]:
    """Seconds and bytes for the first job of a new federation, so that nothing of it has been seen before."""
    files, key = workload.parties(layout)
    model, options = workload.model, workload.options
    with fedsem.rehearsal(files, key=key) as client:
        seconds, result = timed(lambda: client.fit(model, mode=mode, **options).to_dict())
    if abs(result["fit"]["chisq"] - chisq) > 1e-4 + 1e-7 * result["fit"]["ntotal"]:
        raise SystemExit(f"{layout}, {mode}: chi-square {result['fit']['chisq']}, pooled {chisq}")
    return seconds, result["federation"]["bytes"]


def verdict(ratio: float, goal: float) -> str:
    return f"{ratio:.3f} ({goal}{'' if ratio <= goal else ', MISSED'})"


def take_turns(goal: Goal, workload: Workload, runs: int) -> tuple[dict[Any, float], int]:
    """Median seconds by peer, for `pooled`, and by layout and mode; and the bytes of a vertical job.

    All take turns, so that a spell in which the machine is slow falls on all alike.
    """
    frame, model, options = pl.read_parquet(workload.pooled), workload.model, workload.options
    times, sent = defaultdict(list), {}
    for run in range(runs):
        seconds, result = median_seconds(7, lambda: fedsem.fit(model, frame, **options).to_dict())
        times["pooled"].append(seconds)
        chisq = result["fit"]["chisq"]
        for peer in () if run and goal.has_slow_peers else goal.peers:
            if found := workload.peer(peer, 1 if goal.has_slow_peers else 5):
                times[peer].append(found[0])
                if peer == "lavaan" and abs(chisq - found[1]) > 0.01 + 1e-5 * chisq:
                    raise SystemExit(f"chi-square {chisq}, lavaan {found[1]}")
        for place in product(LAYOUTS, MODES):
            seconds, sent[place] = first_job(workload, *place, chisq)
            times[place].append(seconds)
    return {who: statistics.median(seconds) for who, seconds in times.items()}, sent["vertical", "ring"]


def measure(name: str, workload: Workload, runs: int | None) -> tuple[str, str, dict[str, float]]:
    """A row of the ratio table, a row of the seconds table, and the ratios to lavaan for the plot."""
    goal = GOALS[name]
    times, sent = take_turns(goal, workload, runs or goal.runs)
    pooled, lavaan = times["pooled"], times["lavaan"]
    slower = {layout: max(times[layout, mode] for mode in MODES) for layout in LAYOUTS}
    federated = verdict(max(slower.values()) / lavaan, goal.federated)
    if goal.horizontal:
        federated += f"; horizontal {verdict(slower['horizontal'] / lavaan, goal.horizontal)}"
    fastest = min(times[peer] for peer in goal.peers if peer in times)
    cells = [f"{times[peer]:.3g}" if peer in times else "–" for peer in Goal.peers]
    cells += [f"{seconds:.3g}" for seconds in (pooled, *slower.values())]
    return (
        f"| `{name}` | {verdict(pooled / fastest, goal.pooled)} | {federated} |",
        f"| `{name}` | {' | '.join(cells)} | {sent / 1e6:.3g} |",
        {"pooled": pooled / lavaan} | {layout: seconds / lavaan for layout, seconds in slower.items()},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GOALS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, help="federations for each layout and mode")
    parser.add_argument("--plot", type=Path, help="write the ratios to lavaan here, as SVG")
    args = parser.parse_args()
    print("| workload | pooled ÷ fastest peer (goal) | federated ÷ lavaan, worst case (goal) |\n| --- | --- | --- |")
    seconds, ratios = [], {}
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder:
            row, more, ratios[name] = measure(name, Workload.make(name, Path(folder), args.seed), args.runs)
        print(row, flush=True)
        seconds.append(more)
    print("\n| seconds | lavaan | semopy | OpenMx | pooled | horizontal | vertical | mixed | MB sent, vertical |")
    print("| --- " * 9 + "|", *seconds, sep="\n")
    if args.plot:
        ratio_plot(ratios, args.plot)


if __name__ == "__main__":
    main()
