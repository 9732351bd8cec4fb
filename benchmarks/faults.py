"""Run jobs and studies while processes are killed and calls go astray: python -m benchmarks.faults."""

import argparse
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.consortium import BANDS, Custodians, Order, join_regions
from benchmarks.proxy import FaultyProxy
from benchmarks.timing import timed
from fedsem.api.client import Client
from fedsem_base.errors import FedsemError
from fedsem_protocol.crypto.identity import COORDINATOR
from tests.party_node.sites import Federation, command, stop

REGIONS = 2
FAULTY_SHARE = 0.1
NODE_SECONDS = 6
"""How long the coordinator waits for a node."""
JOB_SECONDS = 120
"""A job that takes longer is stuck."""
TARGETS = (COORDINATOR, "node", "node", COORDINATOR, "node", "both", "node for long", "coordinator for long")


@dataclass(frozen=True)
class Report:
    outcomes: Counter[str]
    """By `right`, or by the code of a failure that names a node which was down at the time."""
    restarts: int
    kills: Counter[str]
    faults: Counter[str]
    violations: list[str]


def run(folder: Path, jobs: int, jobs_per_kill: int, seed: int) -> Report:
    chance = random.Random(seed)
    orders = [Order.draw(chance, REGIONS) for _ in range(jobs)]
    deadlines = {"poll_seconds": 1, "offline_seconds": NODE_SECONDS, "vanish_seconds": NODE_SECONDS}
    with closing(Federation(folder, **deadlines)) as federation, FaultyProxy(_port(federation), seed) as proxy:
        killer = _Killer(federation, chance)
        federation.url = proxy.url
        join_regions(federation, REGIONS)
        with federation.researcher("bo") as client, closing(Custodians(federation)) as custodians:
            client.catalog()  # a client is patient only with an address that has answered before
            proxy.share = FAULTY_SHARE
            accepted = list(zip(_storm(client, orders, jobs_per_kill, killer), orders, strict=True))
            proxy.share = 0
            outcomes = [_outcome(client, job, order, killer) for job, order in accepted]
            listed = federation.admin.call("GET", "/v1/jobs", params={"limit": 1000})["jobs"]
            violations = [outcome for outcome in outcomes if outcome.startswith("Job ")]
            if sorted(job["id"] for job in listed) != sorted(job for job, _ in accepted):
                violations.append(f"The coordinator lists {len(listed)} jobs, and not the {jobs} that it accepted.")
            violations += [*_unrecovered(federation, client, killer), *_broken_chains(federation), *_crashes(folder)]
            violations += custodians.repeats()
    restarts = sum(max(job["attempt"] - 1, 0) for job in listed)
    return Report(Counter(o for o in outcomes if o not in violations), restarts, killer.kills, proxy.faults, violations)


def _port(federation: Federation) -> int:
    return urlsplit(federation.url).port or 0


class _Killer:
    """Kills with SIGKILL, and starts the victims again as a supervisor would."""

    def __init__(self, federation: Federation, chance: random.Random) -> None:
        self.kills: Counter[str] = Counter()
        self._federation, self._port, self._chance = federation, _port(federation), chance
        self._outages: list[tuple[str, datetime, datetime]] = []
        """A node, when it was killed, and when it was started again."""

    def strike(self, target: str) -> None:
        federation, began = self._federation, datetime.now(UTC)
        sites = [] if target.startswith(COORDINATOR) else [self._chance.choice(federation.sites)]
        victims = {site.name: site.process for site in sites}
        if not target.startswith("node"):
            victims[COORDINATOR] = federation.process
        for name, process in victims.items():
            time.sleep(self._chance.uniform(0, 1))
            process.kill()
            stop(process)
            self.kills[name] += 1
        time.sleep(NODE_SECONDS + 2 if target.endswith("for long") else 0)
        for site in sites:
            self._outages.append((site.name, began, datetime.now(UTC)))
            site.start()
        if COORDINATOR in victims:
            federation.serve(self._port)

    def was_down(self, node: str, moment: datetime) -> bool:
        """Whether it had been killed, and had not connected since, but for the last second."""
        starts = [started for name, killed, started in self._outages if name == node and killed < moment]
        if not starts:
            return False
        period = {"since": starts[-1].isoformat(), "until": (moment - timedelta(seconds=1)).isoformat()}
        query = {"node": node, "kind": "node-connected"} | period
        return not self._federation.admin.call("GET", "/v1/audit", params=query)["entries"]


