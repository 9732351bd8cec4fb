"""The third stage: the estimates' asymptotic covariance, B⁻¹ (Σssᵀ) B⁻ᵀ, for the stacked scores s of both stages.

B is triangular, since a correlation depends on its variables' margins and not the other way round. As in Muthén
(1984), its blocks are sums of products of scores.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # It loads `linalg` at first use, so other fits start without it.

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.ordinal.margins import Answers, Margins


@dataclass(frozen=True)
class Sensitivity:
    margins: Margins
    first: Ints
    second: Ints
    rho: Floats
    own: Floats
    """For each variable, the products of its scores, with 1 on the diagonal for padding."""
    joint: Floats
    """For each pair, the answer of `PairSums` with `of_products`."""

    @classmethod
    def of_tables(
        cls, margins: Margins, first: Ints, second: Ints, rho: Floats, counts: Floats, tables: Floats
    ) -> "Sensitivity":
        """Fill in what the counts and the first pairs' tables determine, which is nothing if there are covariates."""
        (width, size), count = margins.parameters.shape, len(tables)
        own, joint = np.zeros((width, size, size)), np.zeros((len(rho), 1 + 2 * size))
        if not len(margins.covariates):
            scores = _by_level(margins)
            own = np.einsum("kva,vk,kvb->vab", scores, counts, scores) + np.eye(size) * ~margins.is_used[:, None]
            terms = margins.tables(first[:count], second[:count], rho[:count])
            weighted = tables * terms.score
            one, other = (
                (weighted[..., None] * terms.first).sum(axis=2),
                (weighted[..., None] * terms.second).sum(axis=1),
            )
            by_threshold = (each[:, :-1, 1] + each[:, 1:, 0] for each in (one, other))
            joint[:count] = np.column_stack([(weighted * terms.score).sum(axis=(1, 2)), *by_threshold])
        return cls(margins, first, second, rho, own, joint)

    def nearby_products(self, of_levels: Floats, tables: Floats) -> Floats:
        """Give the part of Σssᵀ on which each statistic's own variance rests, if all pairs have only their tables.

        `of_levels` is the Gram of the levels' indicators.
        """
        margins, pairs = self.margins, np.arange(len(self.rho))
        width, size = margins.parameters.shape
        scores = _by_level(margins).swapaxes(0, 1)
        levels = scipy.linalg.block_diag(*scores)[(np.arange(size + 1) <= margins.thresholds[:, None]).ravel()]
        weighted = tables * margins.tables(self.first, self.second, self.rho).score
        crossed = np.zeros((len(pairs), width, size))
        for side, axis in ((self.first, 2), (self.second, 1)):
            crossed[pairs, side] = np.einsum("pk,pka->pa", weighted.sum(axis=axis), scores[side])
        levels, crossed = levels[:, margins.is_used.ravel()], crossed[:, margins.is_used]
        return np.block([[levels.T @ of_levels @ levels, crossed.T], [crossed, np.diag(self.joint[:, 0])]])

    @staticmethod
    def unpack(margins: Margins, chosen: Ints, sums: Floats) -> tuple[Floats, Floats]:
        """Read the answer of `MarginSums` as vectors and matrices."""
        is_used, sums = margins.is_used[chosen], sums.reshape(len(chosen), -1)
        size = is_used.shape[1]
        (one, other), matrices = np.triu_indices(size), np.zeros((len(chosen), size, size))
        matrices[:, one, other] = matrices[:, other, one] = sums[:, size:]
        return sums[:, :size] * is_used, np.where(is_used[:, None] & is_used[:, :, None], matrices, np.eye(size))


