"""The rules under sampling weights."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from fedsem_node.disclosure.findings import Concern, Dilution, Finding, listed, people
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.sparse import Sparse, released_columns
from fedsem_node.disclosure.weightings import dominant, gap, weightings, weights_of

_SLIGHT = 0.01
"""A row with under this share of the mean weight is as good as left out."""


def heavy_weights(proposal: Proposal) -> Iterator[Concern]:
    """Robust errors take sums with the squares of the weights, in which a heavy row stands out all the more."""
    needs, rules = proposal.cohort.needs, proposal.rules
    if not needs.weights or (weights := weights_of(proposal, needs)) is None:
        return
    exposed = np.zeros(len(weights), bool)
    for stratum in proposal.sound:
        own = weights[stratum.rows]
        exposed[stratum.rows] |= dominant(own, rules.fewest(stratum.width)) | dominant(own**2, rules.min_differing)
    if len(rows := np.flatnonzero(exposed)):
        detail = (
            f"The weight {needs.weights} is so uneven that the sums rest mostly on {people(len(rows))}, whose values "
            "they could show. The researcher could trim it."
        )
        yield Concern(proposal.finding("small-stratum", "heavy weights", rows, detail), rows, is_about_values=True)


def rare_by_weight(proposal: Proposal, sparse: Sparse) -> Iterator[Concern]:
    """Many people may have a value, and yet a few of them carry nearly all its weight."""
    if not (sparse and (several := weightings(proposal))):
        return
    exposed, names, fewest = np.zeros(len(several[0]), bool), set[str](), proposal.rules.min_differing
    for stratum, weights in product(proposal.sound, several):
        for column in filter(sparse.__contains__, released_columns(stratum)):
            for rows in (stratum.rows[side[stratum.rows]] for side in sparse[column].sides):
                if len(rows) >= fewest and len(heavy := rows[dominant(weights[rows], fewest)]):
                    exposed[heavy] = True
                    names.add(column.name)
    if len(rows := np.flatnonzero(exposed)):
        detail = (
            f"Among those with one value of {listed(sorted(names), 5)}, the weights or their difference from an "
            f"earlier release's rest mostly on {people(len(rows))}. The sums could show their other values."
        )
        cause = f"weights within {', '.join(sorted(names))}"
        yield Concern(proposal.finding("near-constant", cause, rows, detail), rows, is_about_values=True)


def similar_weights(proposal: Proposal) -> Iterator[Concern]:
    """Sums under two weightings can be subtracted. The totals of every job are unweighted, which is one of them."""
    cohort = proposal.cohort
    earlier = [each.derived for each in proposal.earlier if each.derived and each.derived.weights]
    if not (cohort.needs.weights or earlier) or (weights := weights_of(proposal, cohort.needs)) is None:
        return
    exposed = np.zeros(len(weights), bool)
    for other in (np.ones(len(weights)), *(weights_of(proposal, needs) for needs in earlier)):
        for stratum in proposal.sound if other is not None else ():
            assert other is not None
            left = gap(weights[stratum.rows], other[stratum.rows])
            exposed[stratum.rows] |= dominant(left, proposal.rules.fewest(stratum.width))
    if len(rows := np.flatnonzero(exposed)):
        detail = (
            f"The weights differ from equal ones, or from an earlier release's, mostly for {people(len(rows))}. "
            "Subtracting the sums could show their values."
        )
        yield Concern(proposal.finding("differencing", "similar weights", rows, detail), rows, is_about_values=True)


def weights_as_filters(proposal: Proposal) -> Iterator[Concern]:
    """Weights near 0 leave rows out, so a weighted set may nearly equal another although their rows are unlike."""
    cohort, dilutions = proposal.cohort, []
    earlier = [each for each in proposal.earlier if cohort.needs.weights or (each.derived and each.derived.weights)]
    every_row = np.arange(len(cohort.table) if earlier else 0)
    if not earlier or (weights := weights_of(proposal, cohort.needs, every_row)) is None:
        return
    family, exposed = proposal.family, np.zeros(len(weights), bool)
    for release in earlier:
        other = weights_of(proposal, release.derived, every_row) if release.derived else np.ones(len(weights))
        if other is None or all(each.min() > _SLIGHT * each.mean() for each in (weights, other)):
            continue
        for entry in release.entries:
            its = other * family.sets[entry.set].contains(proposal.numbers)
            for stratum, present in proposal.entries.items():
                if present.set != entry.set and family.overlaps[present.set, entry.set]:
                    own, fewest = weights * proposal.marked([stratum]), proposal.rules.fewest(stratum.width)
                    if (few := dominant(gap(own, its), fewest)).any():
                        exposed |= few
                        dilutions.append(Dilution(np.flatnonzero((own * its > 0) & ~few), int(few.sum()), fewest))
    if count := int(exposed.sum()):
        detail = (
            "Without the rows that have next to no weight, these sums and earlier ones differ mostly by "
            f"{people(count)}. Subtracting them could show their values."
        )
        finding = Finding("differencing", detail, bool(cohort.shared.any()), "weights as filters", count)
        yield Concern(finding, dilutions=dilutions)
