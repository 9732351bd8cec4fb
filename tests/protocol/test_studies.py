"""A fit in a study equals the pooled fit of the study's rows, and takes a round only if the release cannot give it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsem_base.errors import FedsemError
from fedsem_estimation.options import Options
from fedsem_estimation.statistics.patterns import pack, unpack
from fedsem_estimation.study import plan_study, with_levels
from fedsem_protocol.crypto.pseudonyms import hash_keys
from fedsem_protocol.node.custody import Protection
from fedsem_protocol.wire.messages import Clearance
from tests.protocol.harness import Network, Permissive, dataset, table
from tests.protocol.layouts import clustered_data, factor_data, punch_holes, scatter, scatter_clusters
from tests.protocol.test_fit import FACTOR, MIMIC, TWO_LEVEL, assert_equal_fits, pooled_fit

seeds = st.integers(0, 2**32)
quick = settings(max_examples=6, deadline=None, derandomize=True, database=None)
SMALLER = "f =~ x4 + x2 + x3 + x1"
X = factor_data(np.random.default_rng(3), 600, 6)


def opened(custodians, model, variables=(), others=(), levels=None, **options):
    network = Network(custodians)
    return network, network.release(with_levels(plan_study(model, variables, Options(**options), others), levels or {}))


def sites(columns=X, labels=None, **settings):
    cut = {"a": slice(250), "b": slice(250, None)}
    return {
        node: Permissive(
            dataset(
                {name: values[rows] for name, values in columns.items()},
                None if labels is None else {"g": labels[rows]},
            ),
            **settings,
        )
        for node, rows in cut.items()
    }


def linked(columns, *hands, **settings):
    keys = range(len(columns["x1"]))
    return {
        f"n{place}": Permissive(dataset({name: columns[name] for name in hand.split()}, keys=keys), **settings)
        for place, hand in enumerate(hands)
    }


def complete(columns):
    kept = ~np.isnan(np.array(list(columns.values()))).any(axis=0)
    return kept, {name: values[kept] for name, values in columns.items()}


@quick
@given(seeds)
def test_every_grouping_and_subset_is_fitted_to_the_studys_rows(seed):
    rng = np.random.default_rng(seed)
    columns = punch_holes(rng, factor_data(rng, 500, 6, units=True), 0.02)
    labels = {"g": rng.choice(["urban", "rural"], 500), "h": rng.choice(["2", "10", "4"], 500)}
    network, release = opened(scatter(rng, columns, labels)[1], FACTOR, others=["h"], group="g")
    kept, rows = complete(columns)
    rows = table(rows, {name: texts[kept] for name, texts in labels.items()})
    for model, options in [(MIMIC, {}), (SMALLER, {"group": "g"}), (SMALLER, {"group": "h", "estimator": "GLS"})]:
        result = network.fit_in(release, model, **options)
        assert_equal_fits(result, pooled_fit(model, rows, **options))
        assert result["federation"]["rounds"] == 0
    assert [group["label"] for group in release.description["groups"]] == ["rural", "urban", "2", "4", "10"]


@quick
@given(seeds, st.booleans())
def test_fiml_takes_rounds_only_if_some_patterns_are_kept_back(seed, by_stratum):
    rng = np.random.default_rng(seed)
    pooled, datasets = scatter(rng, punch_holes(rng, factor_data(rng, 400, 6, units=True), 0.08), absent=0.1)
    custodians = {node: Permissive(data, clearance=Clearance(by_stratum=by_stratum)) for node, data in datasets.items()}
    network, release = opened(custodians, FACTOR, missing="fiml")
    for model in (SMALLER, MIMIC):
        result = network.fit_in(release, model, missing="fiml")
        assert_equal_fits(result, pooled_fit(model, pooled, missing="fiml"))
        assert (result["federation"]["rounds"] == 0) == by_stratum


@quick
@given(seeds, st.booleans())
def test_two_levels(seed, by_stratum):
    pooled, datasets = scatter_clusters(np.random.default_rng(seed), 150)
    custodians = {node: Permissive(data, clearance=Clearance(by_stratum=by_stratum)) for node, data in datasets.items()}
    network, release = opened(custodians, TWO_LEVEL, cluster="c")
    result = network.fit_in(release, TWO_LEVEL, cluster="c")
    assert_equal_fits(result, pooled_fit(TWO_LEVEL, pooled, cluster="c"))
    assert (result["federation"]["rounds"] == 0) == by_stratum


@pytest.mark.parametrize("at_once", [True, False])
def test_higher_moments_are_stored_or_else_counted_for_each_model(at_once):
    columns, labels = {name: np.exp(values / 3) for name, values in X.items()}, ["u", "v", "v"] * 200
    custodians = sites(columns, labels, clearance=Clearance(all_higher_moments=at_once))
    network, release = opened(custodians, FACTOR, estimator="MLR", group="g")
    for model, estimator, group in [(MIMIC, "MLR", "g"), (MIMIC, "MLM", None), (SMALLER, "WLS", None)]:
        result = network.fit_in(release, model, estimator=estimator, group=group)
        pooled = pooled_fit(model, table(columns, {"g": labels}), estimator=estimator, group=group)
        assert_equal_fits(result, pooled)
        assert result["fit"].get("chisq_scaled", 0) == pytest.approx(pooled["fit"].get("chisq_scaled", 0), rel=1e-6)
        assert (result["federation"]["rounds"] == 0) == at_once == (custodians["a"].spent == 0)


@pytest.mark.parametrize("missing", ["listwise", "fiml"])
def test_sums_and_filters_may_span_nodes(missing):
    rng = np.random.default_rng(5)
    columns = punch_holes(rng, X | {"x2": X["x2"] + 1e4}, 0.03)
    options = {
        "define": {"total": "(x1 + 2 * x2 + (6 - log(x5^2))) / 3", "high": "x4 > 0"},
        "where": "x6 > -1 & (x1 < 1.5 | is.na(x1))",
        "missing": missing,
    }
    model = "total ~ x3 + high\nx3 ~ high"
    network, release = opened(linked(columns, "x1 x3", "x2 x4", "x5 x6"), model, **options)
    pooled = pooled_fit(model, table(columns), **options)
    assert_equal_fits(network.fit_in(release, model, **options), pooled)
    assert_equal_fits(network.fit(model, **options), pooled)
    assert release.description["dropped"]["incomplete"] == pooled["data"]["rows_dropped"]


def test_the_warning_names_only_what_was_lost():
    def protect(exposure):
        return Protection(exposure.rows < 1, exposure.observed) if exposure.rows.min() < 1 else None

    custodian = Permissive(dataset(X))
    _, release = opened({"n0": replace(custodian, protect=protect, clearance=Clearance(is_protected=True))}, FACTOR)
    (warning,) = release.description["warnings"]
    assert warning["message"] == "To protect people at n0, 1 row was left out. The results are exact on the rest."


def test_a_bootstrap_that_protection_rules_out_is_refused_by_name():
    custodian = Permissive(dataset(X), clearance=Clearance(is_protected=True, all_higher_moments=False))
    network, release = opened({"n0": custodian}, FACTOR, se="bootstrap")
    with pytest.raises(FedsemError, match="monte_carlo") as refusal:
        network.fit_in(release, FACTOR, se="bootstrap", bootstrap=20)
    assert refusal.value.code == "bootstrap-withheld"


def test_holders_leave_out_and_blank_what_any_of_them_protects():
    columns = punch_holes(np.random.default_rng(6), X, 0.05)

    def protect(exposure):
        observed = unpack(exposure.observed, 6).copy()
        changed = observed[:, 5] & ~observed[:, 0]
        observed[changed, 5] = False
        return Protection(exposure.rows < 7, pack(observed)) if changed.any() else None

    custodians = linked(columns, "x1 x2 x3", "x4 x5 x6")
    custodians["n0"] = replace(custodians["n0"], protect=protect, clearance=Clearance(is_protected=True))
    network, release = opened(custodians, FACTOR, missing="fiml")
    blanked = np.isnan(columns["x1"]) & ~np.isnan(columns["x6"])
    rest = {name: values[7:] for name, values in (columns | {"x6": np.where(blanked, np.nan, columns["x6"])}).items()}
    result = network.fit_in(release, FACTOR, missing="fiml")
    assert_equal_fits(result, pooled_fit(FACTOR, table(rest), missing="fiml"))
    (warning,) = (each["message"] for each in result["warnings"] if each["code"] == "protected")
    assert f"7 rows were left out and {blanked[7:].sum()} cells were blanked" in warning
    several = network.fit_in(release, {"free": FACTOR, "tied": f"{FACTOR}\nx2 ~~ 1*x2"}, missing="fiml")
    assert {"code": "protected", "message": warning} in several["comparison"]["warnings"]


def test_a_cluster_that_its_holder_leaves_out_takes_its_people_along():
    seed = next(seed for seed in range(9) if "agency" in scatter_clusters(np.random.default_rng(seed), 120)[1])
    custodians = scatter_clusters(np.random.default_rng(seed), 120)[1]
    whole = opened(custodians, TWO_LEVEL, cluster="c")[1].description
    protect = lambda exposure: Protection(exposure.rows < 5) if (exposure.rows < 5).any() else None  # noqa: E731
    custodians["agency"] = Permissive(custodians["agency"], protect=protect)
    less = opened(custodians, TWO_LEVEL, cluster="c")[1].description
    assert less["clusters"] == whole["clusters"] - 5
    assert less["dropped"]["protected"] == whole["rows"] - less["rows"] >= 5


def test_added_rows_do_not_disturb_a_study_but_a_changed_one_does():
    custodians = sites(clearance=Clearance(all_higher_moments=False))
    network, release = opened(custodians, FACTOR, estimator="MLM")
    grown = {name: np.append(values[250:], [1.0, 2.0])[::-1] for name, values in X.items()}
    custodians["b"].data = replace(dataset(grown), version="v2")
    assert_equal_fits(network.fit_in(release, SMALLER, estimator="MLM"), pooled_fit(SMALLER, table(X), estimator="MLM"))
    grown["x6"][9] += 1e-9
    custodians["b"].data = replace(dataset(grown), version="v3")
    with pytest.raises(FedsemError) as raised:
        network.fit_in(release, SMALLER, estimator="MLM")
    assert raised.value.code == "study-outdated"


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (FACTOR, {}, "x5 is not among"),
        (SMALLER, {"where": "x1 > 0"}, "filter"),
        (SMALLER, {"define": {"x1": "-x1"}}, "defines x1 otherwise"),
        (SMALLER, {"missing": "fiml"}, "listwise"),
        (SMALLER, {"estimator": "MLR"}, "higher moments"),
        (SMALLER, {"group": "g"}, "has no groups"),
        ("x1 ~ g", {}, "g is text"),
    ],
)
def test_a_fit_outside_the_study_is_refused(model, options, cause):
    network, release = opened(sites(labels=["u", "v"] * 300), SMALLER, ["g"], levels={"g": ("u", "v")})
    with pytest.raises(FedsemError, match=cause) as raised:
        network.fit_in(release, model, **options)
    assert raised.value.code == "outside-study"


def test_the_description_and_moments_are_those_of_the_used_rows():
    columns = punch_holes(
        np.random.default_rng(7), {"x1": X["x1"], "x2": X["x2"].round().clip(-1, 1), "x3": X["x3"]}, 0.1
    )
    labels, levels = np.array(["u", "v", "v"] * 200), {"x2": ("-1", "0", "1"), "g": ("v", "u", "w")}
    release = opened(sites(columns, labels), None, ["x1", "x2", "x3", "g"], levels=levels, where="x3 < 1")[1]
    usable = complete(columns)[0]
    used = usable & (columns["x3"] < 1)
    found, values = release.description, np.array(list(columns.values()))[:, used]
    assert (found["rows"], found["found"]) == (used.sum(), 600)
    assert found["dropped"] == {"incomplete": (~usable).sum(), "filtered": (usable & ~used).sum(), "protected": 0}
    *numbers, text = found["variables"]
    np.testing.assert_allclose(
        [[each["mean"], each["sd"]] for each in numbers], np.c_[values.mean(1), values.std(1, ddof=1)]
    )
    np.testing.assert_allclose(np.array(found["correlations"])[:3, :3].astype(float), np.corrcoef(values))
    assert [level["n"] for level in numbers[1]["levels"]] == [(values[1] == level).sum() for level in (-1, 0, 1)]
    assert [level["n"] for level in text["levels"]] == [(labels[used] == level).sum() for level in "vuw"]
    assert text["mean"] is numbers[0]["levels"] is None
    np.testing.assert_allclose(release.sample_moments()["groups"][0]["covariance"], np.cov(values))


def test_clusters_link_by_their_keys_as_written():
    columns, labels, w, cluster = clustered_data(np.random.default_rng(8), 60)
    names = [f"C{number}" for number in range(60)]
    agency = dataset({"w": w}, None, [name.lower() for name in names], key="c")
    agency = replace(agency, keys=replace(agency.keys, written=hash_keys("c", names)))
    network = Network({"a": dataset(columns, {"c": [label.upper() for label in labels]}), "agency": agency})
    pooled = table(columns | {"w": w[cluster]}, {"c": labels})
    assert_equal_fits(network.fit(TWO_LEVEL, cluster="c"), pooled_fit(TWO_LEVEL, pooled, cluster="c"))
