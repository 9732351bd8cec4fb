"""The rule `near-constant`: a few people who differ from all the others in a column, in a set or in a difference."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_node.disclosure.columns import ScreenedColumn, distinct, read, with_parts
from fedsem_node.disclosure.differencing import MOST_SETS, by_column, exposed
from fedsem_node.disclosure.findings import Concern, Finding, listed, people
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.sparse import Sparse, commonest, released_columns

_HEAD_ROWS = 256
_SAMPLE = 4096
_EXACT = 1e-7


def rare_values(proposal: Proposal) -> Iterator[Concern]:
    table, unit = proposal.cohort.table, proposal.cohort.population.unit
    found: dict[str, list[Ints]] = {}
    for stratum in proposal.sound:
        for column, rows in near_constant(table, stratum.with_parts, stratum.rows, proposal.rules.min_differing):
            found.setdefault(column.name, []).append(rows)
    if found:
        rows = np.unique(np.concatenate([rows for parts in found.values() for rows in parts]))
        where = "in their group or stratum " if len(proposal.cohort.strata) > 1 else ""
        detail = (
            f"Nearly everyone {where}has the same value of {listed(list(found), 5)}, except for "
            f"{people(len(rows), unit)}. Sums of products would show the other values of those who differ."
        )
        cause = f"rare values of {', '.join(sorted(found))}"
        yield Concern(proposal.finding("near-constant", cause, rows, detail), rows, is_about_values=True)


def made_from_personal_columns(proposal: Proposal) -> Iterator[Concern]:
    """A job ends if a cluster-level variable varies within a cluster, and one person's values may decide that."""
    cohort, exposure = proposal.cohort, proposal.cohort.exposure
    made = [each for each in cohort.columns.values() if each.parts and cohort.population.unit == "cluster"]
    if not made or exposure.cluster is None:
        return
    _, first, cluster = np.unique(exposure.cluster, return_index=True, return_inverse=True)

    def varies(part: ScreenedColumn) -> bool:
        values = read(exposure.dataset.table, [part], exposure.rows)[:, 0]
        return bool((np.abs(values - values[first[cluster]]) > 0).any())

    if names := [each.name for each in made if any(map(varies, each.parts))]:
        detail = (
            f"The cluster-level {listed(names, 5)} would be made from columns that vary within clusters. Whether the "
            "job can run would then answer a question about single people."
        )
        yield Concern(proposal.finding("near-constant", "personal columns", cohort.all_rows, detail))


def rare_in_differences(proposal: Proposal, sparse: Sparse) -> Iterator[Concern]:
    """Among the people with one value of a sparse column, the hat values find a few in any combination of sets."""
    if not proposal.sound or not (proposal.earlier or len(proposal.cohort.partitions) > 1):
        return
    own = [column for column in with_parts(proposal.cohort.columns.values()) if column in sparse]
    for column in own:
        yield from few_in_difference(proposal, column, sparse[column].sides)
    if own and (earlier := distinct(filter(sparse.__contains__, proposal.earlier_columns), without=own)):
        for column, sets in _implied(proposal, earlier, sparse).items():
            yield from few_in_difference(proposal, column, sparse[column].sides, sets)


def _implied(proposal: Proposal, earlier: list[ScreenedColumn], sparse: Sparse) -> dict[ScreenedColumn, list[int]]:
    """Where an earlier column is a sum of this release's columns, its products leave again. Give those sets.

    Whatever holds in a whole stratum holds in a sample of it.
    """
    found: dict[ScreenedColumn, list[int]] = {}
    for stratum in filter(proposal.entries.__contains__, proposal.sound):
        if own := [column for column in released_columns(stratum) if column in sparse]:
            rows = stratum.rows[:: 1 + len(stratum.rows) // _SAMPLE]
            values = np.array([sparse[column].sides[0][rows] for column in (*own, *earlier)], float).T
            design, wanted = np.hsplit(values - values.mean(axis=0), [len(own)])
            residuals = wanted - design @ np.linalg.lstsq(design, wanted)[0]
            for column in compress(earlier, np.abs(residuals).max(axis=0) < _EXACT):
                found.setdefault(column, []).append(proposal.entries[stratum].set)
    return found


def few_in_difference(
    proposal: Proposal, column: ScreenedColumn, sides: Iterable[Bools], implied: Iterable[int] = ()
) -> Iterator[Concern]:
    """Each of the `sides` marks rows of the table that the column sets apart."""
    fewest = max(proposal.rules.min_differing, proposal.fewest_in_drawn_difference)
    comparison = by_column(proposal, column.inputs, fewest, implied)
    if comparison is None or len(comparison.sets) > MOST_SETS:
        return
    for side, among in enumerate(sides):
        if among.any() and (found := exposed(proposal, [comparison], among)):
            detail = (
                f"Among the people by whom the rows differ from those of {found.against}, only "
                f"{people(found.count, proposal.cohort.population.unit)} may have one of the values of {column.name}. "
                "Subtracting the results would show their other values."
            )
            cause = f"side {side} of {column.name} in a difference"
            finding = Finding("near-constant", detail, found.is_shared, cause, found.count)
            yield Concern(finding, found.rows, found.dilutions, is_about_values=True)


def near_constant(
    table: DataTable, columns: Sequence[ScreenedColumn], rows: Ints, limit: int
) -> Iterator[tuple[ScreenedColumn, Ints]]:
    """Give each column in which some rows, but under `limit`, differ from the commonest value; and those rows."""
    head = rows[:_HEAD_ROWS]
    values = read(table, columns, head).T
    differs = ~np.isnan(values) & (values != commonest(values))
    # No fewer rows differ in a whole stratum than in its head, which therefore settles most columns.
    for place in np.flatnonzero(differs.sum(axis=-1) < limit).tolist():
        found = head[differs[place]] if len(head) == len(rows) else _few_differing(table, columns[place], rows, limit)
        if len(found):
            yield columns[place], found


def _few_differing(table: DataTable, column: ScreenedColumn, rows: Ints, limit: int) -> Ints:
    """Return the rows that differ from the commonest value, or none once there are `limit` of them."""
    counts: Counter[float] = Counter()
    for place in slices(len(rows)):
        block = read(table, [column], rows[place])
        values, times = np.unique(block[~np.isnan(block)], return_counts=True)
        counts.update(dict(zip(values.tolist(), times.tolist(), strict=True)))
        if counts.total() - max(counts.values(), default=0) >= limit:
            return rows[:0]
    if len(counts) < 2:
        return rows[:0]
    rare = [value for value, _ in counts.most_common()[1:]]
    return np.concatenate([rows[at][np.isin(read(table, [column], rows[at])[:, 0], rare)] for at in slices(len(rows))])
