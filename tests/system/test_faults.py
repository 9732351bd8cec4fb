"""A short fault run: real processes, killed at random, behind a proxy that drops, repeats and delays."""

from benchmarks import faults
from benchmarks.proxy import FAULTS


def test_no_result_is_wrong_no_job_is_lost_and_every_chain_verifies(tmp_path):
    report = faults.run(tmp_path, jobs=16, jobs_per_kill=4, seed=1)
    assert report.violations == []
    assert report.outcomes["right"] and report.restarts
    assert (report.kills.total(), report.kills["coordinator"]) == (4, 2)
    assert set(report.faults) == set(FAULTS)
