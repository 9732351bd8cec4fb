"""Applies every rule about the data to an exposure, and enters what is released in the ledger."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from fedsem_estimation.arrays import Ints
from fedsem_node.disclosure import gaps, higher_moments, ledger, resampling, sampling_weights
from fedsem_node.disclosure.application import Application
from fedsem_node.disclosure.cohort import Cohort, clusters_of
from fedsem_node.disclosure.coincidences import coincidences
from fedsem_node.disclosure.columns import distinct, with_parts
from fedsem_node.disclosure.differencing import changed_values, differences
from fedsem_node.disclosure.extremes import dominant_powers
from fedsem_node.disclosure.findings import Concern, Finding
from fedsem_node.disclosure.markers import nearly_marked
from fedsem_node.disclosure.outliers import outliers
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.rare_levels import rare_levels, rare_levels_in_differences
from fedsem_node.disclosure.rare_values import made_from_personal_columns, rare_in_differences, rare_values
from fedsem_node.disclosure.register import Population, cohort_name, identify
from fedsem_node.disclosure.small_strata import small_strata, subclusters
from fedsem_node.disclosure.sparse import Sparse, sparse_columns
from fedsem_node.disclosure.store import Store
from fedsem_protocol.node.custody import Exposure

RULES = (
    small_strata,
    higher_moments.too_many_numbers,
    higher_moments.too_many_functions,
    higher_moments.few_clusters,
    differences,
    changed_values,
    gaps.forgotten_releases,
    rare_values,
    made_from_personal_columns,
    rare_levels,
    rare_levels_in_differences,
    outliers,
    dominant_powers,
    subclusters,
    sampling_weights.heavy_weights,
    sampling_weights.similar_weights,
    sampling_weights.weights_as_filters,
    resampling.few_to_resample,
    resampling.rare_in_draws,
    resampling.draws_known_to_peers,
)
RULES_THAT_MERGE = (small_strata, resampling.few_to_resample)
RULES_ON_SPARSE_COLUMNS = (rare_in_differences, coincidences, nearly_marked, sampling_weights.rare_by_weight)


@dataclass(frozen=True, repr=False)
class Screening:
    """It works on a copy of the ledger in memory, so it holds up no other job."""

    exposure: Exposure
    proposals: Sequence[Proposal]
    """There is one for each level at which the node has variables, or none if it has no rows."""

    @classmethod
    def of(cls, store: Store, application: Application, exposure: Exposure, is_rationed: bool) -> "Screening":
        if not len(exposure.rows):
            return cls(exposure, ())
        vault, is_study, proposals = store.vault, application.job.study is not None, []
        is_direct = application.roster.linking == "direct" and application.node in application.roster.all_linkers
        with store.transaction() as db:
            for cohort in _cohorts(db, store, application, exposure):
                population = cohort.population
                as_offered = (
                    population if population.unit == "cluster" else replace(population, data=application.data())
                )
                numbers = identify(db, vault.secret, as_offered)
                history = ledger.read(db, vault, population.name)
                doubt = gaps.doubt(db, population, len(history.family.atoms))
                proposals.append(
                    Proposal(
                        cohort, history, numbers, application.rules, vault, is_study, is_rationed, is_direct, doubt
                    )
                )
        return cls(exposure, proposals)

    def narrowed(self, exposure: Exposure, places: Ints, is_rationed: bool) -> "Screening":
        """Screen an exposure that has these of the present one's rows."""
        proposals = [
            replace(
                each,
                cohort=replace(each.cohort, exposure=exposure, rows=each.cohort.rows[places]),
                is_rationed=is_rationed,
            )
            for each in self.proposals
        ]
        return Screening(exposure, proposals if len(places) else ())

    @cached_property
    def concerns(self) -> list[tuple[Proposal, Concern]]:
        found = []
        for proposal, sparse in zip(self.proposals, self.sparse, strict=True):
            found += [(proposal, concern) for rule in RULES for concern in rule(proposal)]
            found += [(proposal, concern) for rule in RULES_ON_SPARSE_COLUMNS for concern in rule(proposal, sparse)]
        return found

    @cached_property
    def rare_strata(self) -> list[tuple[Proposal, Concern]]:
        """These are the concerns that merging clears. They are far quicker to find than all."""
        found = ((each, concern) for each in self.proposals for rule in RULES_THAT_MERGE for concern in rule(each))
        return [(proposal, concern) for proposal, concern in found if concern.merges]

    @property
    def findings(self) -> list[Finding]:
        return [concern.finding for _, concern in self.concerns]

    @property
    def is_repeat(self) -> bool:
        return all(proposal.is_repeat for proposal in self.proposals)

    def is_current(self, db: sqlite3.Connection) -> bool:
        """Say whether the ledger is as it was when this began."""
        return all(ledger.serial(db, each.history.cohort) == each.history.serial for each in self.proposals)

    def enter(self, db: sqlite3.Connection, title: str) -> None:
        """Record the release, with whatever findings it has. This screening must be current."""
        is_accepted = any(each.rule != "leverage" and each.cause != "higher moments" for each in self.findings)
        for proposal in self.proposals:
            load = higher_moments.asked_load(proposal)
            if same := proposal.history.releases.get(proposal.digest):
                release = structs.replace(same, load=max(same.load, load) if proposal.is_study else same.load + load)
            else:
                release = proposal.record(title, load, is_accepted)
            ledger.enter(db, proposal.vault, proposal.history, proposal.family, proposal.digest, release)

    @cached_property
    def sparse(self) -> list[Sparse]:
        found: list[Sparse] = []
        for proposal in self.proposals:
            cohort = proposal.cohort
            own = with_parts(cohort.columns.values())
            columns = distinct([*own, *proposal.earlier_columns])
            found.append(sparse_columns(cohort.table, columns, cohort.all_rows) if own and proposal.sound else {})
        return found


def _cohorts(db: sqlite3.Connection, store: Store, application: Application, exposure: Exposure) -> Iterator[Cohort]:
    needs, source = application.job.needs, application.member.dataset
    name = cohort_name(db, store.vault.secret, source, application.data())
    people = Population(name, source, "row", exposure.dataset)
    has_cluster_level = bool(set(needs.cluster_level) & set(exposure.variables))
    # A node that has one row for each cluster cannot trim them, so the nodes that have the people do it.
    answers = has_cluster_level or any(member.offer.per_cluster for member in application.job.members)
    order = len(needs.cluster_level) if answers else 0
    if not application.member.offer.per_cluster:
        yield Cohort(people, needs, exposure, needs.person_level, exposure.rows, order)
    if needs.cluster and exposure.cluster is not None and has_cluster_level:
        clusters, rows = clusters_of(people, exposure, needs.cluster)
        yield Cohort(clusters, needs, exposure, needs.cluster_level, rows, order)
