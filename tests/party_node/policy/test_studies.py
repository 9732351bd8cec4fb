"""Studies of ordinary data: what they cost a custodian, and what protection costs the researcher."""

from dataclasses import replace

import numpy as np
import pytest

from fedsem_base.errors import RefusedError
from fedsem_estimation.statistics.patterns import distinct, pack
from fedsem_node.disclosure import JobReview
from fedsem_node.disclosure.merging import merged_patterns
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import normal, take
from tests.party_node.policy.surveys import ITEMS, by_columns, by_rows, schools, survey, waves

TWO_LEVELS = "level: 1\n y ~ x\nlevel: 2\n y ~ x + w"


def spread(columns, sites):
    return by_columns(columns) if sites == "linked" else by_rows(columns, sites)


def decisions(consortium):
    return max(len(site.asked) for site in consortium.sites.values())


def cells(release):
    return sum(each["n"] * len(each["variables"]) for each in release.sample_moments()["groups"][0]["patterns"])


@pytest.mark.parametrize("group", [None, "sex"])
@pytest.mark.parametrize("sites", [1, 3, 5, 10, "linked"])
def test_a_listwise_survey_costs_one_decision_and_has_no_finding(tmp_path, sites, group):
    consortium = Consortium(tmp_path, spread(survey(), sites), waive=())
    consortium.study(variables=ITEMS, group=group)
    assert [len(site.asked) for site in consortium.sites.values()] == [1] * len(consortium.sites)
    assert all(rules == {"new-roster"} for rules in consortium.found.values())


@pytest.mark.parametrize(("sites", "first"), [(3, 20), (3, 18), ("linked", 20)])
def test_similar_studies_lose_under_a_tenth(tmp_path, sites, first):
    columns, rng = survey(), np.random.default_rng(1)
    consortium = Consortium(tmp_path, spread(columns, sites), "protect")
    consortium.study(variables=ITEMS[:first])
    for _ in range(9):
        items = sorted(rng.choice(ITEMS, rng.integers(17, 20), replace=False).tolist())
        rows = consortium.study(variables=items).description["rows"]
        assert rows > 0.9 * np.isfinite(sum(columns[name] for name in items)).sum()
        assert decisions(consortium) <= 1 + (sites == "linked")


def test_the_tenth_list_of_items_is_still_searched_exactly(tmp_path):
    """Ten lists have hundreds of intersections. A search that gave up on those would leave most sites no row."""
    columns, rng = survey(), np.random.default_rng(1)
    consortium = Consortium(tmp_path, spread(columns, 5), "protect")
    for _ in range(10):
        items = rng.choice(ITEMS, rng.integers(17, 20), replace=False).tolist()
        rows = consortium.study(variables=items).description["rows"]
    assert rows > 0.8 * np.isfinite(sum(columns[name] for name in items)).sum()


def test_a_custodian_is_told_that_protection_would_rule_out_the_bootstrap(tmp_path):
    consortium = Consortium(tmp_path, {"ours": normal(100, "abcdefghij")}, "protect")
    consortium.study(variables=list("abcdefghij"), se="bootstrap")
    (request,) = consortium.sites["ours"].asked
    assert "rules out the bootstrap" in request.protection.detail


def test_a_small_site_moves_once_to_rows_that_all_later_studies_have(tmp_path):
    consortium = Consortium(tmp_path, {"ours": survey(rows=200)}, "protect")
    first, *later = (consortium.study(variables=ITEMS[:at] + ITEMS[at + 1 :]).description["rows"] for at in range(5))
    assert len(set(later)) == 1
    assert 38 <= first - later[0] <= 42


def test_fiml_studies_that_add_items_keep_to_the_earlier_patterns(tmp_path):
    columns = survey()
    consortium = Consortium(tmp_path, {"ours": columns}, "protect")
    for items in (ITEMS[:18], ITEMS[1:19], ITEMS[2:], ITEMS):
        release = consortium.study(variables=items, missing="fiml")
        assert cells(release) > 0.9 * np.isfinite([columns[name] for name in items]).sum()
        assert min(each["n"] for each in release.description["variables"]) > 1000


@pytest.mark.parametrize("sites", [3, "linked"])
def test_a_protected_fiml_study_keeps_its_cells_and_needs_no_round(tmp_path, sites):
    columns = waves()
    consortium = Consortium(tmp_path, spread(columns, sites), "protect")
    release = consortium.study(variables=list(columns), missing="fiml")
    assert all(rules >= {"small-stratum"} for rules in consortium.found.values())
    assert decisions(consortium) <= 1 + (sites == "linked")
    assert 0.95 < cells(release) / np.isfinite(list(columns.values())).sum() < 1
    assert min(pattern["n"] for pattern in release.sample_moments()["groups"][0]["patterns"]) >= 10
    assert "protected" in [warning["code"] for warning in release.description["warnings"]]
    assert cells(consortium.study(variables=list(columns), missing="fiml")) == cells(release)


