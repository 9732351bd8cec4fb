"""A whole federation in one process: a thread for each node, and a record of every envelope."""

import queue
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date

import numpy as np
from msgspec import structs

from fedsem_base.errors import RefusedError
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.options import Options
from fedsem_estimation.statistics.columns import Offered, Product
from fedsem_estimation.statistics.labels import Labels
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_protocol.coordinator.federation import Federation
from fedsem_protocol.coordinator.fit import fit_federated
from fedsem_protocol.coordinator.release import Release, release_study
from fedsem_protocol.coordinator.rounds import Rounds
from fedsem_protocol.coordinator.statistics import FederatedStatistics
from fedsem_protocol.crypto.identity import COORDINATOR, Identity
from fedsem_protocol.crypto.pseudonyms import hash_keys
from fedsem_protocol.node.custody import Dataset, Keys, Screened
from fedsem_protocol.node.party import take_part
from fedsem_protocol.wire.job import Job, Member, StudyTerms
from fedsem_protocol.wire.link import SessionEnded
from fedsem_protocol.wire.messages import Clearance
from fedsem_protocol.wire.offers import offer_of
from fedsem_protocol.wire.roster import Roster
from fedsem_protocol.wire.transport import ANYONE, CatalogColumn, CatalogEntry

CONSENTS = ("trusted", "linking", "assisted", "missingness")


def needs_of(variables, *arguments, **settings):
    columns = (Product(name, tuple(name.split(":"))) if ":" in name else Offered(name) for name in variables)
    return DataNeeds(tuple(columns), *arguments, **settings)


def table(columns, labels=None):
    """From {name: numbers} and {name: texts, with None for missing}."""
    coded = {}
    for name, texts in (labels or {}).items():
        names = tuple(dict.fromkeys(str(text) for text in texts if text is not None))
        code = {text: number for number, text in enumerate(names)}
        coded[name] = Labels(np.array([-1 if text is None else code[str(text)] for text in texts], int), names)
    length = len(next(iter((columns or labels).values())))
    values = np.array(list(columns.values()), float).reshape(len(columns), length).T
    return DataTable(tuple(columns), np.ascontiguousarray(values), coded)


@dataclass(frozen=True, repr=False)
class OfferedDataset(Dataset):
    """With `shared`, every column is shareable and has a namespace of its own name."""

    shared: bool = True

    def entry(self, name="data"):
        table, keys = self.table, self.keys
        kinds = dict.fromkeys(table.labels, "text") | dict.fromkeys(table.names, "category")
        columns = [
            CatalogColumn(each, kind, shareable=self.shared, namespace=each if self.shared else None)
            for each, kind in kinds.items()
        ]
        return CatalogEntry(
            name, tuple(columns), (ANYONE,), "", keys and keys.column, keys and keys.namespace, CONSENTS
        )


def dataset(columns, labels=None, keys=None, key="id", shared=True):
    linked = None if keys is None else Keys(key, key, hash_keys(key, map(str, keys)))
    return OfferedDataset(table(columns, labels), "v1", linked, shared)


@dataclass
class Permissive:
    """A custodian who clears everything, and remembers what was asked. `protect` may turn an exposure into less."""

    data: Dataset
    withheld: tuple = ()
    findings: tuple = ()
    max_rounds: int = 1000
    clearance: Clearance = field(default_factory=Clearance)
    protect: object = lambda exposure: None
    exposure: object = None
    at_peers: tuple = ()
    suppliers: tuple = ()
    unlike: tuple = ()
    kept: bytes = b""
    spent: int = 0

    def admit(self, job):
        self._nodes = [member.node for member in job.members]
        return self

    def dataset(self):
        return self.data

    def require(self, consent):
        if consent in self.withheld:
            raise RefusedError(f"no-consent-{consent}", "no consent")

    def note_unlike(self, variables):
        self.unlike = variables

    def agree(self, preview, announce):
        self.preview = preview and preview()

    def screen(self, exposure):
        self.exposure, self._protection = exposure, self.protect(exposure)
        found = [*self.findings, *[("small-stratum", True)] * bool(self._protection)]
        return Screened([(rule, self._nodes * is_shared) for rule, is_shared in found])

    def settle(self, at_peers, announce):
        return self._protection

    def clear(self, at_peers, announce):
        self.at_peers = at_peers
        if self.findings or at_peers:
            announce(["review"])
        return self.clearance

    def confirm(self, suppliers, announce):
        self.suppliers = suppliers

    def keep(self, rows):
        self.kept = rows

    def resume(self):
        return self.kept

    def begin_fit(self):
        pass

    def spend(self, numbers):
        self.spent += numbers


