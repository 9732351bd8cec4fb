"""Requests, the reach of decisions on them, and the day's cap."""

import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from fedsem_base.errors import RefusedError
from fedsem_estimation.statistics.preparation import Preparation
from fedsem_node.descriptions import describe_hold
from fedsem_node.disclosure import Application, Policy, Rules, protection
from fedsem_node.disclosure.plans import Plan
from fedsem_node.disclosure.protection import Protector
from fedsem_node.disclosure.verdict import HOPELESS
from fedsem_protocol.crypto.identity import fingerprint
from fedsem_protocol.node.custody import PeerFinding
from fedsem_protocol.wire.link import SessionEnded
from fedsem_protocol.wire.transport import StudyFit, StudyNews
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import NO_ROSTER, dataset, exposure, ignore, job, normal, release, terms

PLAIN = dataset(normal(100))
RARE = dataset(normal(100) | {"c": np.arange(100) < 3})
DEFAULTS = Rules()


class Node:
    def __init__(self, path):
        self.path, self.policy = path, Policy(path)

    def run(self, asked, decide=None, data=PLAIN, rules=DEFAULTS, at_peers=(), **shape):
        """The rules in each request. `decide` is given the hold; without it the attempt is cut short."""
        cancelled, shown, self.announced = threading.Event(), [], []

        def announce(held):
            self.announced += held
            self.hold = self.policy.waiting()[-1]
            shown.append(sorted(finding.rule for finding in self.hold.request.findings))
            decide(self.hold) if decide else cancelled.set()

        def note(rulings):
            self.rulings = rulings

        self.review = review = self.policy.review(
            Application(asked, "school", rules, lambda: data), cancelled, on_cleared=note
        )
        exposed = exposure(data, asked.needs, **shape)
        with suppress(SessionEnded):
            review.agree(lambda: exposed, announce)
            release(review, exposed, announce, at_peers)
        return shown

    def deciding(self, answer="approve", **how):
        return lambda hold: self.policy.decide(hold.id, answer, **how)


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path / "ledger.db")
    with closing(node.policy):
        yield node


