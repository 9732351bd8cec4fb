"""Live through a consortium's year in a few minutes, and check every result and log: python -m benchmarks.year."""

import json
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

import fedsem
from fedsem.api.results import Result
from fedsem_node.disclosure import ledger
from fedsem_node.disclosure.store import Store
from tests.party_node.sites import MODEL, Federation, Site, assert_same_fit, command, eventually, people, stop

WIDER = f"{MODEL} + x5"
PATIENCE_SECONDS = 180


class Consortium:
    """Its custodians protect whatever the rules find, and agree to everything else."""

    def __init__(self, federation: Federation) -> None:
        self.federation, self.client, self.folder = federation, federation.client, federation.folder
        self.sites: dict[str, Site] = {}
        self.rows: dict[str, int] = {}
        self.withheld: dict[str, int] = {}
        """How many of a site's last rows are too few to be released, so that protection leaves them out."""
        self.samples: dict[str, np.ndarray] = {}
        """The rows that a site keeps after a gap, which only its ledger knows."""
        self.totals: list[float] = []
        """The sum of x1 in each result, from which a researcher could take differences."""
        self.few: list[float] = []
        """The same sum over each handful of people that a refresh added."""
        self.outcomes: list[str] = []

    def everyone(self, name: str) -> pl.DataFrame:
        seed = sum(name.encode())
        rows = people(1000, seed)
        return rows.with_columns(x5=rows["x1"] / 2 + rows["x2"] / 2 + np.random.default_rng(seed + 1).normal(size=1000))

    def join(self, *names: str) -> None:
        for name in names:
            self.rows[name] = 300
            self.sites[name] = site = Site(self.folder, name).init(self.everyone(name)[:300].drop("x5"))
            site.configure(key={"column": "id", "namespace": name})
            self.federation.sites.append(site)
            site.do("enrol", self.federation.url, "--invitation", self.federation.invite(name))
        roster = self.sites[names[0]].do("fingerprint", "--roster").strip()
        for site in self.sites.values():
            site.do("pin", "--roster", roster)
        self.start(*names)

    def start(self, *names: str) -> None:
        for name in names:
            self.sites[name].start()
        for name in names:
            self.sites[name].await_connection()

    def refresh(self, name: str, added: int) -> None:
        self.withheld[name] = added if added < 10 else 0
        if self.withheld[name]:
            self.few.append(float(self.everyone(name)["x1"].slice(self.rows[name], added).to_numpy().sum()))
        self.rows[name] += added
        self.everyone(name)[: self.rows[name]].write_csv(self.sites[name].file)

    def submit(self, model: str = MODEL) -> str:
        return self.client.submit(model, [site.dataset for site in self.sites.values()], meanstructure=True)

    def decide_until(self, is_over: Callable[[], bool]) -> None:
        def decide() -> bool:
            for site in self.sites.values():
                for hold in json.loads(site.do("review", "--json")):
                    site.do("review", "--protect" if hold["request"]["protection"] else "--approve", hold["id"])
            return is_over()

        eventually(decide, PATIENCE_SECONDS)

    def finish(self, job: str, model: str = MODEL) -> None:
        self.decide_until(lambda: self.client.status(job, wait=1)["state"] in ("done", "failed"))
        self.check(self.client.result(job), model, self.rows)

    def fit(self, model: str = MODEL) -> None:
        self.finish(self.submit(model), model)

    def check(self, result: Result, model: str, rows: dict[str, int]) -> None:
        record, everyone = result.to_dict(), sum(rows.values())
        used = {name: np.arange(count - self.withheld.get(name, 0)) for name, count in rows.items()} | self.samples
        pooled = pl.concat(self.everyone(name)[places] for name, places in used.items())
        assert_same_fit(result, fedsem.fit(model, pooled, meanstructure=True))
        assert any(warning["code"] == "protected" for warning in record["warnings"]) == (len(pooled) < everyone)
        self.outcomes.append(f"exact on {len(pooled)} of {everyone} rows")
        (mean,) = (row["est"] for row in record["parameters"] if (row["lhs"], row["op"]) == ("x1", "~1"))
        self.totals.append(mean * record["fit"]["ntotal"])

    def expect_refusal(self, code: str) -> None:
        try:
            self.fit()
        except fedsem.FedsemError as error:
            assert error.code == code, error
            self.outcomes.append(f"refused, {code}")
        else:
            raise AssertionError(f"A job should have been refused with {code}.")

    def admin(self, *arguments: object) -> str:
        status, output = command(*arguments, "--dir", self.folder / "coordinator")
        assert status == 0, output
        return str(output)

    def restart_coordinator(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        stop(self.federation.process)
        meanwhile()
        self.federation.serve(self.federation.url.rsplit(":", 1)[1])
        eventually(lambda: all(self.is_online(name) for name in self.sites))

    def is_online(self, name: str) -> bool:
        nodes = json.loads(self.admin("coordinator", "node", "list", "--json"))
        return any(node["name"] == name and node["online"] for node in nodes)


def three_sites_begin(year: Consortium) -> None:
    year.join("north", "south", "east")
    year.fit()
    year.sites["north"].do("backup", year.folder / "january.zip")


def a_study_outlasts_a_refresh(year: Consortium) -> None:
    study = year.client.study("Baseline", MODEL, meanstructure=True, wait=False)
    year.decide_until(lambda: any(each["state"] == "ready" for each in year.client.studies()))
    before = dict(year.rows)
    year.refresh("south", 80)
    year.check(study.fit(MODEL), MODEL, before)
    year.fit()


def a_refresh_adds_three_people(year: Consortium) -> None:
    year.refresh("east", 3)
    year.fit()


def every_site_offers_a_new_variable(year: Consortium) -> None:
    for name, site in year.sites.items():
        year.refresh(name, 60)
        site.configure(variables={f"x{number}": {} for number in range(1, 6)})
    eventually(lambda: all(len(dataset["variables"]) == 5 for dataset in year.client.catalog()))
    year.fit(WIDER)


def a_site_joins(year: Consortium) -> None:
    year.join("west")
    year.fit()


def a_request_waits_through_restarts(year: Consortium) -> None:
    year.refresh("north", 50)
    job, north = year.submit(), year.sites["north"]
    (hold,) = eventually(lambda: json.loads(north.do("review", "--json")))
    north.process.kill()
    north.stop()
    year.start("north")
    year.restart_coordinator()
    assert [each["id"] for each in json.loads(north.do("review", "--json"))] == [hold["id"]]
    year.finish(job)


def a_node_is_restored_from_january(year: Consortium) -> None:
    north = year.sites["north"]
    north.stop()
    north.do("backup", year.folder / "july.zip")
    year.refresh("north", 1)
    shutil.rmtree(north.home.state)
    north.do("restore", year.folder / "january.zip")
    year.start("north")
    year.expect_refusal("node-behind")
    assert "Forgotten: job" in north.do("recover")
    north.stop()
    north.do("restore", year.folder / "july.zip")
    year.start("north")
    assert "Forgotten: job" not in north.do("recover")
    north.do("recover", "--accept", "--backup-is-current")
    year.fit()


def a_node_rotates_its_key(year: Consortium) -> None:
    south = year.sites["south"]
    south.stop()
    south.do("rotate")
    year.start("south")
    year.expect_refusal("unpinned-peer")
    for site in year.sites.values():
        if site is not south:
            site.pin(south)
    year.fit()
    year.admin("coordinator", "backup", year.folder / "august")


def the_coordinator_rotates_its_key(year: Consortium) -> None:
    year.restart_coordinator(lambda: year.admin("coordinator", "rotate-key"))
    year.refresh("west", 70)
    year.fit()


def the_coordinator_is_restored_from_august(year: Consortium) -> None:
    def restore() -> None:
        old = (year.folder / "coordinator").rename(year.folder / "old-coordinator")
        year.admin("coordinator", "restore", year.folder / "august", "--key", old / "coordinator.key")

    year.restart_coordinator(restore)
    year.refresh("west", 2)
    year.fit()


def a_site_leaves(year: Consortium) -> None:
    year.sites.pop("east").stop()
    del year.rows["east"]
    year.admin("coordinator", "node", "revoke", "east")
    for site in year.sites.values():
        site.do("unpin", "east")
    year.fit()


def a_node_goes_on_from_january(year: Consortium) -> None:
    """No newer backup is left, and one person has come since the last release."""
    north = year.sites["north"]
    north.stop()
    year.refresh("north", 1)
    shutil.rmtree(north.home.state)
    north.do("restore", year.folder / "january.zip")
    year.start("north")
    north.do("recover", "--accept")
    job = year.submit()
    year.decide_until(lambda: year.client.status(job, wait=1)["state"] in ("done", "failed"))
    with closing(Store(north.home.ledger)) as store, store.reading() as db:
        history = ledger.read(db, store.vault, "data")
    kept = history.family.sets[[*history.releases.values()][-1].whole].units
    assert len(kept) < year.rows["north"] - 5, "Too few are left out to hide the newcomer."
    year.samples["north"] = kept
    year.check(year.client.result(job), MODEL, year.rows)


def the_auditor_comes(year: Consortium) -> None:
    exports = []
    for site in year.federation.sites:
        site.stop()
        (export := year.folder / f"{site.name}.jsonl").write_text(site.do("log", "--export"))
        exports += ["--node", export]
    assert year.admin("audit", "verify", *exports).count("agrees with") == len(year.federation.sites)
    everyone = pl.concat(year.everyone(site.name) for site in year.federation.sites)
    secrets = np.abs([*everyone["x1"], *year.few])
    for first, second in combinations(year.totals, 2):
        assert np.abs(secrets - abs(first - second)).min() > 1e-8, "Two results differ by a few people's values."
    public = [*year.folder.glob("*.jsonl"), *year.folder.glob("*.out"), *year.folder.glob("*coordinator/*")]
    text = b"".join(path.read_bytes() for path in public if path.is_file())
    assert not any(key.encode() in text for key in everyone["id"][::50]), "A key has left its node."
    year.outcomes.append(f"{len(exports) // 2 + 1} logs agree, and no two of {len(year.totals)} results expose anyone")


EVENTS = (
    three_sites_begin,
    a_study_outlasts_a_refresh,
    a_refresh_adds_three_people,
    every_site_offers_a_new_variable,
    a_site_joins,
    a_request_waits_through_restarts,
    a_node_is_restored_from_january,
    a_node_rotates_its_key,
    the_coordinator_rotates_its_key,
    the_coordinator_is_restored_from_august,
    a_site_leaves,
    a_node_goes_on_from_january,
    the_auditor_comes,
)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, closing(Federation(Path(folder))) as federation:
        year = Consortium(federation)
        for number, event in enumerate(EVENTS, 1):
            year.outcomes.clear()
            event(year)
            print(f"{number:2}. {event.__name__.replace('_', ' ')}: {'; '.join(year.outcomes)}", flush=True)


if __name__ == "__main__":
    main()