def _storm(client: Client, orders: list[Order], jobs_per_kill: int, killer: _Killer) -> list[str]:
    """The jobs' ids, once each has ended or is stuck. A batch starts while the last one is ending."""
    jobs: list[Future[str]] = []
    with ThreadPoolExecutor(2 * jobs_per_kill) as pool:
        for number, first in enumerate(range(0, len(orders), jobs_per_kill)):
            wait(jobs[: max(first - jobs_per_kill // 2, 0)])
            batch = enumerate(orders[first : first + jobs_per_kill])
            jobs += [pool.submit(_see_through, client, order, in_study=place % 2 == 1) for place, order in batch]
            killer.strike(TARGETS[number % len(TARGETS)])
    return [job.result() for job in jobs]


def _see_through(client: Client, order: Order, in_study: bool = False) -> str:
    """A study waits for absent nodes, so one that fails or is stuck ends the run with its error."""
    study = order.open_study(client).wait(timeout=JOB_SECONDS) if in_study else None
    job, deadline = order.submit(client, study), time.monotonic() + JOB_SECONDS
    while not client.status(job, wait=5)["finished"] and time.monotonic() < deadline:
        pass
    return job


def _outcome(client: Client, job: str, order: Order, killer: _Killer) -> str:
    """Results are fetched only after the last kill, so one that was lost since its job ended shows too."""
    try:
        return "right" if order.is_answered_by(client.result(job, timeout=0)) else f"Job {job}, {order}, is wrong."
    except FedsemError as error:
        if error.code in ("node-offline", "node-lost"):
            failed = datetime.fromisoformat(client.status(job)["finished"])
            if any(node in error.message and killer.was_down(node, failed) for node in order.nodes):
                return error.code
        return f"Job {job}, {order}: {error.code}. {error.message}"


def _unrecovered(federation: Federation, client: Client, killer: _Killer) -> Iterator[str]:
    """Unaided, every node must be back at work."""
    for site in federation.sites:
        site.await_connection()
    order = Order(tuple(range(REGIONS)), tuple(BANDS))
    if (outcome := _outcome(client, _see_through(client, order), order, killer)) != "right":
        yield outcome


def _broken_chains(federation: Federation) -> Iterator[str]:
    exports = []
    for site in federation.sites:
        export = federation.folder / f"{site.name}.jsonl"
        export.write_text(site.do("log", "--export"))
        exports += ["--node", export]
    status, output = command("audit", "verify", "--dir", federation.folder / COORDINATOR, *exports)
    if status:
        yield output


def _crashes(folder: Path) -> Iterator[str]:
    for output in folder.glob("*.out"):
        lines = output.read_text().splitlines()
        yield from (f"{output.stem}: {line}" for line in lines if "traceback" in line.lower() or "Unexpected" in line)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=int, nargs="?", default=200, help="at most 1000")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seconds, report = timed(lambda: run(Path(folder), args.jobs, 8, args.seed))
    print(f"{args.jobs} jobs, half of them in new studies, took {seconds:.0f} s and {report.restarts} restarts")
    print(f"outcomes: {_listed(report.outcomes)}")
    print(f"killed: {_listed(report.kills)}")
    print(f"calls: {_listed(report.faults)}")
    if report.violations:
        raise SystemExit("\n".join(report.violations))
    print("No result was wrong, no job was lost or stuck, no custodian was asked twice, and every chain verifies.")


if __name__ == "__main__":
    main()
