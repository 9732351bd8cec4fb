"""The normalized and standardized residuals of a least-squares fit to vectors of statistics."""

from collections.abc import Iterator

import numpy as np

from fedsem_estimation.inference.moments import named_matrix
from fedsem_estimation.inference.residual_tests import KINDS, Linearized, standard_errors
from fedsem_estimation.ordinal.fitting import VectorIterate
from fedsem_estimation.ordinal.testing import Sampling
from fedsem_estimation.result import Matrix


def vector_residual_tests(iterate: VectorIterate, sampling: Sampling) -> Iterator[Matrix]:
    """With covariates, these are of the statistics that are conditional on them."""
    by_group = standard_errors(list(_linearized(iterate, sampling)), iterate, sampling.rows)
    for sample, responses, errors in zip(sampling.samples, iterate.responses, by_group, strict=True):
        layout, part, names = sample.layout, responses.block.part, sample.layout.variables
        is_threshold = layout.is_ordinal[layout.located]
        thresholds = [f"{lhs}|{rhs}" for lhs, op, rhs in layout.names if op == "|"]
        continuous = [lhs for lhs, op, _ in layout.names if op == "~1"]
        for kind, ratios in zip(KINDS, (sample.values - responses.implied) / errors, strict=True):
            locations, slopes, covariance = layout.unpack(ratios)
            for name, rows, columns, values in (
                ("covariance", names, names, covariance - np.diag(layout.is_ordinal)),
                ("mean", continuous, ["mean"], -locations[~is_threshold, None]),
                ("threshold", thresholds, ["threshold"], locations[is_threshold, None]),
                ("slope", names, layout.covariates, slopes),
            ):
                if values.size:
                    yield named_matrix(part, f"{kind}_{name}", rows, columns, values)


def _linearized(iterate: VectorIterate, sampling: Sampling) -> Iterator[Linearized]:
    jacobians, parameters = iterate.structure.group_jacobians(iterate.responses), iterate.structure.group_parameters
    for sample, target, jacobian, its in zip(sampling.samples, sampling.targets, jacobians, parameters, strict=True):
        delta = np.zeros((len(iterate.position), len(sample.values)))
        np.add.at(delta, its, jacobian)
        half = target.weighted(delta)
        weighted = (half * target.root if target.root.ndim == 1 else half @ target.root.T).T
        yield Linearized(
            sample.gamma.diagonal() / sample.rows, delta.T, weighted, sample.gamma @ weighted / sample.rows
        )
