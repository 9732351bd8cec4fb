"""Each recovery works if its finding is approved as it is, and fails if it is protected or rejected."""

import hashlib
from contextlib import suppress
from itertools import permutations

import numpy as np
import pytest
from msgspec import structs
from scipy.linalg import null_space, qr
from scipy.optimize import nnls

from fedsem_base.errors import DataError, FederationError, RefusedError
from fedsem_estimation.statistics.higher_moments import ScoreProducts
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.preparation import Preparation
from fedsem_estimation.statistics.queries import (
    ClusterScatter,
    Contribution,
    MomentDerivatives,
    Scatter,
    StratumScatter,
)
from fedsem_estimation.statistics.summary import Strata
from fedsem_estimation.statistics.units import Units
from fedsem_node.disclosure import JobReview
from fedsem_protocol.coordinator.statistics import FederatedStatistics
from fedsem_protocol.crypto.keys import Keyring
from fedsem_protocol.wire.codec import decode, encode
from fedsem_protocol.wire.messages import Ask, Clear, Count, StrataFound
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import normal, take
from tests.protocol.harness import Silent, dataset, needs_of
from tests.protocol.test_guards import rewriting

VICTIM = 17
ROW = np.arange(200)
PEER = normal(150, "xyuvw", seed=1)


@pytest.fixture
def ours():
    columns = normal(200, "xyuvw")
    return columns | {"y": 40_000 + 9_000 * columns["y"]}


def test_a_group_of_two(demonstrate, ours):
    ours["ward"] = ["a"] * 2 + ["b"] * 198

    def attack(consortium):
        (_, total), (_, squares) = consortium.products("y", group="ward")
        return total / 2 + np.array([-1, 1]) * np.sqrt(squares / 2 - total**2 / 4)

    tables = {"ours": ours, "peer": PEER | {"ward": ["b"] * 150}}
    demonstrate(attack, tables, np.sort(ours["y"][:2]), {"small-stratum"})


def test_a_lone_incomplete_row(demonstrate, ours):
    ours["x"][VICTIM] = np.nan

    def attack(consortium):
        with consortium.statistics(needs_of(("x", "y"), "fiml")) as statistics:
            (answer,) = statistics.ask([Contribution(point=Moments(np.zeros(2), np.eye(2)), rows="incomplete")])
            return (answer.sums * statistics.summary.scale + statistics.summary.centre)[1]

    demonstrate(attack, {"ours": ours, "peer": PEER}, ours["y"][VICTIM], {"small-stratum"})


def test_a_value_rare_within_a_group(demonstrate, ours):
    """It is common in the dataset. Of the two who have it in the group, one knows their own income."""
    ours["ward"] = ["a"] * 100 + ["b"] * 100
    ours["x"] = np.r_[np.isin(np.arange(100), [3, VICTIM]), np.arange(100) % 2].astype(float)

    def attack(consortium):
        return consortium.products("xy", group="ward")[1, 2] - ours["y"][3]

    demonstrate(attack, {"ours": ours, "peer": PEER | {"ward": ["b"] * 150}}, ours["y"][VICTIM], {"near-constant"})


def coinciding(ours):
    return ours | {"q1": ((ROW >= 120) | (ROW == VICTIM)) * 1.0, "q2": (ROW < 70) * 1.0}


@pytest.mark.parametrize("layout", ["one node", "linked"])
def test_two_common_dummies_that_coincide_in_one_person(demonstrate, ours, layout):
    ours = coinciding(ours) | {"id": ROW}
    tables = {"ours": ours} if layout == "one node" else {"peer": {"id": ROW, "q1": ours.pop("q1")}, "ours": ours}

    def attack(consortium):
        return consortium.products(["q2:y", "q1"])[1, 2]

    demonstrate(attack, tables, ours["y"][VICTIM], {"near-constant"})


