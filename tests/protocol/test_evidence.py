"""A federation answers every query as the pooled table does."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsem_estimation.statistics.higher_moments import Kurtosis, ScoreProducts
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import (
    ClusterCurvature,
    ClusterScatter,
    Contribution,
    LostCurvature,
    MomentDerivatives,
    Scatter,
    WithinContribution,
)
from fedsem_estimation.statistics.rows.pooled import TableStatistics
from tests.protocol.harness import Network, dataset, needs_of, table
from tests.protocol.layouts import factor_data, punch_holes, scatter, scatter_clusters

seeds, modes = st.integers(0, 2**32), st.sampled_from(["ring", "trusted"])
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def random_point(rng, width):
    return Moments(rng.normal(size=width) / 3, np.eye(width) + rng.uniform(0, 0.6))


def assert_same(pooled, datasets, needs, mode, queries):
    local = TableStatistics(pooled, needs)
    with Network(datasets).statistics(needs, mode) as federation:
        assert federation.summary.dropped == local.summary.dropped
        np.testing.assert_allclose(federation.summary.scale, local.summary.scale, rtol=1e-7)
        for got, want in zip(federation.summary.groups, local.summary.groups, strict=True):
            assert (got.label, got.clusters) == (want.label, want.clusters)
            for field in ("observed", "size", "count"):
                assert np.array_equal(getattr(got.strata, field), getattr(want.strata, field))
        for got, want in zip(federation.ask(queries), local.ask(queries), strict=True):
            size = np.abs(want.products).max(initial=1)
            np.testing.assert_allclose(got.products, want.products, atol=2e-7 * size)
            np.testing.assert_allclose(got.sums, want.sums, atol=2e-7 * size)


@quick
@given(seeds, modes, st.integers(1, 5), st.sampled_from(["listwise", "fiml"]), st.booleans())
def test_rows(seed, mode, nodes, missing, grouped):
    rng = np.random.default_rng(seed)
    columns = punch_holes(rng, factor_data(rng, 300, 5, units=True), 0.05)
    labels = {"g": list(rng.choice(["urban", "rural", None], 300, p=[0.5, 0.45, 0.05]))} if grouped else None
    pooled, datasets = scatter(rng, columns, labels, nodes, absent=rng.choice([0, 0.1]))
    needs = needs_of(tuple(columns), missing, ("x2",) * (missing == "fiml"), "g" if grouped else None)
    point, directions = random_point(rng, 5), MomentDerivatives(*rng.normal(size=(3, 4, 5)))
    directions.right[: rng.integers(5)] = 0  # These move only the means.
    queries = [
        query
        for group in range(1 + grouped)
        for query in (
            Scatter(group=group),
            Contribution(group=group, point=point),
            Contribution(group=group, point=point, rows="incomplete"),
            Contribution(group=group, point=Moments(point.mean, np.diag(rng.uniform(0.5, 2, 5)))),
            LostCurvature(group=group, point=point, directions=directions),
        )
    ]
    assert_same(pooled, datasets, needs, mode, queries)


@quick
@given(seeds, modes)
def test_clusters(seed, mode):
    rng = np.random.default_rng(seed)
    pooled, datasets = scatter_clusters(rng, 60)
    needs = needs_of(("x1", "x2", "x3", "w"), cluster="c", two_level=True, cluster_level=("w",))
    within = np.pad(np.eye(3) + 0.2, (0, 1))
    point = Moments(rng.normal(size=4) / 3, np.eye(4) / 2 + 0.1, within, 8)
    directions = MomentDerivatives(*rng.normal(size=(3, 5, 4)), rng.random(5) < 0.5)
    queries = [
        Scatter(),
        ClusterScatter(8),
        Contribution(point=point),
        WithinContribution(point=point),
        ClusterCurvature(point=point, directions=directions),
    ]
    assert_same(pooled, datasets, needs, mode, queries)


@quick
@given(seeds, modes)
def test_higher_moments_and_products_of_unsplit_rows(seed, mode):
    rng = np.random.default_rng(seed)
    columns, cluster = factor_data(rng, 200, 3), rng.integers(0, 30, 200)
    sites = [cluster % 3 == site for site in range(3)]
    datasets = {
        f"n{number}": dataset({name: values[own] for name, values in columns.items()}, {"c": cluster[own]})
        for number, own in enumerate(sites)
    }
    needs = needs_of((*columns, "x1:x2"), cluster="c", higher_moments=100)
    point, directions = random_point(rng, 4), MomentDerivatives(*rng.normal(size=(3, 4, 4)))
    queries = [
        ScoreProducts(point=point, directions=directions),
        Scatter(),
        ScoreProducts(point=point, directions=directions, by_cluster=True),
        Kurtosis(point=point, variables=np.arange(4)),
    ]
    assert_same(table(columns, {"c": cluster}), datasets, needs, mode, queries)
