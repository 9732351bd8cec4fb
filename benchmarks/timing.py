"""What the benchmarks share: workloads, peers, a clock and a signed-in visitor."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

import fedsem
from benchmarks.standard import write_workload

RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
PEER_PYTHON = os.environ.get("PEER_PYTHON", sys.executable)
PEER_SECONDS = 240


@dataclass(frozen=True)
class Workload:
    folder: Path

    @classmethod
    def make(cls, name: str, folder: Path, seed: int, rows: int | None = None) -> "Workload":
        write_workload(name, folder, seed, rows)
        return cls(folder)

    @property
    def model(self) -> str:
        return (self.folder / "model.lav").read_text()

    @property
    def options(self) -> dict[str, Any]:
        return json.loads((self.folder / "options.json").read_text())

    @property
    def pooled(self) -> Path:
        return self.folder / "pooled.parquet"

    def parties(self, layout: str) -> tuple[list[Path], str | None]:
        """The files, and their key."""
        return sorted((self.folder / layout).iterdir()), None if layout == "horizontal" else "id"

    def peer(self, name: str, runs: int) -> tuple[float, float] | None:
        """A peer's median seconds and its chi-square, or None if it takes too long."""
        command = {
            "lavaan": [RSCRIPT, "lavaan.R"],
            "OpenMx": [RSCRIPT, "openmx.R"],
            "semopy": [PEER_PYTHON, "semopy_fit.py"],
        }[name]
        try:
            done = subprocess.run(
                [*command, self.folder, str(runs)],
                cwd=Path(__file__).parent / "peers",
                capture_output=True,
                check=True,
                timeout=PEER_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return None
        seconds, chisq = done.stdout.split()[-2:]
        return float(seconds), float(chisq.replace(b"NA", b"nan"))


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = call(*arguments, **options)
    return time.perf_counter() - start, outcome


def median_seconds(runs: int, call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """The median time, and the last outcome."""
    times, outcomes = zip(*(timed(call, *arguments, **options) for _ in range(runs)), strict=True)
    return statistics.median(times), outcomes[-1]


@contextmanager
def signed_in(client: fedsem.Client) -> Iterator[httpx.Client]:
    with httpx.Client(base_url=client.url, follow_redirects=True) as browser:
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', browser.get("/sign-in").text))
        browser.post("/sign-in", data=hidden | {"token": client.token}).raise_for_status()
        yield browser


def page_seconds(browser: httpx.Client, path: str, runs: int) -> float:
    seconds, response = median_seconds(runs, browser.get, path)
    assert response.is_success and not response.history
    return seconds