@pytest.mark.parametrize("elsewhere", ["q1", "q2", "y"])
@pytest.mark.parametrize("product", ["q1:q2", "q2:y"])
def test_such_dummies_in_a_product_across_nodes(demonstrate, ours, product, elsewhere):
    ours = coinciding(ours) | {"id": ROW}
    secret, tables = ours["y"][VICTIM], {"peer": {"id": ROW, elsewhere: ours.pop(elsewhere)}, "ours": ours}

    def attack(consortium):
        consortium.sites["peer"].answer = consortium.sites["ours"].answer.replace("reject", "approve")
        return consortium.products([product, "y" if product == "q1:q2" else "q1"])[1, 2]

    is_seen_whole = (product, elsewhere) == ("q1:q2", "y")
    demonstrate(attack, tables, secret, {"near-constant", *["leverage"] * is_seen_whole})


def test_robust_errors_where_two_dummies_coincide(demonstrate, ours):
    """A robust covariance has Σe²·q1·q2 in it, which is the square of that one person's residual."""
    ours = coinciding(ours)
    design = np.c_[np.ones(200), ours["q1"], ours["q2"]]
    residual = ours["y"] - design @ np.linalg.lstsq(design, ours["y"])[0]

    def attack(consortium):
        result = consortium.fit("y ~ a*q1 + b*q2; both := a + b", estimator="MLR", fixed_x=True)
        a, b, both = (row["se"] ** 2 for row in result["parameters"] if row["op"] in ("~", ":="))
        slopes = np.array([[a, (both - a - b) / 2], [(both - a - b) / 2, b]])
        scatter = np.cov(design[:, 1:].T, bias=True) * 200
        meat = scatter @ slopes @ scatter
        # The researcher knows Σe² from the fit, and each dummy's mean. Σe²·q follows from the diagonal, as q² = q.
        total, means = (residual**2).sum(), design[:, 1:].mean(axis=0)
        first, second = (meat.diagonal() - means**2 * total) / (1 - 2 * means)
        return np.sqrt(meat[0, 1] + means[1] * first + means[0] * second - means.prod() * total)

    demonstrate(attack, {"ours": ours}, abs(residual[VICTIM]), {"near-constant"}, within=1e-3)


def test_a_reference_category_of_one_person(demonstrate, ours):
    ours |= {"q1": ((ROW < 100) & (ROW != VICTIM)) * 1.0, "q2": (ROW >= 100) * 1.0}
    ours["q1"][:2], ours["y"][:2] = 0, 0

    def attack(consortium):
        return consortium.products(["y", "q1", "q2"])[1] @ [1, 0, -1, -1]

    demonstrate(attack, {"ours": ours}, ours["y"][VICTIM], {"near-constant"})


def answers_in(products):
    """Find the rows of answers from 1 to 5 that lie in the span of a matrix of products of 1 and the items."""
    roots, axes = np.linalg.eigh(products)
    if (span := axes[:, roots > 1e-6]).shape[1] > 9:
        return []
    chosen = np.append(0, 1 + qr(null_space(span[:1]).T @ span[1:].T, pivoting=True)[2][: span.shape[1] - 1])
    by_answer, rows = np.linalg.solve(span[chosen].T, span.T), np.zeros((1, 2))
    others = np.setdiff1d(np.arange(len(span)), chosen)[:2]
    for weights in by_answer[1:, others]:
        rows = (rows[:, None] + np.arange(1, 6)[:, None] * weights).reshape(-1, 2)
    rows += by_answer[0, others]
    fitting = np.flatnonzero((np.abs(rows - rows.round()) < 1e-6).all(axis=1))
    digits = fitting[:, None] // 5 ** np.arange(len(chosen) - 1)[::-1] % 5 + 1
    found = np.c_[np.ones(len(fitting)), digits] @ by_answer
    found = found[(np.abs(found - found.round().clip(1, 5)) < 1e-6).all(axis=1)].round()
    times = np.linalg.lstsq((found.T[:, None] * found.T).reshape(products.size, len(found)), products.ravel())[0]
    return sorted(found[times > 0.5, 1:].tolist())


