"""A study's release: the pooled statistics that are asked for once, stored, and fitted without further rounds."""

from typing import Any

import numpy as np
from msgspec import Struct, structs

from fedsem_base.errors import RefusedError, newer_format
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.description import DescriptionRecord, describe
from fedsem_estimation.ordinal.released import ReleasedVectors, StoredVectors, Ungrouped
from fedsem_estimation.result import FederationRecord
from fedsem_estimation.statistics.columns import Coded
from fedsem_estimation.statistics.higher_moments import FourthMoments
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.stored import StoredMoments, StoredStatistics
from fedsem_estimation.statistics.within import require_within
from fedsem_protocol.coordinator.federation import Federation
from fedsem_protocol.coordinator.fit import Outcome, annotated, in_study
from fedsem_protocol.coordinator.partition import Linkage
from fedsem_protocol.coordinator.progress import Progress
from fedsem_protocol.coordinator.rounds import Rounds
from fedsem_protocol.coordinator.statistics import FederatedStatistics
from fedsem_protocol.crypto.identity import Identity
from fedsem_protocol.wire.codec import decode, encode
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.link import RelayLink

FORMAT = 1
MAX_FOURTH_VARIABLES = 40
"""With more variables than this, all fourth moments are too many to send, and each model asks for its own."""
MAX_FOURTH_WORK = {"assisted": 2e10, "direct": 2e8}
"""So it does where split rows would take more than about a minute to multiply out."""


class _Stamp(Struct):
    format: int


class Release(Struct, frozen=True):
    format: int
    needs: DataNeeds
    moments: dict[str, StoredMoments]
    """By grouping column, or under the empty name. There are none if some strata were too small to release."""
    description: DescriptionRecord
    federation: FederationRecord
    linkage: Linkage
    ordinal: dict[str, StoredVectors] = {}
    """By grouping column, and for all groups together under the empty name."""

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Release":
        if (found := decode(stored, _Stamp).format) > FORMAT:
            raise newer_format("A study's release", found, FORMAT)
        return decode(stored, cls)

    def to_bytes(self) -> bytes:
        return encode(self)

    def determines(self, needs: DataNeeds) -> bool:
        """Say whether an analysis needs no round. Raise `outside-study` if rounds would not help either."""
        require_within(self.needs, needs)
        if needs.ordered:
            return (stored := self.ordinal.get(needs.group or "")) is not None and stored.determine(needs)
        if not self.moments or needs.bootstrap or (needs.cluster and not needs.two_level):
            return False
        return not needs.higher_moments or self._stored(needs.group).groups[0].fourth is not None

    def reused(self, needs: DataNeeds) -> tuple[Linkage, StoredMoments | None]:
        """Give what an analysis that takes rounds need not ask for again. Only FIML asks for many second moments."""
        is_reused = self.moments and needs.missing == "fiml" and not (needs.two_level or needs.ordered)
        return self.linkage, self._stored(needs.group) if is_reused else None

    def fit(self, analysis: Analysis, job: str) -> Outcome:
        """Fit an analysis that the release `determines`."""
        needs = analysis.needs
        if needs.ordered:
            outcome = analysis.run(ReleasedVectors(self.ordinal[needs.group or ""], needs))
        else:
            outcome = analysis.run(StoredStatistics(self._stored(needs.group), needs))
        record = self.federation | {"job": job, "rounds": 0, "messages": 0, "bytes": 0, "holds": []}
        return annotated(in_study(outcome), record, self.description["warnings"])

    def sample_moments(self, group: str | None = None) -> dict[str, Any]:
        """Give each group's count, means and unbiased covariances in the data's units, for each missingness pattern."""
        needs = self.needs
        if not self.moments or needs.two_level:
            why = "has two levels" if needs.two_level else "has missingness patterns that are too rare to release"
            raise RefusedError("not-released", f"The study {why}, so it has no table of moments. Fit models in it.")
        columns = tuple(column for column in needs.columns if not isinstance(column, Coded))
        wanted = structs.replace(needs, columns=columns, group=group, other_groups=(), groups=None, levels={})
        require_within(needs, wanted)
        statistics = StoredStatistics(self._stored(group), wanted)
        summary, names, groups = statistics.summary, np.array(wanted.variables), []
        ordinal = stored.as_lavaan_takes_them() if (stored := self.ordinal.get(group or "")) else {}
        for index, sample in enumerate(summary.groups):
            patterns = []
            strata = sample.strata
            for observed, count, total in zip(
                strata.observed, strata.count.tolist(), statistics.products(index), strict=True
            ):
                products = total / (total[0, 0] or 1)
                mean = products[0, 1:]
                scatter = count * (products[1:, 1:] - np.outer(mean, mean)) * np.outer(summary.scale, summary.scale)
                patterns.append(
                    {
                        "n": count,
                        "variables": names[observed].tolist(),
                        "mean": (summary.centre + summary.scale * mean)[observed].tolist(),
                        "covariance": (scatter[np.ix_(observed, observed)] / max(count - 1, 1)).tolist(),
                    }
                )
            only = patterns[0] if needs.missing == "listwise" else {"patterns": patterns}
            groups.append({"label": sample.label, **only, **ordinal.get(sample.label, {}), "n": sample.rows})
        return {"variables": names.tolist(), "group": group, "groups": groups, "warnings": self.description["warnings"]}

    def _stored(self, group: str | None) -> StoredMoments:
        return self.moments[group] if group else next(iter(self.moments.values()))


def release_study(job: Job, identity: Identity, link: RelayLink, progress: Progress) -> Release:
    """Run one attempt at the job that opens a study."""
    federation, needs = Federation(Rounds(job, identity, link, progress)), job.needs
    clearances = [clear.clearance for clear in federation.clears.values()]
    by_stratum = all(clearance.by_stratum for clearance in clearances)
    is_storable = needs.missing == "listwise" and not needs.cluster and len(needs.variables) <= MAX_FOURTH_VARIABLES
    is_deep = bool(needs.higher_moments) and all(each.all_higher_moments for each in clearances)
    with_fourth, ordinal = is_deep and is_storable and _affords_fourth(federation) and not needs.ordered, {}
    moments, descriptions = {}, []
    for group in needs.groupings or (None,):
        grouped = structs.replace(needs, group=group, other_groups=())
        live = FederatedStatistics(federation, grouped)
        if by_stratum:
            moments[group or ""] = stored = StoredMoments.ask(live, grouped, with_fourth)
        if is_deep and needs.ordered:
            ordinal[group or ""] = StoredVectors.ask(live, grouped)
            if "" not in ordinal and not needs.weights:
                ordinal[""] = StoredVectors.ask(Ungrouped(live), grouped)
        descriptions.append(describe(StoredStatistics(stored, grouped) if by_stratum else live, grouped, live.summary))
    description = descriptions[0] | {
        "groups": [group for each in descriptions for group in each["groups"]],
        "linked": federation.partition.rows_linked,
        "warnings": federation.warnings(live.summary.attrition),
    }
    return Release(FORMAT, needs, moments, description, federation.record(), federation.linkage, ordinal)


def _affords_fourth(federation: Federation) -> bool:
    """Making a row's feature costs about as much as 200 products of two features."""
    partition, linking = federation.partition, federation.roster.linking
    width = FourthMoments(variables=len(federation.roster.needs.variables)).width
    work = partition.rows_linked * width * (width + 200)
    return not (partition.people.split and linking) or work <= MAX_FOURTH_WORK[linking]
