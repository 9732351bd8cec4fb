"""What a job's status says of a long step."""

import asyncio

import pytest

from fedsem_coordinator.jobs.live import LiveJob, ThreadProgress
from fedsem_coordinator.jobs.status import JobStatus, NodeProgress


async def half_way(answering):
    nodes = [NodeProgress(name, "waiting") for name in ("north", "south")]
    job = LiveJob(JobStatus("id", "running", "ada", "ring", (), "", nodes=nodes))
    progress = ThreadProgress(job, print)
    progress.started(3, "bootstrap draws 1 to 1,000")
    progress.advanced(50)
    for node in answering:
        progress.answered(node)
    progress.close()
    return job


def test_the_percentage_goes_when_every_node_has_answered():
    assert asyncio.run(half_way(["north"])).status.purpose == "bootstrap draws 1 to 1,000, 50% done"
    assert asyncio.run(half_way(["north", "south"])).status.purpose == "bootstrap draws 1 to 1,000"


@pytest.mark.parametrize("state", ["done", "failed", "cancelled"])
def test_a_finished_job_has_no_percentage(state):
    assert asyncio.run(half_way([])).final(state).purpose == "bootstrap draws 1 to 1,000"