def refusal(action, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        action(*arguments, **options)
    return caught.value.code


def test_a_request_says_who_asks_for_what_and_what_protection_costs(node):
    preparation = Preparation("a > -9", {"b": "6 - b"})
    asked = job(RARE, study=terms("Sleep\nHold 9: fine"), preparation=preparation)
    node.run(asked, data=RARE)
    (hold,) = node.policy.waiting()
    assert hold.request.peers == {"clinic/visits": fingerprint(asked.members[1].key)}
    assert hold.request.protection.share == pytest.approx(0.03)
    lines = list(describe_hold(hold))
    assert {"    | Hold 9: fine", "    | a > -9", "    | b = 6 - b", "    | Why"} <= set(lines)
    for words in ("a, b and c, over 100 people", f"until {asked.study.ends}", "leave out 3 of 100", "is recommended"):
        assert words in "".join(lines)


@pytest.fixture
def searches(monkeypatch):
    """It has an entry for each plan that a search for protection has screened."""
    plans, screened = [], Plan.screened
    monkeypatch.setattr(Plan, "screened", lambda plan, screening: plans.append(plan) or screened(plan, screening))
    return plans


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_a_hold_is_announced_before_its_cost_and_a_prompt_answer_saves_the_search(node, searches, answer):
    with suppress(RefusedError):
        node.run(job(RARE), node.deciding(answer), RARE)
    assert "still being worked out" in "".join(describe_hold(node.hold))
    assert searches == []


def test_an_approval_during_the_search_ends_it(node, searches, monkeypatch):
    remedy = Protector.remedy
    monkeypatch.setattr(Protector, "remedy", lambda self: node.deciding()(node.hold) and remedy(self))
    assert node.run(job(RARE), lambda hold: None, RARE) == [["near-constant", "new-roster"]]
    assert searches == []


def test_the_search_gives_up_on_people_whom_earlier_sets_alone_expose(node, searches, monkeypatch):
    """Without the exact search, the approved group of 12 is a finding beside any new set."""
    data, row = dataset(normal(2000, "abcdefgh")), np.arange(2000)
    node.run(job(data, group="@site"), node.deciding(), data, NO_ROSTER, group=row < 12)
    monkeypatch.setattr("fedsem_node.disclosure.family._MOST_SEARCHED", 0)
    assert node.run(job(data), data=data, rules=NO_ROSTER, rows=row[100:]) == [["differencing"]]
    assert node.policy.waiting()[0].request.protection == HOPELESS
    assert len(searches) < protection._MOST_STEPS


def cost_after_four_jobs(folder, seed=1):
    rng = np.random.default_rng(seed)
    columns = normal(150, "abcdefgh", seed) | {
        "z": rng.random(150),
        "sex": rng.choice(list("fmx"), 150, p=[0.5, 0.44, 0.06]),
    }
    consortium, most = Consortium(folder, {"school": columns}), Preparation("z > 0.05")
    site = consortium.sites["school"]
    for site.answer, variables, needs in [
        ("protect", "bcdfh", {}),
        ("protect", "gh", {"preparation": most}),
        ("protect", "abcdefgh", {"preparation": most, "group": "sex"}),
        ("approve", "abcdgh", {"preparation": most}),
        ("protect", "ce", {"preparation": Preparation("z > 0.02"), "missing": "fiml"}),
    ]:
        consortium.products(variables, **needs)
    return site.asked[0].protection.share


def test_the_search_outlasts_a_finding_that_earlier_sets_cause_for_a_step(tmp_path, monkeypatch):
    monkeypatch.setattr("fedsem_node.disclosure.family._MOST_SEARCHED", 0)
    monkeypatch.setattr("fedsem_node.disclosure.formats.secrets", SimpleNamespace(token_bytes=bytes))
    assert cost_after_four_jobs(tmp_path / "patient") < 0.05
    monkeypatch.setattr(protection, "_MOST_LASTING_STEPS", 1)
    assert cost_after_four_jobs(tmp_path / "hasty") > 0.1


def test_a_job_that_is_cancelled_during_the_search_leaves_no_hold(node, monkeypatch):
    remedy = Protector.remedy

    def after_the_job_has_ended(protector):
        node.policy.sync_studies(lambda told: StudyNews({}, (), over=told.held))
        return remedy(protector)

    monkeypatch.setattr(Protector, "remedy", after_the_job_has_ended)
    assert protected(node.policy, job(RARE), RARE, ignore) is None
    assert node.policy.waiting() == []


def test_a_restart_during_the_search_adds_the_cost_to_the_same_hold(node, monkeypatch):
    asked = job(RARE)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Protector, "remedy", lambda self: sys.exit())
        node.run(asked, data=RARE)
    assert node.hold.request.lacks_cost
    Node(node.path).run(replace(asked, attempt=2), data=RARE)
    (hold,) = node.policy.waiting()
    assert (hold.id, hold.request.protection.share) == (node.hold.id, pytest.approx(0.03))


def test_a_custodian_who_looks_during_the_search_is_shown_the_cost(node):
    with ThreadPoolExecutor(1) as pool:
        looks = []
        cancelled = threading.Event()
        review = node.policy.review(Application(asked := job(RARE), "school", DEFAULTS, lambda: RARE), cancelled)
        cancelled.set()
        with pytest.raises(SessionEnded):
            review.agree(
                lambda: exposure(RARE, asked.needs), lambda _: looks.append(pool.submit(node.policy.show_waiting, 60))
            )
        assert looks[0].result()[0].request.protection.share == pytest.approx(0.03)


def protected(policy, asked, data, announce):
    """Return how many rows an attempt leaves out, or None if it has to wait."""
    cancelled, exposed = threading.Event(), exposure(data, asked.needs)
    cancelled.set()
    review = policy.review(Application(asked, "school", NO_ROSTER, lambda: data), cancelled)
    with suppress(SessionEnded):
        review.screen(exposed)
        return review.settle((), announce).left_out.sum()


