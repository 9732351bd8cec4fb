"""Savalei's (2021) robust CFI and RMSEA, which estimate what they would be for the responses themselves.

The usual scaled indices of an ordinal fit look better than those, so the familiar cut-offs do not suit them.
"""

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.inference.measures import ChiSquare, Measures, robust_measures
from fedsem_estimation.linear import is_positive_definite
from fedsem_estimation.ordinal.fitting import VectorIterate
from fedsem_estimation.ordinal.products import NormalWeight
from fedsem_estimation.ordinal.testing import Sampling


def robust_indices(sampling: Sampling, iterate: VectorIterate, bread: Floats, df: int, is_zero: Bools) -> Measures:
    """Evaluate the normal likelihood at the estimates. `bread` is the inverse of their information.

    The indices are undefined unless the sample's and the implied correlations are positive definite. They see only
    those, so they are also undefined for a model that does not reproduce the thresholds and means.
    """
    chisq = null_chisq = 0.0
    weights, null_weights, pulled, plain, nothing = [], [], [], [], np.zeros((0, len(is_zero)))
    groups = zip(sampling.samples, sampling.targets, iterate.responses, iterate.slopes, strict=True)
    for sample, target, responses, slopes in groups:
        layout, jacobian = sample.layout, slopes / target.root
        observed, implied, null = (
            layout.unpack(each)[2] for each in (sample.values, responses.implied, sample.values * ~is_zero)
        )
        misfit = np.abs(target.weighted(target.values - responses.implied)[: len(layout.located)]).max()
        if misfit > 1e-3 or not all(map(is_positive_definite, (observed, implied, null))):
            undefined = ChiSquare(np.float64(np.nan), df, np.float64(np.nan))
            return robust_measures(undefined, undefined, sampling.rows)
        weights.append(NormalWeight.of(layout, implied, np.ones_like(is_zero)))
        null_weights.append(NormalWeight.of(layout, null, is_zero))
        chisq += sample.rows * _discrepancy(weights[-1].inverse @ observed)
        null_chisq += sample.rows * _discrepancy(null_weights[-1].inverse @ observed)
        pulled.append(weights[-1].pull(jacobian))
        plain.append((sample.rows - 1) * pulled[-1] @ jacobian.T)
    around, products = bread @ iterate.structure.gather(plain) @ bread, []
    for group, sample in enumerate(sampling.samples):
        its = np.ix_(*[iterate.structure.group_parameters[group]] * 2)
        moved = iterate.slopes[group] * sampling.targets[group].root
        products.append((around[its] @ moved / (sample.rows - 1) - 2 * bread[its] @ pulled[group], moved))
    trace, null_df = sampling.trace(weights, products), int(is_zero.sum()) * len(weights)
    null_trace = sampling.trace(null_weights, [(nothing, nothing)] * len(weights))
    own = ChiSquare(np.float64(chisq), df, np.float64(trace / df if df else 1))
    baseline = ChiSquare(np.float64(null_chisq), null_df, np.float64(null_trace / max(null_df, 1)))
    return robust_measures(own, baseline, sampling.rows / len(sampling.samples))


def _discrepancy(ratio: Floats) -> float:
    return float(ratio.trace() - np.linalg.slogdet(ratio)[1] - len(ratio))
