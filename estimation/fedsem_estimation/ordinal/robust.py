"""Savalei's (2021) robust CFI and RMSEA, which estimate what they would be for the responses themselves.

The usual scaled indices of an ordinal fit look better than those, so the familiar cut-offs do not suit them.
"""

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.inference.measures import ChiSquare, Measures, robust_measures
from fedsem_estimation.linear import is_positive_definite
from fedsem_estimation.ordinal.fitting import VectorIterate
from fedsem_estimation.ordinal.sample import SampleVector
from fedsem_estimation.ordinal.testing import Sampling


def robust_indices(sampling: Sampling, iterate: VectorIterate, bread: Floats, df: int, is_zero: Bools) -> Measures:
    """Evaluate the normal likelihood at the estimates. `bread` is the inverse of their information.

    The indices are undefined unless the sample's and the implied correlations are positive definite. They see only
    those, so they are also undefined for a model that does not reproduce the thresholds and means.
    """
    chisq = null_chisq = 0.0
    weights, null_weights, jacobians, pulled = [], [], [], []
    groups = zip(sampling.samples, sampling.targets, iterate.responses, iterate.slopes, strict=True)
    for sample, target, responses, slopes in groups:
        located = len(sample.layout.located)
        value, weight = _normal(sample, responses.implied)
        if np.abs(target.weighted(target.values - responses.implied)[:located]).max() > 1e-3:
            value = np.nan
        null_value, null_weight = _normal(sample, sample.values * ~is_zero)
        chisq, null_chisq = chisq + value, null_chisq + null_value
        weights.append(np.pad(weight, (located, 0)))
        null_weights.append(np.pad(null_weight, (located, 0)) * np.outer(is_zero, is_zero))
        jacobians.append(slopes / target.root)
        pulled.append(jacobians[-1] @ weights[-1])
    if np.isnan(chisq + null_chisq):
        weights = null_weights = []
    counts = [sample.rows - 1 for sample in sampling.samples]
    plain = [count * one @ other.T for count, one, other in zip(counts, pulled, jacobians, strict=True)]
    around = bread @ iterate.structure.gather(plain) @ bread
    for group, weight in enumerate(weights):
        its = np.ix_(*[iterate.structure.group_parameters[group]] * 2)
        moved = iterate.slopes[group] * sampling.targets[group].root
        weight += (moved.T @ around[its] / counts[group] - 2 * pulled[group].T @ bread[its]) @ moved
    trace, null_trace = (sampling.trace(each) if each else np.nan for each in (weights, null_weights))
    null_df = int(is_zero.sum()) * len(sampling.samples)
    own = ChiSquare(np.float64(chisq), df, np.float64(trace / df if df else 1))
    baseline = ChiSquare(np.float64(null_chisq), null_df, np.float64(null_trace / max(null_df, 1)))
    return robust_measures(own, baseline, sampling.rows / len(sampling.samples))


def _normal(sample: SampleVector, values: Floats) -> tuple[float, Floats]:
    """Return the likelihood ratio statistic at these values, and one normal row's information on the covariances."""
    (one, other), (observed, implied) = (
        sample.layout.pairs,
        (sample.layout.unpack(each)[2] for each in (sample.values, values)),
    )
    if not (is_positive_definite(observed) and is_positive_definite(implied)):
        return np.nan, np.full((len(one), len(one)), np.nan)
    inverse, halved = np.linalg.inv(implied), np.where(one == other, 0.5, 1)
    ratio, left, right = inverse @ observed, inverse[one] * halved[:, None], inverse[other]
    weight = (left[:, one] * right[:, other] + left[:, other] * right[:, one]) * halved
    return sample.rows * float(ratio.trace() - np.linalg.slogdet(ratio)[1] - len(ratio)), weight