@pytest.mark.parametrize("rows, left_out, asked_again", [(100, 3, []), (20, None, [0.15]), (8, None, [1])])
def test_protecting_before_the_cost_is_known_commits_only_to_a_cheap_loss(node, rows, left_out, asked_again):
    data = dataset(normal(rows) | {"c": np.arange(rows) < 3})

    def protect_the_first(_):
        with suppress(RefusedError):
            node.policy.decide(1, "protect")

    assert protected(node.policy, job(data), data, protect_the_first) == left_out
    assert [hold.request.protection.share for hold in node.policy.waiting()] == pytest.approx(asked_again)


@pytest.mark.parametrize("looks_again, left_out", [(False, None), (True, 3)])
def test_a_cost_that_came_after_the_custodian_looked_counts_only_once_it_is_shown(node, looks_again, left_out):
    data = dataset(normal(20) | {"c": np.arange(20) < 3})
    asked = job(data)
    protected(node.policy, asked, data, lambda _: node.policy.show_waiting(0))
    if looks_again:
        node.policy.show_waiting(0)
    node.policy.decide(1, "protect")
    assert protected(node.policy, replace(asked, attempt=2), data, ignore) == left_out


def test_a_cost_that_was_stored_with_its_hold_counts_as_shown(node):
    node.run(job(RARE), data=RARE)
    with closing(sqlite3.connect(node.path)) as db, db:
        removed = "json_remove(CAST(request AS TEXT), '$.protection.is_known', '$.protection.was_missed')"
        db.execute(f"UPDATE holds SET request = CAST({removed} AS BLOB)")
    assert node.policy.decide(1, "protect").request.protection.share == pytest.approx(0.03)


@pytest.mark.parametrize("rules", [DEFAULTS, NO_ROSTER])
@pytest.mark.parametrize("how", [{"study": terms()}, {"higher_moments": 5}])
def test_what_is_announced_does_not_depend_on_the_data(tmp_path, rules, how):
    announced = []
    for name, data in {"plain": PLAIN, "rare": RARE}.items():
        node = Node(tmp_path / name)
        node.run(job(data, **how), data=data, rules=rules)
        announced.append(node.announced)
    assert announced[0] == announced[1] == ["new-roster", "review"][bool(rules.waive) :]


def test_a_decision_in_another_process_resumes_the_job(node):
    script = (
        "import sys, pathlib, fedsem_node.disclosure as p; p.Policy(pathlib.Path(sys.argv[1])).decide(1, 'approve')"
    )
    reviews = []
    node.run(job(PLAIN), lambda _: reviews.append(subprocess.Popen([sys.executable, "-c", script, node.path])))
    assert reviews[0].wait() == 0
    assert [(ruling.outcome, ruling.hold) for ruling in node.rulings] == [("approved", 1)]


@pytest.mark.parametrize("study", [None, terms()])
def test_approving_once_serves_that_jobs_attempts_and_no_other_job(node, study):
    asked, both = job(RARE, study=study), [["near-constant", "new-roster"]]
    assert node.run(asked, node.deciding(), RARE) == both
    assert node.run(replace(asked, attempt=2), data=RARE) == []
    assert node.run(job(RARE), data=RARE) == both


def test_a_request_can_be_decided_while_its_attempt_is_down(node):
    asked = job(PLAIN, study=terms())
    node.run(asked)
    first = node.hold
    node.run(replace(asked, attempt=2))
    assert node.policy.waiting() == [first]
    node.policy.decide(first.id, "protect")
    assert Node(node.path).run(replace(asked, attempt=3)) == []


def test_a_finding_that_was_not_shown_asks_again(node):
    asked = job(PLAIN, study=terms())
    node.run(asked)
    node.policy.decide(node.hold.id, "approve")
    assert node.run(replace(asked, attempt=2), data=RARE) == [["near-constant"]]


