"""Many rows, many nodes and slow links: python -m benchmarks.scale [rows | nodes | delay ...]."""

import argparse
import importlib
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import polars as pl
import psutil

import fedsem
from benchmarks.slow_link import slow_link
from benchmarks.timing import Workload, timed

DELAY = 0.05


def processes() -> tuple[psutil.Process, list[psutil.Process]]:
    """The running rehearsal's coordinator, and its nodes."""
    children = psutil.Process().children()
    (coordinator,) = (child for child in children if "serve" in child.cmdline())
    return coordinator, [child for child in children if "fedsem.rehearsal_node" in child.cmdline()]


@contextmanager
def peak_memory(watched: list[psutil.Process]) -> Iterator[list[float]]:
    """In MB, less the pages that are mapped from files, which the system takes back when it needs them."""
    peaks, done = [0.0] * len(watched), threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            now = [(memory.rss - memory.shared) / 1e6 for memory in map(psutil.Process.memory_info, watched)]
            peaks[:] = map(max, peaks, now)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peaks
    finally:
        done.set()


def rows(folder: Path) -> None:
    print("| rows × 30 | layout | seconds | MB sent | coordinator MB | node MB | node's numeric data, MB |")
    print("| --- " * 7 + "|")
    for count in (1_000_000, 10_000_000):
        workload = Workload.make("registry", folder, 2, count)
        for layout in ("vertical", "horizontal"):
            with fedsem.rehearsal(*workload.parties(layout)) as client:
                coordinator, nodes = processes()
                with peak_memory([coordinator, *nodes]) as peaks:
                    seconds, result = timed(client.fit, workload.model, **workload.options)
            sent = result.to_dict()["federation"]["bytes"] / 1e6
            memory = f"{peaks[0]:.0f} | {max(peaks[1:]):.0f} | {count * 80 / 1e6:.0f}"
            print(f"| {count:,} | {layout} | {seconds:.2f} | {sent:.3g} | {memory} |", flush=True)


def nodes(folder: Path) -> None:
    print("| nodes of 200 rows | mode | seconds | a node's processor time, ms |\n| --- | --- | --- | --- |")
    workload = Workload.make("survey", folder, 2)
    frame = pl.read_parquet(workload.pooled)
    for count in (5, 20, 50):
        with fedsem.rehearsal([frame[200 * node : 200 * node + 200] for node in range(count)]) as client:
            _, running = processes()
            for mode in ("ring", "trusted"):
                before = sum(sum(node.cpu_times()[:2]) for node in running)
                seconds, _ = timed(client.fit, workload.model, mode=mode, **workload.options)
                used = sum(sum(node.cpu_times()[:2]) for node in running) - before
                print(f"| {count} | {mode} | {seconds:.2f} | {1000 * used / count:.0f} |", flush=True)


def delay(folder: Path) -> None:
    print(
        f"| vertical, {DELAY * 1000:.0f} ms each way on every link | mode | seconds | rounds |\n" + "| --- " * 4 + "|"
    )
    for name in ("survey", "incomplete"):
        workload = Workload.make(name, folder, 2)
        for mode in ("ring", "trusted"):
            with _distant_rehearsal(workload) as client:
                seconds, result = timed(client.fit, workload.model, mode=mode, **workload.options)
            print(f"| `{name}` | {mode} | {seconds:.2f} | {result.to_dict()['federation']['rounds']} |", flush=True)


@contextmanager
def _distant_rehearsal(workload: Workload) -> Iterator[fedsem.Client]:
    """The nodes and the researcher are given a slow link's address for the coordinator's."""
    child = importlib.import_module("fedsem.rehearsal_child").Child
    hear = child.hear
    with ExitStack() as stack:

        def redirected(process: object) -> dict[str, str]:
            message = hear(process)
            return (
                message | {"url": stack.enter_context(slow_link(message["url"], DELAY))}
                if "url" in message
                else message
            )

        with patch.object(child, "hear", redirected):
            client = stack.enter_context(fedsem.rehearsal(*workload.parties("vertical")))
        yield client


def main() -> None:
    parts = {"rows": rows, "nodes": nodes, "delay": delay}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
        print()


if __name__ == "__main__":
    main()
