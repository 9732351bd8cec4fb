"""A release as the rules see it: units, cut into strata. A two-level study may have one of clusters too."""

import hashlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics import patterns
from fedsem_estimation.statistics.chunks import is_ascending, rows_where
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.preparation import additive_terms
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_node.disclosure.columns import ScreenedColumn, with_parts
from fedsem_node.disclosure.register import Population
from fedsem_node.disclosure.unit_sets import narrowed
from fedsem_protocol.crypto.pseudonyms import as_bytes, hash_keys
from fedsem_protocol.node.custody import Dataset, Exposure, Keys


@dataclass(frozen=True, repr=False)
class Variable:
    inputs: set[str]
    """The offered columns under it, at all holders."""
    column: ScreenedColumn | None
    """There is none if only peers have it."""


@dataclass(frozen=True, repr=False, eq=False)
class Stratum:
    """Units whose sums could be worked out separately. Most are often so small that only their size is looked at."""

    rows: Ints
    """They are ascending."""
    grouping: str
    group: int
    width: int
    """How many variables its units have at all their holders together."""
    variables: Sequence[Variable]
    """These are all the cohort's."""
    has: Bools
    """Which of them its units have."""

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The offered columns under its variables."""
        return frozenset().union(*(each.inputs for each in compress(self.variables, self.has.tolist())))

    @cached_property
    def columns(self) -> tuple[ScreenedColumn, ...]:
        """Those of its variables that this node has."""
        return tuple(each.column for each in compress(self.variables, self.has.tolist()) if each.column)

    @cached_property
    def with_parts(self) -> list[ScreenedColumn]:
        return with_parts(self.columns)

    def over(self, rows: Ints, columns: Container[ScreenedColumn]) -> "Stratum":
        """Give it other rows, of which this node has only these columns."""
        variables = [each if each.column in columns else replace(each, column=None) for each in self.variables]
        return replace(self, rows=rows, variables=variables)


@dataclass(frozen=True, repr=False, eq=False)
class Cohort:
    population: Population
    needs: DataNeeds
    exposure: Exposure
    variables: tuple[str, ...]
    """The variables of this level, at all holders."""
    rows: Ints
    """The unit in each row of the exposure, as a row of the population's table."""
    cluster_order: int = 0
    """If this node answers for cluster-level variables, how many the job has. Strata then need enough clusters too."""

    @property
    def table(self) -> DataTable:
        return self.population.data.table

    @property
    def stored(self) -> DataTable:
        """This reads each name as the offered column, also where a definition has taken the name."""
        return replace(self.table, derived={})

    @cached_property
    def columns(self) -> dict[str, ScreenedColumn]:
        own = (name for name in self.variables if name in self.exposure.variables)
        return {name: ScreenedColumn.of(name, self.table.expression(name)) for name in own}

    @cached_property
    def products(self) -> set[str]:
        """The variables that may multiply two columns. Of a product across nodes, `columns` has this node's factor."""
        expressions = self.needs.expressions
        return {name for name in self.variables if any(len(t.names) > 1 for t in additive_terms(expressions[name]))}

    @cached_property
    def labels(self) -> frozenset[str]:
        expressions = self.needs.label_expressions
        return frozenset(
            name for each in self.needs.groupings if each in expressions for name in expressions[each].names
        )

    @cached_property
    def shared(self) -> Bools:
        """It has an entry for each row of the table."""
        shared = np.zeros(len(self.table), bool)
        if self.exposure.shared.any():
            shared[self.rows[self.exposure.shared]] = True
        return shared

    @cached_property
    def all_rows(self) -> Ints:
        if is_ascending(self.rows):
            return self.rows
        is_used = np.zeros(len(self.table), bool)
        is_used[self.rows] = True
        return rows_where(is_used)

    @cached_property
    def partitions(self) -> list[list[Stratum]]:
        """Each grouping cuts all the units into strata."""
        groups = self.exposure.groups
        return [list(self._cut(name, labels.codes)) for name, labels in groups.items()] or [list(self._cut("", None))]

    @property
    def strata(self) -> list[Stratum]:
        return [stratum for partition in self.partitions for stratum in partition]

    @cached_property
    def groups(self) -> list[list[Stratum]]:
        found: dict[tuple[str, int], list[Stratum]] = {}
        for stratum in self.strata:
            found.setdefault((stratum.grouping, stratum.group), []).append(stratum)
        return list(found.values())

    def among(self, rows: Ints) -> Ints:
        """Give those of the table's rows that the release has, each once and in order."""
        rows = np.unique(rows)
        return rows[self.all_rows.take(np.searchsorted(self.all_rows, rows), mode="clip") == rows]

    def by_row(self, values: Ints) -> Ints:
        """Rearrange values that go with the exposure's rows, so that the table's rows index them."""
        found = np.zeros(len(self.table), values.dtype)
        found[self.rows] = values
        return found

    def inputs(self, variables: Sequence[str]) -> frozenset[str]:
        return frozenset().union(*map(self._inputs.__getitem__, variables))

    def joined(self, rows: Ints) -> Stratum:
        """Take rows of any strata together, as if they had all the variables."""
        return Stratum(rows, "", -1, len(self.variables), self._variables, np.ones(len(self.variables), bool))

    @cached_property
    def _inputs(self) -> dict[str, set[str]]:
        return {name: expression.names for name, expression in self.needs.expressions.items()}

    @cached_property
    def _variables(self) -> list[Variable]:
        return [Variable(self._inputs[name], self.columns.get(name)) for name in self.variables]

    def _cut(self, grouping: str, groups: Ints | None) -> Iterator[Stratum]:
        if not len(self.rows):
            return
        exposure, (observed, kinds) = self.exposure, self._kinds
        sizes = exposure.cluster_size if self.needs.two_level else None
        keys = [each for each in (groups, kinds, sizes, exposure.twice) if each is not None]
        code: Ints = np.zeros(len(self.rows) if keys else 0, np.int64)
        for key in keys:
            code = code * (int(key.max()) + 1) + key
        rows, starts, parts = self.all_rows, [0], [self.all_rows]
        if keys:
            code = self.by_row(narrowed(code, int(code.max())))[rows]
            order = np.argsort(code, kind="stable")
            rows, starts = rows[order], [0, *(np.flatnonzero(np.diff(code[order])) + 1).tolist()]
            parts = [rows[start:stop] for start, stop in pairwise([*starts, len(rows)])]
        group, kind = (
            np.zeros(len(parts), int) if each is None else self.by_row(each)[rows[starts]] for each in (groups, kinds)
        )
        has = observed[kind]
        for part, number, width, flags in zip(parts, group.tolist(), has.sum(axis=1).tolist(), has, strict=True):
            yield Stratum(part, grouping, number, width, self._variables, flags)

    @cached_property
    def _kinds(self) -> tuple[Bools, Ints | None]:
        if self.exposure.observed is None:
            return np.ones((1, len(self.variables)), bool), None
        observed, kinds = patterns.distinct(self.exposure.observed, len(self.needs.variables))
        of_level = patterns.pack(observed[:, self.needs.positions(self.variables)])
        bits, merged = np.unique(of_level, axis=0, return_inverse=True)
        return patterns.unpack(bits[::-1], len(self.variables)), narrowed(len(bits) - 1 - merged, len(bits))[kinds]


