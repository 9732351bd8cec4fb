"""Time oversized inputs, each in a process of its own under a cap on memory: python -m benchmarks.oversized."""

import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psutil
from threadpoolctl import threadpool_limits

import fedsem

CAP_BYTES = 2**31
LONG_SUMS = "+".join(["y"] * 24_000) + "~" + "+".join(["x"] * 24_000)
BAD_OPTIONS = {"group": "g", "group_equal": ["none"] * 350_000}
STALLED, STALL_SECONDS = 500, 1


def long_sums():
    return lambda: fedsem.check(LONG_SUMS)


def bad_options():
    return lambda: fedsem.check("y ~ x", **BAD_OPTIONS)


def modification_indices():
    from benchmarks.standard import Recipe

    recipe = Recipe(2000, 30, 10)
    rows = fedsem.simulate(recipe.model([0.9] * 300), recipe.rows, 1)
    return lambda: fedsem.fit(recipe.model(), rows, modification_indices=True)


def long_sums_sent(http):
    return _outcome(http.post("/v1/check", json={"model": LONG_SUMS}))


def bad_options_sent(http):
    return _outcome(http.post("/v1/jobs", json={"model": "y ~ x", "options": BAD_OPTIONS}))


def half_sent_requests(http):
    with ExitStack() as stack:
        address = http.base_url.host, http.base_url.port
        stalled = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(STALLED)]
        for connection in stalled:
            connection.sendall(b"POST /v1/jobs HTTP/1.1\r\nHos")
        return f"{sum(not connection.recv(1) for connection in stalled)} closed"


LOCAL = {case.__name__: case for case in (long_sums, bad_options, modification_indices)}
SERVED = {case.__name__: case for case in (long_sums_sent, bad_options_sent, half_sent_requests)}


def _outcome(response):
    return "finished" if response.is_success else f"`{response.json()['code']}`"


def measure_served(name):
    """The figures are the coordinator's own."""
    from tests.party_node.sites import Federation

    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Federation(Path(folder), request_seconds=STALL_SECONDS)) as hub,
    ):
        token = hub.admin.call("POST", "/v1/admin/tokens", {"name": "bo", "role": "researcher"})["token"]
        server, headers = psutil.Process(hub.process.pid), {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=hub.url, headers=headers, timeout=100, trust_env=False) as http:
            http.post("/v1/check", json={"model": "y ~ x"}).raise_for_status()
            start = sum(server.cpu_times()[:2])
            outcome = SERVED[name](http)
        kilobytes = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
        return outcome, sum(server.cpu_times()[:2]) - start, int(kilobytes)


def measure_local(name):
    fedsem.check("y ~ x")
    run, outcome = LOCAL[name](), "finished"
    threadpool_limits(1, "blas")  # Idle threads spin, which would count as processor time.
    start = time.process_time()
    try:
        run()
    except fedsem.FedsemError as error:
        outcome = f"`{error.code}`"
    return outcome, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(name):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    outcome, seconds, kilobytes = (measure_local if name in LOCAL else measure_served)(name)
    print(f"| {name.replace('_', ' ')} | {outcome} | {seconds:.2f} | {kilobytes / 1024:.0f} |")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        measure(name)
    for name in () if sys.argv[1:] else LOCAL | SERVED:
        subprocess.run([sys.executable, "-m", __spec__.name, name], check=True, timeout=120)
