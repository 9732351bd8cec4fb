"""An analysis that takes rounds: a job that stands alone, or a fit that a study's release does not determine."""

from collections.abc import Sequence
from typing import cast

from fedsem_estimation.analysis import Analysis
from fedsem_estimation.compare import about_protection
from fedsem_estimation.result import FederationRecord, FitWarning, ResultRecord, ResultSetRecord, by_name
from fedsem_estimation.statistics.partly_stored import PartlyStored
from fedsem_estimation.statistics.stored import StoredMoments
from fedsem_protocol.coordinator.federation import Federation
from fedsem_protocol.coordinator.partition import Linkage
from fedsem_protocol.coordinator.progress import Progress
from fedsem_protocol.coordinator.rounds import Rounds
from fedsem_protocol.coordinator.statistics import FederatedStatistics
from fedsem_protocol.crypto.identity import Identity
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.link import RelayLink

Outcome = ResultRecord | ResultSetRecord


def fit_federated(
    analysis: Analysis,
    job: Job,
    identity: Identity,
    link: RelayLink,
    progress: Progress,
    linkage: Linkage | None = None,
    stored: StoredMoments | None = None,
) -> Outcome:
    """Run one attempt at a job, from the first round to the result. A fit in a study brings `Release.reused`."""
    federation = Federation(Rounds(job, identity, link, progress), linkage)
    statistics = FederatedStatistics(federation, analysis.needs)
    outcome = analysis.run(PartlyStored(statistics, stored, analysis.needs) if stored else statistics)
    outcome = in_study(outcome) if job.study else outcome
    return annotated(outcome, federation.record(), federation.warnings(statistics.summary.attrition))


def in_study(outcome: Outcome) -> Outcome:
    """No option of a fit brings back the rows that its study dropped."""
    for result in by_name(outcome).values():
        for warning in (each for each in result["warnings"] if each["code"] == "rows-dropped"):
            warning["message"] += (
                " Or the study itself dropped them, going by its own variables and x. Those need a new study."
            )
    return outcome


def annotated(outcome: Outcome, record: FederationRecord, warnings: Sequence[FitWarning]) -> Outcome:
    for result in by_name(outcome).values():
        result["federation"] = record
        result["warnings"] += warnings
    if "results" in outcome and (comparison := cast(ResultSetRecord, outcome)["comparison"]):
        comparison["warnings"] += about_protection(warnings)
    return outcome