def clusters_of(people: Population, exposure: Exposure, column: str) -> tuple[Population, Ints]:
    """Let one row stand for each cluster. Also return the cluster of each of the exposure's rows."""
    assert exposure.cluster is not None
    first = np.full(int(exposure.cluster.max()) + 1, len(people.data.table))
    np.minimum.at(first, exposure.cluster, exposure.rows)
    rows, cluster = np.unique(first[exposure.cluster], return_inverse=True)
    table = people.data.table
    labels = {name: each.take(rows) for name, each in table.labels.items()}
    version = hashlib.sha256(people.data.version.encode() + as_bytes(rows.astype("<i8"))).hexdigest()
    data = Dataset(
        DataTable(table.names, table.values[rows], labels, table.derived), version, _keys(people.data, column, rows)
    )
    return Population(f"{people.name}/{column}", f"{people.source}/{column}", "cluster", data), cluster


def _keys(dataset: Dataset, column: str, first_rows: Ints) -> Keys | None:
    """Clusters are known by their labels, or by their first row's key where a peer supplies the label."""
    if labels := dataset.table.labels.get(column):
        codes = labels.codes[first_rows]
        if (codes >= 0).all():
            return Keys(column, column, hash_keys(column, (labels.names[code] for code in codes)))
    return dataset.keys and Keys(column, dataset.keys.namespace, dataset.keys.digests[first_rows])