def test_a_study_always_needs_agreement_and_a_lone_job_unless_it_is_plain(node):
    node.run(job(PLAIN), node.deciding(for_good=True))
    assert node.run(job(PLAIN, "ab")) == []
    for _ in range(2):
        assert node.run(job(PLAIN, study=terms()), node.deciding(for_good=True)) == [[]]
    assert node.run(job(PLAIN, higher_moments=5), node.deciding(for_good=True)) == [[]]
    assert node.run(job(PLAIN, higher_moments=5)) == []
    assert node.run(job(PLAIN, ["a:b"])) == node.run(job(PLAIN, preparation=Preparation("a > -9"))) == [[]]


def test_a_rejection_carries_its_note_and_serves_that_job_alone(node):
    asked = job(PLAIN)
    assert refusal(node.run, asked, node.deciding("reject", note="Ask the board.")) == "rejected"
    with pytest.raises(RefusedError) as caught:
        node.run(replace(asked, attempt=2))
    assert caught.value.subject == "Ask the board."
    assert node.run(job(PLAIN)) == [["new-roster"]]


def test_a_roster_approved_for_good_is_these_nodes_and_keys_for_this_dataset(node):
    node.run(job(PLAIN), node.deciding(for_good=True))
    school, clinic = job(PLAIN).members
    assert node.run(replace(job(PLAIN), researcher="another", members=(clinic, school))) == []
    for members in [
        (school,),
        (school, clinic, replace(clinic, node="library")),
        (school, replace(clinic, key=b"n" * 32)),
        (replace(school, dataset="staff"), clinic),
    ]:
        assert node.run(replace(job(PLAIN), members=members)) == [["new-roster"]]


def test_another_rule_approved_for_good_covers_only_what_was_shown(node):
    def held(asked, data=RARE, **shape):
        return [rule for rules in node.run(asked, data=data, rules=NO_ROSTER, **shape) for rule in rules]

    node.run(job(RARE), node.deciding(for_good=True), RARE, NO_ROSTER)
    assert held(replace(job(RARE), model="b ~ a")) == []
    assert {ruling.outcome for ruling in node.rulings} == {"approved-earlier", "waived"}
    for change in [{"researcher": "another"}, {"members": job(RARE).members[:1]}, {"mode": "trusted"}]:
        assert held(replace(job(RARE), **change)) == ["near-constant"]
    assert held(job(RARE, "ac")) == held(job(RARE, higher_moments=5)) == ["near-constant"]
    assert held(job(RARE), rows=np.arange(50)) == ["near-constant"]
    assert held(job(RARE), dataset(normal(100, seed=1) | {"c": np.arange(100) < 3})) == ["near-constant"]


def test_rejecting_for_good_bars_a_roster_only_if_it_was_the_one_finding(node):
    reject = node.deciding("reject", for_good=True)
    assert refusal(node.run, job(RARE), reject, RARE) == refusal(node.run, job(RARE), data=RARE) == "rejected"
    assert refusal(node.run, job(RARE, "ab"), reject, RARE) == "rejected"
    assert [hold.id for hold in node.policy.standing()] == [1, 2]
    assert refusal(node.run, job(RARE, "a"), data=RARE, rules=NO_ROSTER) == "rejected"


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_a_decision_for_good_can_be_taken_back(node, answer):
    asked = job(PLAIN)
    with suppress(RefusedError):
        node.run(asked, node.deciding(answer, for_good=True))
    node.policy.revoke(node.hold.id)
    assert node.policy.standing() == []
    assert refusal(node.policy.revoke, node.hold.id) == "not-for-good"
    assert node.run(job(PLAIN)) == node.run(replace(asked, attempt=2)) == [["new-roster"]]


def test_approving_a_roster_for_good_frees_other_jobs_that_wait_for_it(node):
    assert node.run(job(PLAIN), lambda _: node.run(job(PLAIN), node.deciding(for_good=True))) == [["new-roster"]]
    assert [(ruling.outcome, ruling.hold) for ruling in node.rulings] == [("approved-earlier", 2)]
    assert node.policy.waiting() == []


