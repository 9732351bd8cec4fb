"""Simulated sites and custodians, jobs and studies of every kind, and the pooled fits that those must equal."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import polars as pl

import fedsem
from fedsem.api.client import Client
from fedsem.api.results import Result
from fedsem.api.study import Study
from fedsem_base.errors import RefusedError
from fedsem_node.disclosure import Policy
from tests.party_node.sites import Federation, eventually

ROWS = 300
BANDS = {"clinic": ("x1", "x2", "x3", "x4"), "school": ("x5", "x6", "x7", "x8")}
"""Each region has one site of each kind, and the two hold the same people."""
OPTIONS: dict[str, dict[str, Any]] = {
    "plain": {},
    "every step": {"evaluation": "every_step"},
    "FIML": {"missing": "fiml"},
    "MLR": {"estimator": "MLR"},
}


@dataclass(frozen=True)
class Order:
    """Several regions make it horizontal, both bands vertical, and the two together mixed."""

    regions: tuple[int, ...]
    bands: tuple[str, ...]
    options: str = "plain"
    mode: str = "ring"

    @classmethod
    def draw(cls, chance: random.Random, regions: int) -> "Order":
        chosen = sorted(chance.sample(range(regions), chance.randint(1, min(regions, 3))))
        bands = sorted(chance.sample(list(BANDS), chance.randint(1, 2) if len(chosen) > 1 else 2))
        (options,) = chance.choices(list(OPTIONS), (4, 1, 1, 1))
        return cls(tuple(chosen), tuple(bands), options, chance.choice(("ring", "trusted")))

    @property
    def nodes(self) -> list[str]:
        return [f"{band}{region}" for region in self.regions for band in self.bands]

    def open_study(self, client: Client) -> Study:
        """Return it at once, while it still waits for the custodians."""
        options = {name: value for name, value in OPTIONS[self.options].items() if name != "evaluation"}
        return client.study("Trial", _model(self.bands), self._datasets, mode=self.mode, wait=False, **options)

    def submit(self, client: Client, study: Study | None = None) -> str:
        if study:
            return client.submit(_model(self.bands), study=study.id)
        return client.submit(_model(self.bands), self._datasets, mode=self.mode, **OPTIONS[self.options])

    def is_answered_by(self, result: Result) -> bool:
        """To the precision that fedsem promises."""
        got, pooled = result.to_dict(), _pooled(self.regions, self.bands, self.options)
        ours, theirs = (np.array([(p["est"], p["se"] or 0) for p in fit["parameters"]]) for fit in (got, pooled))
        rows = pooled["fit"]["ntotal"]
        return (
            got["fit"]["ntotal"] == rows
            and abs(got["fit"]["chisq"] - pooled["fit"]["chisq"]) <= 1e-4 + 1e-7 * rows
            and bool(np.all(abs(ours - theirs) <= 1e-6 * abs(theirs) + 1e-5 * theirs[:, 1:]))
        )

    @property
    def _datasets(self) -> list[str]:
        return [f"{node}/data" for node in self.nodes]


class Custodians:
    """They approve whatever their nodes hold, as `fedsem node review` does, and count what they are asked."""

    def __init__(self, federation: Federation) -> None:
        self.asked: Counter[tuple[str, str, tuple[str, ...]]] = Counter()
        """This is by node, study or job, and the findings' causes."""
        self._policies = {site.name: Policy(site.home.ledger) for site in federation.sites}
        self._stopped, self._pool = threading.Event(), ThreadPoolExecutor(1)
        self._work = self._pool.submit(self._approve)

    def repeats(self) -> list[str]:
        return [f"{key[0]} was asked {count} times about {key[1:]}." for key, count in self.asked.items() if count > 1]

    def close(self) -> None:
        self._stopped.set()
        self._pool.shutdown()
        for policy in self._policies.values():
            policy.close()
        self._work.result()

    def _approve(self) -> None:
        while not self._stopped.wait(0.1):
            for node, policy in self._policies.items():
                for hold in policy.waiting():
                    request = hold.request
                    causes = tuple(sorted(f"{each.rule}: {each.cause}" for each in request.findings))
                    with suppress(RefusedError):  # The request may just have been withdrawn.
                        policy.decide(hold.id, "approve")
                        self.asked[node, request.study.id if request.study else request.job, causes] += 1


def join_regions(federation: Federation, regions: int) -> None:
    """Under the default disclosure rules, but that any roster is approved. The last region links directly."""
    consent = {"linking": True, "assisted": True, "trusted": True, "missingness": True}
    sites = federation.join(
        {f"{band}{region}": _people(region).select("id", *BANDS[band]) for region in range(regions) for band in BANDS},
        researchers=["*"],
        key={"column": "id", "namespace": "people"},
        consent=consent,
        rules={"waive": ["new-roster"]},
    )
    for site in sites[-len(BANDS) :]:
        site.configure(consent=consent | {"assisted": False})
    eventually(lambda: sum("assisted" not in each["consents"] for each in federation.client.catalog()) == len(BANDS))


def _model(bands: tuple[str, ...]) -> str:
    return "\n".join(f"{band} =~ {' + '.join(BANDS[band])}" for band in bands)


def _people(region: int) -> pl.DataFrame:
    chance = np.random.default_rng(region)
    factors = chance.normal(size=(ROWS, 1)) + chance.normal(size=(ROWS, len(BANDS)))
    values = 0.7 * factors.repeat(4, axis=1) + chance.normal(size=(ROWS, 8))
    values[chance.random(ROWS) < 0.25, -1] = np.nan
    frame = pl.DataFrame(values, [name for band in BANDS.values() for name in band], orient="row").fill_nan(None)
    return frame.with_columns(id=pl.Series([f"P{region}-{row}" for row in range(ROWS)]))


@cache
def _pooled(regions: tuple[int, ...], bands: tuple[str, ...], options: str) -> dict[str, Any]:
    return fedsem.fit(_model(bands), pl.concat(map(_people, regions)), **OPTIONS[options]).to_dict()