class Silent:
    def started(self, round, purpose):
        pass

    def advanced(self, percent):
        pass

    def answered(self, node):
        pass

    def held(self, node, rules):
        pass


class MemoryLink:
    def __init__(self, network, name):
        self.network, self.inbox = network, network.inboxes[name]

    def send(self, envelope):
        for passed in self.network.meddle(envelope):
            self.network.traffic.append(passed)
            self.network.inboxes[passed.header.receiver].put(passed)

    def flush(self):
        pass

    def receive(self, *awaited):
        if (envelope := self.inbox.get(timeout=60)) is None:
            raise SessionEnded
        return envelope

    @property
    def traffic(self):
        return len(self.network.traffic), sum(envelope.header.size for envelope in self.network.traffic)


class Network:
    """`custodians` maps node names to a Custodian or a Dataset. `meddle` turns an envelope into those delivered."""

    def __init__(self, custodians, meddle=lambda envelope: [envelope], identities=None, linking="assisted"):
        self.custodians = {n: Permissive(c) if isinstance(c, Dataset) else c for n, c in custodians.items()}
        self.identities = {name: Identity(name) for name in (COORDINATOR, *custodians)} | (identities or {})
        self.meddle, self.linking = meddle, linking
        self.traffic, self.errors, self.inboxes = [], {}, {}

    def job(self, needs, mode="ring", id="job1", dataset="data", **more):
        members = tuple(
            Member(node, dataset, self.identities[node].public, self._offer(custodian.data.entry(), needs))
            for node, custodian in self.custodians.items()
        )
        return Job(id, 1, "researcher", "model text", mode, needs, members, **more)

    @contextmanager
    def running(self, job):
        """Start the nodes, and yield the coordinator's link."""
        self.traffic, self.errors = [], {}
        self.inboxes = {name: queue.SimpleQueue() for name in self.identities}
        threads = [threading.Thread(target=self._node, args=(node, job), daemon=True) for node in self.custodians]
        for thread in threads:
            thread.start()
        try:
            yield MemoryLink(self, COORDINATOR)
        finally:
            for inbox in self.inboxes.values():
                inbox.put(None)
            for thread in threads:
                thread.join(60)

    @contextmanager
    def statistics(self, needs, mode="ring", progress=None, **job):
        """The coordinator's source of statistics, ready for queries."""
        job = self.job(needs, mode, **job)
        Roster(job.needs, job.members).require_combinable()
        with self.running(job) as link:
            yield FederatedStatistics(
                Federation(Rounds(job, self.identities[COORDINATOR], link, progress or Silent())), needs
            )

    def fit(self, model, mode="ring", **options):
        analysis = Analysis(model, Options(**options))
        job = self.job(analysis.needs, mode)
        Roster(job.needs, job.members).require_combinable()
        with self.running(job) as link:
            return fit_federated(analysis, job, self.identities[COORDINATOR], link, Silent())

    def release(self, needs, mode="ring"):
        """Open a study, and return its release as it comes back from storage."""
        self.opening = self.job(needs, mode, study=StudyTerms("study1", "A", "B", ("researcher",), date(2999, 1, 1)))
        with self.running(self.opening) as link:
            return Release.from_bytes(
                release_study(self.opening, self.identities[COORDINATOR], link, Silent()).to_bytes()
            )

    def fit_in(self, release, model, **options):
        analysis = Analysis(model, Options(**options))
        if release.determines(analysis.needs):
            return release.fit(analysis, "job2")
        job = structs.replace(self.opening, id="job2", analysis=analysis.needs)
        with self.running(job) as link:
            reused = release.reused(analysis.needs)
            return fit_federated(analysis, job, self.identities[COORDINATOR], link, Silent(), *reused)

    def sent(self, kind):
        return [envelope for envelope in self.traffic if envelope.header.kind == kind]

    def _offer(self, entry, needs):
        offer = offer_of(entry, needs)
        return offer if self.linking == "assisted" else structs.replace(offer, assisted=False)

    def _node(self, node, job):
        link, key = MemoryLink(self, node), self.identities[COORDINATOR].public
        try:
            take_part(self.identities[node], key, job.id, job.attempt, link, self.custodians[node])
        except Exception as error:
            self.errors[node] = error
