"""Direct linking against lavaan and SecretFlow SPU: python -m benchmarks.direct [fits | products].

`SPU_PYTHON` names a Python that has `spu`, which needs an older numpy than fedsem does.
"""

import argparse
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import fedsem
from benchmarks.scale import peak_mb, processes, require_pooled
from benchmarks.timing import Workload, timed
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.aggregation.direct_gram import DirectGramHolder

SPU_PYTHON = os.environ.get("SPU_PYTHON", sys.executable)
COLUMNS = 10
TURNS = 5


def verdict(figure: float, goal: float) -> str:
    return f"{figure:,.2f}, {'met' if figure <= goal else 'MISSED'}"


def fits() -> None:
    print("| vertical | lavaan, seconds | direct, seconds | ratio (goal 15) | MB sent | node GB (goal 1) |")
    print("| --- " * 6 + "|")
    for name in ("survey", "registry"):
        with tempfile.TemporaryDirectory() as folder:
            workload = Workload.make(name, Path(folder), 2)
            lavaan, _ = workload.peer("lavaan", 5 if name == "survey" else 1)
            with fedsem.rehearsal(*workload.parties("vertical"), linking="direct") as client:
                seconds, result = timed(client.fit, workload.model, **workload.options)
                memory = float(peak_mb(*processes()[1]).replace(",", "")) / 1000
            require_pooled(result, fedsem.fit(workload.model, workload.pooled, **workload.options))
        sent, ratio = result.to_dict()["federation"]["bytes"] / 1e6, verdict(seconds / lavaan, 15)
        print(f"| `{name}` | {lavaan:.2f} | {seconds:.1f} | {ratio} | {sent:,.0f} | {verdict(memory, 1)} |", flush=True)


def products() -> None:
    print("| rows, 10 by 10 columns | fedsem, processor seconds | SPU's Cheetah | ratio (goal 0.5) |")
    print("| --- " * 4 + "|")
    for rows in (10_000, 1_000_000):
        theirs, ours = np.median([(cheetah(rows), cross_products(rows)) for _ in range(TURNS)], axis=0)
        print(f"| {rows:,} | {ours:.2f} | {theirs:.2f} | {verdict(ours / theirs, 0.5)} |", flush=True)


def cheetah(rows: int) -> float:
    command = [SPU_PYTHON, Path(__file__).parent / "peers" / "spu_cheetah.py", str(rows)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


def cross_products(rows: int) -> float:
    """Return both holders' processor seconds. As for SPU, these include the keys and no network.

    Unlike SPU's, they also include rounding the values, and each holder's products of its own columns.
    """
    tables = dict(zip("ab", np.random.default_rng(0).normal(size=(2, rows, COLUMNS)), strict=True))
    supports = dict(zip("ab", np.arange(2 * COLUMNS).reshape(2, -1), strict=True))
    inboxes, values = {node: queue.SimpleQueue() for node in supports}, np.hstack(list(tables.values()))
    factors = np.sqrt(2.0**61 / (values**2).sum(axis=0))
    working = threading.Lock()  # Real holders are processes, which do not spend time contending for Python's lock.

    def term(node):
        def swap(turns):
            ((peer, turn),) = turns
            inboxes[peer].put(turn)
            working.release()
            heard = inboxes[node].get()
            working.acquire()
            return {peer: heard}

        shares = (tables[node][place] for place in slices(rows))
        with working:
            return DirectGramHolder(node, swap).multiply(shares, rows, factors, supports, lambda _: None)[0]

    start = time.process_time()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:  # A node gives BLAS one thread too.
        doubled = sum(pool.map(term, supports)).view(np.int64)
    seconds = time.process_time() - start
    if np.abs(doubled / 2 / np.outer(factors, factors) - values.T @ values).max() > 1e-8 * rows:
        raise SystemExit("The cross-products are wrong.")
    return seconds


def main() -> None:
    parts = {"products": products, "fits": fits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
        print()


if __name__ == "__main__":
    main()
