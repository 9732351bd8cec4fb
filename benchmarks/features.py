"""Each kind of fit through each interface, beside lavaan: python -m benchmarks.features [--seed N]."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fedsem
from benchmarks.timing import RSCRIPT, median_seconds, page_seconds, signed_in, timed


@dataclass(frozen=True)
class Feature:
    name: str
    model: str
    frame: pl.DataFrame
    options: dict[str, Any] = field(default_factory=dict)
    in_lavaan: bool = True

    @property
    def flags(self) -> Iterator[str]:
        for name, value in self.options.items():
            yield f"--{name.replace('_', '-')}"
            if value is not True or name == "ordered":
                yield str(value)


def factors(count: int, items: int, loading: str = "") -> str:
    return "\n".join(f"f{f} =~ " + " + ".join(f"{loading}x{f}_{i}" for i in range(items)) for f in range(count))


def chain(count: int, slope: str = "") -> str:
    return "".join(f"\nf{f} ~ {slope}f{f - 1}" for f in range(1, count))


def simulated(count: int, items: int, rows: int, seed: int) -> pl.DataFrame:
    return fedsem.simulate(factors(count, items, "0.9*") + chain(count, "0.5*"), rows, seed)


def features(seed: int) -> list[Feature]:
    rng = np.random.default_rng(seed)
    model, frame = factors(4, 6), simulated(4, 6, 6000, seed).with_columns(g=rng.integers(0, 4, 6000))
    holes = frame.with_columns(pl.when(pl.Series(rng.random(6000) > 0.04)).then(name) for name in frame.columns[:12])
    wide_model, wide = factors(15, 10), simulated(15, 10, 5000, seed)
    labelled = f"{model}\nf1 ~ a*f0\nf2 ~ b*f1\nf3 ~ c*f2"
    levels = "level: 1\n{0}\nlevel: 2\n{0}"
    nested = fedsem.simulate(levels.format(factors(2, 4, "0.9*") + chain(2, "0.5*")), 6000, seed, cluster_size=12)
    weighted = frame.with_columns(w=rng.uniform(0.5, 2, 6000))
    items = simulated(10, 10, 6000, seed).select((pl.all() / 1.5).round().clip(-2, 2).cast(pl.Int8))
    return [
        Feature("4 groups, 24 variables", model, frame, {"group": "g", "group_equal": "loadings"}),
        Feature("invariance sequence", model, frame, {"group": "g", "invariance": True}),
        Feature("FIML with 4 groups", model, holes, {"group": "g", "missing": "fiml"}),
        Feature(
            "two levels, 500 clusters",
            levels.format(factors(2, 4)),
            nested.sample(5000, seed=seed),
            {"cluster": "cluster"},
        ),
        Feature("cluster-robust", factors(2, 4), nested, {"cluster": "cluster"}),
        *(Feature(name, model, frame, {"estimator": name}) for name in ("GLS", "WLS", "MLM", "MLR")),
        Feature("a filter", model, frame, {"where": "g > 0 & x0_0 > -2"}, False),
        Feature("a product", "x1_0 ~ x0_0 + x0_1 + x0_0:x0_1", frame),
        Feature("sampling weights", model, weighted, {"sampling_weights": "w"}),
        Feature("bootstrap, 1,000 draws", labelled, frame, {"se": "bootstrap"}, False),
        Feature("ordinal, 100 items", factors(10, 10), items, {"ordered": True}, False),
        Feature("constraints", f"{labelled}\na == b^2\nc > 0.6", frame),
        Feature("Monte Carlo intervals", labelled, frame, {"effects": True, "monte_carlo": 20_000}, False),
        Feature("modification indices, 150 variables", wide_model, wide, {"modification_indices": True}),
        Feature("effects, 150 variables", wide_model + chain(15), wide, {"effects": True}, False),
    ]


def measure(feature: Feature, folder: Path, library: str) -> list[float | None]:
    data, case = folder / "data.parquet", folder / "case.json"
    feature.frame.write_parquet(data)
    case.write_text(json.dumps({"model": feature.model, "options": feature.options}))
    peer = [RSCRIPT, Path(__file__).with_suffix(".R"), case, data]
    lavaan = float(subprocess.run(peer, capture_output=True, check=True).stdout) if feature.in_lavaan else None
    pooled, _ = median_seconds(3, fedsem.fit, feature.model, feature.frame, **feature.options)
    command = [sys.executable, "-m", "fedsem", "fit", feature.model, data, *feature.flags]
    shell, _ = timed(subprocess.run, command, capture_output=True, check=True)
    site = pl.col("cluster").hash() if "cluster" in feature.options else pl.int_range(pl.len())
    sites = [feature.frame.filter(site % 3 == number) for number in range(3)]
    with fedsem.rehearsal(sites) as client, signed_in(client) as browser:
        federated, _ = timed(client.fit, feature.model, **feature.options)
        page = page_seconds(browser, f"/jobs/{client.jobs()[0]['id']}", 1)
    with fedsem.rehearsal(sites) as client:
        from_r = [RSCRIPT, Path(__file__).with_name("features_client.R"), case, library]
        access = os.environ | {"FEDSEM_URL": client.url, "FEDSEM_TOKEN": client.token}
        in_r = float(subprocess.run(from_r, capture_output=True, check=True, env=access).stdout)
    return [lavaan, pooled, shell, federated, in_r, page]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    columns = ("seconds", "lavaan", "pooled", "command", "Python client", "R client", "result's page")
    print(f"| {' | '.join(columns)} |\n" + "| --- " * len(columns) + "|")
    with tempfile.TemporaryDirectory() as library:
        package = Path(__file__).parents[1] / "clients" / "r"
        install = "a <- commandArgs(TRUE); install.packages(a[1], a[2], repos = NULL, type = 'source')"
        subprocess.run([RSCRIPT, "-e", install, package, library], capture_output=True, check=True)
        for feature in features(parser.parse_args().seed):
            with tempfile.TemporaryDirectory() as folder:
                times = measure(feature, Path(folder), library)
            print(
                f"| {feature.name} | {' | '.join('–' if each is None else f'{each:.3g}' for each in times)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
