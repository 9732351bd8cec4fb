"""The rule `leverage`: a row that some combination of columns nearly singles out."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.rows.products import CentredProducts
from fedsem_node.disclosure.columns import read
from fedsem_node.disclosure.companions import Companions
from fedsem_node.disclosure.findings import Concern, people
from fedsem_node.disclosure.leverage import high_leverage
from fedsem_node.disclosure.proposal import Proposal


def outliers(proposal: Proposal) -> Iterator[Concern]:
    cohort, limit = proposal.cohort, proposal.rules.max_leverage
    found = [cohort.rows[:0]]
    for stratum, columns in Companions(proposal):
        products = cohort.table.products([column.expression for column in columns], stratum.rows)
        found.append(high_leverage(partial(read, cohort.table, columns), stratum.rows, products, limit))
    if (
        cohort.exposure.cluster is not None
        and cohort.needs.two_level
        and cohort.population.unit == "row"
        and cohort.columns
    ):
        found.append(_within_clusters(proposal))
    if len(rows := cohort.among(np.concatenate(found))):
        earlier = ", with those that have left before," if proposal.earlier else ""
        detail = (
            f"The columns{earlier} single out {people(len(rows), cohort.population.unit)}. The usual causes are an "
            "extreme value, and two columns that differ in one row. The sums would show that row's other values."
        )
        yield Concern(proposal.finding("leverage", "outliers", rows, detail), rows, is_about_values=True)


def _within_clusters(proposal: Proposal) -> Ints:
    """One pupil with a miscoded school attribute is all that deviates from the schools' means."""
    cohort, rows = proposal.cohort, proposal.cohort.all_rows
    assert cohort.exposure.cluster is not None
    values = partial(read, cohort.table, list(cohort.columns.values()))
    numbers = cohort.by_row(cohort.exposure.cluster)[rows]
    _, first, cluster, size = np.unique(numbers, return_index=True, return_inverse=True, return_counts=True)
    # Means are taken about each cluster's first row, so that a column with one value in a cluster keeps it exactly.
    origin = values(rows[first])
    sums = np.zeros(origin.shape[::-1])
    for place in slices(len(rows)):
        for total, column in zip(sums, (values(rows[place]) - origin[cluster[place]]).T, strict=True):
            np.add.at(total, cluster[place], column)
    means = origin + sums.T / size[:, None]

    def deviations(places: Ints) -> Floats:
        return values(rows[places]) - means[cluster[places]]

    limit = np.where(size > 1, proposal.rules.max_leverage * (1 - 1 / size) + 1 / len(rows), 1)[cluster]
    places = np.arange(len(rows))
    products = CentredProducts(len(cohort.columns), (deviations(places[at]) for at in slices(len(rows))))
    return rows[high_leverage(deviations, places, products, limit)]