def test_the_cost_that_is_shown_before_linkage_allows_for_the_peers_blanks(tmp_path):
    columns = survey()
    consortium = Consortium(tmp_path, by_columns(columns), "protect")
    release = consortium.study(variables=ITEMS, missing="fiml")
    lost = 1 - cells(release) / np.isfinite([columns[name] for name in ITEMS]).sum()
    assert consortium.sites["site0"].asked[0].protection.share == pytest.approx(lost, abs=0.015)


def test_rare_patterns_approved_as_they_are_are_never_released(tmp_path):
    consortium = Consortium(tmp_path, by_rows(waves(), 3), "approve")
    assert not consortium.study(variables=list(waves()), missing="fiml").moments
    assert "could still recover" in consortium.sites["site0"].asked[0].findings[0].detail
    consortium.fit_in_study("t5 ~~ t0", missing="fiml")
    assert decisions(consortium) == 0


@pytest.mark.parametrize("layout", ["one", "linked", "per cluster"])
@pytest.mark.parametrize("answer", ["approve", "protect"])
def test_a_two_level_study(tmp_path, layout, answer):
    columns = schools()
    first = np.unique(columns["ward"], return_index=True)[1]
    tables = {
        "one": {"pupils": columns},
        "linked": by_columns(columns),
        "per cluster": {
            "pupils": {name: columns[name] for name in ("x", "y", "ward")},
            "schools": {"w": columns["w"][first], "ward": columns["ward"][first], "is_ward": True},
        },
    }[layout]
    consortium = Consortium(tmp_path, tables, answer)
    release = consortium.study(TWO_LEVELS, cluster="ward")
    assert decisions(consortium) <= 1 + (layout != "one")
    assert bool(release.moments) == (answer == "protect")
    assert release.description["rows"] >= (0.9 if answer == "protect" else 1) * len(columns["x"])


def test_too_many_higher_moments_are_rationed_and_no_row_is_lost(tmp_path):
    columns = normal(120, "abcdefgh")
    consortium = Consortium(tmp_path, {"ours": columns}, "protect")
    assert consortium.study(variables=list(columns), estimator="MLR").description["rows"] == 120
    assert consortium.found == {"ours": {"small-stratum"}}
    fits = []
    with pytest.raises(RefusedError) as refusal:
        fits.extend(consortium.fit_in_study("a ~ b + c + d", estimator="MLR") for _ in range(100))
    assert (refusal.value.code, len(fits) > 5) == ("budget-spent", True)
    consortium.study(variables=list(columns), estimator="MLR")
    with pytest.raises(RefusedError, match="needs more higher moments"):
        consortium.fit_in_study("a ~ b + c + d", estimator="MLR")


def test_groupings_are_screened_together(tmp_path):
    row = np.arange(300)
    columns = normal(300) | {"sex": row < 150, "ward": row < 153}
    consortium = Consortium(tmp_path, {"ours": columns}, "protect")
    assert consortium.study(variables="abc", group="sex", other_groups=["ward"]).description["rows"] == 297
    assert consortium.found == {"ours": {"differencing"}}


def test_a_tiny_site_drops_out_but_a_lone_one_fails(tmp_path):
    tables = {"ours": normal(6), "peer": normal(200, seed=1)}
    consortium = Consortium(tmp_path, tables, "protect")
    assert consortium.products("abc")[0, 0] == 200
    assert not consortium.sites["ours"].asked[0].protection.is_recommended
    with consortium.refusing("protection-failed"):
        consortium.products("abc", ["ours"])


def test_a_linked_peer_cannot_tell_the_exposed_from_the_decoys(tmp_path):
    row, columns = np.arange(400), normal(400)
    tables = {"ours": {"id": row, "ill": (row < 2) * 1.0}, "peer": {"id": row, **columns}}
    consortium = Consortium(tmp_path, tables, "protect")
    first = consortium.products(["ill", "a"])
    assert (first[0, 0], first[0, 1]) == (390, pytest.approx(0, abs=1e-9))
    assert consortium.products(["ill", "a"]) == pytest.approx(first)
    assert consortium.products(["ill", "b"])[0, 0] == 390


def left_out_at_peer(monkeypatch, people):
    """Record whom the nodes with this many people last saw left out, by their variables."""
    lists, screen = {}, JobReview.screen

    def look(review, exposure):
        if len(exposure.dataset.table) == people:
            lists[exposure.variables] = set(range(people)) - set(exposure.rows)
        return screen(review, exposure)

    monkeypatch.setattr(JobReview, "screen", look)
    return lists