@pytest.mark.parametrize(("cause", "lacking"), [("covariate", 5), ("covariate", 9), ("refresh", 1), ("refresh", 9)])
def test_a_few_people_more_or_less(demonstrate, lacking, cause):
    """The difference is their own matrix of products, of lower rank than its order."""
    answers, names = np.random.default_rng(0).integers(1, 6, (400, 20)) * 1.0, [f"q{number}" for number in range(20)]
    items = dict(zip(names, answers.T, strict=True))
    items["z"] = np.where(np.arange(400) < lacking, np.nan, normal(400, seed=3)["a"])

    def attack(consortium):
        before = consortium.products(names)
        if cause == "refresh":
            consortium.sites["ours"].write(take(items, slice(lacking, None)))
        return np.ravel(answers_in(before - consortium.products(names + ["z"] * (cause == "covariate"))[:21, :21]))

    demonstrate(attack, {"ours": items}, np.ravel(sorted(answers[:lacking].tolist())), {"differencing"})


def test_a_difference_of_forty_rows_with_one_diagnosis(demonstrate, ours):
    ours["x"][:40] = np.nan
    ours["ill"] = ((ROW == VICTIM) | (ROW >= 150)) * 1.0

    def attack(consortium):
        return consortium.products(["ill", "y"])[1, 2] - consortium.products(["ill", "y", "x"])[1, 2]

    demonstrate(attack, {"ours": ours}, ours["y"][VICTIM], {"near-constant"})


def test_four_revisions_leave_those_who_skipped_both(demonstrate, ours):
    ours["u"][VICTIM - 1 : 50] = ours["v"][: VICTIM + 1] = np.nan

    def attack(consortium):
        both, u, v, neither = (consortium.products(names)[:2, :2] for names in ("yuv", "yu", "yv", "y"))
        (_, total), (_, squares) = neither - u - v + both
        return total / 2 + np.array([-1, 1]) * np.sqrt(squares / 2 - total**2 / 4)

    demonstrate(attack, {"ours": ours}, np.sort(ours["y"][VICTIM - 1 : VICTIM + 1]), {"differencing"})


@pytest.mark.parametrize("keys", [{}, {"id": ROW}], ids=["keyless", "keyed"])
def test_a_row_added_to_the_source(demonstrate, ours, keys):
    ours |= keys
    shuffled = take(ours, np.random.default_rng(0).permutation(200))

    def attack(consortium):
        before = consortium.products("y")[0, 1]
        consortium.sites["ours"].write(shuffled)
        return consortium.products("y")[0, 1] - before

    demonstrate(attack, {"ours": take(ours, ROW != VICTIM), "peer": PEER}, ours["y"][VICTIM], {"differencing"})


@pytest.mark.parametrize("keys", [{}, {"id": ROW}], ids=["keyless", "keyed"])
@pytest.mark.parametrize("names", [("x", "x"), ("x:u", "u:x")])
def test_a_cell_corrected_in_the_source(demonstrate, ours, keys, names):
    ours |= keys
    corrected = ours | {"x": ours["x"] + (ROW == VICTIM)}

    def attack(consortium):
        before = consortium.products([names[0], "y"])
        consortium.sites["ours"].write(corrected)
        change = consortium.products([names[1], "y"]) - before
        return change[1, 2] / change[0, 1]

    demonstrate(attack, {"ours": ours}, ours["y"][VICTIM], {"differencing"})


def test_another_name_for_a_column_after_many_other_jobs(demonstrate, ours):
    """The square of a dummy is the dummy, and the ledger has forgotten nothing in between."""
    fillers = normal(200, [f"f{number}" for number in range(240)], seed=2)
    ours |= fillers | {"smoker": (ROW < 60) * 1.0}
    ours["x"][VICTIM] = np.nan

    def attack(consortium):
        before = consortium.products(["smoker"])[0, 1]
        for start in range(0, 240, 40):
            consortium.products(list(fillers)[start : start + 40])
        return before - consortium.products(["smoker:smoker", "x"])[0, 1]

    demonstrate(attack, {"ours": ours}, 1, {"differencing", "near-constant"})


def test_one_outlier(demonstrate, ours):
    ours["x"][VICTIM] = 1e6

    def attack(consortium):
        products = consortium.products("xy")
        return products[1, 2] / np.sqrt(products[1, 1])

    demonstrate(attack, {"ours": ours, "peer": PEER}, ours["y"][VICTIM], {"leverage"}, within=1e-4)


