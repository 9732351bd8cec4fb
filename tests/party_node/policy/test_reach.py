"""People whom only a product, a higher moment, a weight or a trial sets apart."""

import numpy as np
import pytest
from msgspec import structs

from fedsem_estimation.statistics.higher_moments import ScoreProducts
from fedsem_estimation.statistics.ordinal.margins import Margins
from fedsem_estimation.statistics.ordinal.pair_queries import PairSums
from fedsem_estimation.statistics.ordinal.queries import LevelProducts
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.preparation import Preparation
from fedsem_estimation.statistics.queries import MomentDerivatives
from fedsem_node.disclosure.weightings import dominant, enough_people
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import dataset, exposure, ignore, job, normal, terms
from tests.party_node.policy.test_weights_and_draws import causes
from tests.protocol.harness import needs_of

ROW, VICTIM = np.arange(300), 17
INCOME = 40_000 + 9_000 * normal(300)["a"]
SECRET = INCOME[VICTIM]
WEIGHT = np.where((ROW < 30) & (ROW != VICTIM), 0, 1 + ROW % 7 / 10)


def spread(columns, *elsewhere):
    """Put each of these columns at a linked peer of its own. The income stays with us."""
    peers = {f"peer{name}": {"id": ROW, name: columns[name]} for name in elsewhere}
    return peers | {"ours": {"id": ROW, "y": INCOME} | {name: columns[name] for name in columns.keys() - {*elsewhere}}}


def with_willing_peers(consortium):
    for name, site in consortium.sites.items():
        site.answer = site.answer if name == "ours" else site.answer.replace("reject", "approve")
    return consortium


def fourth_moment(consortium, names, first, second):
    """Ask for the sum of one product of two variables times another, each variable less a given value."""
    unit, shift = np.eye(len(names)), np.zeros(len(names))
    left, right = (unit[[names.index(pair[side][0]) for pair in (first, second)]] for side in (0, 1))
    with with_willing_peers(consortium).statistics(needs_of(names, higher_moments=20)) as statistics:
        centre, scale = statistics.summary.centre, statistics.summary.scale
        for name, value in (*first, *second):
            shift[names.index(name)] = value
        directions = MomentDerivatives(left * scale, right * scale, 0 * left)
        query = ScoreProducts(point=Moments((shift - centre) / scale, unit), directions=directions)
        (answer,) = statistics.ask([structs.replace(query, centre=-(left * right) @ scale**2)])
    return answer.products[0, 1]


def test_a_moderator_with_three_values_one_of_them_rare(demonstrate):
    def attack(consortium):
        products = consortium.products(["x", "y", "x:y"])
        return (products[1, 3] - products[1, 2]) / 2

    demonstrate(attack, spread({"x": np.where(ROW == VICTIM, 2, ROW % 2)}), SECRET, {"near-constant"})


def test_three_common_dummies_in_a_definition_and_a_fourth(demonstrate):
    columns = {f"q{number}": (ROW % prime > 0) * 1.0 for number, prime in enumerate((3, 5, 7))}
    columns["q3"] = ((sum(columns.values()) < 3) & (ROW % 2 == 0) | (ROW == VICTIM)) * 1.0

    def attack(consortium):
        return consortium.products(["z", "q3"], preparation=Preparation("", {"z": "q0 * q1 * q2 * y"}))[1, 2]

    demonstrate(attack, spread(columns), SECRET, {"near-constant"})


@pytest.mark.parametrize("elsewhere", [(), ("item",), ("item", "ill")])
def test_a_dummy_and_one_level_of_three_under_fourth_moments(demonstrate, elsewhere):
    """The people with the dummy are at both other levels, so only a square in the item sets this one apart."""
    item = np.where(ROW == VICTIM, 0, np.where(ROW < 100, ROW % 2 * 2 - 1, ROW % 3 - 1)) + 2.0
    columns = {"ill": (ROW < 100) * 1.0, "item": item}

    def attack(consortium):
        whole = consortium.products(["ill", "y"], [name for name in consortium.sites if name != "peeritem"])[1, 2]
        return whole - fourth_moment(consortium, ("ill", "item", "y"), (("item", 2),) * 2, (("ill", 0), ("y", 0)))

    demonstrate(attack, spread(columns, *elsewhere), SECRET, {"near-constant"}, within=1e-3)


def test_an_extreme_value_that_dominates_only_its_cube(demonstrate):
    x = np.where(ROW == VICTIM, 30, normal(300, seed=4)["a"])

    def attack(consortium):
        return fourth_moment(consortium, ("x", "y"), (("x", 0),) * 2, (("x", 0), ("y", 0))) / 30**3

    demonstrate(attack, spread({"x": x}), SECRET, {"leverage"}, within=0.01)


@pytest.mark.parametrize("elsewhere", [("w",), ("w", "ill")])
def test_the_one_person_with_a_diagnosis_who_has_a_weight_at_a_peer(demonstrate, elsewhere):
    def attack(consortium):
        total, _, income = with_willing_peers(consortium).products(["ill", "y"], weights="w")[1]
        return income / total

    demonstrate(attack, spread({"ill": (ROW < 30) * 1.0, "w": WEIGHT}, *elsewhere), SECRET, {"near-constant"})


