"""Many rows, many nodes and slow links: python -m benchmarks.scale [rows | capped | nodes | linked | delay ...]."""

import argparse
import importlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import product
from pathlib import Path
from unittest.mock import patch

import polars as pl
import psutil

import fedsem
from benchmarks.slow_link import slow_link
from benchmarks.timing import Workload, timed

DELAY = 0.05
LINKINGS = ("assisted", "direct")
CAPPED_ROWS = 10_000_000
CAP_BYTES = 800 * 10**6


def processes() -> tuple[psutil.Process, list[psutil.Process]]:
    """The running rehearsal's coordinator, and its nodes."""
    children = psutil.Process().children()
    (coordinator,) = (child for child in children if "serve" in child.cmdline())
    return coordinator, [child for child in children if "fedsem.rehearsals.node" in child.cmdline()]


def peak_mb(*watched: psutil.Process) -> str:
    """The highest resident size that any of them has had since it started, mapped pages included: Linux's VmHWM."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in watched)
    return f"{max(int(status.split('VmHWM:')[1].split()[0]) for status in statuses) * 1024 / 1e6:,.0f}"


def require_pooled(result: fedsem.Result, pooled: fedsem.Result) -> None:
    """To the tolerances that the project promises."""
    got, wanted = result.to_dict(), pooled.to_dict()
    people = wanted["fit"]["ntotal"]
    if got["fit"]["ntotal"] != people or abs(got["fit"]["chisq"] - wanted["fit"]["chisq"]) > 1e-4 + 1e-7 * people:
        raise SystemExit(f"The fit is {got['fit']}, but the pooled one is {wanted['fit']}.")
    for row, exact in zip(got["parameters"], wanted["parameters"], strict=True):
        for name in ("est", "se"):
            if abs(row[name] - exact[name]) > 1e-6 * abs(exact[name]) + 1e-5 * exact["se"]:
                raise SystemExit(f"A parameter is {row}, but the pooled one is {exact}.")


def rows(folder: Path) -> None:
    print(
        "| rows × 30 | layout | seconds | MB sent | coordinator MB | node MB, loading | with the job "
        "| with another, under FIML | a node's numbers, MB |\n" + "| --- " * 9 + "|"
    )
    for count in (1_000_000, 10_000_000):
        workload = Workload.make("registry", folder, 2, count)
        pooled = fedsem.fit(workload.model, workload.pooled, **workload.options)
        for layout in ("vertical", "horizontal"):
            with fedsem.rehearsal(*workload.parties(layout)) as client:
                coordinator, nodes = processes()
                loading = peak_mb(*nodes)
                seconds, result = timed(client.fit, workload.model, **workload.options)
                memory = f"{peak_mb(coordinator)} | {loading} | {peak_mb(*nodes)}"
                client.fit(workload.model, **workload.options | {"missing": "fiml"})
                memory += f" | {peak_mb(*nodes)} | {count * 80 / 1e6:.0f}"
            require_pooled(result, pooled)
            sent = result.to_dict()["federation"]["bytes"] / 1e6
            print(f"| {count:,} | {layout} | {seconds:.2f} | {sent:,.{2 if sent < 1 else 0}f} | {memory} |", flush=True)


def capped(folder: Path) -> None:
    """One node has all rows but a few, whose numbers are several times the memory that it may allocate."""
    print("| source | numbers, MB | cap, MB | node MB | seconds to start and load | seconds for the job |")
    print("| --- " * 6 + "|")
    workload = Workload.make("registry", folder, 2, CAPPED_ROWS + 1000)
    pooled = fedsem.fit(workload.model, workload.pooled, **workload.options)
    scan = pl.scan_parquet(workload.pooled)
    scan.head(CAPPED_ROWS).sink_parquet(parquet := folder / "large.parquet")
    _write_sqlite(pl.scan_parquet(parquet), database := folder / "large.sqlite")
    for name, source in {"Parquet": fedsem.Source(parquet), "SQLite": fedsem.Source(database, table="people")}.items():
        with _capped_nodes():
            loading, client = timed(fedsem.rehearsal, {"large": source, "small": scan.slice(CAPPED_ROWS).collect()})
        with client:
            seconds, result = timed(client.fit, workload.model, **workload.options)
            memory = f"{CAPPED_ROWS * 240 / 1e6:,.0f} | {CAP_BYTES / 1e6:.0f} | {peak_mb(*processes()[1])}"
        require_pooled(result, pooled)
        print(f"| {name} | {memory} | {loading:.0f} | {seconds:.1f} |", flush=True)


def _write_sqlite(scan: pl.LazyFrame, path: Path) -> None:
    names = scan.collect_schema().names()
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"CREATE TABLE people ({', '.join(f'{name} REAL' for name in names)})")
        for batch in scan.collect_batches():
            db.executemany(f"INSERT INTO people VALUES ({', '.join('?' * len(names))})", batch.iter_rows())


@contextmanager
def _capped_nodes() -> Iterator[None]:
    """Each node gets its limit before it is told its source.

    The limit counts unused addresses too. So polars has only two threads, and gives up the addresses that it frees.
    """
    child = importlib.import_module("fedsem.rehearsals.child").Child
    tell = child.tell

    def limited(process: object, message: dict[str, object]) -> None:
        if "source" in message:
            for node in processes()[1]:
                node.rlimit(psutil.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        tell(process, message)

    settings = {"POLARS_MAX_THREADS": "2", "_RJEM_MALLOC_CONF": "retain:false"}
    with patch.object(child, "tell", limited), patch.dict(os.environ, settings):
        yield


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


def linked(folder: Path) -> None:
    """Each of 25 places has two nodes, which hold half of the variables of its 400 people."""
    print("| linked nodes | linking | seconds |\n| --- | --- | --- |")
    workload = Workload.make("survey", folder, 2)
    frame = pl.read_parquet(workload.pooled)
    halves = frame.columns[:15], frame.columns[15:]
    sites = [place.select("id", *half) for place in frame.with_row_index("id").iter_slices(400) for half in halves]
    for linking in LINKINGS:
        with fedsem.rehearsal(sites, key="id", linking=linking) as client:
            seconds, result = timed(client.fit, workload.model, **workload.options)
        require_pooled(result, fedsem.fit(workload.model, frame, **workload.options))
        print(f"| {len(sites)} | {linking} | {seconds:.1f} |", flush=True)


def delay(folder: Path) -> None:
    print(f"| vertical, {DELAY * 1000:.0f} ms each way | linking | mode | seconds | rounds |\n" + "| --- " * 5 + "|")
    for name in ("survey", "incomplete"):
        workload = Workload.make(name, folder, 2)
        for linking, mode in product(LINKINGS, ("ring", "trusted")):
            with _distant_rehearsal(workload, linking) as client:
                seconds, result = timed(client.fit, workload.model, mode=mode, **workload.options)
            require_pooled(result, fedsem.fit(workload.model, workload.pooled, **workload.options))
            rounds = result.to_dict()["federation"]["rounds"]
            print(f"| `{name}` | {linking} | {mode} | {seconds:.1f} | {rounds} |", flush=True)


@contextmanager
def _distant_rehearsal(workload: Workload, linking: str) -> Iterator[fedsem.Client]:
    """The nodes and the researcher are given a slow link's address for the coordinator's."""
    child = importlib.import_module("fedsem.rehearsals.child").Child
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
            client = stack.enter_context(fedsem.rehearsal(*workload.parties("vertical"), linking=linking))
        yield client


def main() -> None:
    parts = {"rows": rows, "capped": capped, "nodes": nodes, "linked": linked, "delay": delay}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
        print()


if __name__ == "__main__":
    main()
