"""The rules for sampling weights, the bootstrap and FIML at two levels."""

import numpy as np
import pytest
from pytest import approx

from fedsem_base.errors import RefusedError
from fedsem_estimation.statistics.needs import Resampling
from fedsem_estimation.statistics.preparation import Preparation
from fedsem_estimation.statistics.replicates import Replicates
from fedsem_node.disclosure import studies
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import normal
from tests.protocol import harness
from tests.protocol.harness import needs_of

MODEL, DRAWS = "a ~ b + c", {"se": "bootstrap", "bootstrap": 20}


def weighted(rows=300, **weights):
    return normal(rows) | {"w": np.random.default_rng(1).lognormal(0, 0.4, rows)} | weights


def causes(consortium):
    findings = (each for site in consortium.sites.values() for request in site.asked for each in request.findings)
    return {each.cause for each in findings if each.rule != "ordinal-trials"}


def test_ordinary_weights_and_draws_need_only_agreement(tmp_path):
    consortium = Consortium(tmp_path, {"school": weighted()})
    for options in ({}, {"sampling_weights": "w"}, DRAWS):
        consortium.fit(MODEL, **options)
        assert consortium.found == {}
        assert len(consortium.sites["school"].asked) == bool(options)


def test_one_huge_weight_shows_its_row_unless_that_is_left_out(tmp_path):
    columns = weighted()
    columns["w"][7] = 1e6
    first = {}
    for answer in ("approve", "protect"):
        consortium = Consortium(tmp_path / answer, {"school": columns}, answer)
        products = consortium.products("abc", weights="w")
        first[answer] = products[0, 1:] / products[0, 0]
        assert "heavy weights" in causes(consortium)
    assert first["approve"] == approx([columns[name][7] for name in "abc"], abs=0.01)
    assert first["protect"] == approx([0, 0, 0], abs=0.2)


def test_two_weights_that_differ_for_one_person_show_that_person(tmp_path):
    columns = weighted()
    columns["trimmed"] = np.minimum(columns["w"], np.sort(columns["w"])[-2])
    approving, rejecting = (Consortium(tmp_path / each, {"school": columns}, each) for each in ("approve", "reject"))
    whole, trimmed = (approving.products("abc", weights=name) * columns[name].mean() for name in ("w", "trimmed"))
    gap = (whole - trimmed)[0]
    assert gap[1:] / gap[0] == approx([columns[name][columns["w"].argmax()] for name in "abc"])
    rejecting.products("abc", weights="w")
    with rejecting.refusing():
        rejecting.products("abc", weights="trimmed")
    assert causes(rejecting) == {"similar weights"}


@pytest.mark.parametrize("weights_first", [True, False])
def test_weights_of_zero_and_a_filter_that_nearly_agree_show_the_person_between(tmp_path, weights_first):
    place = np.arange(600)
    columns, gaps = normal(600) | {"w": 1.0 * (place < 300), "k": 1.0 * ((place < 300) & (place != 7))}, {}
    jobs = [{"weights": "w"}, {"preparation": Preparation("k == 1")}][:: 1 if weights_first else -1]
    for answer in ("approve", "protect"):
        consortium = Consortium(tmp_path / answer, {"school": columns}, answer)
        told = [consortium.products("abc", **needs)[0] for needs in jobs]
        assert causes(consortium) == {"weights as filters"}
        by_weight, by_filter = told if weights_first else told[::-1]
        gaps[answer] = by_weight / by_weight[0] * 300 - by_filter
    assert gaps["approve"] == approx([1, *(columns[name][7] for name in "abc")], abs=1e-5)
    assert gaps["protect"][1] != approx(columns["a"][7], abs=0.01)


def test_weights_that_are_equal_but_for_a_few_are_a_difference_from_the_totals(tmp_path):
    consortium = Consortium(tmp_path, {"school": weighted(w=1 + 0.01 * (np.arange(300) < 3))})
    with consortium.refusing():
        consortium.fit(MODEL, sampling_weights="w")
    assert consortium.found == {"school": {"differencing"}}


def test_a_node_that_holds_only_the_weight_judges_it_for_its_peer(tmp_path):
    columns, keys = weighted(), {"id": np.arange(300)}
    columns["w"][7] = 1e6
    consortium = Consortium(tmp_path, {"school": normal(300) | keys, "agency": {"w": columns["w"]} | keys}, "approve")
    consortium.fit(MODEL, sampling_weights="w")
    assert "small-stratum" in consortium.found["agency"] & consortium.found["school"]


