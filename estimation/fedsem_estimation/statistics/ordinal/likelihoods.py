"""Derivatives of the log-likelihood of one or two variables, each of which is normal, or normal and cut into levels.

A variable's *own* derivatives are a last axis of two: in its lower and upper threshold if it is ordinal, and in its
standardized mean and variance if it is continuous.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `special` at first use, so a node starts without it.

from fedsem_estimation.arrays import Floats

FAR = 1e3
"""This stands for an infinite threshold."""

_LEAST = float(np.finfo(float).eps)
_LEAST_JOINT = _LEAST**0.5
"""A smaller probability counts as this, so that one stray answer cannot decide a correlation."""


class PairTerms(NamedTuple):
    score: Floats
    """The derivative in the correlation."""
    curvature: Floats
    """Minus the second derivative in the correlation."""
    first: Floats
    second: Floats


def density(value: Floats) -> Floats:
    return np.exp(-value * value / 2) / np.sqrt(2 * np.pi)


def probit(edges: Floats) -> Floats:
    """Return the own derivatives of an ordinal value, given the two thresholds around it."""
    return density(edges) * [-1, 1] / _between(edges)[..., None]


def normal(z: Floats) -> Floats:
    return np.stack([z, (z * z - 1) / 2], axis=-1)


def polychoric(first: Floats, second: Floats, rho: Floats) -> PairTerms:
    """Given the two variables' successive thresholds in the last axis, return a table of each term."""
    h, k, rho = np.broadcast_arrays(first[..., :, None], second[..., None, :], rho[..., None, None])
    rest = 1 - rho * rho
    given_h, given_k = (k - rho * h) / np.sqrt(rest), (h - rho * k) / np.sqrt(rest)
    joint = density(h) * density(given_h) / np.sqrt(rest)
    chance = _cells(bivariate_cdf(h, k, rho)).clip(_LEAST_JOINT)
    score = _cells(joint) / chance
    bend = _cells(joint * (rho + given_h * given_k) / rest) / chance
    by_h = np.diff(density(h) * scipy.special.ndtr(given_h), axis=-1)
    by_k = np.diff(density(k) * scipy.special.ndtr(given_k), axis=-2)
    return PairTerms(
        score,
        score * score * (chance > _LEAST_JOINT) - bend,
        np.stack([-by_h[..., :-1, :], by_h[..., 1:, :]], axis=-1) / chance[..., None],
        np.stack([-by_k[..., :-1], by_k[..., 1:]], axis=-1) / chance[..., None],
    )


def polyserial(edges: Floats, z: Floats, rho: Floats) -> PairTerms:
    rest = 1 - rho * rho
    each_rho, each_rest, each_z = rho[..., None], rest[..., None], z[..., None]
    given = (edges - each_rho * each_z) / np.sqrt(each_rest)
    by_given, slope = probit(given), (each_rho * edges - each_z) / each_rest**1.5
    score = np.vecdot(by_given, slope)
    bend = np.vecdot(by_given, edges / each_rest**1.5 + 3 * each_rho * slope / each_rest - given * slope * slope)
    by_edges = by_given / np.sqrt(each_rest)
    return PairTerms(score, score * score - bend, by_edges, _own(z, z + rho * by_edges.sum(axis=-1)))


def pearson(first: Floats, second: Floats, rho: Floats) -> PairTerms:
    rest = 1 - rho * rho
    one, other = (first - rho * second) / rest, (second - rho * first) / rest
    curvature = (one * one + other * other - 2 * rho * one * other - (1 + rho * rho) / rest) / rest
    return PairTerms(rho / rest + one * other, curvature, _own(first, one), _own(second, other))


def bivariate_cdf(h: Floats, k: Floats, rho: Floats) -> Floats:
    """Use Owen's (1956) formula. The arguments have one shape."""
    found = scipy.special.ndtr(np.minimum(h, k))
    is_inner = np.maximum(np.abs(h), np.abs(k)) < 10
    h, k = (np.where(each == 0, 1e-100, each) for each in (h[is_inner], k[is_inner]))
    rho = rho[is_inner]
    root = np.sqrt(1 - rho * rho)
    wedges = scipy.special.owens_t(h, (k / h - rho) / root) + scipy.special.owens_t(k, (h / k - rho) / root)
    found[is_inner] = (scipy.special.ndtr(h) + scipy.special.ndtr(k) - (h * k < 0)) / 2 - wedges
    return found


def _between(edges: Floats) -> Floats:
    """Take the chance of an interval in the lower tail, where small probabilities keep their digits."""
    below = scipy.special.ndtr(np.where(edges[..., :1] > 0, -edges, edges))
    return np.abs(below[..., 1] - below[..., 0]).clip(_LEAST)


def _cells(corners: Floats) -> Floats:
    return np.diff(np.diff(corners, axis=-1), axis=-2)


def _own(z: Floats, by_mean: Floats) -> Floats:
    return np.stack([by_mean, (by_mean * z - 1) / 2], axis=-1)
