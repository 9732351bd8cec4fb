"""Twenty researchers open studies at ten nodes and fit models, while memory is watched: python -m benchmarks.load."""

import argparse
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.consortium import Custodians, Order, join_regions
from fedsem.api.client import Client
from fedsem.api.results import Result
from fedsem.api.study import Study
from tests.party_node.sites import Federation

RESEARCHERS = 20
REGIONS = 5
SAMPLES = 5
STUCK_SECONDS = 300

_T = TypeVar("_T")


def usage(pids: list[int]) -> str:
    """The most that any of these processes takes."""
    found = [(p.memory_info().rss / 1e6, p.num_threads(), p.num_fds()) for p in map(psutil.Process, pids)]
    return " | ".join(f"{max(values):.0f}" for values in zip(*found, strict=True))


def run(federation: Federation, what: str, count: int, work: Callable[[int], _T]) -> list[_T]:
    """Deal the numbered pieces of work out among the researchers, each of whom does one at a time."""
    started, every = time.monotonic(), max(count // SAMPLES, 1)
    coordinator, nodes = [federation.process.pid], [site.process.pid for site in federation.sites]
    with ExitStack() as stack:
        desks = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(RESEARCHERS)]
        pieces = [desks[number % RESEARCHERS].submit(work, number) for number in range(count)]
        for done, _ in enumerate(as_completed(pieces), 1):
            if done % every == 0:
                seconds = time.monotonic() - started
                print(f"| {done} {what} | {seconds:.0f} | {usage(coordinator)} | {usage(nodes)} |", flush=True)
    return [piece.result() for piece in pieces]


def answers(federation: Federation, clients: Sequence[Client], orders: Sequence[Order], jobs: int) -> list[Result]:
    """Open a study for each order and fit it. Then, with all still open, submit the first orders as single jobs."""

    def opened(number: int) -> Study:
        return orders[number].open_study(clients[number % RESEARCHERS]).wait(timeout=STUCK_SECONDS)

    def fitted(number: int, study: Study | None = None) -> Result:
        client = clients[number % RESEARCHERS]
        return client.result(orders[number].submit(client, study), timeout=STUCK_SECONDS)

    print("| done | seconds | coordinator: MB | threads | files | largest node: MB | threads | files |")
    print("| --- " * 8 + "|")
    studies = run(federation, "studies", len(orders), opened)
    in_studies = run(federation, "fits in them", len(orders), lambda number: fitted(number, studies[number]))
    return in_studies + run(federation, "single jobs", min(jobs, len(orders)), fitted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=100, help="at most as many as the studies")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    chance = random.Random(args.seed)
    orders = [Order.draw(chance, REGIONS) for _ in range(args.studies)]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        federation = stack.enter_context(closing(Federation(Path(folder))))
        join_regions(federation, REGIONS)
        custodians = stack.enter_context(closing(Custodians(federation)))
        clients = [stack.enter_context(federation.researcher(f"r{number}")) for number in range(RESEARCHERS)]
        results = answers(federation, clients, orders, args.jobs)
    answered = zip(orders * 2, results, strict=False)
    faults = [f"The answer to {order} is wrong." for order, result in answered if not order.is_answered_by(result)]
    if faults := faults + custodians.repeats():
        raise SystemExit("\n".join(faults))
    print(f"\nAll {len(results)} answers equal the pooled fit, and no custodian was asked twice.")


if __name__ == "__main__":
    main()
