"""Modification indices of complete rows take a short cut, which must give what the general formula does."""

import numpy as np
import pytest
from pytest import approx

from fedsem_estimation.inference import modification
from tests.estimation.support import draw, fit

ITEMS = "f =~ a1 + a2 + a3 + a4 + a5 + a6; g =~ b1 + b2 + b3 + b4 + b5"
GROWTH = "i =~ 1*a1 + 1*a2 + 1*a3 + 1*a4 + 1*a5; s =~ 70*a1 + 71*a2 + 72*a3 + 73*a4 + 74*a5"


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (f"{ITEMS}; g ~ f + x; y ~ g + x + a1 + b1", {"meanstructure": True}),
        (f"{ITEMS}; f ~ 1; a1 + a2 + a3 ~ 0*1", {"estimator": "MLR"}),
        (ITEMS, {"group": "group", "group_equal": ["loadings", "intercepts"], "score_tests": True}),
        (f"{GROWTH}; i + s ~ x", {"preset": "growth"}),
    ],
)
def test_the_short_cut_gives_the_general_indices(model, options, monkeypatch):
    columns = draw(f"{ITEMS}; g ~ f + x; y ~ g; f ~ c(1, 2)*1; a2 ~ 0.3*1; x ~ 2*1")

    def indices():
        result = fit(model, columns, modification_indices=True, **options)
        rows = [*result["modification_indices"], *(result["score_tests"] or ())]
        return {(*list(row.values())[:4], name): row[name] for row in rows for name in row.keys() & {"mi", "x2", "epc"}}

    short = indices()
    monkeypatch.setattr(modification, "_is_plain", lambda *given: np.zeros(len(given[-1].row), bool))
    assert len(short) > 20
    assert short == approx(indices(), rel=1e-6, abs=1e-8)