def test_a_draw_shows_a_person_with_a_rare_value_so_that_is_a_finding(tmp_path):
    columns = normal(300, "ab") | {"c": 1.0 * (np.arange(300) < 6)}
    needs = needs_of(tuple("abc"), bootstrap=Resampling(300, 0), higher_moments=35)
    query = Replicates(observed=np.ones(3, bool), seed=0, first=0, draws=300)
    with Consortium(tmp_path / "approve", {"school": columns}, "approve").statistics(needs) as statistics:
        summary, standard = statistics.summary, query.products(statistics.ask([query])[0])
    units = np.diag([1, *summary.scale])
    units[1:, 0] = summary.centre
    with_rare = (units @ standard @ units.T)[:, 3]
    shown = with_rare[np.isclose(with_rare[:, 0], 1), 1]
    assert len(shown) and np.isclose(shown[:, None], columns["a"][:6]).any(axis=1).all()
    consortium = Consortium(tmp_path / "reject", {"school": columns})
    consortium.fit(MODEL)
    with consortium.refusing():
        consortium.fit(MODEL, **DRAWS)
    assert causes(consortium) == {"bootstrap of rare values of c"}


def test_two_bootstraps_can_be_subtracted_draw_by_draw(tmp_path):
    columns, told = normal(312) | {"id": np.arange(312)}, []
    needs = needs_of(tuple("abc"), bootstrap=Resampling(500, 0), higher_moments=35)
    query = Replicates(observed=np.ones(3, bool), seed=0, first=0, draws=500)
    consortium = Consortium(tmp_path, {"school": columns}, "approve")
    for rows in (300, 312):
        consortium.sites["school"].write({name: values[:rows] for name, values in columns.items()})
        with consortium.statistics(needs) as statistics:
            told.append(query.products(statistics.ask([query])[0])[:, 0, 0].round())
    # Each difference is a draw of the twelve newcomers alone.
    assert 0 <= (told[1] - told[0]).min() < 7
    assert causes(consortium) == {"row sets"}


@pytest.mark.parametrize(("labels", "option"), [(np.arange(300) < 29, "group"), (np.arange(300) % 29, "cluster")])
def test_under_thirty_people_or_clusters_are_a_finding(tmp_path, labels, option):
    consortium = Consortium(tmp_path, {"school": normal(300) | {"ward": labels.astype(int).astype(str)}})
    with consortium.refusing():
        consortium.fit(MODEL, **DRAWS, **{option: "ward"})
    assert "bootstrap" in causes(consortium)


def test_direct_linking_makes_the_draws_a_finding(tmp_path, monkeypatch):
    keys, columns = {"id": np.arange(300)}, normal(300)
    tables = {"school": {"a": columns["a"]} | keys, "clinic": {"b": columns["b"], "c": columns["c"]} | keys}
    consortium = Consortium(tmp_path, tables)
    consortium.fit(MODEL, **DRAWS)
    assert consortium.found == {}
    monkeypatch.setattr(harness, "CONSENTS", tuple(each for each in harness.CONSENTS if each != "assisted"))
    with consortium.refusing():
        consortium.fit(MODEL, **DRAWS)
    assert causes(consortium) == {"bootstrap under direct linking"}


def test_a_study_has_a_limit_of_draws_over_all_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "MAX_BOOTSTRAP", 50)
    consortium = Consortium(tmp_path, {"school": normal(300)})
    consortium.study(MODEL, **DRAWS)
    for seed in (1, 2, 1):
        consortium.fit_in_study(MODEL, seed=seed, **DRAWS)
    with pytest.raises(RefusedError) as refusal:
        consortium.fit_in_study(MODEL, seed=3, **DRAWS)
    assert refusal.value.code == "draws-spent"


def test_fiml_at_two_levels_is_always_a_finding(tmp_path):
    columns, model = (
        normal(400, "ab") | {"ward": (np.arange(400) % 40).astype(str)},
        "level: 1\na ~~ b\nlevel: 2\na ~~ b",
    )
    columns["a"][::7] = np.nan
    consortium = Consortium(tmp_path, {"school": columns})
    with consortium.refusing():
        consortium.fit(model, cluster="ward", missing="fiml")
    assert "rare strata within clusters" in causes(consortium)
