"""A node answers for its cleared rows: split units go through the Gram, and everything into one secure sum."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
from msgspec import structs

from fedsem_base.errors import FederationError
from fedsem_estimation.statistics.layout import StratumLayout, Totals
from fedsem_estimation.statistics.power_sums import PowerSums
from fedsem_estimation.statistics.queries import (
    MAX_SQUARES,
    TrialQuery,
)
from fedsem_estimation.statistics.rows.blocks import HeldRows
from fedsem_estimation.statistics.rows.people import People
from fedsem_estimation.statistics.source import Query
from fedsem_estimation.statistics.units import Units
from fedsem_estimation.statistics.weights import unweighted
from fedsem_protocol.aggregation.feature_scale import FeatureScale
from fedsem_protocol.aggregation.fixed_point import GramScale, tally_term
from fedsem_protocol.aggregation.gram_features import levels_of, scales_of
from fedsem_protocol.aggregation.masked_gram import MaskedGramHolder
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.secure_sum import Summand
from fedsem_protocol.aggregation.summary_scale import SummaryScale
from fedsem_protocol.crypto.keys import fresh_secret
from fedsem_protocol.crypto.pseudonyms import Words
from fedsem_protocol.node.allowance import Allowance
from fedsem_protocol.node.cluster_counts import count_clusters
from fedsem_protocol.node.custody import Review
from fedsem_protocol.node.features import FeatureTerm, Holding
from fedsem_protocol.node.link_clusters import LinkedClusters
from fedsem_protocol.node.linked_data import LinkedData
from fedsem_protocol.node.multipliers import direct_gram, multipliers
from fedsem_protocol.node.peers import Seeds
from fedsem_protocol.node.segments import Segment
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.node.split_products import CrossTerm, SplitProducts
from fedsem_protocol.wire.codec import violation
from fedsem_protocol.wire.messages import Ask, Clearance, Count, ListStrata, Message, Scaling, StrataFound
from fedsem_protocol.wire.roster import Roster
from fedsem_protocol.wire.uploads import UploadWriter

_UNLIKE = 10
"""A variable is unlike the pooled one if its spread is this many times smaller, or its mean as many spreads off."""


class QueryEvaluator:
    def __init__(
        self, session: NodeSession, review: Review, linked: LinkedData, seeds: Seeds, clearance: Clearance
    ) -> None:
        self._session, self._linked, self._allowance = session, linked, Allowance(session.job, review, clearance)
        self._uploads = UploadWriter(session.channel)
        self._seeds, self._multipliers = seeds, multipliers(session, seeds)
        self._direct = direct_gram(session, seeds)
        self._held: HeldRows | None = None
        self._counted: tuple[Count, StratumLayout, Totals] | None = None
        self._scaling: Scaling | None = None
        self._units: dict[tuple[bool, int, int], Units] = {}
        self._crossed: dict[tuple[bool, int, int], list[CrossTerm]] = {}

    def answer(self, request: Message) -> None:
        if isinstance(request, ListStrata):
            self._session.answer(StrataFound(tuple(self._rows(request.group).kinds)))
        elif isinstance(request, Count):
            self._count(request)
        elif isinstance(request, Ask):
            if self._counted is None or not (request.scaling or self._scaling):
                raise violation("queries came before the totals")
            if request.scaling:
                self._scale(request.scaling, *self._counted)
            split = self._counted[0].split
            self._session.contribute(self._term(request.queries, split), split)

    def _rows(self, group: str | None) -> HeldRows:
        job = self._session.job
        needs = job.analysis or job.needs
        if group not in (needs.groupings or (None,)):
            raise violation("the rows were asked for by a grouping that the job does not have")
        if self._held is None or self._held.needs.group != group:
            self._held = self._linked.held_rows(self._session, structs.replace(needs, group=group, other_groups=()))
            self._roster, self._counted = Roster(self._held.needs, job.members), None
        return self._held

    def _count(self, count: Count) -> None:
        held = self._rows(count.group)
        if not set(count.kinds).issuperset(held.kinds) or (any(map(self._is_split, self._seeds)) and not count.split):
            raise violation("the totals lack a stratum, or sums over split rows would not be masked")
        layout = StratumLayout.of(held.needs, count.kinds)
        totals = held.tally(layout, dither=True)
        sides, clusters = self._products(held).totals() if count.split else [], None
        if sides:  # Nobody can total a product across nodes yet, so only its rows are counted.
            is_product = [name in self._roster.products for name in held.needs.variables]
            counted = [
                [PowerSums(total.count) if flag else total for flag, total in zip(is_product, group, strict=True)]
                for group in totals.totals
            ]
            totals = replace(totals, totals=counted)
        if held.needs.cluster and not held.needs.two_level:
            clusters = count_clusters(self._session.name, held, layout, self._holdings(True, 0))
        self._counted, self._scaling = (count, layout, totals), None
        self._session.contribute(tally_term(totals, self._linked.attrition, sides, clusters), count.split)

    def _products(self, held: HeldRows) -> SplitProducts:
        holders = [part.segment.holders for part in self._linked.people]
        return SplitProducts(self._session.name, self._roster, held, holders)

    def _is_split(self, segment: Segment) -> bool:
        sharers = self._roster.sharers(segment.holders, segment.of_clusters)
        is_used = not segment.of_clusters or self._roster.needs.cluster is not None
        return is_used and len(sharers) > 1 and self._session.name in sharers

    def _scale(self, scaling: Scaling, count: Count, layout: StratumLayout, totals: Totals) -> None:
        assert self._held
        self._scaling, self._units = scaling, self._held.units(layout, scaling.centre, scaling.scale)
        for block in self._held.blocks if count.split and self._roster.products else ():
            assert isinstance(block.members, People)
            key, products = (False, block.part, layout.labels.index(block.label)), self._products(self._held)
            self._units[key], self._crossed[key] = products.completed(
                block.part, block.members, self._units[key], scaling
            )
        own = [sum(column[1:], column[0]) for column in zip(*totals.totals, strict=True)]
        split = {name for part in self._linked.people for name in part.people.terms}
        is_unlike = [
            total.variance > 0 and _UNLIKE * total.variance**0.5 < max(scale, abs(total.mean_from(centre)))
            for total, centre, scale in zip(own, scaling.centre, scaling.scale, strict=True)
        ]
        if unlike := [name for name in compress(layout.needs.variables, is_unlike) if name not in split]:
            self._session.custodian.note_unlike(unlike)

    def _term(self, queries: Sequence[Query], split: bool) -> Summand:
        """Multiply out what is split, and return this node's term. Its last word, 0, shows if the masks cancel."""
        assert self._scaling
        assert self._counted
        self._allowance.require(queries, self._counted[1])
        for query in map(unweighted, queries) if any(map(self._is_split, self._seeds)) else ():
            if isinstance(query, TrialQuery) and not query.squares(self._scaling.spreads[query.group]) <= MAX_SQUARES:
                raise FederationError("extreme-trial-point", "A trial point is too extreme to round finely.")
        scales = scales_of(queries, self._scaling, self._roster, split)
        words = [
            self._gram(number, scale, partial(self._session.report, number, len(scales)))
            for number, scale in enumerate(scales)
            if isinstance(scale, GramScale)
        ]
        self._uploads.flush()
        residues = tuple(
            self._features(scale, partial(self._session.report, number, len(scales)))
            if isinstance(scale, FeatureScale)
            else self._summaries(number, scale, partial(self._session.report, number, len(scales)))
            for number, scale in enumerate(scales)
            if not isinstance(scale, GramScale)
        )
        return Summand(np.concatenate([*words, np.zeros(1, np.uint64)]), residues=residues)

    def _gram(self, number: int, scale: GramScale, report: Callable[[float], None]) -> Words:
        session, query = self._session, scale.query
        words = np.zeros(scale.size, np.uint64)
        for index, part in enumerate(self._linked.parts(query.of_clusters)):
            units = self._units.get((query.of_clusters, index, query.group))
            if not self._is_split(part.segment):
                if units is not None and len(units.held):
                    words += scale.whole(query.evaluate(units))
                continue
            sharers = self._roster.sharers(part.segment.holders, query.of_clusters)
            supports = scale.supports(sharers)
            label = ("gram", session.channel.round, number, part.segment.holders)
            shares = () if units is None else query.shares_in(query.select(units), supports[session.name])
            if self._direct:
                count = 0 if units is None else len(units.constant)
                words += scale.words(*self._direct.multiply(shares, count, scale.factors, supports, report))
                continue
            holder = MaskedGramHolder(session.keyring, self._seeds[part.segment], self._uploads)
            words += scale.words(*holder.multiply(label, shares, scale.factors, supports))
        return words

    def _features(self, scale: FeatureScale, report: Callable[[float], None]) -> Residues:
        levels = [self._holdings(of_clusters, scale.query.group) for of_clusters in levels_of(scale.query)]
        return FeatureTerm(self._session.name, scale, report).of(*levels)

    def _summaries(self, number: int, scale: SummaryScale, report: Callable[[float], None]) -> Residues:
        session, nodes, pads = self._session, self._roster.nodes, []
        if scale.is_padded:
            purpose, others = f"pads {session.channel.round} {number}", [each for each in nodes if each != session.name]
            own = fresh_secret()
            seeds = session.swap(purpose, dict.fromkeys(others, own), bytes) | {session.name: own}
            session.channel.link.flush()
            pads = [session.keyring.stream(seeds[node], (purpose, node)) for node in nodes]
        return scale.term([self._features(part, report) for part in scale.parts], pads, nodes.index(session.name))

    def _holdings(self, of_clusters: bool, group: int) -> list[Holding]:
        holdings = []
        for index, part in enumerate(self._linked.parts(of_clusters)):
            key, sharers = (of_clusters, index, group), self._roster.sharers(part.segment.holders, of_clusters)
            multiplier = self._multipliers(part.segment, list(sharers)) if self._is_split(part.segment) else None
            numbers = part.clusters.number if isinstance(part, LinkedClusters) else np.zeros(0, int)
            holdings.append(Holding(self._units.get(key), multiplier, sharers, self._crossed.get(key, ()), numbers))
        return holdings
