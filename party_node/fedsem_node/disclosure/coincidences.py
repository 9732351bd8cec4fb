"""The rule `near-constant`, for a few people whom only a combination of columns sets apart."""

from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics import patterns
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.columns import ScreenedColumn, distinct
from fedsem_node.disclosure.companions import Companions
from fedsem_node.disclosure.crossings import nearly_constant_within, slices_of, small_cells
from fedsem_node.disclosure.findings import Concern, listed, people
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.reach import Reach
from fedsem_node.disclosure.sparse import Sparse, released_columns
from fedsem_node.disclosure.weightings import weightings

_EXACT = 1e-7


def coincidences(proposal: Proposal, sparse: Sparse) -> Iterator[Concern]:
    found = [
        each for pair in (Companions(proposal) if len(sparse) > 1 else ()) for each in _apart(proposal, *pair, sparse)
    ]
    reach, weights = Reach(proposal.cohort), weightings(proposal)
    for stratum in proposal.sound if reach.most_degree > 1 else ():
        slices = slices_of(reach, stratum, sparse)
        found += [*small_cells(proposal, stratum, slices, weights), *nearly_constant_within(proposal, stratum, slices)]
    if found and len(rows := proposal.cohort.among(np.concatenate([rows for _, rows in found]))):
        names = {column.name for columns, _ in found for column in columns}
        detail = (
            f"Rare combinations of {listed(sorted(names), 6)} set apart "
            f"{people(len(rows), proposal.cohort.population.unit)}. The sums would show their other values."
        )
        cause = f"combinations of {', '.join(sorted(names))}"
        yield Concern(proposal.finding("near-constant", cause, rows, detail), rows, is_about_values=True)


def _apart(
    proposal: Proposal, stratum: Stratum, companions: list[ScreenedColumn], sparse: Sparse
) -> Iterator[tuple[list[ScreenedColumn], Ints]]:
    if not (own := [column for column in released_columns(stratum) if column in sparse]):
        return
    columns = distinct([*own, *filter(sparse.__contains__, companions)])
    if len(columns) > 1 and stratum.width + len(columns) - len(own) > 2:
        differs = np.array([sparse[column].sides[0][stratum.rows] for column in columns]).T
        kinds, kind = patterns.distinct(patterns.pack(differs), len(columns))
        for places, is_apart in _sums(kinds, np.bincount(kind), proposal.rules.min_differing):
            if len(places) > 1:
                yield [columns[place] for place in places], stratum.rows[is_apart[kind]]


def _sums(kinds: Bools, counts: Ints, limit: int) -> Iterator[tuple[list[int], Bools]]:
    """Find sums and differences of columns, such as a reference category, that are zero in all but a few rows.

    Such a row has a high hat value, and the others are those to which the hat matrix ties it most closely.
    """
    design = np.column_stack([np.ones(len(kinds)), kinds]) * np.sqrt(counts)[:, None]
    roots, axes = np.linalg.eigh(design.T @ design)
    is_kept = roots > 1e-12 * roots[-1]
    whitening = axes[:, is_kept] / np.sqrt(roots[is_kept])
    whitened = design @ whitening
    rare = np.flatnonzero((counts < limit) & ((whitened**2).sum(axis=1) * limit > counts))
    hat = whitened[rare] @ whitened[rare].T
    for ties in np.abs(hat):
        nearest = np.argsort(-ties)[: limit - 1]
        nearest = nearest[counts[rare[nearest]].cumsum() < limit]
        roots, axes = np.linalg.eigh(hat[np.ix_(nearest, nearest)])
        if roots[-1] > 1 - _EXACT:
            coefficients = whitening @ (whitened[rare[nearest]].T @ axes[:, -1])
            is_apart = np.isin(np.arange(len(kinds)), rare[nearest][np.abs(axes[:, -1]) > 1e-4])
            yield np.flatnonzero(np.abs(coefficients[1:]) > 1e-4).tolist(), is_apart
