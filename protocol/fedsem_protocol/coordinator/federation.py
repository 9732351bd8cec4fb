"""The coordinator's part in one attempt, up to the point at which every node has cleared its rows."""

from functools import partial

import numpy as np

from fedsem_estimation.result import FederationRecord, FitWarning
from fedsem_estimation.statistics.summary import Attrition
from fedsem_protocol.coordinator.matching import match, numbered
from fedsem_protocol.coordinator.partition import Linkage, Partition, Segmentation
from fedsem_protocol.coordinator.rounds import Rounds
from fedsem_protocol.wire.messages import Clear, Clears, Message, Segments, UsableFlags
from fedsem_protocol.wire.roster import Roster
from fedsem_protocol.wire.uploads import UploadReader

Request = Message | dict[str, Message]


class Federation:
    def __init__(self, rounds: Rounds, linkage: Linkage | None = None) -> None:
        """Run the rounds of agreement, linkage and screening. A fit in a study brings the study's `linkage`."""
        job = rounds.job
        self.rounds, self.roster = rounds, Roster(job.needs, job.members)
        self.uploads = {node: UploadReader(rounds.channel, node) for node in rounds.nodes}
        request: Request = rounds.open()
        if linkage is None:
            people, request = self._link(False, request)
            clusters, request = self._link(True, request) if job.needs.cluster else (None, request)
            linkage = Linkage.of(people, clusters)
        self.linkage, self.partition = linkage, Partition.of(self.roster, linkage)
        rounds.request("rules", request)
        envelopes = rounds.envelopes()
        self.clears = {node: rounds.channel.read(envelope, Clear) for node, envelope in envelopes.items()}
        rounds.preface = Clears(tuple(envelopes.values()))

    def record(self) -> FederationRecord:
        """Say how the job went. Only now that it is approved are the rules that held it named."""
        job, (messages, size) = self.rounds.job, self.rounds.link.traffic
        holds = {
            node: {*self.clears[node].clearance.rules, *announced} - {"review"} or announced
            for node, announced in sorted(self.rounds.holds.items())
        }
        return FederationRecord(
            mode=job.mode,
            partition=self.partition.name,
            linking=self.roster.linking,
            rounds=self.rounds.channel.round,
            messages=messages,
            bytes=size,
            holds=[{"node": node, "rule": rule} for node, rules in holds.items() for rule in sorted(rules)],
            job=job.id,
            study=job.study.id if job.study else None,
            rows_linked=self.partition.rows_linked,
            nodes=[
                {
                    "node": member.node,
                    "dataset": member.dataset,
                    "version": self.clears[member.node].version,
                    "variables": list(self.clears[member.node].supplies),
                    "used": self._is_used(member.node),
                }
                for member in job.members
            ],
        )

    def warnings(self, attrition: Attrition) -> list[FitWarning]:
        found = [
            FitWarning(
                code="node-unused",
                message=f"No row of {node} is used: none has, or links to, all that is needed.{self._advice(node)}",
            )
            for node in self.clears
            if not self._is_used(node)
        ]
        if protected := [node for node, clear in self.clears.items() if clear.clearance.is_protected]:
            lost = [_were(attrition.protected, "row", "left out"), _were(attrition.blanked, "cell", "blanked")]
            said = [f"{' and '.join(filter(None, lost))}. The results are exact on the rest"] if any(lost) else []
            if not all(clear.clearance.all_higher_moments for clear in self.clears.values()):
                said += ["each robust or ordinal fit gets only the higher moments that it reports, from a budget"]
            done = ". Also, ".join(said) or "nothing had to be left out"
            message = f"To protect people at {', '.join(protected)}, {done}."
            found.append(FitWarning(code="protected", message=message))
        return found + [FitWarning(code=code, message=message) for code, message in self.partition.warnings()]

    def _is_used(self, node: str) -> bool:
        takes_part = self.clears[node].supplies or self.partition.is_shared(node)
        return not self.roster.variables(node) or bool(takes_part and not self.partition.lacking(node))

    def _advice(self, node: str) -> str:
        lacking = ", ".join(self.partition.lacking(node))
        return f' It lacks the fixed x {lacking}. missing="fiml.x" would use its rows.' if lacking else ""

    def _link(self, of_clusters: bool, request: Request) -> tuple[Segmentation, Request]:
        """One level's segments. If that takes a round, `request` starts it, and the next round's is returned."""
        found = Segmentation(self.roster, of_clusters, {})
        if linkers := self.roster.linkers(of_clusters):
            self.rounds.request("cluster linkage" if of_clusters else "linkage", request)
            ranges = numbered({node: self.uploads[node].run() for node in linkers})
            flags = self.rounds.answers(UsableFlags)
            usable = {node: flags[node].usable for node in linkers}
            matching = match(ranges, usable, partial(self.roster.is_usable, of_clusters=of_clusters))
            found = Segmentation(self.roster, of_clusters, matching.sizes, matching.units)
            none = Segments((), np.zeros(0, np.uint8))
            request = {node: matching.replies.get(node, none) for node in self.rounds.nodes}
        found.check()
        return found, request


def _were(count: int, noun: str, treated: str) -> str:
    return f"{count:,} {noun}{' was' if count == 1 else 's were'} {treated}" if count else ""
