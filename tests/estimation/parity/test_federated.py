"""Standardized residuals ask for more than the fit does, and the nodes must be told so beforehand."""

import numpy as np
import pytest
from pytest import approx

from tests.protocol.harness import Network
from tests.protocol.layouts import factor_data, scatter
from tests.protocol.test_fit import FACTOR, pooled_fit


@pytest.mark.parametrize("options", [{"estimator": "MLR"}, {"estimator": "MLM"}, {"information": "observed"}])
def test_standardized_residuals_on_split_rows(options):
    rng = np.random.default_rng(1)
    pooled, datasets = scatter(rng, factor_data(rng, 400, 6), None, 3)
    fits = (
        Network(datasets).fit(FACTOR, "ring", residuals=True, **options),
        pooled_fit(FACTOR, pooled, residuals=True, **options),
    )
    found, expected = ({each["name"]: each["values"] for each in fit["residuals"]} for fit in fits)
    assert np.array(found["standardized_covariance"]) == approx(np.array(expected["standardized_covariance"]), abs=1e-3)