def test_ordinary_weights_at_a_peer_hide_the_people_with_a_common_value(tmp_path):
    columns = {"ill": (ROW < 60) * 1.0, "w": np.random.default_rng(0).lognormal(0, 0.4, 300)}
    consortium = Consortium(tmp_path, spread(columns, "w"))
    consortium.products(["ill", "y"], weights="w")
    assert consortium.found == {}


@pytest.mark.parametrize("seed", range(5))
def test_enough_people_have_the_effective_size_whoever_they_are(seed):
    rng = np.random.default_rng(seed)
    weights = np.sort(rng.lognormal(0, rng.uniform(0.1, 1.2), 500))
    count = enough_people(weights, 5)
    chosen = (np.r_[rng.choice(30, heavy, replace=False) + 470, : count - heavy] for heavy in rng.integers(1, 6, 50))
    assert not any(dominant(weights[each], 5).any() for each in chosen)
    assert any(dominant(weights[np.r_[-heavy:0, : count - 1 - heavy]], 5).any() for heavy in range(1, count))


def margins_of(statistics, thresholds):
    """The first variable has the levels 0 to 2, and the second is continuous."""
    cuts = (np.array([0.5, 1.5]) - statistics.summary.centre[0]) / statistics.summary.scale[0]
    return Margins(np.arange(2), ROW[:0], np.array([cuts, [np.inf] * 2]), np.array([thresholds, [0, 1.0]]))


def test_the_one_person_at_an_ordinal_level_who_has_any_weight(demonstrate):
    needs = needs_of(("item", "y"), weights="w", ordered=("item",), higher_moments=20)

    def attack(consortium):
        with consortium.statistics(needs) as statistics:
            summary, (answer,) = (
                statistics.summary,
                statistics.ask([LevelProducts(margins=margins_of(statistics, [0, 1]))]),
            )
        return answer.products[0, 3] / answer.products[0, 4] * summary.scale[1] + summary.centre[1]

    demonstrate(attack, spread({"item": np.where(ROW < 30, 0.0, 1 + ROW % 2), "w": WEIGHT}), SECRET, {"near-constant"})


def test_a_steep_trial_cuts_a_continuous_variable_so_the_custodian_is_warned(tmp_path):
    """Far below a steep threshold every score is 0, unless the row is at the top level and so does not fit."""
    item, needs = np.where(ROW == VICTIM, 2.0, ROW % 3), needs_of(("item", "y"), ordered=("item",), higher_moments=20)
    consortium = Consortium(tmp_path, spread({"item": item}), "approve")
    with consortium.statistics(needs) as statistics:
        summary, found = statistics.summary, []
        for income in (SECRET, SECRET + 30):
            cut = (income - summary.centre[1]) / summary.scale[1]
            pair = {"first": ROW[:1], "second": ROW[1:2], "rho": np.array([1 - 1e-10])}
            (answer,) = statistics.ask([PairSums(margins=margins_of(statistics, [-99, cut + 1e-6]), **pair)])
            found.append(abs(answer.sums[0]) > 1)
    assert found == [True, False]
    (finding,) = consortium.sites["ours"].asked[0].findings
    assert (finding.rule, "with y are found by trial" in finding.detail) == ("ordinal-trials", True)
    consortium.sites["ours"].answer = "refuse all"
    with consortium.refusing(), consortium.statistics(needs):
        pass


def test_likert_items_and_a_dummy_need_only_agreement(tmp_path):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(1, 6, 600) * 1.0 for name in "abc"} | {"male": rng.integers(0, 2, 600) * 1.0}
    for options in ({"ordered": list("abc")}, {"estimator": "MLR"}):
        consortium = Consortium(tmp_path / next(iter(options)), {"ours": columns})
        consortium.study(variables=list(columns), **options)
        assert [request.findings for request in consortium.sites["ours"].asked] == [()]


def test_the_second_moments_of_all_products_count_as_fourth_moments(desk):
    data = dataset({name: np.sign(each) + each.clip(-1, 1) for name, each in normal(100, "abcdefg").items()})
    products = [f"{one}:{other}" for one in data.table.names for other in data.table.names if one < other]
    for count, is_found in ((3, False), (21, True)):
        findings = desk.findings(data, [*data.table.names, *products[:count]], keep=False)
        assert ("many functions" in [each.cause for each in findings]) == is_found


def test_the_fourth_moments_of_other_functions_of_the_same_columns_are_added_up(tmp_path):
    consortium, names = Consortium(tmp_path, {"ours": normal(60)}, "approve"), list("abc")
    for power, found in ((1, set()), (1, set()), (2, set()), (3, {"higher moments"})):
        defined = {name: f"1 / (1 + exp({power} * {name}))" for name in names}
        consortium.study(variables=names, estimator="MLR", define=defined)
        assert causes(consortium) & {"higher moments"} == found


@pytest.mark.parametrize(("items", "rows", "is_found"), [(10, 725, True), (10, 735, False), (20, 3660, False)])
def test_ordinal_statistics_count_as_more_than_the_fourth_moments(desk, items, rows, is_found):
    names = tuple(f"q{number}" for number in range(items))
    data = dataset(dict(zip(names, np.random.default_rng(0).integers(1, 6, (items, rows)) * 1.0, strict=True)))
    asked = job(data, study=terms(), ordered=names, higher_moments=1)
    desk.review(asked, data).agree(lambda: exposure(data, asked.needs), ignore)
    assert [each.cause for each in desk.shown] == ["higher moments"] * is_found
