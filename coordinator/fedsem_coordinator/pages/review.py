"""An editor's check reports all that can be said of a draft before any node is asked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fedsem_coordinator.jobs.request import AnalysisRequest
from fedsem_coordinator.pages.faults import Fault
from fedsem_estimation import analysis
from fedsem_estimation.result import CheckRecord
from fedsem_protocol.wire.job import Job, Member


@dataclass(frozen=True)
class Review:
    faults: Sequence[Fault] = ()
    checks: dict[str, CheckRecord] = field(default_factory=dict)
    """The checks are keyed by model name. A lone model's name is empty."""
    members: Sequence[Member] = ()
    opening: Job | None = None
    """For a study, this is what its custodians would be asked."""
    needs_rounds: bool | None = None
    """For a fit in a study, this tells whether its nodes must take part."""

    @property
    def holders(self) -> dict[str, Sequence[str]]:
        return {member.node: member.offer.columns for member in self.members}

    @property
    def sources(self) -> dict[tuple[str, ...], list[str]]:
        """Map each list of columns to the datasets that are asked for just those."""
        found: dict[tuple[str, ...], list[str]] = {}
        for member in self.members:
            found.setdefault(tuple(member.offer.columns), []).append(member.path)
        return found


def checks_of(request: AnalysisRequest) -> tuple[dict[str, CheckRecord], bool]:
    """Return each model's check, and whether all are identified. One that is not still has its diagram shown."""
    checked: Any = analysis.check(request.model, request.options)
    checks = checked.get("checks", {"": checked})
    return checks, all(check["identified"] for check in checks.values())
