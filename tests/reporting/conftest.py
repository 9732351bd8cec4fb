import polars as pl
import pytest

import fedsem
from tests.reporting.studies import HOSTILE, MEDIATION, POPULATION


@pytest.fixture(scope="session")
def rows():
    return fedsem.simulate(POPULATION, 400, 1)


@pytest.fixture(scope="session")
def plain(rows):
    extras = dict.fromkeys(("effects", "paths", "modification_indices", "residuals", "matrices"), True)
    return fedsem.fit(MEDIATION, rows, monte_carlo=500, **extras).to_dict()


@pytest.fixture(scope="session")
def grouped(rows):
    labelled = rows.with_columns(area=pl.Series(["rural", "urban"] * 200))
    return fedsem.fit(
        MEDIATION.split("indirect")[0].replace("a*", "").replace("b*", ""), labelled, group="area"
    ).to_dict()


@pytest.fixture(scope="session")
def heywood():
    """q1 correlates with the others more than one factor allows."""
    rows = fedsem.simulate("q1 ~~ 0.7*q2 + 0.7*q3; q2 ~~ 0.3*q3", 500, 1)
    return fedsem.fit("f =~ q1 + q2 + q3", rows).to_dict()


@pytest.fixture(params=HOSTILE)
def hostile(request, grouped):
    """The text, and a result that has it for a variable, a group, a site, a comment and a warning."""
    text = request.param

    def renamed(value):
        if isinstance(value, dict):
            return {key: renamed(each) for key, each in value.items()}
        if isinstance(value, list):
            return [renamed(each) for each in value]
        return text if value in ("q2", "rural") else value

    result = renamed(grouped)
    result["model"] += f"# {text}"
    result["warnings"] = [{"code": "a-warning", "message": text}]
    result["federation"] = {
        **dict.fromkeys(("rounds", "messages", "bytes", "rows_linked"), 1),
        "mode": "ring",
        "partition": "vertical",
        "holds": [{"node": text, "rule": text}],
        "job": text,
        "nodes": [{"node": text, "dataset": text, "version": text, "variables": [text]}],
    }
    return text, result