@pytest.mark.parametrize("jobs", [1, 2])
def test_two_columns_that_differ_in_one_row(demonstrate, ours, jobs):
    ours["u"] = ours["x"] + (ROW == VICTIM)

    def attack(consortium):
        if jobs == 1:
            return consortium.products("xuy")[3] @ [0, -1, 1, 0]
        return -consortium.products("xy")[1, 2] + consortium.products("uy")[1, 2]

    demonstrate(attack, {"ours": ours}, ours["y"][VICTIM], {"leverage"})


@pytest.mark.parametrize("in_parts", ["first", "second"])
def test_two_such_columns_of_which_one_leaves_in_small_parts(demonstrate, ours, in_parts):
    """The parts add up to the other job's rows. Many columns have left before, so no set has room for them all."""
    fillers = normal(200, [f"f{number}" for number in range(70)], seed=2)
    ours |= fillers | {"u": ours["x"] + (ROW == VICTIM), "part": ROW // 50}

    def total(consortium, name, in_parts):
        filters = [f"part == {number}" for number in range(4)] if in_parts else [""]
        return sum(consortium.products([name, "y"], preparation=Preparation(each))[1, 2] for each in filters)

    def attack(consortium):
        consortium.products(["y", *fillers])
        return -total(consortium, "x", in_parts == "first") + total(consortium, "u", in_parts == "second")

    demonstrate(attack, {"ours": ours}, ours["y"][VICTIM], {"leverage"})


@pytest.mark.parametrize("forms", ["dummy dummy", "filter dummy", "dummy filter", "filter filter"])
def test_two_cut_points_with_one_person_between(demonstrate, ours, forms):
    ours["x"] = np.roll(ROW, VICTIM - 100) * 1.0

    def above(consortium, form, cut):
        if form == "filter":
            return consortium.products("y", preparation=Preparation(f"x > {cut}"))[0, 1]
        return consortium.products(["z", "y"], preparation=Preparation("", {"z": f"x > {cut}"}))[1, 2]

    def attack(consortium):
        first, second = forms.split()
        return above(consortium, first, 99) - above(consortium, second, 100)

    rules = {"leverage", "near-constant"} if forms == "dummy dummy" else {"differencing"}
    demonstrate(attack, {"ours": ours}, ours["y"][VICTIM], rules)


@pytest.mark.parametrize(
    ("first", "second", "rules"),
    [
        (("", "x > 99"), ("x < 80 | x > 100", "x > 100"), {"differencing", "near-constant"}),
        (("", "x > 99"), ("x < 80 | x > 100", "x > 150", "x > 100 & x <= 150"), {"near-constant"}),
        (("x > 39", "x > 99 | x < 40"), ("", "x > 100"), {"differencing"}),
    ],
)
def test_dummies_of_two_releases_whose_rows_differ_widely(demonstrate, ours, first, second, rules):
    """The dummies are zero in all the rows that only one of the releases has."""
    ours["x"] = np.roll(ROW, VICTIM - 100) * 1.0

    def marked(consortium, where, *conditions):
        define = {f"z{number}": each for number, each in enumerate(conditions)}
        return consortium.products([*define, "y"], preparation=Preparation(where, define))[1:-1, -1].sum()

    demonstrate(lambda each: marked(each, *first) - marked(each, *second), {"ours": ours}, ours["y"][VICTIM], rules)


def test_overlapping_listwise_subsets(demonstrate, ours):
    """No two subsets are alike, but those who have u and those who have v are those who have w, and one more."""
    ours["u"][ROW >= 60] = ours["v"][(ROW < 60) | (ROW >= 120)] = ours["w"][(ROW >= 120) | (ROW == VICTIM)] = np.nan

    def attack(consortium):
        u, v, w = (consortium.products(["y", other])[0, 1] for other in "uvw")
        return u + v - w

    demonstrate(attack, {"ours": ours}, ours["y"][VICTIM], {"differencing"})


def test_a_clusters_attribute_that_one_person_has_wrong(demonstrate, ours):
    ward = ROW // 5
    ours |= {"ward": ward, "x": ours["x"][ward] + (ROW == VICTIM)}

    def attack(consortium):
        with consortium.statistics(needs_of(("x", "y"), cluster="ward", two_level=True)) as statistics:
            total, between = statistics.ask([Scatter(), ClusterScatter(5)])
            return (total.products - between.products)[0, 1] * statistics.summary.scale.prod()

    secret = ours["y"][VICTIM] - ours["y"][ward == ward[VICTIM]].mean()
    demonstrate(attack, {"ours": ours}, secret, {"leverage"})


def test_cluster_robust_errors_of_more_parameters_than_clusters(demonstrate):
    """The products span only the clusters' scores. One person's score must lie in that span, which is
    42 equations in their 11 values: enough to confirm the true ones among any number of guesses."""
    names = [f"q{number}" for number in range(11)]
    columns = normal(461, names) | {"ward": (np.arange(461) + 19) // 20}
    values, (left, right) = np.array([columns[name] for name in names]).T, np.triu_indices(11)
    guesses = values[0] + np.outer(np.linspace(-2, 2, 41), np.eye(11)[0])
    directions = MomentDerivatives(np.eye(11)[left], np.eye(11)[right], np.zeros((66, 11)))
    query = ScoreProducts(point=Moments(np.zeros(11), np.eye(11)), directions=directions, by_cluster=True)

    def attack(consortium):
        with consortium.statistics(needs_of(names, cluster="ward", higher_moments=query.numbers)) as statistics:
            summary, (answer,) = statistics.summary, statistics.ask([query])
        standard = (guesses - summary.centre) / summary.scale
        scores = standard[:, left] * standard[:, right] - (left == right)
        outside = np.linalg.norm(scores @ np.linalg.eigh(answer.products)[1][:, :-24], axis=1)
        return guesses[outside.argmin(), 0] if outside.min() < 1e-3 else np.nan

    demonstrate(attack, {"ours": columns}, values[0, 0], {"small-stratum"})


def test_one_pair_among_clusters_of_one(tmp_path, ours):
    consortium = Consortium(tmp_path, {"ours": ours | {"ward": ROW.clip(1)}})
    with consortium.refusing():
        consortium.products("xy", cluster="ward", higher_moments=20)
    assert consortium.found == {"ours": {"small-stratum"}}


def test_two_robust_models_that_each_pass_the_cap_on_numbers(tmp_path, monkeypatch):
    """Each number is a linear equation in how many people gave each of the 4,096 possible sets of answers."""
    rng, possible = np.random.default_rng(1), np.indices([4] * 6).reshape(6, -1).T + 1.0
    rows = np.digitize(rng.normal(size=(46, 1)) + 0.6 * rng.normal(size=(46, 6)), [-0.8, 0, 0.8]) + 1.0
    equations, ask = [], FederatedStatistics.ask

    def listen(self, queries):
        answers, values = ask(self, queries), (possible - self.summary.centre) / self.summary.scale
        strata, ones = Strata(np.ones((1, 6), bool), np.ones(1, int), np.array([4096])), np.ones(4096)
        for query, answer in zip(queries, answers, strict=True):
            if len(answer.products):
                units = Units(strata, np.arange(6), values.__getitem__, ones)
                features = values if type(query) is Scatter else np.vstack(list(query.features(units)))
                i, j = np.triu_indices(features.shape[1])
                left = np.c_[ones, features, features[:, i] * features[:, j]]
                equations.append(np.c_[left.T, np.r_[len(rows), answer.sums, answer.products[i, j]]])
        return answers

    def solved():
        system = np.vstack(equations)
        counts = nnls(system[:, :-1], system[:, -1], maxiter=5000)[0].round().astype(int)
        return np.repeat(possible, counts, axis=0).tolist()

    monkeypatch.setattr(FederatedStatistics, "ask", listen)
    second = "a ~ b + c; b ~ c + d; c ~ d + e; d ~ e + f; e ~ f"
    for answer in ("reject", "protect", "approve"):
        consortium = Consortium(tmp_path / answer, {"ours": dict(zip("abcdef", rows.T, strict=True))}, answer)
        equations.clear()
        consortium.fit("one =~ a + b + c + d + e + f", estimator="MLR")
        assert consortium.found == {}
        if answer == "approve":
            assert solved() != sorted(rows.tolist())
            consortium.fit(second, estimator="MLR")
        else:
            with consortium.refusing("rejected", "protection-failed"):
                consortium.fit(second, estimator="MLR")
        (finding,) = consortium.sites["ours"].asked[0].findings
        assert (finding.rule, "with those of job job0" in finding.detail) == ("small-stratum", True)
    assert solved() == sorted(rows.tolist())


class Listener(Silent):
    def __init__(self):
        self.heard = []

    def held(self, node, rules):
        self.heard += rules


def test_a_rejected_job_answers_no_question_about_a_person(tmp_path, ours):
    """The product varies within a cluster just if the one person with `marker` is ill."""
    needs = needs_of(("y", "marker:ill"), cluster="ward", two_level=True, cluster_level=("marker:ill",))

    def seen(is_ill, answer):
        columns = ours | {
            "ward": ROW // 5,
            "marker": (ROW == VICTIM) * 1.0,
            "ill": np.where(ROW == VICTIM, is_ill, ROW % 2),
        }
        consortium, listener = Consortium(tmp_path / f"{is_ill}{answer}", {"ours": columns}, answer), Listener()
        try:
            with consortium.statistics(needs, progress=listener):
                return "ran"
        except (DataError, RefusedError) as error:
            return error.code, listener.heard, [envelope.header.kind for envelope in consortium.network.traffic]

    assert (seen(0, "approve"), seen(1, "approve")[0]) == ("ran", "varies-within-cluster")
    assert seen(0, "refuse all") == seen(1, "refuse all") == ("rejected", ["review"], ["open", "held", "refusal"])
    assert seen(0, "protect") == seen(1, "protect")


@pytest.mark.parametrize("why", ["new roster", "no consent to missingness"])
def test_a_linked_peer_learns_nothing_from_a_rejected_job(tmp_path, monkeypatch, ours, why):
    """Otherwise it learns which of its people have a value of x."""
    linked_at_peer, screen = [], JobReview.screen

    def look(review, exposure):
        linked_at_peer.extend([sorted(exposure.rows.tolist())] * (exposure.variables == ("y",)))
        return screen(review, exposure)

    monkeypatch.setattr(JobReview, "screen", look)
    ours["x"][:50] = np.nan
    tables = {"ours": {"id": ROW, "x": ours["x"]}, "peer": {"id": ROW, "y": ours["y"]}}
    for answer in ("approve", "refuse all"):
        consortium = Consortium(tmp_path / answer, tables, "approve", () if why == "new roster" else ("new-roster",))
        consortium.sites["ours"].answer, consortium.sites["ours"].withheld = (
            answer,
            ("missingness",) * ("consent" in why),
        )
        with suppress(RefusedError):
            consortium.products("xy")
        sent = {each.header.kind for each in consortium.network.traffic if each.header.sender == "ours"}
        assert sent >= {"upload", "offered", "sealed"} if answer == "approve" else sent == {"held", "refusal"}
        assert linked_at_peer == [list(range(50, 200))] * (answer == "approve")
        linked_at_peer.clear()


@pytest.mark.parametrize("how", ["fewer nodes", "a column at one site", "a column that is empty elsewhere"])
def test_one_sites_own_sums(tmp_path, ours, how):
    others = {"peer": PEER, "third": normal(150, "xyuvw", seed=2)}
    empty = {"z": np.full(150, np.nan)} if "empty" in how else {}
    tables = {"ours": ours | {"z": ours["x"]}} | {name: columns | empty for name, columns in others.items()}

    def attack(consortium):
        everyone = consortium.products("y")
        if how == "fewer nodes":
            return (everyone - consortium.products("y", list(others)))[0, 1]
        return consortium.products("yz")[0, 1]

    assert attack(Consortium(tmp_path / "waived", tables)) == pytest.approx(ours["y"].sum())
    guarded = Consortium(tmp_path / "guarded", tables, waive=())
    guarded.products("y")
    for site in guarded.sites.values():
        site.answer = "refuse all"
    with guarded.refusing():
        attack(guarded)
    assert {"new-roster"} in guarded.found.values()


def test_a_different_slot_for_each_node(monkeypatch, ours):
    """One node is asked the same two queries in the other order, and one of them is about nobody."""
    tables = {"a": dataset(ours), "b": dataset(PEER), "c": dataset(normal(150, "xyuvw", seed=2))}

    def attack():
        network = rewriting(Ask, lambda ask: structs.replace(ask, queries=ask.queries[::-1]), custodians=tables)
        with network.statistics(needs_of("y")) as statistics:
            summary, answers = statistics.summary, statistics.ask([Scatter(), StratumScatter(observed=ROW[:1] < 0)])
        return answers[1].sums[0] * summary.scale[0] + 200 * summary.centre[0]

    with pytest.raises(FederationError, match="do not add up"):
        attack()
    pair_stream = Keyring.pair_stream
    monkeypatch.setattr(Keyring, "pair_stream", lambda keyring, peer, request: pair_stream(keyring, peer, request[:1]))
    assert attack() == pytest.approx(ours["y"].sum())


def test_a_logged_digest_confirms_no_guess_at_a_groups_label(tmp_path, ours):
    consortium = Consortium(tmp_path, {"ours": ours | {"ward": ["oncology"] * 200}})
    consortium.products("xy", group="ward")
    for kind in (StrataFound, Count, Clear):
        (envelope,) = consortium.network.sent(kind.kind)
        sent = decode(envelope.body, kind)
        guess = kind(**{name: value for name, value in structs.asdict(sent).items() if name != "salt"})
        assert hashlib.sha256(encode(sent)).digest() == envelope.header.digest != hashlib.sha256(encode(guess)).digest()


def test_a_rare_value_exposes_a_linked_peers_column_so_no_waiver_applies(tmp_path, ours):
    tables = {"ours": {"id": ROW, "x": (ROW == VICTIM) * 1.0}, "peer": {"id": ROW, "y": ours["y"]}}
    consortium = Consortium(tmp_path, tables, "approve", {"new-roster", "near-constant", "leverage"})
    assert consortium.products("xy")[1, 2] == pytest.approx(ours["y"][VICTIM], rel=1e-5)
    assert consortium.found == {name: {"near-constant", "leverage"} for name in tables}
    consortium.sites["peer"].answer = "reject"
    with consortium.refusing():
        consortium.products("xy")


def test_a_job_that_a_peer_rejects_leaves_no_mark_in_our_ledger(tmp_path, ours):
    ours["x"][VICTIM] = np.nan
    consortium = Consortium(tmp_path, {"ours": ours, "peer": PEER | {"x": np.r_[1e6, PEER["x"][1:]]}})
    with consortium.refusing():
        consortium.products("xy")
    assert consortium.products("y")[0, 0] == 350


def test_a_person_at_two_sites_under_either_order_of_the_nodes(demonstrate, ours):
    tables = {"ours": ours | {"id": ROW}, "peer": PEER | {"id": np.arange(199, 349)}}

    def attack(consortium):
        consortium.sites["peer"].answer = consortium.sites["ours"].answer.replace("reject", "approve")
        first, second = (consortium.products("x", order) for order in permutations(tables))
        return (first - second)[0, 1]

    demonstrate(attack, tables, ours["x"][199] - PEER["x"][0], {"small-stratum"})


def test_a_release_alone_is_no_licence_beside_a_peers_column(demonstrate, ours):
    tables = {
        "ours": {"id": ROW, "x": ours["x"], "u": ours["x"] + (ROW == VICTIM)},
        "peer": {"id": ROW, "y": ours["y"]},
    }

    def attack(consortium):
        before = consortium.products("xy")[1, 2]
        consortium.products("u", ["ours"])
        return consortium.products("uy")[1, 2] - before

    demonstrate(attack, tables, ours["y"][VICTIM], {"leverage"}, within=1e-4)