def test_a_peer_that_shares_few_people_sees_all_their_decoys(tmp_path, monkeypatch):
    """Decoys among the people of another peer would hide nobody from this one."""
    row, lists = np.arange(2000), left_out_at_peer(monkeypatch, 40)
    tables = {
        "ours": {"id": row, "ill": (row == 3) * 1.0},
        "small": {"id": row[:40], **normal(40, "a")},
        "large": {"id": row[40:], **normal(1960, "a")},
    }
    Consortium(tmp_path, tables, "protect").products(["ill", "a"])
    assert 3 in lists["a",]
    assert len(lists["a",]) == 10


def test_a_person_has_the_same_decoys_under_any_grouping(tmp_path, monkeypatch):
    """Otherwise a peer would keep those who are on both lists, and be left with the exposed person."""
    row, lists = np.arange(400), left_out_at_peer(monkeypatch, 400)
    tables = {
        "ours": {"id": row, "ill": (row == 3) * 1.0, "ward": row // 20, "sex": row % 20},
        "peer": {"id": row, **normal(400)},
    }
    consortium = Consortium(tmp_path, tables, "protect")
    for site in consortium.sites.values():
        site.data = replace(site.data, shared=True)
    for name, group in (("a", "ward"), ("b", "sex")):
        consortium.products(["ill", name], group=group)
    assert len(lists["a",] & lists["b",]) >= 10


@pytest.mark.parametrize("are_common", [True, False])
def test_two_lists_of_those_left_out_differ_by_decoys_too(tmp_path, monkeypatch, are_common):
    """If everyone had the same decoys, a peer would subtract the lists and be left with the exposed people."""
    if are_common:
        monkeypatch.setattr("fedsem_node.disclosure.protection.decoys", lambda proposal, rows: np.arange(100, 108))
    row, lists = np.arange(400), left_out_at_peer(monkeypatch, 400)
    tables = {
        "ours": {"id": row, "ill": (row < 2) * 1.0, "rich": (row > 397) * 1.0},
        "peer": {"id": row, **normal(400)},
    }
    consortium = Consortium(tmp_path, tables, "protect")
    for names in (["ill", "a"], ["rich", "b"]):
        consortium.products(names)
    assert {0, 1} <= (apart := lists["a",] - lists["b",])
    assert len(apart) == 2 if are_common else len(apart) > 4


def test_a_peers_finding_that_it_approves_needs_our_approval_too(tmp_path):
    row = np.arange(400)
    tables = {"ours": {"id": row, "ill": (row < 2) * 1.0}, "peer": {"id": row, **normal(400)}}
    consortium = Consortium(tmp_path, tables, "approve", waive=("new-roster", "near-constant"))
    consortium.sites["peer"].answer = "protect"
    with consortium.refusing("protection-failed"):
        consortium.products(["ill", "a"])
    assert consortium.found == {"ours": {"near-constant"}, "peer": {"near-constant"}}


def test_a_fit_needs_its_studys_rows_and_terms(tmp_path):
    columns = normal(400)
    consortium = Consortium(tmp_path, {"ours": columns})
    consortium.study("a ~ b + c", estimator="MLR")
    site = consortium.sites["ours"]
    site.write(take(columns, np.r_[np.arange(400)[::-1], 5]))
    consortium.fit_in_study("a ~ b", estimator="MLR")
    site.policy.end_study(consortium.opening.study.id)
    with consortium.refusing("study-ended"):
        consortium.fit_in_study("a ~ b", estimator="MLR")


@pytest.mark.parametrize("at_once", [8192, 50])
@pytest.mark.parametrize("seed", range(10))
def test_merging_only_blanks_and_leaves_no_rare_pattern(monkeypatch, seed, at_once):
    monkeypatch.setattr("fedsem_node.disclosure.merging._MOST_AT_ONCE", at_once)
    rng = np.random.default_rng(seed)
    width = int(rng.integers(2, 20))
    observed = rng.random((rng.integers(5, 600), width)) > rng.choice([0.02, 0.1, 0.4])
    observed[:, 0] = True
    merged = merged_patterns(pack(observed), width, lambda order: max(10, 2 * order))
    assert not (merged & ~pack(observed)).any()
    kinds, kind = distinct(merged[merged.any(axis=1)], width)
    assert kinds[:, 0].all()
    assert (np.bincount(kind) >= np.maximum(10, 2 * kinds.sum(axis=1))).all()
    order = rng.permutation(len(observed))
    assert (merged_patterns(pack(observed[order]), width, lambda order: max(10, 2 * order)) == merged[order]).all()
