"""The custodian's side of one attempt: the configuration, the data and the rules, as the protocol asks for them."""

import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

from fedsem_base.errors import ConfigError, DataError, FederationError, RefusedError
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_node.audit.attempt_log import AttemptLog
from fedsem_node.disclosure import Application, JobReview, Policy
from fedsem_node.service.dataset_cache import DatasetCache
from fedsem_node.setup.config import Config, DatasetConfig
from fedsem_protocol.crypto.identity import fingerprint
from fedsem_protocol.node.custody import Consent, Dataset
from fedsem_protocol.wire.job import Job, Member, StudyTerms
from fedsem_protocol.wire.offers import is_still_offered, offer_of, require_types
from fedsem_protocol.wire.transport import CatalogEntry

_LONGEST_STUDY = timedelta(days=5 * 366)


class ConfiguredCustodian:
    """A `fedsem_protocol.node.custody.Custodian` that goes by the configuration as it was when the attempt began."""

    def __init__(
        self,
        node: str,
        datasets: DatasetCache,
        policy: Policy,
        attempt_log: AttemptLog,
        cancelled: threading.Event,
        require_continuity: Callable[[], None] = lambda: None,
    ) -> None:
        self._require_continuity = require_continuity
        self._node = node
        self._stock = datasets
        self._policy = policy
        self._attempt_log = attempt_log
        self._cancelled = cancelled
        self._admitted: tuple[str, DatasetConfig, DataNeeds] | None = None

    @property
    def max_rounds(self) -> int:
        return self._config.limits.rounds_per_job

    def admit(self, job: Job) -> JobReview:
        member = next(member for member in job.members if member.node == self._node)
        self._attempt_log.asked(job, member.dataset)
        offered = self._offered(member.dataset, [job.researcher, *(job.study.researchers if job.study else ())])
        self._require_continuity()
        self._check_peers(job)
        if job.study:
            _check_study(job.study, job.researcher)
        _check_offer(next(entry for entry in self._config.catalog() if entry.name == member.dataset), member, job.needs)
        self._policy.count_job(job, self._config.limits.jobs_per_day)
        self._admitted = member.dataset, offered, job.needs
        application = Application(job, self._node, offered.rules, self.dataset, offered.consent.missingness)
        return self._policy.review(application, self._cancelled, self._attempt_log.held, self._attempt_log.cleared)

    def dataset(self) -> Dataset:
        return self._dataset

    def require(self, consent: Consent) -> None:
        _, offered, _ = self._admission()
        if not getattr(offered.consent, consent):
            raise RefusedError(f"no-consent-{consent}", f"The job needs `{consent} = true` in the dataset's consent.")

    def note_unlike(self, variables: Sequence[str]) -> None:
        self._attempt_log.unlike(variables)

    @cached_property
    def _dataset(self) -> Dataset:
        name, offered, needs = self._admission()
        dataset = self._stock.holding(name).provide(offered, needs)
        used = [column for column in needs.inputs if column in offered.variables]
        self._attempt_log.note("admitted", dataset=name, version=dataset.version, columns=used)
        return dataset

    @cached_property
    def _config(self) -> Config:
        try:
            config, _ = self._stock.current()
        except ConfigError as error:
            raise ConfigError("misconfigured", error.message) from None
        return config

    def _admission(self) -> tuple[str, DatasetConfig, DataNeeds]:
        if not self._admitted:
            raise FederationError("protocol-violation", "The job was not admitted.")
        return self._admitted

    def _offered(self, name: str, researchers: Sequence[str]) -> DatasetConfig:
        offered = self._config.datasets.get(name)
        if not (offered and offered.variables):
            raise DataError("unknown-dataset", "The job names a dataset that is not offered.")
        for researcher in researchers:
            if not offered.allows(researcher):
                raise RefusedError("researcher-not-allowed", f"{researcher!r} is not among the researchers of {name}.")
        return offered

    def _check_peers(self, job: Job) -> None:
        peers = [member for member in job.members if member.node != self._node]
        for peer in peers:
            if self._config.peers.get(peer.node) != fingerprint(peer.key):
                message = f"The present key of {peer.node!r} is not pinned. See `fedsem node peers`."
                raise RefusedError("unpinned-peer", message, peer.node)
        self._attempt_log.trust({peer.node: peer.key for peer in peers})


def _check_study(study: StudyTerms, researcher: str) -> None:
    today = datetime.now(UTC).date()
    if researcher not in study.researchers:
        raise RefusedError("researcher-not-allowed", f"{researcher!r} is not among the study's researchers.")
    if study.ends < today:
        raise RefusedError("study-ended", f"The study ended on {study.ends}.")
    if study.ends > today + _LONGEST_STUDY:
        raise FederationError("protocol-violation", "A study may last at most five years.")


def _check_offer(entry: CatalogEntry, member: Member, needs: DataNeeds) -> None:
    """Counts of levels are a histogram of exact values. Any that the dataset does not declare are in the request."""
    if not is_still_offered(member.offer, offer_of(entry, needs)):
        raise FederationError("catalog-changed", "The job does not match what the dataset now offers.")
    require_types(entry, needs, member.node)
    for column in entry.variables:
        counted = needs.levels.get(column.name)
        is_as_offered = column.name not in needs.preparation.definitions
        if counted and is_as_offered and not set(column.levels) <= set(counted):
            raise FederationError("catalog-changed", f"The job counts other levels of {column.name} than are declared.")
