"""A federation as a source of statistics. Each call of `ask` is one round."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.layout import StratumLayout, complete_stratum
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.replicates import purpose_of
from fedsem_estimation.statistics.source import Query
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.statistics.weights import SPLIT_NOISE, ask_weighted, reweighted
from fedsem_protocol.aggregation.feature_scale import FeatureScale
from fedsem_protocol.aggregation.fixed_point import GramScale, bad_sum, read_tally, tally_size
from fedsem_protocol.aggregation.gram_features import GramFeatures, levels_of, scales_of
from fedsem_protocol.aggregation.masked_gram import MaskedGramCollector
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.secure_sum import Size
from fedsem_protocol.aggregation.summary_scale import SummaryScale
from fedsem_protocol.coordinator.column_bounds import ColumnBounds
from fedsem_protocol.coordinator.federation import Federation
from fedsem_protocol.coordinator.partition import Partition
from fedsem_protocol.coordinator.split_variables import refined, side_moments, with_rough_products
from fedsem_protocol.crypto.pseudonyms import Words
from fedsem_protocol.wire.messages import Ask, Count, ListStrata, Scaling, StrataFound
from fedsem_protocol.wire.roster import Roster


class FederatedStatistics:
    summary: SampleSummary

    def __init__(self, federation: Federation, needs: DataNeeds) -> None:
        """Run the rounds that give the sample summary. `needs` has at most one grouping column."""
        self._rounds, self._needs = federation.rounds, needs
        self._roster = Roster(needs, self._rounds.job.members)
        self._partition = Partition.of(self._roster, federation.linkage)
        self._partition.people.check_ordinal()
        self._nodes_have_scaling = False
        self._gram = MaskedGramCollector(federation.uploads)
        summary, self._sides = self._count(federation.linkage.pseudonyms)
        self._adopt(with_rough_products(summary, needs, self._sides))
        sums = {name for holders in self._partition.people.linked for name in self._roster.split_sums(holders)}
        if sums or self._sides:
            self._adopt(refined(self, needs, sums, self._sides))
        if needs.weights:
            self._adopt(reweighted(self))
        if not all(clear.clearance.all_higher_moments for clear in federation.clears.values()):
            self.summary = replace(self.summary, is_rationed=True)

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        return ask_weighted(self._answers, queries, self.summary, SPLIT_NOISE * self._partition.is_split)

    def _answers(self, queries: Sequence[Query]) -> list[Answer]:
        scales = [
            self._bounds.sharpened(scale) if isinstance(scale, GramScale) else scale
            for scale in scales_of(queries, self._scaling, self._roster, self._partition.is_split)
        ]
        queries = [
            scale.query if isinstance(scale, GramScale) else query for query, scale in zip(queries, scales, strict=True)
        ]
        grams = [scale for scale in scales if isinstance(scale, GramScale)]
        features = [scale for scale in scales if not isinstance(scale, GramScale)]
        size = Size(sum(scale.size for scale in grams) + 1, 0, tuple(scale.size for scale in features))
        self._rounds.request(
            purpose_of(queries) or "contributions",
            Ask(tuple(queries), None if self._nodes_have_scaling else self._scaling),
        )
        self._nodes_have_scaling = True
        uploaded = [self._uploaded(scale) for scale in grams]
        for scale in features:
            for part in scale.parts if isinstance(scale, SummaryScale) else [scale]:
                self._assist(*levels_of(part.query))
        total = self._rounds.total(size, self._partition.is_split)
        if total.words[-1]:
            raise bad_sum()
        terms = np.split(total.words, np.cumsum([scale.size for scale in grams], dtype=int))
        answers = [
            scale.read(words + term, self._most_sharers(scale.query.of_clusters))
            for scale, words, term in zip(grams, uploaded, terms, strict=False)
        ]
        if self._partition.is_split:
            self._bounds.note(zip(grams, answers, strict=True))
        in_words, in_residues = iter(answers), map(self._read, features, total.residues)
        return [next(in_words if isinstance(scale, GramScale) else in_residues) for scale in scales]

    def _adopt(self, summary: SampleSummary) -> None:
        self.summary = summary
        spreads, rows = tuple(group.spread for group in summary.groups), sum(group.rows for group in summary.groups)
        self._scaling = Scaling(summary.centre, summary.scale, spreads, rows, self._sides)
        self._nodes_have_scaling, self._bounds = False, ColumnBounds(self._roster.linking == "direct")

    def _count(self, pseudonyms: int) -> tuple[SampleSummary, dict[str, Floats]]:
        rounds, needs, split = self._rounds, self._needs, self._partition.is_split
        kinds = [complete_stratum(needs)]
        if not needs.is_one_stratum:
            rounds.request("strata", ListStrata(needs.group))
            kinds = [kind for answer in rounds.answers(StrataFound).values() for kind in answer.kinds]
        layout, products = StratumLayout.of(needs, kinds), self._roster.products if split else {}
        rounds.request("totals", Count(needs.group, layout.kinds, split))
        if shares_clusters := bool(needs.cluster) and not needs.two_level:
            self._assist(True)
        size = tally_size(layout, sum(map(len, products.values())), shares_clusters)
        tally, attrition, sides = read_tally(rounds.total(size, split), layout)
        summary = layout.summary(tally, structs.replace(attrition, found=attrition.found + pseudonyms))
        return summary, side_moments(products, sides)

    def _assist(self, *levels: bool) -> None:
        for of_clusters in levels if self._roster.linking == "assisted" else ():
            for sharers in self._partition.level(of_clusters).split:
                self._rounds.assistant.serve(list(sharers))

    def _most_sharers(self, of_clusters: bool) -> int:
        return max(map(len, self._partition.level(of_clusters).split), default=0)

    def _read(self, scale: FeatureScale | SummaryScale, total: Residues) -> Answer:
        answer, features = scale.read(total), scale.query
        if isinstance(scale, SummaryScale) or not isinstance(features, GramFeatures):
            return answer
        roundings = self._most_sharers(features.query.of_clusters) * (1 + 2 * len(self._sides))
        noise = np.sqrt(roundings / 3) * features.sizes.max() / 2**scale.bits
        return features.query.finish(replace(answer, noise=float(noise)))

    def _uploaded(self, scale: GramScale) -> Words:
        """What the uploads add to the sum of the nodes' terms."""
        width = len(scale.factors)
        products = np.zeros((width, width), np.uint64)
        is_assisted = self._roster.linking == "assisted"
        for sharers in self._partition.level(scale.query.of_clusters).split if is_assisted else ():
            products += self._gram.collect(width, scale.supports(sharers))
        return scale.words(products, np.zeros(width))
