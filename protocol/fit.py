"""A study fitted across nodes."""

from estimation.result import Federation as FederationRecord
from estimation.result import Result, ResultSet, by_name
from estimation.study import Study
from protocol.federation import Federation
from protocol.identity import Identity
from protocol.job import Job
from protocol.link import RelayLink
from protocol.progress import Progress
from protocol.rounds import Rounds


def fit_federated(
    study: Study, job: Job, identity: Identity, link: RelayLink, progress: Progress
) -> Result | ResultSet:
    """Run one attempt at a job, from the first round to the result."""
    rounds = Rounds(job, identity, link, progress)
    federation = Federation(rounds)
    outcome = study.run(federation)
    messages, size = link.traffic
    roster = federation.roster
    record = FederationRecord(
        mode=job.mode,
        partition=federation.partition.name,
        rounds=rounds.channel.round,
        messages=messages,
        bytes=size,
        holds=[{"node": node, "rule": rule} for node, rule in sorted(rounds.holds)],
        job=job.id,
        rows_linked=federation.partition.rows_linked,
        nodes=[
            {
                "node": member.node,
                "dataset": member.dataset,
                "version": roster.offers[member.node].version,
                "variables": list(roster.variables(member.node)),
            }
            for member in job.members
        ],
    )
    for result in by_name(outcome).values():
        result["federation"] = record
        result["warnings"] += [{"code": code, "message": text} for code, text in federation.partition.warnings()]
    return outcome
