"""What the disclosure rules cost: python -m benchmarks.disclosure PART [--rows N].

The parts `decisions`, `similar`, `grouped`, `fiml` and `dropout` count, on simulated surveys whose custodians always
protect. The part `speed` times.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedsem_base.errors import DataError
from tests.party_node.policy import desk, surveys
from tests.party_node.policy.consortium import Consortium

LAYOUTS = (1, 3, 5, 10, "linked")
TWO_LEVELS = "level: 1\n y ~ x\nlevel: 2\n y ~ x + w"
Columns = dict[str, Any]


def protecting(folder: Path, columns: Columns, layout: int | str) -> Consortium:
    tables = surveys.by_columns(columns) if layout == "linked" else surveys.by_rows(columns, layout)
    consortium = Consortium(Path(tempfile.mkdtemp(dir=folder)), tables, "protect")
    for site in consortium.sites.values():
        site.data = replace(site.data, shared=layout == "linked")
    return consortium


def outcome(consortium: Consortium, columns: Columns, names: list[str], **study: Any) -> tuple[int, int, float]:
    """Open a study. Return the most decisions at a site, the findings at all sites, and the share of cells lost."""
    kept = 0
    with suppress(DataError):  # Protection may leave no row.
        described = consortium.study(variables=names, **study).description["variables"]
        kept = sum(variable["n"] for variable in described if variable["name"] in names)
    observed = np.isfinite([columns[name] for name in names])
    cells = observed.sum() if study.get("missing") == "fiml" else observed.all(axis=0).sum() * len(names)
    asked = [site.asked for site in consortium.sites.values()]
    return max(map(len, asked)), sum(len(each.findings) for site in asked for each in site), 1 - kept / cells


def decisions(folder: Path, rows: int) -> Iterator[str]:
    survey, schools = surveys.survey(rows=rows), surveys.schools(clusters=rows // 16)
    studies: dict[str, tuple[Columns, list[str], dict[str, Any]]] = {
        "listwise": (survey, surveys.ITEMS, {}),
        "two groups": (survey, surveys.ITEMS, {"group": "sex"}),
        "FIML": (survey, surveys.ITEMS, {"missing": "fiml"}),
        "two levels": (schools, ["x", "y"], {"model": TWO_LEVELS, "cluster": "ward"}),
    }
    for name, (columns, names, study) in studies.items():
        for layout in LAYOUTS:
            asked, found, lost = outcome(protecting(folder, columns, layout), columns, names, **study)
            yield f"{name:>10}, sites {layout!s:>6}: {asked} decisions, {found:2} findings, {lost:5.1%} lost"


def similar(folder: Path, rows: int, **study: Any) -> Iterator[str]:
    """Later studies use 17 to 19 of the 20 items. The first has all of them, or is like the rest."""
    columns = surveys.survey(rows=rows)
    for first in ("widest first", "any first"):
        for layout in LAYOUTS:
            consortium, rng = protecting(folder, columns, layout), np.random.default_rng(1)
            chosen = [rng.choice(surveys.ITEMS, rng.integers(17, 20), replace=False).tolist() for _ in range(10)]
            chosen[0] = surveys.ITEMS if first == "widest first" else chosen[0]
            _, found, lost = np.array([outcome(consortium, columns, names, **study) for names in chosen][1:]).T
            shares = " ".join(f"{share:3.0%}" for share in lost)
            yield f"{first:>12}, sites {layout!s:>6}: {found.sum():3.0f} findings; lost {shares}"


def grouped(folder: Path, rows: int) -> Iterator[str]:
    return similar(folder, rows, group="sex")


def fiml(folder: Path, rows: int) -> Iterator[str]:
    return similar(folder, rows, missing="fiml")


def dropout(folder: Path, rows: int) -> Iterator[str]:
    columns = surveys.waves(rows=rows)
    for layout in LAYOUTS:
        asked, _, lost = outcome(protecting(folder, columns, layout), columns, list(columns), missing="fiml")
        yield f"six waves, sites {layout!s:>6}: {asked} decisions, {1 - lost:.1%} of the cells kept"


def speed(folder: Path, rows: int) -> Iterator[str]:
    """Earlier studies have the complete rows of some items, or else random halves, which leave no two people alike."""
    rng, columns = np.random.default_rng(0), surveys.survey(rows=rows)
    data = desk.dataset({name: columns[name] for name in surveys.ITEMS})
    is_blank = np.isnan(data.table.values)
    for kind in ("revisions", "filters"):
        custodian = desk.Desk(folder / f"{kind}.db")

        def screened(chosen: Any, is_released: bool, custodian: desk.Desk = custodian, kind: str = kind) -> float:
            job = desk.job(data, [surveys.ITEMS[at] for at in chosen], study=desk.terms())
            used = ~is_blank[:, chosen].any(axis=1) & (kind == "revisions" or rng.random(rows) < 0.5)
            review, exposure = custodian.review(job, data), desk.exposure(data, job.needs, np.flatnonzero(used))
            start = time.perf_counter()
            review.screen(exposure)
            seconds = time.perf_counter() - start
            if is_released:
                review.confirm([], desk.ignore)
            return seconds

        times = [min(screened(range(20), False) for _ in range(3))]
        for _ in range(100):
            screened(np.sort(rng.choice(20, rng.integers(10, 19), replace=False)), True)
        times.append(min(screened(range(20), False) for _ in range(3)))
        yield f"{rows:,} rows: {times[0]:.3f} s at first, {times[1]:.3f} s after 100 {kind}"


def main() -> None:
    parts = {part.__name__: part for part in (decisions, similar, grouped, fiml, dropout, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for line in parts[arguments.part](
            Path(folder), arguments.rows or (10**6 if arguments.part == "speed" else 2000)
        ):
            print(line, flush=True)


if __name__ == "__main__":
    main()
