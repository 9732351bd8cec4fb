"""Everything around a fit: starting, reading files, drawing, and the pages. python -m benchmarks.handling."""

import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pyreadstat

import fedsem
from benchmarks.features import chain, factors, simulated
from benchmarks.timing import median_seconds, page_seconds, signed_in, timed

Timings = Iterator[tuple[str, float]]


def starting(folder: Path) -> Timings:
    frame = simulated(3, 3, 300, 1)
    frame.write_csv(folder / "small.csv")
    for name, arguments in {"--help": [], "fit": [factors(3, 3), folder / "small.csv"]}.items():
        command = [sys.executable, "-m", "fedsem", name, *arguments]
        yield f"`fedsem {name}`", median_seconds(5, subprocess.run, command, capture_output=True, check=True)[0]
    with ExitStack() as stack:
        yield (
            "start a three-node rehearsal",
            timed(lambda: stack.enter_context(fedsem.rehearsal([folder / "small.csv"] * 3)))[0],
        )


def reading(folder: Path) -> Timings:
    frame = simulated(4, 5, 50_000, 2)
    frame.write_parquet(folder / "a.parquet")
    frame.write_csv(folder / "a.csv")
    frame.write_excel(folder / "a.xlsx")
    pyreadstat.write_sav(frame.to_pandas(), folder / "a.sav")
    pyreadstat.write_dta(frame.to_pandas(), folder / "a.dta")
    pyreadstat.write_xport(frame.to_pandas(), folder / "a.xpt")
    sources = {path.suffix: fedsem.Source(path) for path in sorted(folder.glob("a.*"))}
    with closing(sqlite3.connect(folder / "rows.sqlite")) as connection:
        frame.to_pandas().to_sql("people", connection, index=False)
    sources["SQLite"] = fedsem.Source(folder / "rows.sqlite", table="people")
    for name, source in sources.items():
        yield f"read and fit 50,000 × 20, {name}", median_seconds(3, fedsem.fit, factors(4, 5), source)[0]


def showing(folder: Path) -> Timings:
    for count, items in ((6, 3), (15, 10)):
        model, frame, size = (
            factors(count, items) + chain(count),
            simulated(count, items, 3000, 3),
            f"{count * items} variables",
        )
        result = fedsem.fit(model, frame)
        for suffix in ("txt", "svg", "png", "html"):
            yield f"save as {suffix}, {size}", median_seconds(3, result.save, folder / f"result.{suffix}")[0]
        with fedsem.rehearsal([frame[:1500], frame[1500:]]) as client, signed_in(client) as browser:
            job = client.fit(model).to_dict()["federation"]["job"]
            for name, path in {"catalog": "/catalog", "result": f"/jobs/{job}"}.items():
                yield f"{name} page, {size}", page_seconds(browser, path, 3)


def main() -> None:
    print("| | seconds |\n| --- | --- |")
    for part in (starting, reading, showing):
        with tempfile.TemporaryDirectory() as folder:
            for name, seconds in part(Path(folder)):
                print(f"| {name} | {seconds:.2g} |", flush=True)


if __name__ == "__main__":
    main()