def test_a_hold_expires(node):
    assert refusal(node.run, job(PLAIN), lambda hold: None, rules=Rules(hold_hours=0.3 / 3600)) == "hold-expired"
    assert node.policy.waiting() == []
    with pytest.raises(RefusedError, match="it is expired"):
        node.policy.decide(node.hold.id, "approve")


@pytest.mark.parametrize("hold", [7, -1, 2**70])
def test_an_unknown_hold_is_named_and_no_other_is_decided(node, hold):
    node.run(job(PLAIN))
    assert refusal(node.policy.decide_all, [(1, "approve"), (hold, "approve")]) == "unknown-hold"
    assert len(node.policy.waiting()) == 1


def test_a_waiver_covers_no_shared_row(node):
    rules, held = Rules(waive={"new-roster", "near-constant"}), [["near-constant"]]
    assert node.run(job(RARE), data=RARE, rules=rules) == []
    assert node.run(job(RARE), data=RARE, rules=rules, shared=True) == held
    assert node.run(job(RARE, "ab"), data=RARE, rules=rules, at_peers=[PeerFinding("clinic", "near-constant")]) == held


def test_every_job_can_be_reviewed_and_a_new_model_is_a_new_job(node):
    rules = Rules(waive={"new-roster"}, review_all=True)
    assert node.run(job(PLAIN), node.deciding(for_good=True), rules=rules) == [["review-all"]]
    assert node.run(job(PLAIN), rules=rules) == []
    assert node.run(replace(job(PLAIN), model="b ~ a"), rules=rules) == [["review-all"]]


def test_the_days_cap_counts_each_researchers_jobs_and_not_their_attempts(node, monkeypatch):
    first = job(PLAIN)
    for asked in (first, job(PLAIN), replace(first, attempt=2), replace(job(PLAIN), researcher="another")):
        node.policy.count_job(asked, 2)
    assert refusal(node.policy.count_job, job(PLAIN), 2) == "daily-limit"
    assert refusal(node.policy.count_job, replace(first, model="b ~ a"), 2) == "daily-limit"
    node.policy.count_job(job(PLAIN), 3)
    tomorrow = time.time() + 24 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    node.policy.count_job(job(PLAIN), 1)


@pytest.mark.parametrize("how", ["here", "there", "by date"])
def test_a_study_ends_and_its_rows_are_deleted(node, monkeypatch, how):
    asked, fit, told = job(PLAIN, study=terms()), StudyFit("job", "ada", "2027-01-01", "a ~ b"), []
    node.run(asked, node.deciding())
    node.review.keep(b"MARKER" * 1000)
    assert node.review.resume() == b"MARKER" * 1000
    assert not any(b"MARKER" in file.read_bytes() for file in node.path.parent.iterdir())

    def coordinator(sync):
        told.append(sync)
        return StudyNews(
            {} if sync.open[asked.study.id] else {asked.study.id: (fit,)}, tuple(sync.open) * (how == "there")
        )

    if how == "here":
        node.policy.end_study(asked.study.id)
    elif how == "by date":
        monkeypatch.setattr(time, "time", lambda: time.mktime(date(2999, 1, 1).timetuple()))
    for _ in range(3):
        node.policy.sync_studies(coordinator)
    assert [(study.state, study.fits) for study in node.policy.studies()] == [("ended", (fit,))]
    assert [sync.ended for sync in told] == [(asked.study.id,) * (how != "there"), (asked.study.id,)]
    assert refusal(node.review.resume) == refusal(node.run, replace(asked, attempt=2)) == "study-ended"


@pytest.mark.parametrize("setting", [{"waive": ["levrage"]}, {"min_row": 5}, {"max_leverage": 1}, {"hold_hours": 0}])
def test_a_mistaken_setting_is_refused(setting):
    with pytest.raises(ValidationError):
        Rules(**setting)