@dataclass(frozen=True)
class Influence:
    """This takes the scores of both stages to the errors of the statistics."""

    of_margins: Floats
    """Statistics by the margins' scores, which come first."""
    pair: Ints
    """The last statistics are the covariances. Each also takes one pair's score, times its `of_pair`."""
    of_pair: Floats

    def __call__(self, scores: Floats) -> Floats:
        found = self.of_margins @ scores[: self.of_margins.shape[1]]
        found[len(found) - len(self.pair) :] += scores[self.pair] * self.of_pair[:, None]
        return found

    def covariance(self, products: Floats) -> Floats:
        """Apply it to both sides of the scores' products. One triangle is worked out, a band of rows at a time."""
        dense, first = self.of_margins, self.of_margins.shape[1]
        half = dense @ products[:first, :first] / 2
        half[first:] += products[self.pair, :first] * self.of_pair[:, None]
        left, right = np.hstack([dense, half]), np.hstack([half, dense])
        place, factor = np.pad(self.pair, (first, 0)), np.pad(self.of_pair, (first, 0))
        found = np.empty(products.shape)
        for band in slices(len(found), 256):
            rows = left[band] @ right[: band.stop].T
            rows += products[place[band]].take(place[: band.stop], 1) * np.outer(factor[band], factor[: band.stop])
            found[band, : band.stop], found[: band.start, band] = rows, rows[:, : band.start].T
        return found


def in_raw_units(found: Sensitivity, centre: Floats, scale: Floats, pair_order: Ints) -> tuple[Floats, Influence]:
    """Return the statistics in the order of a `Layout`, and the scores' influence on them."""
    margins, first, second = found.margins, found.first, found.second
    (width, size), slots, is_ordinal = margins.parameters.shape, margins.slots, margins.is_ordinal
    y_scale, y_centre = np.where(is_ordinal, 1, scale[margins.variables]), centre[margins.variables] * ~is_ordinal
    x_scale, x_centre = scale[margins.covariates], centre[margins.covariates]
    slot = np.arange(size)
    is_variance = ~is_ordinal[:, None] & (slot == 1)
    is_location = margins.is_used & ~is_variance & (slot < slots)

    to_raw = (
        np.eye(size) * np.append(np.ones(slots), 1 / x_scale) * y_scale[:, None, None] ** (1 + is_variance[:, None])
    )
    to_raw[:, :, slots:] += is_location[:, :, None] * (y_scale[:, None] * x_centre / x_scale)[:, None]
    raw = np.einsum("vab,vb->va", to_raw, margins.parameters) - is_location * y_centre[:, None]
    place = np.arange(width * size).reshape(width, size)
    order = np.concatenate([place[is_location], place[:, slots:].T.ravel(), place[is_variance]])

    inverse, pairs = np.linalg.inv(found.own), np.arange(len(first))
    of_margins = np.zeros((width, size, width, size))
    of_margins[np.arange(width), :, np.arange(width)] = to_raw @ inverse
    sd = y_scale * margins.sd
    covariances, by_score = found.rho * sd[first] * sd[second], sd[first] * sd[second] / found.joint[:, 0]
    of_pairs = np.zeros((len(first), width, size))
    for side, crossed in zip((first, second), np.split(found.joint[:, 1:], 2, axis=1), strict=True):
        direct = is_variance[side] * (covariances / (2 * margins.sd[side] ** 2))[:, None]
        of_pairs[pairs, side] = np.einsum("pa,pab->pb", direct - by_score[:, None] * crossed, inverse[side])
    dense = np.concatenate([of_margins.reshape(-1, width, size)[order], of_pairs[pair_order]])[:, margins.is_used]
    influence = Influence(dense, len(order) + pair_order, by_score[pair_order])
    return np.append(raw.ravel()[order], covariances[pair_order]), influence


def _by_level(margins: Margins) -> Floats:
    """Give the margins' scores without covariates, as levels by variables by parameters."""
    width, size = margins.parameters.shape
    levels = Answers(np.arange(width), np.arange(size + 1)[:, None], np.zeros((1, width)))
    return margins.by_parameter(levels, margins.own(levels), np.zeros(0)) * margins.is_used
