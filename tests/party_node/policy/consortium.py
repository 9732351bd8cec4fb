"""Sites with real ledgers and rules in one process, and a coordinator that asks them whatever it likes."""

import itertools
import threading
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pytest
from msgspec import structs

from fedsem_base.errors import RefusedError
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.options import Options
from fedsem_estimation.statistics.queries import Scatter
from fedsem_estimation.study import plan_study, with_levels
from fedsem_node.disclosure import Application, Policy, Rules
from fedsem_protocol.coordinator.fit import fit_federated
from fedsem_protocol.coordinator.release import release_study
from fedsem_protocol.crypto.identity import COORDINATOR, Identity
from tests.party_node.policy.desk import dataset, terms
from tests.protocol.harness import Network, Permissive, Silent, needs_of

LABELS = ("ward", "sex")


class Site(Permissive):
    """Its custodian agrees to everything, and gives `answer` to a request with a finding about the data."""

    def __init__(self, folder, name, columns, answer, rules):
        self.name, self.answer, self.rules, self.asked = name, answer, rules, []
        self.policy = Policy(folder / f"{name}.db", self._decide)
        self.withheld, self.max_rounds = (), 1000
        self.write(columns)

    def write(self, columns):
        key = "id" if "id" in columns else "ward" if "is_ward" in columns else None
        labels = {name: list(columns[name]) for name in LABELS if name in columns and name != key}
        numbers = {name: values for name, values in columns.items() if name not in (*LABELS, "id", "is_ward")}
        self.data = dataset(numbers, labels, key and list(columns[key]), key)

    def admit(self, job):
        data, may_show = self.data, "missingness" not in self.withheld
        return self.policy.review(Application(job, self.name, self.rules, lambda: data, may_show), threading.Event())

    @property
    def found(self):
        return {finding.rule for request in self.asked for finding in request.findings} - {"ordinal-trials"}

    def _decide(self, policy, hold):
        if self.answer == "protect" and hold.request.lacks_cost:
            return
        self.asked.append(hold.request)
        rules = {finding.rule for finding in hold.request.findings}
        answer = self.answer if rules - {"new-roster", "ordinal-trials"} or self.answer == "refuse all" else "approve"
        policy.decide(hold.id, answer.replace("refuse all", "reject"), for_good=rules == {"new-roster"})


class Consortium:
    def __init__(self, folder, tables, answer="reject", waive=("new-roster",)):
        folder.mkdir(exist_ok=True)
        self.sites = {name: Site(folder, name, table, answer, Rules(waive=waive)) for name, table in tables.items()}
        self._jobs = (f"job{number}" for number in itertools.count())

    @cached_property
    def identities(self):
        return {name: Identity(name) for name in (COORDINATOR, *self.sites)}

    def begin(self, nodes=None):
        for site in self.sites.values():
            site.asked = []
        self.network = Network({name: self.sites[name] for name in nodes or self.sites}, identities=self.identities)
        return self.network

    def statistics(self, needs, nodes=None, progress=None):
        return self.begin(nodes).statistics(needs, progress=progress, id=next(self._jobs))

    def products(self, variables, nodes=None, **needs):
        """What a job tells of its first group: the sums of products of 1 and the variables, in their own units."""
        with self.statistics(needs_of(tuple(variables), **needs), nodes) as statistics:
            summary, (answer,) = statistics.summary, statistics.ask([Scatter()])
        standard = np.block([[summary.groups[0].rows, answer.sums], [answer.sums[:, None], answer.products]])
        units = np.diag([1, *summary.scale])
        units[1:, 0] = summary.centre
        return units @ standard @ units.T

    def fit(self, model, **options):
        analysis = Analysis(model, Options(**options))
        return self._fit(analysis, self.begin().job(analysis.needs, id=next(self._jobs)))

    def study(self, model=None, variables=(), other_groups=(), **options):
        network = self.begin()
        needs = with_levels(plan_study(model, variables, Options(**options), other_groups), {})
        self.opening = network.job(needs, id=next(self._jobs), study=terms(f"Number {next(self._jobs)}"))
        with network.running(self.opening) as link:
            self.release = release_study(self.opening, self.identities[COORDINATOR], link, Silent())
        return self.release

    def fit_in_study(self, model, **options):
        """This always goes to the nodes."""
        analysis = Analysis(model, Options(**options))
        job = structs.replace(self.opening, id=next(self._jobs), analysis=analysis.needs)
        self.begin()
        return self._fit(analysis, job, *self.release.reused(analysis.needs))

    @property
    def found(self):
        """The rules that each custodian was shown in the last job."""
        return {name: site.found for name, site in self.sites.items() if site.found}

    @contextmanager
    def refusing(self, *codes):
        """The block's last job must be refused with nothing released."""
        with pytest.raises(RefusedError) as refusal:
            yield
        assert refusal.value.code in (codes or ["rejected"])
        assert self.network.sent("share") == self.network.sent("kinds") == []

    def _fit(self, analysis, job, *reused):
        with self.network.running(job) as link:
            return fit_federated(analysis, job, self.identities[COORDINATOR], link, Silent(), *reused)
