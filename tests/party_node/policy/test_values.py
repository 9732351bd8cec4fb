"""The rules that look at one release alone."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.preparation import Preparation, offered
from fedsem_estimation.statistics.rows.products import CentredProducts
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_node.disclosure import Rules
from fedsem_node.disclosure.columns import ScreenedColumn
from fedsem_node.disclosure.leverage import high_leverage
from fedsem_node.disclosure.rare_values import near_constant
from tests.party_node.policy.desk import Desk, dataset, normal

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
seeds, sizes = st.integers(0, 2**32), st.sampled_from([1, 2, 5, 9, 40, 65, 300, 4097, 9000])


@quick
@given(seeds, st.integers(200, 900), st.integers(1, 3))
def test_ordinary_data_trips_nothing(seed, rows, groups):
    rng = np.random.default_rng(seed)
    columns = normal(rows, "abc", seed) | {
        "likert": rng.integers(1, 6, rows),
        "binary": rng.random(rows) < 0.4,
        "income": rng.lognormal(10, 0.6, rows),
        "year": 1e9 + 10 * rng.normal(size=rows),
        "dose": 1e-6 * rng.normal(size=rows),
        "site": np.full(rows, 0.1),
    }
    columns["total"] = columns["a"] + columns["b"] + columns["year"]
    data = dataset(columns)
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder) / "ledger.db")
        assert desk.trips(data, ["a", "b", "a:b"]) == set()
        assert desk.trips(data, group=rng.integers(groups, size=rows)) == set()
        assert desk.trips(data) == set()


@pytest.mark.parametrize(
    ("rows", "width", "higher", "is_small"),
    [
        (9, 3, 0, True),
        (10, 3, 0, False),
        (39, 20, 0, True),
        (40, 20, 0, False),
        (100, 8, 356, False),
        (100, 8, 357, True),
        (100, 3, 9999, False),
        (39, 20, -999, True),
    ],
)
def test_small_stratum(desk, rows, width, higher, is_small):
    trips = desk.trips(
        dataset(normal(rows, [f"q{number}" for number in range(width)])), needs={"higher_moments": higher}
    )
    assert ("small-stratum" in trips) == is_small


def test_higher_moments_are_judged_by_the_smallest_group(desk):
    data, needs = dataset(normal(200, "abcdefgh")), {"higher_moments": 300}
    assert desk.trips(data, group=np.arange(200) % 2, needs=needs, keep=False) == set()
    assert desk.trips(data, group=np.arange(200) < 60, needs=needs) == {"small-stratum"}


def test_a_column_under_a_definition_is_screened_too(desk):
    data = dataset(normal(100) | {"c": np.arange(100) < 3})
    assert desk.trips(data, "az", needs={"preparation": Preparation("", {"z": "b + c"})}) == {"near-constant"}


def test_sums_by_cluster_need_many_clusters_or_large_ones(desk):
    data, needs, row = dataset(normal(200)), {"cluster": "class", "higher_moments": 9}, np.arange(200)
    assert desk.trips(data, cluster=row // 2, needs=needs) == set()
    assert desk.trips(data, cluster=row // 50, needs=needs) == set()
    assert desk.trips(data, cluster=row // 199, needs=needs) == {"small-stratum"}


@quick
@given(seeds, sizes, st.integers(1, 8))
def test_rare_values_are_those_found_by_counting(seed, size, limit):
    rng = np.random.default_rng(seed)
    values = np.zeros((2 * size, 6))
    for column in values.T:
        column[rng.integers(2 * size, size=rng.integers(14))] = rng.choice([-1, 2, 3])
        column[rng.integers(2 * size, size=rng.integers(3))] = 5
        column[rng.random(2 * size) < rng.choice([0, 0, 0.5, 0.999, 1])] = np.nan
    strata, expected = np.arange(2 * size).reshape(2, size), []
    for name, column in zip("abcdef", values.T, strict=True):
        for rows in strata:
            counts = Counter(value for value in column[rows] if not np.isnan(value))
            if 0 < (differing := counts.total() - max(counts.values(), default=0)) < limit:
                expected.append((name, differing))
    table, columns = DataTable(tuple("abcdef"), values), [ScreenedColumn.of(name, offered(name)) for name in "abcdef"]
    found = [each for rows in strata for each in near_constant(table, columns, rows, limit)]
    assert sorted((column.name, len(rows)) for column, rows in found) == sorted(expected)


def leverage_in(values, rows, limit):
    products = CentredProducts(values.shape[1], (values[rows[place]] for place in slices(len(rows))))
    return high_leverage(values.__getitem__, rows, products, limit)


@pytest.mark.parametrize("row", [0, 4095, 4096, 49_999])
def test_an_outlier_is_found_in_any_chunk_of_a_long_column(row):
    values = np.random.default_rng(row).normal(size=(50_000, 2))
    assert not len(leverage_in(values, np.arange(50_000), 0.9))
    values[row, 1] = 800
    assert leverage_in(values, np.arange(50_000), 0.9).tolist() == [row]


@quick
@given(seeds, sizes, st.sampled_from([0.05, 0.45, 0.9]), st.booleans())
def test_hat_values_do_not_depend_on_units_or_redundant_columns(seed, size, limit, collinear):
    rng = np.random.default_rng(seed)
    plain, strata = rng.standard_t(1.5, size=(2 * size, 3)), np.arange(2 * size).reshape(2, size)
    hats = np.concatenate([(np.linalg.qr(np.c_[np.ones(size), plain[rows]])[0] ** 2).sum(axis=1) for rows in strata])
    values = np.c_[plain * [10, 1e-6, 1e200] + [1e9, 0, 0], np.full(2 * size, 0.3), np.full(2 * size, np.nan)]
    if collinear:
        values = np.c_[values, plain[:, 1] / 3, plain[:, 1] + plain[:, 2]]
    found = np.concatenate([leverage_in(values, rows, limit) for rows in strata])
    assert set(np.flatnonzero(hats > limit + 1e-5)) <= set(found) <= set(np.flatnonzero(hats > limit - 1e-5))


@pytest.mark.parametrize("rows", [30, 300, 20_000])
@pytest.mark.parametrize(("mean", "spread", "gap"), [(0, 1, 1), (0, 1, 1e-8), (1e9, 10, 1), (0, 1e-6, 1e-12)])
def test_columns_that_differ_in_one_row_are_told_from_equal_ones(desk, rows, mean, spread, gap):
    a = mean + spread * normal(rows)["a"]
    assert desk.trips(dataset({"a": a, "b": a / 3 + 0.1}), keep=False) == set()
    assert desk.trips(dataset({"a": a, "b": a + gap * (np.arange(rows) == rows - 2)})) == {"leverage"}


def test_a_product_is_judged_as_a_column(desk):
    row = np.arange(200)
    data = dataset({"a": row <= 100, "b": row >= 100, "c": row % 7})
    data.table.values[:20, 0] = 0
    assert desk.trips(data, "ab") == set()
    assert desk.trips(data, ["a", "b", "a:b"]) == {"near-constant", "leverage"}


def test_a_variable_never_measured_here_is_not_a_small_count(desk):
    assert desk.trips(dataset(normal(300) | {"d": np.full(300, np.nan)}), needs={"missing": "fiml"}) == set()


def test_a_node_that_only_supplies_labels_is_judged_by_its_groups(desk):
    data, row = dataset(normal(100)), np.arange(100)
    assert desk.trips(data, "xyz", group=row % 2) == set()
    assert "small-stratum" in desk.trips(data, "xyz", group=row < 6)


def test_a_finding_is_shared_only_if_its_own_rows_are(desk):
    columns, row = normal(300), np.arange(300)
    data = dataset(columns | {"c": row == 280})
    assert {finding.shared for finding in desk.findings(data, shared=row < 100, keep=False)} == {False}
    assert {finding.shared for finding in desk.findings(data, shared=row >= 100, keep=False)} == {True}


def test_thresholds_can_be_changed(desk):
    data = dataset(normal(100) | {"c": np.arange(100) < 6})
    assert desk.trips(data) == set()
    desk.rules = Rules(min_differing=7, max_leverage=0.1)
    assert desk.trips(data) == {"near-constant", "leverage"}
    desk.rules = Rules(min_rows=101)
    assert desk.trips(data) == {"small-stratum"}


def test_details_name_variables_and_counts_but_no_value(desk):
    data = dataset(normal(100) | {"c": np.where(np.arange(100) == 7, 987654, 123456)})
    details = {finding.rule: finding.detail for finding in desk.findings(data)}
    assert "of c, except for 1 person" in details["near-constant"]
    assert "single out 1 person" in details["leverage"]
    assert not any(digits in " ".join(details.values()) for digits in ("987", "123"))


class TestTwoLevels:
    """40 clusters of 10 people, in which w has one value for each cluster."""

    cluster = np.arange(400) // 10

    def trips(self, desk, columns, cluster=cluster, variables="abw", **shape):
        data = dataset(columns, {"class": [f"class {number}" for number in cluster]})
        needs = {"cluster": "class", "two_level": True, "cluster_level": ("w",)}
        return desk.trips(data, variables, needs=needs, cluster=cluster, **shape)

    @pytest.fixture
    def columns(self):
        return normal(400, "ab") | {"w": normal(40, "w", seed=1)["w"][self.cluster]}

    def test_ordinary_clusters_trip_nothing(self, desk, columns):
        assert self.trips(desk, columns, variables=["a", "b", "a:b", "w"]) == set()
        assert self.trips(desk, columns) == set()

    def test_strata_count_clusters(self, desk, columns):
        assert "small-stratum" in self.trips(desk, columns, np.minimum(self.cluster, 38))

    def test_a_cluster_level_value_is_rare_by_clusters(self, desk, columns):
        assert self.trips(desk, columns | {"w": 0.1 * (self.cluster < 3) + 0.7}) == {"near-constant"}

    def test_an_outlying_cluster(self, desk, columns):
        assert self.trips(desk, columns | {"w": columns["w"] + 100 * (self.cluster == 3)}) == {"leverage"}

    def test_an_outlying_person_in_an_ordinary_cluster(self, desk, columns):
        columns["a"][:10] += np.r_[900, [-100] * 9]
        desk.rules = Rules(max_leverage=0.85)
        assert self.trips(desk, columns) == {"leverage"}

    def test_releases_that_differ_by_two_whole_clusters(self, desk, columns):
        assert self.trips(desk, columns) == set()
        assert self.trips(desk, columns, rows=np.arange(20, 400)) == {"differencing"}
