"""Pooled moments that have been released once, as a source of statistics for any model that they determine."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct, structs

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.higher_moments import FourthMoments
from fedsem_estimation.statistics.higher_query import FeatureQuery
from fedsem_estimation.statistics.layout import no_rows, no_weight
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.queries import Answer, Scatter, StratumScatter
from fedsem_estimation.statistics.source import Query, StatisticsSource
from fedsem_estimation.statistics.summary import Attrition, GroupSample, SampleSummary, Strata, UnivariateMoments
from fedsem_estimation.statistics.units import Units, made_up_rows

_ROUND_PRODUCTS = 2**22
_ROUNDING = 1e-13
"""A variance below this share of the pooled one is taken for 0."""


class GroupMoments(Struct, frozen=True):
    label: str | None
    observed: Bools
    """Strata by variables."""
    size: Ints
    products: Floats
    """For each stratum, the products of (1, x) over its units, with 0 for a missing cell."""
    people: Floats | None = None
    """At two levels, where the units are clusters, these are the same products over the people."""
    fourth: Floats | None = None
    """The products of `FourthMoments`."""
    count: Ints | None = None
    """With sampling weights, each stratum's rows. The products are then weighted."""
    mean_weight: float = 1.0
    """The weights were divided by this."""


class StoredMoments(Struct, frozen=True):
    """Every moment is about (value − centre) / scale."""

    variables: tuple[str, ...]
    centre: Floats
    scale: Floats
    groups: tuple[GroupMoments, ...]
    attrition: Attrition
    noise: float = 0.0

    @classmethod
    def ask(cls, source: StatisticsSource, needs: DataNeeds, with_fourth: bool) -> "StoredMoments":
        summary, width = source.summary, len(needs.variables)
        queries: list[Query] = [
            StratumScatter(group=index, observed=observed, size=size, two_level=needs.two_level)
            for index, group in enumerate(summary.groups)
            for observed, size in zip(group.strata.observed, group.strata.size.tolist(), strict=True)
        ]
        queries += [Scatter(group=index) for index in range(len(summary.groups)) if needs.two_level]
        step = max(_ROUND_PRODUCTS // width**2, 1)
        answers = [each for start in range(0, len(queries), step) for each in source.ask(queries[start : start + step])]
        answered, groups = iter(answers), []
        products = [[_bordered(total, next(answered)) for total in group.strata.total] for group in summary.groups]
        for index, group in enumerate(summary.groups):
            people = _bordered(group.rows, next(answered)) if needs.two_level else None
            fourth = source.ask([FourthMoments(group=index, variables=width)])[0].products if with_fourth else None
            strata = group.strata
            own = GroupMoments(group.label, strata.observed, strata.size, np.array(products[index]), people, fourth)
            weighted = {"count": strata.count, "mean_weight": group.mean_weight} if needs.weights else {}
            groups.append(structs.replace(own, **weighted))
        noise = max(answer.noise for answer in answers)
        return cls(needs.variables, summary.centre, summary.scale, tuple(groups), summary.attrition, noise)

    def restated(self, variables: Sequence[str], centre: Floats, scale: Floats) -> "StoredMoments":
        """Give the second moments of a single level about another centre and scale of some variables."""
        chosen = [self.variables.index(name) for name in variables]
        centres, scales, groups = self.centre.copy(), self.scale.copy(), []
        centres[chosen], scales[chosen] = centre, scale
        for group in self.groups:
            change = np.tile(np.diag(np.append(1, self.scale / scales)), (len(group.observed), 1, 1))
            change[:, 0, 1:] = group.observed * (self.centre - centres) / scales
            groups.append(structs.replace(group, products=change.mT @ group.products @ change, fourth=None))
        return structs.replace(self, centre=centres, scale=scales, groups=tuple(groups))


class StoredStatistics:
    """A `StatisticsSource` for an analysis whose variables and groups are among the stored ones."""

    def __init__(self, stored: StoredMoments, needs: DataNeeds) -> None:
        chosen = np.array([stored.variables.index(name) for name in needs.variables])
        by_label = {group.label: [group] for group in stored.groups}
        by_label = by_label if needs.group else {None: list(stored.groups)}
        for label in needs.groups or ():
            if label not in by_label:
                message = f"No usable row has {needs.group} = {label!r}. Correct group_order, or leave it out."
                raise DataError("unknown-group", message, needs.group or "")
        self._noise = stored.noise
        self._groups = [_Group(label, by_label[label], chosen, needs) for label in needs.groups or by_label]
        samples = tuple(group.sample(stored.noise) for group in self._groups)
        self.summary = SampleSummary(stored.centre[chosen], stored.scale[chosen], samples, stored.attrition)

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        return [self._answer(query, self._groups[query.group]) for query in queries]

    def products(self, group: int) -> Floats:
        """For each stratum of a group, the products of (1, x)."""
        return self._groups[group].products

    def _answer(self, query: Query, group: "_Group") -> Answer:
        if isinstance(query, FeatureQuery):
            return group.higher(query)
        answer = query.evaluate(group.units if query.of_clusters or group.people is None else group.people)
        return query.finish(Answer(answer.sums, answer.products, self._noise))


class _Group:
    def __init__(self, label: str | None, parts: Sequence[GroupMoments], chosen: Ints, needs: DataNeeds) -> None:
        self._label, self._parts, self._needs = label, parts, needs
        self._entries = np.append(0, chosen + 1)
        required = np.isin(needs.variables, needs.required)
        merged: dict[tuple[int, bytes, int], Floats] = defaultdict(lambda: np.zeros((len(chosen) + 1,) * 2))
        counts = Counter[tuple[int, bytes, int]]()
        for part in parts:
            rows = np.rint(part.products[:, 0, 0]).astype(int) if part.count is None else part.count
            for index, observed in enumerate(part.observed[:, chosen]):
                if observed.any() and observed[required].all():
                    key = -observed.sum(), observed.tobytes(), part.size[index]
                    merged[key] += part.mean_weight * self._narrowed(part.products[index])
                    counts[key] += rows[index]
        if not merged:
            raise no_rows(needs)
        keys = sorted(merged)
        products, count = np.array([merged[key] for key in keys]), np.array([counts[key] for key in keys])
        self._mean_weight = float(products[:, 0, 0].sum() / count.sum()) if needs.weights else 1.0
        if not self._mean_weight > 0:
            raise no_weight(needs, label)
        self.products = products / self._mean_weight
        observed = np.array([np.frombuffer(key[1], bool) for key in keys])
        weight = self.products[:, 0, 0] if needs.weights else None
        self._strata = Strata(observed, np.array([key[2] for key in keys]), count, weight)
        of_people = [self._narrowed(part.people) for part in parts if part.people is not None]
        self._of_people = np.sum(of_people, axis=0) if of_people else None

    def sample(self, noise: float) -> GroupSample:
        whole, count = self.products.sum(axis=0), self._strata.total @ self._strata.observed
        sums, squares = whole[0, 1:], whole.diagonal()[1:]
        if (people := self._of_people) is not None:
            own = np.isin(self._needs.variables, self._needs.cluster_level)
            count = np.where(own, count, people[0, 0])
            sums, squares = np.where(own, sums, people[0, 1:]), np.where(own, squares, people.diagonal()[1:])
        mean = sums / np.where(count > 0, count, 1)
        variance = squares / np.where(count > 0, count, 1) - mean**2
        variance[variance < _ROUNDING * (1 + mean**2) + 10 * noise * np.abs(mean) / np.sqrt(count.clip(1))] = 0
        clusters = int(self._strata.count.sum()) if self._needs.two_level else 0
        spread, mean_weight = UnivariateMoments(count.astype(float), mean, variance), self._mean_weight
        return GroupSample(
            self._label, self._strata, spread, clusters, {}, mean_weight if self._needs.weights else None
        )

    @cached_property
    def units(self) -> Units:
        return _units(self._strata.observed, self._strata.size, made_up_rows(self.products))

    @cached_property
    def people(self) -> Units | None:
        if self._of_people is None:
            return None
        return _units(self._strata.observed[:1], np.ones(1, int), made_up_rows(self._of_people[None]))

    def higher(self, query: FeatureQuery) -> Answer:
        """A quadratic feature's coefficients follow from its values at a few points, and its moments from those."""
        order = len(self._entries)
        left, right = np.triu_indices(order)
        is_linear, is_square = left == 0, (left == right) & (left > 0)
        points = np.eye(order)[left] * np.where(is_square, -2, 1)[:, None] + np.eye(order)[right]
        points[:, 0] = 1
        # The points are 0, then each e_j, then for i ≤ j either −e_i or e_i + e_j.
        values = np.vstack(list(query.features(_units(self._strata.observed, self._strata.size, points[None]))))
        terms = values - values[left] - values[right] + values[0]
        terms[is_square] = (values[is_square] + values[1:order]) / 2 - values[0]
        terms[is_linear] = [values[0], *(values[1:order] - values[is_square]) / 2]
        weighted = self._fourth @ terms
        if query.signs is None:
            return Answer(self.products.sum(axis=0)[left, right] @ terms, terms.T @ weighted)
        return Answer(np.array([(terms * weighted).sum(axis=0) @ query.signs]), np.zeros((0, 0)))

    @cached_property
    def _fourth(self) -> Floats:
        order = self._parts[0].products.shape[-1]
        place, upper = np.zeros((order, order), int), np.triu_indices(order)
        place[upper] = place.T[upper] = np.arange(len(upper[0]))
        kept = place[self._entries[:, None], self._entries][np.triu_indices(len(self._entries))]
        parts = [(part.fourth, part.mean_weight / self._mean_weight) for part in self._parts if part.fourth is not None]
        return np.sum([fourth[np.ix_(kept, kept)] * weight**2 for fourth, weight in parts], axis=0)

    def _narrowed(self, products: Floats) -> Floats:
        return products[self._entries[:, None], self._entries]


def _bordered(count: float, answer: Answer) -> Floats:
    return np.block([[count, answer.sums], [answer.sums[:, None], answer.products]])


def _units(observed: Bools, size: Ints, rows: Floats) -> Units:
    """`rows` is strata by rows by (1, x)."""
    flat = rows.reshape(-1, rows.shape[-1])
    strata = Strata(observed, size, np.full(len(rows), rows.shape[1]))
    return Units(strata, np.arange(observed.shape[1]), lambda place: flat[place, 1:], flat[:, 0])
