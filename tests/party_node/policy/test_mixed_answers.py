"""Linked custodians who answer differently are asked only about what concerns them, and still stands."""

import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest

from fedsem_node.descriptions import describe_hold
from fedsem_node.disclosure import Hold
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import normal, take
from tests.protocol.harness import Network, Permissive, Silent, dataset, needs_of
from tests.protocol.layouts import factor_data, punch_holes

MODEL = "f =~ x1 + x2 + x3\ng =~ x4 + x5 + x6"


def studied(folder, seed, people, answers):
    """The clinic has three items of everyone, and each school the other three of its own `people`."""
    rng = np.random.default_rng(seed)
    columns = punch_holes(rng, factor_data(rng, 600, 6), 0.05) | {"id": np.arange(600)}
    items = [{name: columns[name] for name in ("id", *names)} for names in (("x1", "x2", "x3"), ("x4", "x5", "x6"))]
    consortium = Consortium(
        folder, {name: take(items[0], rows) for name, rows in people.items()} | {"clinic": items[1]}
    )
    for name, site in consortium.sites.items():
        site.answer = answers.get(name, "approve")
    consortium.study(MODEL, missing="fiml")
    return consortium.sites


@pytest.mark.parametrize("seed", range(3))
def test_nobody_is_asked_about_people_whom_a_peer_protects_anyway(tmp_path, seed):
    sites = studied(tmp_path, seed, {"north": slice(None)}, {"north": "protect"})
    assert "small-stratum" in sites["north"].found
    assert len(sites["clinic"].asked) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_small_set_is_reported_only_to_the_peers_who_share_its_people(tmp_path, seed):
    sites = studied(tmp_path, seed, {"north": slice(300), "south": slice(300, None)}, {"north": "protect"})
    causes = {name: {each.cause for request in site.asked for each in request.findings} for name, site in sites.items()}
    assert "at clinic" in causes["south"] and "at south" in causes["clinic"]
    assert "at clinic" not in causes["north"]
    assert all(len(site.asked) <= 2 for site in sites.values())


def test_an_outlier_is_reported_to_every_peer_since_it_may_hide_the_next(tmp_path):
    ids = {"id": np.arange(600)}
    clinic, school = normal(600, "ab") | ids, normal(600, "xy", 1) | ids
    clinic["a"][[0, 599]] = 9999, 999
    tables = {"north": take(school, slice(300)), "south": take(school, slice(300, None)), "clinic": clinic}
    consortium = Consortium(tmp_path, tables, "approve")
    consortium.study("x + y ~ a + b", estimator="MLM")
    assert "leverage" in consortium.sites["south"].found


def test_a_second_request_says_why_it_comes(tmp_path):
    clinic = studied(tmp_path, 0, {"north": slice(None)}, {})["clinic"]
    first, second = clinic.asked
    assert (first.follows, second.follows) == (None, 1)
    now = datetime.now(UTC)
    assert "You have answered this in hold 1" in "\n".join(describe_hold(Hold(2, second, "waiting", False, now, now)))


def test_a_clinic_foresees_that_patterns_are_merged_for_each_school_apart(tmp_path):
    def forecast(name, people):
        return studied(tmp_path / name, 0, people, {"clinic": "protect"})["clinic"].asked[0].protection.share

    assert forecast("two", {"north": slice(300), "south": slice(300, None)}) > 1.5 * forecast(
        "one", {"north": slice(None)}
    )


@pytest.mark.parametrize("is_at_clinic", [False, True])
def test_dummies_can_coincide_only_at_nodes_that_share_people(tmp_path, is_at_clinic):
    rng = np.random.default_rng(0)
    girl, poor = rng.integers(0, 2, (2, 800))
    school, clinic = normal(800, "xy") | {"girl": girl, "id": np.arange(800)}, {"id": np.arange(800)}
    clinic |= normal(800, "wv", 1) | {"z": poor if is_at_clinic else rng.normal(size=800)}
    tables = {"north": take(school, slice(400)), "south": take(school, slice(400, None)), "clinic": clinic}
    consortium = Consortium(tmp_path, tables, "approve")
    consortium.study("w + v ~ y + x + girl + z", estimator="MLR")
    assert ("near-constant" in consortium.sites["clinic"].found) == is_at_clinic


def test_a_fit_that_one_node_refuses_costs_the_others_nothing(tmp_path):
    rng, items = np.random.default_rng(0), [f"q{number}" for number in range(8)]
    trait = rng.normal(size=520)
    columns = {name: (trait + rng.normal(size=520)).round().clip(-2, 2) for name in items}
    consortium = Consortium(
        tmp_path, {"large": take(columns, slice(450)), "small": take(columns, slice(450, None))}, "protect"
    )
    consortium.study(model := f"f =~ {' + '.join(items)}", ordered=True)

    def budgets():
        with closing(sqlite3.connect(tmp_path / "large.db")) as db:
            return db.execute("SELECT budgets FROM studies").fetchall()

    before = budgets()
    with consortium.refusing("budget-spent"):
        consortium.fit_in_study(model, ordered=True)
    assert budgets() == before
    consortium.fit_in_study("f =~ q0 + q1 + q2", ordered=True)
    assert budgets() != before


def test_a_node_that_has_its_answer_is_not_shown_as_held_while_a_peer_is():
    freed = threading.Event()

    class Deciding(Permissive):
        def settle(self, at_peers, announce):
            announce(["review"])
            assert self.data.table.names == ("x",) or freed.wait(10)

    class Watching(Silent):
        def held(self, node, rules):
            if (node, rules) == ("x", ()):
                freed.set()

    columns, found = normal(50, "xy"), [("leverage", True)]
    sites = {name: Deciding(dataset({name: columns[name]}, keys=range(50)), findings=found) for name in columns}
    with Network(sites).statistics(needs_of("xy"), progress=Watching()) as statistics:
        assert statistics.summary.groups[0].rows == 50
