"""Products and robust fits on split rows equal the pooled ones, under both providers."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fedsem_base.errors import FedsemError
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.options import Options
from fedsem_estimation.statistics.queries import TrialQuery
from fedsem_estimation.statistics.weights import unweighted
from fedsem_protocol.coordinator.release import MAX_FOURTH_WORK
from fedsem_protocol.wire.codec import decode
from fedsem_protocol.wire.messages import Ask
from tests.protocol.harness import Network, dataset, table
from tests.protocol.layouts import clustered_data, factor_data, punch_holes, scatter
from tests.protocol.test_fit import assert_equal_fits, pooled_fit

seeds, modes = st.integers(0, 2**32), st.sampled_from(["ring", "trusted"])
FACTOR = "f =~ x1 + x2 + x3\nf ~ x4"
ROBUST = [
    {"estimator": "MLM"},
    {"estimator": "MLM", "group": "g", "group_equal": ["loadings"]},
    {"estimator": "MLR"},
    {"estimator": "MLR", "missing": "fiml", "group": "g"},
    {"estimator": "WLS"},
    {"estimator": "MLR", "cluster": "c"},
    {"estimator": "MLR", "cluster": "c", "group": "g", "missing": "fiml"},
]


def examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, database=None, phases=[Phase.generate])


def skewed(rng, rows, width):
    """Heavy tails, in units and about means that vary over many orders of magnitude."""
    values = np.array(list(factor_data(rng, rows, width).values())) * rng.gamma(4, 0.25, rows)
    values = (values + rng.choice([0, 5, 1e4], (width, 1))) * 10.0 ** rng.integers(-6, 7, (width, 1))
    return {f"x{i + 1}": column for i, column in enumerate(values)}


def assert_same(pooled, datasets, model, mode="ring", linking="assisted", **options):
    got, want = Network(datasets, linking=linking).fit(model, mode, **options), pooled_fit(model, pooled, **options)
    assert_equal_fits(got, want)
    assert got["federation"]["linking"] in (linking, None)
    for name in (name for name, value in want["fit"].items() if "scaling" in name and value is not None):
        assert got["fit"][name] == pytest.approx(want["fit"][name], rel=1e-6)
    return got


def check_robust_fit(seed, mode, options, linking, nodes):
    rng = np.random.default_rng(seed)
    columns = skewed(rng, 300, 4)
    columns["x2"] = punch_holes(rng, columns, 0.1)["x2"]
    labels = {"g": list(rng.choice(["u", "v"], 300)), "c": list(rng.integers(0, 60, 300))}
    assert_same(*scatter(rng, columns, labels, nodes), FACTOR, mode, linking, **options)


def check_product(seed, mode, options, linking, nodes):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, 300)) + rng.choice([0, 3, 50], (3, 1))
    y = a + c + (a - a.mean()) * (b - b.mean()) / 2 + rng.normal(size=300)
    columns = {name: each * 10.0 ** rng.integers(-6, 7) for name, each in zip("abcy", (a, b, c, y), strict=True)}
    columns["b"] = punch_holes(rng, columns, 0.1)["b"]
    labels = {"g": list(rng.choice(["u", "v"], 300)), "c2": list(rng.integers(0, 60, 300))}
    options = options | ({"cluster": "c2"} if "cluster" in options else {})
    options = options | ({"fixed_x": False} if "missing" in options else {})
    options = {name: value for name, value in options.items() if name != "group_equal"}
    assert_same(*scatter(rng, columns, labels, nodes), "y ~ a + b + c + a:b + 0*a:c", mode, linking, **options)


@examples(10)
@given(seeds, modes, st.sampled_from(ROBUST), st.integers(2, 4))
def test_robust_fits_on_any_layout(seed, mode, options, nodes):
    check_robust_fit(seed, mode, options, "assisted", nodes)


@examples(6)
@given(seeds, modes, st.sampled_from([{}, {"missing": "fiml"}, *ROBUST[:3], *ROBUST[4:6]]), st.integers(2, 4))
def test_products_on_any_layout(seed, mode, options, nodes):
    check_product(seed, mode, options, "assisted", nodes)


@examples(3)
@given(seeds, modes, st.sampled_from([each for each in ROBUST if "missing" not in each]), st.integers(2, 3))
def test_robust_fits_under_direct_linking(seed, mode, options, nodes):
    check_robust_fit(seed, mode, options, "direct", nodes)


def test_fiml_under_direct_linking():
    check_robust_fit(1, "ring", ROBUST[3], "direct", 2)


@examples(3)
@given(seeds, modes, st.sampled_from([{}, {"estimator": "MLM"}]))
def test_products_under_direct_linking(seed, mode, options):
    check_product(seed, mode, options, "direct", 2)


def apart(columns, *hands, labels=None):
    keys = range(len(columns["y"]))
    parts = [{name: columns[name] for name in hand} for hand in hands]
    return {f"n{i}": dataset(part, None if i else labels, keys) for i, part in enumerate(parts)}


@pytest.mark.parametrize(
    "definition", ["(a - 3) * (b - 2)", "-a / exp(b) + c", "2 * a * b * log(a + 9)", "(a + b) * c - a * b / 4"]
)
def test_defined_products(definition):
    columns = dict(zip("abcy", np.random.default_rng(1).normal(size=(4, 200)), strict=True))
    assert_same(table(columns), apart(columns, "a", "by", "c"), "y ~ d + c", estimator="MLR", define={"d": definition})


def test_a_product_of_three_nodes_columns_is_refused():
    columns = dict(zip("abcy", np.random.default_rng(1).normal(size=(4, 200)), strict=True))
    with pytest.raises(FedsemError, match="two factors") as raised:
        Network(apart(columns, "a", "by", "c")).fit("y ~ d", define={"d": "a * b * c"})
    assert raised.value.code == "definition-across-nodes"


def test_a_weighted_product_whose_weight_is_at_a_third_node():
    columns = dict(zip("abwy", np.random.default_rng(5).gamma(3, size=(4, 150)), strict=True))
    assert_same(table(columns), apart(columns, "a", "b", "wy"), "y ~ a + b + a:b", sampling_weights="w")


def test_a_product_that_one_site_has_whole():
    columns = dict(zip("aby", np.random.default_rng(2).normal(2, size=(3, 300)), strict=True))
    datasets = apart({name: values[:200] for name, values in columns.items()}, "a", "by")
    datasets["whole"] = dataset({name: values[200:] for name, values in columns.items()})
    assert_same(table(columns), datasets, "y ~ a + a:b", estimator="MLR")


def test_clusters_that_straddle_sites_without_keys():
    columns, labels, _, _ = clustered_data(np.random.default_rng(3), 60)
    sites = {
        f"n{i}": dataset({name: values[i::3] for name, values in columns.items()}, {"c": labels[i::3]})
        for i in range(3)
    }
    assert_same(table(columns, {"c": labels}), sites, "x1 ~ x2\nx3 ~ x1", estimator="MLR", cluster="c")


@pytest.mark.parametrize("is_affordable", [True, False])
def test_a_study_stores_the_fourth_moments_of_split_rows(monkeypatch, is_affordable):
    if not is_affordable:
        monkeypatch.setitem(MAX_FOURTH_WORK, "assisted", 1e5)
    columns = skewed(np.random.default_rng(4), 300, 4)
    columns["y"] = columns["x1"]
    network = Network(apart(columns, ["x1", "x3"], ["x2", "x4"]))
    release = network.release(Analysis(FACTOR, Options(estimator="MLR")).needs)
    for estimator in ("MLM", "MLR", "WLS"):
        result = network.fit_in(release, FACTOR, estimator=estimator)
        assert (result["federation"]["rounds"] == 0) == is_affordable
        assert_equal_fits(result, pooled_fit(FACTOR, table(columns), estimator=estimator))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ a + b + a:b", {"group": "g", "group_order": ["v", "u"]}),
        ("y ~ b", {"fixed_x": True}),
        ("y ~ b + a", {"cluster": "c", "sampling_weights": "w"}),
    ],
)
def test_a_robust_fiml_fit_in_a_study_asks_no_trial_point(model, options):
    rng = np.random.default_rng(6)
    columns = dict(zip("abwy", rng.gamma(3, size=(4, 300)), strict=True))
    columns |= {name: punch_holes(rng, columns, 0.1)[name] for name in "ay"}
    labels = {"g": list(rng.choice(["u", "v"], 300)), "c": list(rng.integers(0, 60, 300))}
    network = Network(apart(columns, "ay", "bw", labels=labels))
    options = {"estimator": "MLR", "missing": "fiml", "fixed_x": False} | options
    of_study = {"group": "g"} | options | {"fixed_x": False}
    release = network.release(Analysis("y ~ a + b + a:b", Options(**of_study)).needs)
    assert_equal_fits(network.fit_in(release, model, **options), pooled_fit(model, table(columns, labels), **options))
    asked = [query for each in network.sent("ask") for query in decode(each.body, Ask).queries]
    assert sum(isinstance(unweighted(query), TrialQuery) for query in asked) <= 4  # These only find the scales.
