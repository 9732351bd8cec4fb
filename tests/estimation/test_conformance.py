"""The published data sets, which are kept outside the repository."""

import json
from pathlib import Path

import pytest
from pytest import approx

from tests.estimation.support import fit, fit_counting, load

FOLDER = Path(__file__).parents[3] / "shared" / "conformance"

pytestmark = pytest.mark.skipif(not FOLDER.exists(), reason="the conformance data are not here")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("cases/*.json")), ids=lambda path: path.stem)
def test_chi_square_and_rounds(path):
    case = json.loads(path.read_text())
    result, rounds = fit_counting("\n".join(case["model"]), load(case["data"], FOLDER / "data"), **case["options"])
    assert result["fit"]["chisq"] == approx(case["expected"]["fit"]["chisq"], abs=5e-3)
    assert len(rounds) <= {"core": 1, "extended": 2}.get(case["topic"], 22)


@pytest.mark.parametrize("factor", [1e-3, 1e3, 1e5])
def test_holzinger_and_swineford_in_any_units(factor):
    columns = load("holzinger.csv", FOLDER / "data")
    model = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
    assert fit(model, columns | {"x1": columns["x1"] * factor})["fit"]["chisq"] == approx(85.306, abs=1e-3)
