"""Bounds from earlier answers hold at any point, and keep the chi-square of many split variables precise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsem_estimation.analysis import Analysis
from fedsem_estimation.options import Options
from fedsem_estimation.statistics.cluster_queries import SubclusterContribution, blocks_of
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import Answer, Contribution, WithinContribution
from fedsem_estimation.statistics.rows.pooled import TableStatistics
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_protocol.aggregation.fixed_point import GramScale
from fedsem_protocol.coordinator.column_bounds import ColumnBounds
from tests.protocol.harness import Network, dataset, table
from tests.protocol.layouts import punch_holes
from tests.protocol.test_fit import assert_equal_fits, pooled_fit


def one_factor(rng, rows, width, blanks, clusters=0):
    """Closely correlated columns, their labels, a model and its options."""
    values, labels, options = rng.normal(size=(rows, 1)) + rng.normal(size=(rows, width)) * 0.2, None, {}
    model = "f =~ " + " + ".join(f"x{i}" for i in range(width))
    if clusters:
        cluster = rng.integers(0, clusters, rows)
        values += (rng.normal(size=(clusters, 1)) + rng.normal(size=(clusters, width)) * 0.2)[cluster] * 0.6
        labels, options, model = {"c": cluster}, {"cluster": "c"}, f"level: 1\n{model}\nlevel: 2\n{model}"
    columns = punch_holes(rng, {f"x{i}": values[:, i] for i in range(width)}, blanks)
    return columns, labels, model, options | ({"missing": "fiml"} if blanks else {})


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.sampled_from(["rows", "clusters", "within", "subclusters"]), st.integers(-6, 1))
def test_a_bound_holds_however_far_the_earlier_point_and_is_tight_near_it(seed, kind, exponent):
    rng = np.random.default_rng(seed)
    columns, labels, model, options = one_factor(
        rng, 120, 4, 0.2 * kind.endswith(("rows", "subclusters")), 25 * (kind != "rows")
    )
    source = TableStatistics(table(columns, labels), Analysis(model, Options(**options)).needs)
    group = source.summary.groups[0]
    make = {"within": WithinContribution, "subclusters": SubclusterContribution}.get(kind, Contribution)

    def query(mean, between, within):
        levels = (within @ within.T, int(group.strata.size.max())) if labels else ()
        return make(point=Moments(mean, between @ between.T, *levels))

    start = [rng.normal(size=4), *(np.eye(4) + 0.3 * rng.normal(size=(2, 4, 4)))]
    moves = rng.random(3) < 0.6
    old = query(*start)
    new = query(
        *(part + 10.0**exponent * move * rng.normal(size=part.shape) for part, move in zip(start, moves, strict=True))
    )
    earlier, later = source.ask([old, new])
    blocks = blocks_of(later, np.arange(4)) if kind == "subclusters" else [later.products]
    roots = map(np.linalg.cholesky, (new.point.reference, new.point.within, new.point.within))
    longest = max((root.T @ block @ root).diagonal().max() for block, root in zip(blocks, roots, strict=False))
    bound = new.bound_from(old.point, earlier, group.spread)
    assert longest <= bound * (1 + 1e-9)
    assert exponent > -6 or bound < 1.1 * longest


def test_a_bound_would_show_a_lone_incomplete_row_if_it_were_not_coarse():
    point, sent = Moments(np.zeros(2), np.eye(2)), set()
    query = Contribution(point=point, rows="incomplete")
    scale = GramScale(query, UnivariateMoments(np.array([400, 399]), np.zeros(2), np.ones(2)))
    for value in (0.3, 1.7, 4.2):
        row = np.array([value, 0])
        answer, bounds = Answer(row, np.outer(row, row)), ColumnBounds(is_direct=False)
        assert query.bound_from(point, answer, scale.spread) ** 0.5 == pytest.approx(value)
        bounds.note([(scale, answer)])
        sent.add(bounds.sharpened(scale).query.column_bound)
    assert sent == {512}


@pytest.mark.parametrize("rows, width, blanks, clusters", [(3000, 48, 0.02, 0), (4000, 24, 0, 1000)])
def test_many_correlated_variables_keep_the_promised_precision(rows, width, blanks, clusters):
    columns, labels, model, options = one_factor(np.random.default_rng(1), rows, width, blanks, clusters)
    sites = {f"n{n}": dataset(dict(list(columns.items())[n::3]), labels, range(rows)) for n in range(3)}
    assert_equal_fits(Network(sites).fit(model, **options), pooled_fit(model, table(columns, labels), **options))
